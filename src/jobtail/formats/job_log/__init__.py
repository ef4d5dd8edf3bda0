"""Finds the line of a job's log that says why it failed."""
