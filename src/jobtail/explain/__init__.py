"""Why a job ended, waits or is stalled, in words that a newcomer to Slurm understands.

`jobs.explain` reads the store and gives an Explanation: the answer, what is known about it, and advice. It
states only what Slurm reported. What merely points somewhere is told with its figures and the word "may".
`log_tail` is apart from the rest, because a log is read by whoever asks and is never stored or served.
"""
