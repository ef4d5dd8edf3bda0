"""Reading the store, whether or not the daemon runs."""

import fcntl
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from msgspec import Struct, json

from jobtail.model.errors import StoreError
from jobtail.model.events import StoredEvent
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.tasks import TaskSet
from jobtail.store.schema import FILE_NAME, LOCK_NAME, explained, stored_version

_ARRAY_TASK = re.compile(r"(\d+)_(\d{1,9})", re.ASCII)


class EventFilter(Struct, frozen=True):
    job: str | None = None  # a job id, an array's id, or "ARRAY_TASK"
    user: str | None = None
    kinds: tuple[str, ...] = ()
    since: str | None = None  # UTC, as events spell it


class StoreReader:
    """Each read is one short transaction, so a slow reader never holds up the daemon."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self.path = connection, path

    @classmethod
    def open(cls, state_dir: Path) -> Self:
        path = state_dir / FILE_NAME
        try:
            is_new = not path.stat().st_size
        except FileNotFoundError:
            is_new = True
        except OSError as error:
            raise StoreError(
                f"cannot read {path}: {error.strerror}. A store is private to its owner."
            ) from None
        if not is_new:
            with explained(path):
                # Not read-only: after a crash, the first to open it has to roll back.
                uri = f"{path.absolute().as_uri()}?mode=rw"
                connection = sqlite3.connect(uri, uri=True, timeout=30, check_same_thread=False)
                connection.execute("PRAGMA query_only = ON")
                if stored_version(connection, path):
                    return cls(connection, path)
        raise StoreError(f"there is no store in {state_dir}. Start `jobtail run`, or pass its --state-dir.")

    def close(self) -> None:
        self._connection.close()

    def has_daemon(self) -> bool:
        try:
            with open(self.path.with_name(LOCK_NAME)) as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Several reads that must agree with each other."""
        with explained(self.path):
            self._connection.execute("BEGIN")
            try:
                yield
            finally:
                self._connection.rollback()

    def last_event_id(self) -> int:
        row = self._connection.execute("SELECT seq FROM sqlite_sequence WHERE name = 'events'").fetchone()
        return int(row[0]) if row else 0

    def load(self, space: str) -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, data FROM state WHERE space = ? AND retired_at IS NULL"
        return self._connection.execute(query, (space,))

    def recall(self, space: str, key: str) -> bytes | None:
        row = self._connection.execute(
            "SELECT data FROM state WHERE space = ? AND key = ?", (space, key)
        ).fetchone()
        return row[0] if row else None

    def horizon(self, space: str) -> int:
        row = self._connection.execute("SELECT time FROM horizons WHERE space = ?", (space,)).fetchone()
        return row[0] if row else 0

    def page(
        self, wanted: EventFilter, after: int = 0, limit: int = EVENTS_PER_PAGE, before: int | None = None
    ) -> tuple[list[StoredEvent], int | None]:
        """Events after an id, oldest first; or with `before`, the newest below it, newest first.

        Also gives the id to go on from, or None at the end.
        """
        task = _ARRAY_TASK.fullmatch(wanted.job or "")
        job = task[1] if task else wanted.job
        tests: list[tuple[str, list[object]]] = [
            ("id > ?", [after]),
            ("id < ?", [before]),
            ("(job_id = ? OR array_job_id = ?)", [job, job]),
            ("user = ?", [wanted.user]),
            (f"kind IN ({', '.join('?' * len(wanted.kinds))})", list(wanted.kinds)),
            ("time >= ?", [wanted.since]),
        ]
        used = [(test, values) for test, values in tests if values and values[0] is not None]
        query = (
            f"SELECT body FROM events WHERE {' AND '.join(test for test, _ in used)} "
            f"ORDER BY {'+' if job else ''}id {'ASC' if before is None else 'DESC'} LIMIT ?"
        )
        with explained(self.path):
            rows = self._connection.execute(
                query, [*(v for _, values in used for v in values), limit]
            ).fetchall()
        events: list[StoredEvent] = [json.decode(body) for (body,) in rows]
        resume = events[-1]["id"] if len(events) == limit else None
        if task:
            events = [
                event for event in events if int(task[2]) in TaskSet.parse(event.get("array_tasks", ""))
            ]
        return events, resume

    def events(self, wanted: EventFilter, after: int = 0) -> Iterator[StoredEvent]:
        resume: int | None = after
        while resume is not None:
            events, resume = self.page(wanted, resume)
            yield from events
