"""Joins formats, tracking and the store. Synchronous: the daemon runs all of it on one thread."""
