"""The jobs of one cluster: which lister holds which, and what they add up to.

A lister is whatever lists a queue: a live source, or one series of capture files. For each of its jobs the
index keeps a fingerprint of the last record, so that an unchanged record need not be read again. The queue's
totals are adjusted one job at a time, so that they too cost only as much as has changed.
"""

import re
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from sys import intern
from typing import Any

from msgspec import Struct

from jobtail.model.states import REJECTED, stage
from jobtail.model.times import MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.queued_jobs import PACKED_ABOVE
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

UNKNOWN = "(none)"

Totals = dict[tuple[str, str], list[int]]  # by state and name: jobs, CPUs, GPUs, memory

_REASON_CODE = re.compile(r"[A-Z][A-Za-z]{2,59}(?=$|[,:(])")
_REASON_PHRASES = (
    ("nodes_required", "ReqNodeNotAvail"),
    ("requeued_held", "RequeuedHeld"),
    ("requeued_in_held", "RequeuedHeld"),
)
_LOOK_AHEAD = 30 * MINUTE
_SHARED_TEXT = (
    "state", "name", "user", "account", "partition", "reason", "exit_code", "node_list", "qos", "work_dir",
)  # fmt: skip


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
        self._waiting_for_gpus: Totals = {}
        # Jobs alike in every way are tallied first, and spread over the tables only when those are read.
        self._tally: dict[tuple[Any, ...], int] = {}

    def add(self, entry: TrackedJob, sign: int) -> None:
        job = entry.job
        if job.cause == REJECTED:  # Slurm lists it for a while, as FAILED, but it never joined the queue
            return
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
                if gpus and reason in ("Resources", "Priority"):
                    places.append((self._waiting_for_gpus, (partition or UNKNOWN, user or UNKNOWN)))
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
        for table in (*self._tables, self._waiting, self._waiting_for_gpus):
            for key in [key for key, totals in table.items() if not totals[0]]:
                del table[key]

    def by_group(self) -> tuple[Totals, Totals, Totals]:
        """The totals by partition, by user and by account."""
        if self._tally:
            self._settle()
        return self._tables

    def waiting(self) -> Totals:
        """The pending jobs, by reason and by all the partitions that they may run in, as in "short,long"."""
        self.by_group()
        return self._waiting

    def waiting_for_gpus(self) -> Totals:
        """The jobs that want GPUs and that only other jobs hold up, by their partitions and user."""
        self.by_group()
        return self._waiting_for_gpus

    def pending(self) -> Counter[tuple[str, str]]:
        """How many wait, by reason and first partition."""
        counts: Counter[tuple[str, str]] = Counter()
        for (reason, partitions), (jobs, *_) in self.waiting().items():
            counts[reason, home_partition(partitions)] += jobs
        return counts


class QueueSnapshot(Struct, array_like=True):
    """A lister's last snapshot of the whole queue."""

    time: int
    family: str  # of the file that held it


class Listing:
    """The jobs that one lister is known to hold, each with the fingerprint of its last record if any."""

    def __init__(self) -> None:
        self.members: dict[str, int | None] = {}
        self.keys: dict[int, str] = {}  # by fingerprint
        self.unfingerprinted: set[str] = set()

    def add(self, key: str, fingerprint: int | None) -> None:
        if key in self.members:
            self.remove(key)
        self.members[key] = fingerprint
        if fingerprint is None:
            self.unfingerprinted.add(key)
        else:
            self.keys[fingerprint] = key

    def remove(self, key: str) -> None:
        if (fingerprint := self.members.pop(key, None)) is None:
            self.unfingerprinted.discard(key)
        else:
            self.keys.pop(fingerprint, None)


class JobIndex:
    """To change a job, `lift` it out of the totals, change it, and `place` it, which also saves it."""

    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self.totals = QueueTotals()
        self.entries = work.jobs(cluster, lambda: self.totals.by_state)
        self.last_queues = work.table(f"roll/{cluster}", QueueSnapshot)
        self.listings: dict[str, Listing] = {}
        self.with_gauges: dict[str, TrackedJob] = {}  # watched for a stall, or with a usage block
        self._started: set[str] = set()  # the keys of the jobs that run, or are paused
        self.array_entries: dict[str, int] = {}  # how many live entries each array has
        self.emptied_arrays: set[str] = set()
        self._due_soon: dict[str, int] = {}  # by key
        self._soon = 0  # every entry that is due before then is in _due_soon
        self._lister_sets: dict[tuple[str, ...], tuple[str, ...]] = {}
        for _, entry in self.entries.load():
            if len(self.entries.live) < PACKED_ABOVE:
                self._share_text(entry)
            self.entries.live[entry.key] = entry
            self._count(entry)
            for lister in entry.listers:
                self.listing(lister).add(entry.key, None)
            self.entries.live.pack()

    def _share_text(self, entry: TrackedJob) -> None:
        """Decoding gives every entry its own copy of text that thousands have in common."""
        job = entry.job
        for name in _SHARED_TEXT:
            if (text := getattr(job, name)) is not None:
                setattr(job, name, intern(text))
        if entry.key == job.job_id:
            entry.key = job.job_id
        entry.state, entry.state_lister = entry.state and intern(entry.state), intern(entry.state_lister)
        entry.listers = self._lister_sets.setdefault(entry.listers, entry.listers)

    def listing(self, lister: str) -> Listing:
        listing = self.listings.get(lister)
        if listing is None:
            listing = self.listings[lister] = Listing()
        return listing

    def started(self) -> Iterator[TrackedJob]:
        """The jobs that run or are paused, in the order of their keys. They must not be changed."""
        return filter(None, map(self.entries.live.peek, sorted(self._started)))

    def known_until(self, entry: TrackedJob) -> int:
        """The latest time at which the entry was known to be right. A skipped record confirms it too."""
        last_queues = (self.last_queues.live.get(lister) for lister in entry.listers)
        confirmed = (queue.time for queue in last_queues if queue and not entry.missing_since)
        return max([entry.observed_at, *confirmed])

    def begin_snapshot(self, snapshot: Snapshot) -> dict[int, str]:
        """Begin to tick off a lister's jobs. Gives those, by fingerprint, whose records can be skipped."""
        if snapshot.awaited is None:
            self._reopen_due(snapshot.time)
            listing = self.listing(snapshot.lister)
            snapshot.awaited = listing.keys.copy()
            snapshot.awaited_keys |= listing.unfingerprinted
        return snapshot.awaited

    def _reopen_due(self, now: int) -> None:
        """Forget the fingerprints of jobs whose stall timers are due, so that their next records are read."""
        live = self.entries.live
        if now >= self._soon:
            self._soon = now + _LOOK_AHEAD
            self._due_soon = {entry.key: entry.due for entry in live.peek_all() if entry.due < self._soon}
        for key, due in self._due_soon.items():
            if due <= now and (entry := live.peek(key)):
                self.forget_fingerprints(entry)

    def retimed(self) -> None:
        """Call after changing `due` without placing the entry."""
        self._soon = 0

    def lift(self, entry: TrackedJob) -> None:
        if entry.listers:
            self.totals.add(entry, -1)
            self.with_gauges.pop(entry.key, None)
            self._started.discard(entry.key)
            self._due_soon.pop(entry.key, None)
            if array := entry.job.array:
                self.array_entries[array.job_id] -= 1
                if not self.array_entries[array.job_id]:
                    del self.array_entries[array.job_id]
                    self.emptied_arrays.add(array.job_id)

    def place(self, entry: TrackedJob) -> None:
        if entry.listers:
            self.entries.put(entry.key, entry)
            self._count(entry)
        else:
            entry.timers, entry.phase, entry.missing_since = (), None, None
            self.entries.retire(entry.key, entry, entry.observed_at)

    def _count(self, entry: TrackedJob) -> None:
        self.totals.add(entry, 1)
        job = entry.job
        if entry.due < self._soon:
            self._due_soon[entry.key] = entry.due
        if entry.timers or job.usage:
            self.with_gauges[entry.key] = entry
        if stage(job.state) == 1:
            self._started.add(entry.key)
        if job.array:
            self.array_entries[job.array.job_id] = self.array_entries.get(job.array.job_id, 0) + 1

    def enlist(self, entry: TrackedJob, lister: str, fingerprint: int | None) -> None:
        if lister not in entry.listers:
            listers = (*entry.listers, lister)
            entry.listers = self._lister_sets.setdefault(listers, listers)
        self.listing(lister).add(entry.key, fingerprint)

    def delist(self, entry: TrackedJob, *listers: str) -> None:
        for lister in listers:
            self.listing(lister).remove(entry.key)
        entry.listers = tuple(lister for lister in entry.listers if lister not in listers)

    def forget_fingerprints(self, entry: TrackedJob) -> None:
        """Have every lister read the job's next record, changed or not."""
        for lister in entry.listers:
            self.listing(lister).add(entry.key, None)
