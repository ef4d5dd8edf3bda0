"""Reading the store, whether or not the daemon runs.

Each call sees one committed state, and `read` gives several calls the same one. No read holds up the
daemon: snapshots.py says how. A reader never changes a store. It reads an older one through a private
copy, which it upgrades.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from msgspec import DecodeError, json, msgpack

from jobtail.model.attempts import Attempt
from jobtail.model.changes import TOTALS_SPACE
from jobtail.model.errors import StoreError
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.tracked import NEVER
from jobtail.store import job_rows
from jobtail.store.event_search import Search
from jobtail.store.job_rows import StoredJob
from jobtail.store.lock import is_locked, write_error
from jobtail.store.schema import FILE_NAME, VERSION, damaged, explain, explained, stored_version
from jobtail.store.snapshots import UpgradedCopy, read_snapshot

T = TypeVar("T")
Parameters: TypeAlias = Sequence[object] | Mapping[str, object]

_decode_event = json.Decoder(dict[str, Any]).decode


class StoreReader:
    """For one thread at a time."""

    def __init__(self, connection: sqlite3.Connection | None, path: Path) -> None:
        self.path = path
        self._connection = connection  # without one, each read opens its own
        self._version = VERSION
        self._copy = UpgradedCopy(path)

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
        reader = cls(None, path)
        if is_new or not reader._check_version():
            raise StoreError(
                f"there is no store in {state_dir}. Start `jobtail run`, or pass its --state-dir."
            )
        return reader

    def close(self) -> None:
        self._copy.close()
        if self._connection is not None:
            self._connection.close()

    def has_daemon(self) -> bool:
        return is_locked(self.path.parent)

    def write_error(self) -> str | None:
        return write_error(self.path.parent)

    def damaged(self, cause: object) -> StoreError:
        return damaged(self.path, cause)

    def _check_version(self) -> int:
        self._version = self._in_place(lambda connection: stored_version(connection, self.path))
        return self._version

    def _is_old(self) -> bool:
        """Would a read meet an older version? A daemon may upgrade the store at any time."""
        return self._connection is None and self._version < VERSION and self._check_version() < VERSION

    def _in_place(self, use: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return read_snapshot(self.path, use) if self._connection is None else use(self._connection)
        except sqlite3.DatabaseError as error:
            raise explain(self.path, error) from None
        except OSError as error:
            raise StoreError(f"cannot read {self.path}: {error.strerror}") from None

    def with_connection(self, use: Callable[[sqlite3.Connection], T]) -> T:
        """Until `use` returns, all reads go through one connection, and so see one committed state.

        `use` may be run again, so it must only read.
        """

        def run(connection: sqlite3.Connection) -> T:
            outer, self._connection = self._connection, connection
            try:
                return use(connection)
            finally:
                self._connection = outer

        if not self._is_old():
            return self._in_place(run)
        with explained(self.path):
            return run(self._copy.get())

    def read(self, use: Callable[[], T]) -> T:
        return self.with_connection(lambda _: use())

    def rows(self, query: str, parameters: Parameters = ()) -> list[Any]:
        return self.with_connection(lambda connection: connection.execute(query, parameters).fetchall())

    def _decoded(self, decode: Callable[[Any], T], rows: Iterable[Any], table: str) -> Iterator[T]:
        for row in rows:
            try:
                yield decode(row)
            except (DecodeError, TypeError, ValueError) as error:
                raise self.damaged(f"a row of {table} cannot be read: {error}") from None

    def written_at(self) -> int | None:
        """The time of the last commit."""
        at: int | None = self.rows("SELECT written_at FROM writer")[0][0]
        return at

    def clusters(self) -> list[str]:
        """Every cluster that has a source, or has had jobs."""
        sources = self.space("source", list[Any]).values()
        with_jobs = [cluster for cluster, _ in self.load(TOTALS_SPACE)]
        return sorted({*(health[0] for health in sources), *with_jobs})

    def jobs(self, where: str, parameters: Parameters = ()) -> list[StoredJob]:
        rows = self.rows(f"{job_rows.SELECT_JOBS} WHERE {where}", parameters)
        return list(self._decoded(job_rows.read_job, rows, "jobs"))

    def attempts(self, where: str, parameters: Parameters = ()) -> list[Attempt]:
        rows = self.rows(f"{job_rows.SELECT_ATTEMPTS} WHERE {where}", parameters)
        return list(self._decoded(job_rows.read_attempt, rows, "attempts"))

    def space(self, space: str, kind: type[T], retired: bool = False) -> dict[str, T]:
        """The live rows of one space of tracking's state, or else its retired ones, decoded."""
        query = "SELECT key, data FROM state WHERE space = ? AND +retired_at IS NOT NULL"
        rows, decode = (
            self.rows(query, (space,)) if retired else self.load(space),
            msgpack.Decoder(kind).decode,
        )
        return dict(self._decoded(lambda row: (row[0], decode(row[1])), rows, repr(space)))

    def spaces(self, prefix: str = "") -> list[str]:
        """The names of the spaces that begin so."""
        # Skipping from each name to the next reads one row of a space, however many it has.
        query = (
            "WITH RECURSIVE found (name) AS (SELECT min(space) FROM state WHERE space >= ? UNION ALL "
            "SELECT (SELECT min(space) FROM state WHERE space > name) FROM found WHERE name IS NOT NULL) "
            "SELECT name FROM found"
        )
        return [name for (name,) in self.rows(query, (prefix,)) if name and name.startswith(prefix)]

    def load(self, space: str) -> Iterator[tuple[str, bytes]]:
        query = "SELECT key, data FROM state INDEXED BY live_state WHERE space = ? AND retired_at IS NULL"
        return iter(self.rows(query, (space,)))

    def recall(self, space: str, key: str) -> bytes | None:
        rows = self.rows("SELECT data FROM state WHERE space = ? AND key = ?", (space, key))
        return rows[0][0] if rows else None

    def latest_horizon(self, prefix: str, cluster: str | None) -> tuple[int, str | None] | None:
        """Of one cluster or of all, with the setting that moved it there."""
        query = (
            "SELECT time, setting FROM horizons WHERE space LIKE ? || '%' AND space = coalesce(? || ?, space)"
        )
        rows = self.rows(f"{query} ORDER BY time DESC LIMIT 1", (prefix, prefix, cluster))
        return rows[0] if rows else None

    def last_event_id(self) -> int:
        rows = self.rows("SELECT seq FROM sqlite_sequence WHERE name = 'events'")
        return rows[0][0] if rows else 0

    def first_event_id(self) -> int:
        """The oldest event that is kept, or the next id if none is. Ids have no gaps."""
        query = "SELECT coalesce((SELECT min(id) FROM events), seq + 1) FROM sqlite_sequence"
        rows = self.rows(f"{query} WHERE name = 'events'")
        return rows[0][0] if rows else 1

    def page(
        self,
        wanted: Filter,
        after: int = 0,
        limit: int = EVENTS_PER_PAGE,
        before: int | None = None,
        any_term: Sequence[str] = (),
    ) -> tuple[list[StoredEvent], int | None]:
        """Events after an id, oldest first; or with `before`, the newest below it, newest first.

        Also gives the id to go on from, or None at the end.
        """
        bodies = self.with_connection(
            lambda connection: Search(connection, wanted, any_term).by_id(after, before, limit)
        )
        events = self.decode_events(bodies)
        return events, events[-1]["id"] if events and len(events) == limit else None

    def by_time(
        self,
        wanted: Filter,
        start: int | None,
        limit: int,
        backwards: bool = True,
        any_term: Sequence[str] = (),
    ) -> list[StoredEvent]:
        """Events by their own times, not by their arrival: back or on from an event's id, or from the end."""
        bodies = self.with_connection(
            lambda connection: Search(connection, wanted, any_term).by_time(start, backwards, limit)
        )
        return self.decode_events(bodies)

    def decode_events(self, bodies: Iterable[bytes]) -> list[StoredEvent]:
        return list(self._decoded(_decode_event, bodies, "events"))

    def events(self, wanted: Filter, after: int = 0) -> Iterator[StoredEvent]:
        if wanted.jobs:  # each page would go through all of the job's events again
            yield from self.page(wanted, after, NEVER)[0]
            return
        resume: int | None = after
        while resume is not None:
            events, resume = self.page(wanted, resume)
            yield from events
