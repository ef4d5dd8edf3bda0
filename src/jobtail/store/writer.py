"""Writing the store. One daemon holds it, and each batch is one transaction."""

import os
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from msgspec import json

from jobtail.host.filesystems import is_local
from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes
from jobtail.model.errors import StoreError
from jobtail.model.events import Event
from jobtail.model.limits import MIB
from jobtail.model.times import DAY
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.store import job_rows, retention, sums
from jobtail.store.event_index import BLOCK, index_full_blocks
from jobtail.store.functions import add_functions
from jobtail.store.job_rows import OF_KEY, public_id
from jobtail.store.lock import StoreLock
from jobtail.store.migrations import migrate
from jobtail.store.reader import StoreReader
from jobtail.store.schema import FILE_NAME, VERSION, NoRoomError, check_pages, explained, stored_version
from jobtail.store.snapshots import temporary_database

# Reading a larger file whole would make each start slower as the history grows. Damage in one is reported
# when it is met, and by a backup.
_CHECKED_AT_START = 4 * MIB
_UPGRADE_ROOM = 2  # times the size of the store
_LOCK_WAIT_SECONDS = 5
_WAL_PAGES = 6000  # 24 MiB
_COUNT_COMMIT = "UPDATE writer SET commits = commits + 1"  # for the readers that take no lock
_encode = json.Encoder().encode


class Store(StoreReader):
    _connection: sqlite3.Connection

    def __init__(self, connection: sqlite3.Connection, path: Path, lock: StoreLock | None = None) -> None:
        super().__init__(connection, path)
        self._lock = lock
        self._horizons: dict[str, int] = self._read_horizons()
        self._clock = retention.TrustedClock(*self.rows("SELECT trusted_time, jumped_at FROM writer")[0])
        self._forgotten: retention.Forgotten = Counter()
        self._sums_fitted = (0, 0)
        self._has_readers = True
        # These save a look-up for each new job. Slurm's ids rise, so few are as low as one that has left.
        self._has_retired: dict[str, bool] = {}
        ((highest,),) = self.rows(f"SELECT max(public_id) FROM jobs WHERE public_id < {NEVER}")
        self._highest_retired: int = -1 if highest is None else highest  # or more
        # Locks can fail, as when a lock file is removed on NFS. Then only the last daemon to start can write.
        self._token = int.from_bytes(os.urandom(7))
        self._replaced: str | None = None
        connection.execute(f"{_COUNT_COMMIT}, token = ?", (self._token,))

    @classmethod
    def open(cls, state_dir: Path, on_upgrade: Callable[[], object] = lambda: None) -> Self:
        """`on_upgrade` is called before an older store is upgraded, which can take minutes."""
        path, on_local_disk = state_dir / FILE_NAME, is_local(state_dir)
        with ExitStack() as undo, explained(path):
            lock = StoreLock(state_dir, on_local_disk)
            undo.callback(lock.release)
            connection = sqlite3.connect(
                path, isolation_level=None, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False
            )
            undo.callback(connection.close)
            add_functions(connection)
            version = stored_version(connection, path)
            if 0 < version < VERSION:
                on_upgrade()
            if version < VERSION or path.stat().st_size <= _CHECKED_AT_START:
                check_pages(connection, path)
            if not version:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            # The write-ahead log needs memory shared between processes, which network file systems lack.
            connection.execute(f"PRAGMA journal_mode = {'WAL' if on_local_disk else 'TRUNCATE'}")
            connection.execute("PRAGMA synchronous = FULL")
            # Pages that several commits change are copied out of the log once, and its file is used again.
            connection.execute(f"PRAGMA wal_autocheckpoint = {_WAL_PAGES}")
            connection.execute(f"PRAGMA journal_size_limit = {32 * MIB}")
            _upgrade(connection, path, version)
            # Otherwise a statement that writes many rows would copy each page to a temporary file first.
            connection.execute("PRAGMA temp_store = MEMORY")
            store = cls(connection, path, lock)
            with store._transaction():
                index_full_blocks(connection, store.last_event_id())
                sums.keep_up(connection, int(time.time()))
            undo.pop_all()
            return store

    @classmethod
    def scratch(cls) -> Self:
        """A store that SQLite spills to a temporary file and deletes, so that memory stays small."""
        connection, path = temporary_database(), Path("the temporary store")
        migrate(connection, path, 0)
        return cls(connection, path)

    @classmethod
    def for_replay(cls) -> Self:
        """A scratch store that only tracking reads. It has what has left memory, and needs no index."""
        store = cls.scratch()
        store._has_readers = False
        for (index,) in store.rows("SELECT name FROM sqlite_master WHERE tbl_name IN ('jobs', 'attempts')"):
            store._connection.execute(f"DROP INDEX IF EXISTS {index}")
        return store

    def close(self) -> None:
        super().close()
        if self._lock is not None:
            self._lock.release()

    def why_lost(self) -> str | None:
        """Why this daemon's commits would be lost, if they would. Any thread may ask."""
        return self._replaced or (self._lock.why_lost() if self._lock else None)

    def load_jobs(self, cluster: str) -> Iterator[TrackedJob]:
        """One at a time, since a large queue's rows take several times the memory of its jobs."""
        query = f"{job_rows.SELECT_JOBS} WHERE present_until = ? AND cluster = ?"
        with explained(self.path):
            rows = self._connection.execute(query, (NEVER, cluster))
            yield from (job.entry for job in self._decoded(job_rows.read_job, rows, "jobs"))

    def recall_job(self, cluster: str, key: str, before: int = NEVER) -> TrackedJob | None:
        if _id_number(key) > self._highest_retired:
            return None
        where = f"{OF_KEY} AND incarnation < ? ORDER BY incarnation DESC LIMIT 1"
        found = self.jobs(where, (public_id(key), cluster, key, before))
        return found[0].entry if found else None

    def recall_attempts(self, cluster: str, key: str, incarnation: int) -> list[Attempt]:
        where = f"{OF_KEY} AND incarnation = ? ORDER BY number"
        return self.attempts(where, (public_id(key), cluster, key, incarnation))

    def recall_retired(self, space: str, key: str) -> bytes | None:
        if space not in self._has_retired:
            query = "SELECT 1 FROM state WHERE space = ? AND retired_at IS NOT NULL LIMIT 1"
            self._has_retired[space] = bool(self.rows(query, (space,)))
        return self.recall(space, key) if self._has_retired[space] else None

    def horizon(self, space: str) -> int:
        return self._horizons.get(space, 0)

    def _read_horizons(self) -> dict[str, int]:
        return dict(self.rows("SELECT space, time FROM horizons"))

    def trusted_time(self, now: int) -> int:
        """`now`, unless the clock has lately jumped. Whatever deletes things for their age asks this."""
        self._clock = self._clock.advance(now)
        return now if self._clock.time is None else self._clock.time

    @contextmanager
    def _transaction(self, now: int | None = None) -> Iterator[sqlite3.Connection]:
        if reason := self.why_lost():
            raise StoreError(reason)
        if self._lock and not self._lock.renew():
            raise self._taken_over()
        with explained(self.path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            query = (
                f"{_COUNT_COMMIT}, written_at = coalesce(?, written_at), trusted_time = ?, jumped_at = ? "
                "WHERE token = ?"
            )
            if not connection.execute(query, (now, *self._clock, self._token)).rowcount:
                raise self._taken_over()
            yield connection

    def _taken_over(self) -> StoreError:
        holder = self._lock.describe_holder() if self._lock else ""
        self._replaced = f"another jobtail has taken over {self.path.parent}{holder}. Stop this one."
        return StoreError(self._replaced)

    def commit(self, changes: Changes, keep_events: bool = True) -> None:
        try:
            self._commit(changes, keep_events)
        except StoreError as error:
            if self._lock:
                self._lock.set_write_error(str(error))
            raise
        if self._lock:
            self._lock.set_write_error("")

    def _commit(self, changes: Changes, keep_events: bool) -> None:
        now = changes.recorded_at
        # What is recorded while the clock is behind must not look old when it is right again.
        stamp = max(now, self.trusted_time(now))
        with self._transaction(now) as connection:
            if keep_events and changes.events:
                _write_events(connection, changes.events, now)
            for jobs in changes.jobs:
                job_rows.delete_jobs(connection, jobs.cluster, jobs.deleted)
                job_rows.write_jobs(connection, jobs.cluster, jobs.retired, stamp)
                if self._has_readers:
                    job_rows.write_jobs(connection, jobs.cluster, jobs.queued, None)
                numbers = (_id_number(entry.key) for entry in jobs.retired)
                self._highest_retired = max([self._highest_retired, *numbers])
            self._write_attempts(connection, changes)
            if self._has_readers:
                _write_live_state(connection, [row[:3] for row in changes.rows if not row[3]])
            connection.executemany(
                "INSERT OR REPLACE INTO state VALUES (?, ?, ?, ?, ?)",
                ((space, key, data, stamp, seen) for space, key, data, left, seen in changes.rows if left),
            )
            connection.executemany("DELETE FROM state WHERE space = ? AND key = ?", changes.deleted)
        self._has_retired.update((row[0], True) for row in changes.rows if row[3])

    def _write_attempts(self, connection: sqlite3.Connection, changes: Changes) -> None:
        with sums.correcting(connection, [*changes.deleted_attempts, *changes.attempts]):
            job_rows.delete_attempts(connection, changes.deleted_attempts)
            job_rows.write_attempts(connection, changes.attempts, changes.recorded_at)
        if changes.attempts and self._lock:  # a scratch store is read only once
            sums.keep_up(connection, changes.recorded_at, len(changes.attempts))

    @property
    def size(self) -> int:
        pages, free, page_size = (
            int(self.rows(f"PRAGMA {name}")[0][0]) for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_size

    def prune(self, oldest_kept: int, max_bytes: int, delivered: int | None = None) -> bool:
        """Forget some of what is too old, or the oldest if the store is too large. Is there more to do?

        Events after the id `delivered` are yet to be delivered. They go for their age, but not for room
        until the store is well past its limit.
        """
        with self._transaction() as connection:
            step = retention.Step(connection)
            step.apply_max_age(oldest_kept)
            if not step.rows and (size := self.size) > max_bytes:
                step.rows = self._fit_sums(max_bytes)
                if not step.rows:
                    step.apply_max_size(max_bytes, size, delivered)
            if not step.rows:
                connection.rollback()  # an idle daemon writes nothing
                return False
        self._horizons = self._read_horizons()
        self._forgotten += step.forgotten
        with explained(self.path), self._connection:
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {_COUNT_COMMIT}; PRAGMA incremental_vacuum; COMMIT"
            )
        return True

    def _fit_sums(self, max_bytes: int) -> int:
        """Gives the rows deleted. To weigh the sums is to read them all, so that is done once a day."""
        today = (sums.summed_until(self._connection) // DAY, max_bytes)
        if today == self._sums_fitted:
            return 0
        if not (rows := sums.drop_oldest_days(self._connection, retention.SUMS_SHARE * max_bytes)):
            self._sums_fitted = today
        return rows

    def take_forgotten(self) -> retention.Forgotten:
        """What `prune` has deleted since the last call."""
        forgotten, self._forgotten = self._forgotten, Counter()
        return forgotten


def _id_number(key: str) -> int:
    """Of the job's public id. It is -1 for any that SQLite might not hold as that number."""
    text = public_id(key)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 18 else -1


def _upgrade(connection: sqlite3.Connection, path: Path, version: int) -> None:
    try:
        with explained(path):
            migrate(connection, path, version)
    except NoRoomError as error:
        if not version:
            raise
        room = _UPGRADE_ROOM * path.stat().st_size / MIB
        raise StoreError(
            f"{error} The upgrade from store version {version} needs about {room:,.0f} MiB of free space. "
            "It has lost nothing, and is tried again at the next start."
        ) from None


def _write_live_state(connection: sqlite3.Connection, rows: Sequence[tuple[str, str, bytearray]]) -> None:
    """Most are live already, and an update of those leaves the indexes alone."""
    insert = "INSERT OR REPLACE INTO state VALUES (?, ?, ?, NULL, 0)"
    update = "ON CONFLICT (space, key) DO UPDATE SET data = excluded.data WHERE retired_at IS NULL"
    if connection.executemany(f"{insert} {update}", rows).rowcount < len(rows):
        connection.executemany(insert, rows)


def _write_events(connection: sqlite3.Connection, events: Sequence[Event], now: int) -> None:
    columns: dict[str, Sequence[object]] = {
        "id": [event.id for event in events],
        "time": [event.time for event in events],
        "kind": [event.kind for event in events],
        "cluster": [event.cluster for event in events],
        "user": [getattr(event, "user", None) or getattr(event, "owner", None) or "" for event in events],
        "job_id": [getattr(event, "job_id", None) for event in events],
        "array_job_id": [getattr(event, "array_job_id", None) for event in events],
        "body": list(map(bytearray, map(_encode, events))),  # sqlite3 binds these faster than bytes
    }
    job_rows.upsert(connection, "events", columns, {"recorded_at": now})
    if events[0].id // BLOCK < (events[-1].id + 1) // BLOCK:
        index_full_blocks(connection, events[-1].id)
