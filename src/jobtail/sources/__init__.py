"""I/O only: tailing files and polling schedulers. Each source is one task, with a thread of its own."""
