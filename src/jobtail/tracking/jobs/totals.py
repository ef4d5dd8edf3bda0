"""What the queue holds now, kept up to date one job at a time."""

import re
from collections import Counter
from functools import lru_cache

from jobtail.model.tracked import TrackedJob

UNKNOWN = "(none)"

Totals = dict[tuple[str, str], list[int]]  # by state and name: jobs, CPUs, GPUs, memory

_REASON_CODE = re.compile(r"[A-Z][A-Za-z]{2,59}(?=$|[,:(])")
_REASON_PHRASES = (
    ("nodes_required", "ReqNodeNotAvail"),
    ("requeued_held", "RequeuedHeld"),
    ("requeued_in_held", "RequeuedHeld"),
)


@lru_cache(maxsize=1024)
def normalise_reason(reason: str | None) -> str:
    """Slurm's code for a reason, without the node names or free text that may follow or replace it."""
    if not reason:
        return "None"  # as Slurm spells it
    if code := _REASON_CODE.match(reason):
        return code[0]
    lowered = reason.lower().replace(" ", "_")
    return next((name for phrase, name in _REASON_PHRASES if phrase in lowered), "Other")


@lru_cache(maxsize=1024)
def home_partition(partition: str | None) -> str:
    """A job that may run in several counts once, under the first, so that sums stay true."""
    return partition.partition(",")[0] if partition else UNKNOWN


class QueueTotals:
    def __init__(self) -> None:
        self.by_state: dict[str, int] = {}
        self._tables: tuple[Totals, Totals, Totals] = ({}, {}, {})
        self._waiting: Totals = {}
        # Jobs alike in every way are tallied first, and spread over the tables only when those are read.
        self._tally: dict[
            tuple[str, str | None, str | None, str | None, str | None, int | None, int | None, int | None],
            int,
        ] = {}

    def add(self, entry: TrackedJob, sign: int) -> None:
        job = entry.job
        state, jobs = entry.phase or job.state, sign * job.array.count if job.array else sign
        kind = (state, job.partition, job.user, job.account, job.reason, job.cpus, job.gpus, job.memory_bytes)
        self._tally[kind] = self._tally.get(kind, 0) + jobs
        self.by_state[state] = self.by_state.get(state, 0) + jobs
        if len(self._tally) > 8000:
            self._settle()

    def _settle(self) -> None:
        by_partition, by_user, by_account = self._tables
        for (state, partition, user, account, reason, cpus, gpus, memory), jobs in self._tally.items():
            cpus, gpus, memory = jobs * (cpus or 0), jobs * (gpus or 0), jobs * (memory or 0)
            places = [
                (by_partition, (state, home_partition(partition))),
                (by_user, (state, user or UNKNOWN)),
                (by_account, (state, account or UNKNOWN)),
            ]
            if state == "PENDING":
                places.append((self._waiting, (normalise_reason(reason), partition or UNKNOWN)))
            for table, key in places:
                totals = table.get(key)
                if totals is None:
                    table[key] = [jobs, cpus, gpus, memory]
                else:
                    totals[0] += jobs
                    totals[1] += cpus
                    totals[2] += gpus
                    totals[3] += memory
        self._tally.clear()
        for table in (*self._tables, self._waiting):
            for key in [key for key, totals in table.items() if not totals[0]]:
                del table[key]

    def by_group(self) -> tuple[Totals, Totals, Totals]:
        """By partition, by user and by account."""
        if self._tally:
            self._settle()
        return self._tables

    def waiting(self) -> Totals:
        """The pending jobs, by reason and by all the partitions that they may run in, as in "short,long"."""
        self.by_group()
        return self._waiting

    def pending(self) -> Counter[tuple[str, str]]:
        """How many wait, by reason and first partition."""
        counts: Counter[tuple[str, str]] = Counter()
        for (reason, partitions), (jobs, *_) in self.waiting().items():
            counts[reason, home_partition(partitions)] += jobs
        return counts
