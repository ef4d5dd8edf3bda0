"""Work Queue and TaskVine managers."""
