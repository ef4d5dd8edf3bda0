"""Private copies of a store, upgraded, for a reader that must not change the store itself."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from jobtail.store.migrations import migrate
from jobtail.store.schema import explained, stored_version
from jobtail.store.snapshots import file_stamps, read_snapshot, temporary_database


def whole_copy(path: Path) -> sqlite3.Connection:
    return _upgraded(path, lambda copy: read_snapshot(path, lambda store: store.backup(copy), may_copy=False))


def copy_of_present(path: Path) -> sqlite3.Connection:
    """Of a version 1 store's live rows and its last event, which is quick however long its history is."""

    def read(store: sqlite3.Connection) -> tuple[list[Any], list[Any]]:
        return (
            store.execute("SELECT * FROM state WHERE retired_at IS NULL").fetchall(),
            store.execute("SELECT id, recorded_at FROM events ORDER BY id DESC LIMIT 1").fetchall(),
        )

    def fill(copy: sqlite3.Connection) -> None:
        rows, last_event = read_snapshot(path, read)
        migrate(copy, path, 0, up_to=1)
        with copy:
            copy.execute("BEGIN")
            copy.executemany("INSERT INTO state VALUES (?, ?, ?, ?, ?)", rows)
            copy.executemany("INSERT INTO events VALUES (?, ?, '', '', '', NULL, NULL, '{}')", last_event)

    return _upgraded(path, fill)


def _upgraded(path: Path, fill: Callable[[sqlite3.Connection], object]) -> sqlite3.Connection:
    with ExitStack() as undo, explained(Path(f"a temporary copy of {path} (in $TMPDIR or /var/tmp)")):
        copy = undo.enter_context(closing(temporary_database()))
        fill(copy)
        migrate(copy, path, stored_version(copy, path))
        undo.pop_all()
    return copy


class KeptCopy:
    """A whole copy that is made when it is first needed, and again when the store has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._copy: sqlite3.Connection | None = None
        self._stamps: object = None
        self._expires = 0.0

    def get(self) -> sqlite3.Connection:
        started, stamps = time.monotonic(), file_stamps(self._path)
        if self._copy is None or (started > self._expires and stamps != self._stamps):
            self.close()
            self._copy, self._stamps = whole_copy(self._path), stamps
            # A reader that asks again and again spends at most a quarter of its time on copies.
            self._expires = time.monotonic() + 3 * (time.monotonic() - started)
        return self._copy

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None
