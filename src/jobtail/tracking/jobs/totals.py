"""What the queue holds now, kept up to date one job at a time."""

import re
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
        return UNKNOWN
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
        self._tables: tuple[Totals, Totals, Totals] = ({}, {}, {})
        self._pending: dict[tuple[str, str], int] = {}
        # Jobs alike in every way are tallied first, and spread over the tables only when those are read.
        self._tally: dict[
            tuple[str, str | None, str | None, str | None, str | None, int | None, int | None, int | None],
            int,
        ] = {}

    def add(self, entry: TrackedJob, sign: int) -> None:
        job = entry.job
        kind = (
            entry.phase or job.state,
            job.partition,
            job.user,
            job.account,
            job.reason,
            job.cpus,
            job.gpus,
            job.memory_bytes,
        )
        self._tally[kind] = self._tally.get(kind, 0) + (sign * job.array.count if job.array else sign)
        if len(self._tally) > 8000:
            self._settle()

    def _settle(self) -> None:
        for (state, partition, user, account, reason, cpus, gpus, memory), jobs in self._tally.items():
            home = home_partition(partition)
            cpus, gpus, memory = jobs * (cpus or 0), jobs * (gpus or 0), jobs * (memory or 0)
            for table, name in zip(self._tables, (home, user or UNKNOWN, account or UNKNOWN), strict=True):
                totals = table.get((state, name))
                if totals is None:
                    table[state, name] = [jobs, cpus, gpus, memory]
                else:
                    totals[0] += jobs
                    totals[1] += cpus
                    totals[2] += gpus
                    totals[3] += memory
            if state == "PENDING":
                key = (normalise_reason(reason), home)
                self._pending[key] = self._pending.get(key, 0) + jobs
        self._tally.clear()
        for table in self._tables:
            for key in [key for key, totals in table.items() if not totals[0]]:
                del table[key]
        self._pending = {key: jobs for key, jobs in self._pending.items() if jobs}

    def by_group(self) -> tuple[Totals, Totals, Totals]:
        """By partition, by user and by account."""
        if self._tally:
            self._settle()
        return self._tables

    def pending(self) -> dict[tuple[str, str], int]:
        """By reason and partition."""
        self.by_group()
        return self._pending
