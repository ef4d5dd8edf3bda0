"""Writing the store. One daemon holds it, and each batch is one transaction."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Self

from msgspec import json

from jobtail.filesystems import is_local
from jobtail.model.changes import Changes
from jobtail.model.errors import StoreError
from jobtail.model.events import Event, JobEvent, ManagerEvent
from jobtail.store.reader import StoreReader
from jobtail.store.schema import FILE_NAME, LOCK_NAME, damaged, explained, migrate, stored_version

_PRUNE_STEP = 2000
_encode = json.Encoder().encode

# sqlite3 binds None and bytes several times slower than text, numbers and bytearrays.
_EVENT_VALUES = "(?, ?, ?, ?, ?, nullif(?, ''), nullif(?, ''), ?)"
_STATE_VALUES = "(?, ?, ?, nullif(?, 0), ?)"
_ROWS_AT_ONCE = 100  # old versions of SQLite take at most 999 values

EventRow = tuple[int, int, str, str, str, str, str, bytearray]


class Store(StoreReader):
    def __init__(self, connection: sqlite3.Connection, path: Path, lock: int | None = None) -> None:
        super().__init__(connection, path)
        self._lock = lock
        self._horizons: dict[str, int] = dict(connection.execute("SELECT space, time FROM horizons"))
        self._has_retired: dict[str, bool] = {}

    @classmethod
    def open(cls, state_dir: Path) -> Self:
        path = state_dir / FILE_NAME
        with ExitStack() as undo, explained(path):
            lock = _claim(state_dir)
            undo.callback(os.close, lock)
            connection = sqlite3.connect(path, isolation_level=None, timeout=30, check_same_thread=False)
            undo.callback(connection.close)
            version = stored_version(connection, path)
            if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise damaged(path, " ".join(verdict.split()))
            if not version:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            # The write-ahead log needs memory shared between processes, which network file systems lack.
            connection.execute(f"PRAGMA journal_mode = {'WAL' if is_local(state_dir) else 'TRUNCATE'}")
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA journal_size_limit = 4194304")
            migrate(connection, version)
            store = cls(connection, path, lock)
            undo.pop_all()
            return store

    @classmethod
    def scratch(cls) -> Self:
        """A store that SQLite spills to a temporary file and deletes, so that memory stays small."""
        connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        migrate(connection, 0)
        return cls(connection, Path("the temporary store"))

    def close(self) -> None:
        super().close()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def recall(self, space: str, key: str) -> bytes | None:
        if space not in self._has_retired:  # spares a look-up for each job of a first poll
            query = "SELECT 1 FROM state WHERE space = ? AND retired_at IS NOT NULL LIMIT 1"
            self._has_retired[space] = self._connection.execute(query, (space,)).fetchone() is not None
        return super().recall(space, key) if self._has_retired[space] else None

    def horizon(self, space: str) -> int:
        return self._horizons.get(space, 0)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path), self._connection as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def commit(self, changes: Changes, keep_events: bool = True) -> None:
        with self._transaction() as connection:
            if keep_events:
                rows = [_event_row(event, changes.recorded_at) for event in changes.events]
                _insert(connection, "events", _EVENT_VALUES, rows)
            _insert(connection, "state", _STATE_VALUES, changes.rows)
            connection.executemany("DELETE FROM state WHERE space = ? AND key = ?", changes.deleted)
        self._has_retired.update((row[0], True) for row in changes.rows if row[3])

    @property
    def size(self) -> int:
        pages, free, page_size = (
            int(self._connection.execute(f"PRAGMA {name}").fetchone()[0])
            for name in ("page_count", "freelist_count", "page_size")
        )
        return (pages - free) * page_size

    def prune(self, oldest_kept: int, max_bytes: int) -> bool:
        """Forget some of what is too old, or the oldest if the store is too large. Is there more to do?"""
        with self._transaction() as connection:
            if self.size > max_bytes:
                oldest = connection.execute(
                    "SELECT min(at) FROM (SELECT min(retired_at) AS at FROM state "
                    "WHERE retired_at IS NOT NULL "
                    "UNION ALL SELECT * FROM (SELECT recorded_at FROM events ORDER BY id LIMIT 1))"
                ).fetchone()[0]
                oldest_kept = max(oldest_kept, (oldest or 0) + 60)
            events = connection.execute(
                "DELETE FROM events WHERE id IN (SELECT id FROM events ORDER BY id LIMIT ?) "
                "AND recorded_at < ?",
                (_PRUNE_STEP, oldest_kept),
            ).rowcount
            rows = connection.execute(
                "SELECT space, key, min(last_seen, retired_at) FROM state WHERE retired_at < ? "
                "ORDER BY retired_at LIMIT ?",
                (oldest_kept, _PRUNE_STEP),
            ).fetchall()
            # With a job's row gone, only this keeps an old capture from telling of it again.
            horizons = dict(self._horizons)
            for space, _, last_seen in rows:
                horizons[space] = max(horizons.get(space, 0), last_seen)
            if rows:
                connection.executemany(
                    "DELETE FROM state WHERE space = ? AND key = ?", [row[:2] for row in rows]
                )
                connection.executemany("INSERT OR REPLACE INTO horizons VALUES (?, ?)", horizons.items())
        self._horizons = horizons
        if events or rows:
            with explained(self.path):
                self._connection.executescript("PRAGMA incremental_vacuum")
        return bool(events or rows)


def _insert(
    connection: sqlite3.Connection, table: str, values: str, rows: Sequence[tuple[object, ...]]
) -> None:
    """Many rows to a statement, which takes half the time."""
    statement, in_bulk = f"INSERT OR REPLACE INTO {table} VALUES ", len(rows) - len(rows) % _ROWS_AT_ONCE
    groups = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, in_bulk, _ROWS_AT_ONCE))
    if in_bulk:
        flat = (list(chain.from_iterable(group)) for group in groups)
        connection.executemany(statement + ", ".join([values] * _ROWS_AT_ONCE), flat)
    connection.executemany(statement + values, rows[in_bulk:])


def _event_row(event: Event, now: int) -> EventRow:
    body = bytearray(_encode(event))
    if isinstance(event, JobEvent):
        return (
            event.id,
            now,
            event.time,
            event.kind,
            event.user or "",
            event.job_id,
            event.array_job_id or "",
            body,
        )
    owner = event.owner if isinstance(event, ManagerEvent) else None
    return event.id, now, event.time, event.kind, owner or "", "", "", body


def _claim(state_dir: Path) -> int:
    """Lock the folder, and create the store's file so that it and SQLite's own are private."""
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(state_dir / LOCK_NAME, os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise StoreError(
            f"cannot use {state_dir} for state: {error.strerror}. Set state_dir or --state-dir."
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (state_dir / FILE_NAME).exists():
            (state_dir / FILE_NAME).touch(0o600)
    except OSError as error:
        os.close(lock)
        if isinstance(error, BlockingIOError):
            raise StoreError(
                f"another jobtail is using {state_dir}. Stop it, or use another state folder."
            ) from None
        raise StoreError(
            f"cannot lock or write {state_dir}: {error.strerror}. Use another state folder."
        ) from None
    return lock
