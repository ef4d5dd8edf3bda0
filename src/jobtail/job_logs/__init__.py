"""Reads jobs' logs for whoever asked `why`: a command, or the notifier. No question reads one.

A log is read with the asker's permissions, and what it holds is never stored or served. `files` reads one
file, `examining` finds a job's files and its decisive line, `silence` says when a running job last wrote,
and `explaining` puts that into an explanation.
"""
