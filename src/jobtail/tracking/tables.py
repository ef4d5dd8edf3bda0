"""Keyed state that outlasts a restart.

Live rows are in memory. Retired ones stay in the store, where they are looked up so that no event comes
twice. A table notes each change until the unit of work drains it into a transaction.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Generic, TypeVar

from msgspec import DecodeError, msgpack, structs

from jobtail.model.changes import JOB_SPACE, TOTALS_SPACE, Changes, JobChanges, StoredState
from jobtail.model.states import END_STATES
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.queued_jobs import QueuedJobs

T = TypeVar("T")

_encode = msgpack.Encoder().encode


class Table(Generic[T]):
    def __init__(self, space: str, kind: type[T], stored: StoredState) -> None:
        self.space = space
        self.live: dict[str, T] = {}
        self._stored = stored
        self._decoder = msgpack.Decoder(kind)
        # A value, and when it was last seen if it is retired. None stands for a deleted row.
        self._changed: dict[str, tuple[T, int | None] | None] = {}

    def _decode(self, key: str, data: bytes) -> T:
        try:
            return self._decoder.decode(data)
        except (DecodeError, TypeError, UnicodeError) as error:
            raise self._stored.damaged(f"its row {key!r} of {self.space!r}: {error}") from None

    def load(self) -> Iterator[tuple[str, T]]:
        for key, data in self._stored.load(self.space):
            yield key, self._decode(key, data)

    @property
    def horizon(self) -> int:
        return self._stored.horizon(self.space)

    def get(self, key: str) -> T | None:
        """Live or retired."""
        value = self.live.get(key)
        if value is not None:
            return value
        if key in self._changed:
            change = self._changed[key]
            return change and change[0]
        data = self._stored.recall_retired(self.space, key)
        return None if data is None else self._decode(key, data)

    def put(self, key: str, value: T) -> None:
        self.live[key] = value
        self._changed[key] = (value, None)

    def retire(self, key: str, value: T, last_seen: int) -> None:
        self.live.pop(key, None)
        self._changed[key] = (value, last_seen)

    def delete(self, key: str) -> None:
        self.live.pop(key, None)
        self._changed[key] = None

    def __len__(self) -> int:
        """Rows waiting to be written."""
        return len(self._changed)

    def drain_into(self, changes: Changes) -> None:
        space, now = self.space, changes.recorded_at
        for key, change in self._changed.items():
            if change is None:
                changes.deleted.append((space, key))
            else:
                value, last_seen = change
                data = bytearray(_encode(value))  # sqlite3 binds this several times faster than bytes
                changes.rows.append((space, key, data, 0 if last_seen is None else now, last_seen or 0))
        self._changed = {}


class JobTable:
    """One cluster's jobs. It is used as a Table is, but each incarnation of a key has a row of its own."""

    def __init__(
        self, cluster: str, stored: StoredState, count_states: Callable[[], Mapping[str, int]]
    ) -> None:
        self.live = QueuedJobs()
        self._cluster, self._stored, self._count_states = cluster, stored, count_states
        self._queued: dict[str, TrackedJob] = {}
        # By key and incarnation.
        self._retired: dict[str, dict[int, TrackedJob]] = {}
        self._deleted: dict[tuple[str, int], TrackedJob] = {}

    def load(self) -> Iterator[tuple[str, TrackedJob]]:
        return ((entry.key, entry) for entry in self._stored.load_jobs(self._cluster))

    @property
    def horizon(self) -> int:
        return self._stored.horizon(JOB_SPACE + self._cluster)

    def get(self, key: str, before: int = NEVER) -> TrackedJob | None:
        """The live job with this key, or else the newest that has left, of the incarnations `before`."""
        entry = self.live.get(key)
        if entry is not None and entry.incarnation < before:
            return entry
        entry = self._stored.recall_job(self._cluster, key, before)
        if entry is not None and (key, entry.incarnation) in self._deleted:
            entry = None
        for retired in self._retired.get(key, {}).values():
            if retired.incarnation < before and (entry is None or retired.incarnation >= entry.incarnation):
                entry = retired
        return entry

    def put(self, key: str, entry: TrackedJob) -> None:
        old = self.live.get(key)
        if old is not None and old.incarnation != entry.incarnation:
            self._displace(old)
        if key in self._retired:
            self._retired[key].pop(entry.incarnation, None)
        self.live[key] = self._queued[key] = entry

    def retire(self, key: str, entry: TrackedJob, last_seen: int) -> None:
        """Write the row of a job that is in no queue."""
        old = self.live.get(key)
        if old is not None and (old.incarnation == entry.incarnation or not old.listers):
            if old.incarnation != entry.incarnation:
                self._displace(old)
            self.live.discard(key)
            self._queued.pop(key, None)
        entry.observed_at = last_seen
        self._retired.setdefault(key, {})[entry.incarnation] = entry

    def _displace(self, old: TrackedJob) -> None:
        """Slurm has given the job's id to another, so the job has left, whether or not its end was seen."""
        vanished = old.state not in END_STATES
        left = structs.replace(old, listers=(), timers=(), phase=None, missing_since=None, vanished=vanished)
        self._retired.setdefault(old.key, {})[old.incarnation] = left

    def delete(self, entry: TrackedJob) -> None:
        key = entry.key
        if (live := self.live.peek(key)) and live.incarnation == entry.incarnation:
            self.live.discard(key)
            self._queued.pop(key, None)
        self._retired.get(key, {}).pop(entry.incarnation, None)
        self._deleted[key, entry.incarnation] = entry

    def __len__(self) -> int:
        """Rows waiting to be written."""
        return len(self._queued) + len(self._retired) + len(self._deleted)

    def drain_into(self, changes: Changes) -> None:
        self.live.pack()
        if not len(self):
            return
        retired = [entry for entries in self._retired.values() for entry in entries.values()]
        changes.jobs.append(
            JobChanges(self._cluster, list(self._queued.values()), retired, list(self._deleted.values()))
        )
        totals = {state: count for state, count in self._count_states().items() if count}
        changes.rows.append((TOTALS_SPACE, self._cluster, bytearray(_encode(totals)), 0, 0))
        self._queued, self._retired, self._deleted = {}, {}, {}
