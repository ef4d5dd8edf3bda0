"""Follows the Work Queue and TaskVine managers of one cluster.

One Run is one start of one manager, and counters never cross runs. Three things can tell of a run: its
status records, its performance log and its transaction log. index.py joins them, so each change is told
once. status.py compares records, tasks.py follows the transaction log, and presence.py judges when a
manager has stopped.
"""
