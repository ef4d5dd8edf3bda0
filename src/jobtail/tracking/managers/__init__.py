"""Follows the Work Queue and TaskVine managers of one cluster.

A Run is one start of one manager, and counters never cross runs. Four things can report on a run: its full
status records, its replies to the safe queries, its performance log and its transaction log. They are all
joined to the one Run, so each change is announced once, whichever of them shows it first.

    tracker.py    hands each record or line to one of the others
    index.py      finds the run that it belongs to
    status.py     compares figures with the last ones, and asks stalls.py whether the run is stuck
    polls.py      adds safe replies up to such figures
    tasks.py      follows the transaction log, and asks task_causes.py why a task failed
    presence.py   decides when a manager has stopped
    events.py and gauges.py make what comes out
"""
