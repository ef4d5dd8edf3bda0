"""The jobs of one cluster, and which lister holds which.

A lister is whatever lists a queue: a live source, or one series of capture files. For each of its jobs the
index keeps a fingerprint of the last record, so that an unchanged record need not be read again.
"""

from sys import intern

from msgspec import Struct

from jobtail.model.records import Job
from jobtail.model.times import MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.totals import QueueTotals
from jobtail.tracking.queued_jobs import PACKED_ABOVE
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

_LOOK_AHEAD = 30 * MINUTE
_SHARED_TEXT = (
    "state",
    "name",
    "user",
    "account",
    "partition",
    "reason",
    "exit_code",
    "node_list",
    "qos",
    "work_dir",
)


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
        job: Job = entry.job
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

    def known_until(self, entry: TrackedJob) -> int:
        """Unchanged records are skipped, so each whole snapshot confirms all that its lister holds."""
        last_queues = (self.last_queues.live.get(lister) for lister in entry.listers)
        return max(
            [
                entry.observed_at,
                *(queue.time for queue in last_queues if queue and not entry.missing_since),
            ]
        )

    def begin_snapshot(self, snapshot: Snapshot) -> dict[int, str]:
        """Begin to tick off a lister's jobs. Gives those, by fingerprint, whose records can be skipped."""
        if snapshot.awaited is None:
            self._reopen_due(snapshot.time)
            listing = self.listing(snapshot.lister)
            snapshot.awaited = listing.keys.copy()
            snapshot.awaited_keys |= listing.unfingerprinted
        return snapshot.awaited

    def _reopen_due(self, now: int) -> None:
        """Time alone may have stalled these jobs, so their next records must be read."""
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
