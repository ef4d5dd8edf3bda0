"""Gives a reader one consistent view of the store, without ever making the daemon wait.

With a write-ahead log, SQLite does that by itself. Without one, as on NFS or Lustre, a reader's lock would
block every commit. So there the reader takes no lock. It notes the store's last commit, reads, and checks
that no commit has begun since; if one has, it reads again. A read that keeps being overtaken runs on a
private copy, which is quicker to take than a long query is to run.
"""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar

from jobtail.model.errors import StoreError
from jobtail.store.functions import add_functions
from jobtail.store.lock import has_heartbeat, is_locked
from jobtail.store.migrations import migrate
from jobtail.store.schema import explained, stored_version

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
_TRIES_IN_PLACE = 4
_PAUSE_SECONDS = 0.01


def temporary_database() -> sqlite3.Connection:
    """SQLite spills it to a private file that has no name, so it takes little memory and leaves nothing."""
    connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
    add_functions(connection)
    return connection


def read_snapshot(path: Path, use: Callable[[sqlite3.Connection], T], may_copy: bool = True) -> T:
    """`use` may be called more than once."""
    deadline, tries = time.monotonic() + _TIMEOUT_SECONDS, 0
    while (view := _wal_snapshot(path)) is None:
        before = _last_commit(path)
        if before is None and not is_locked(path.parent) and not has_heartbeat(path.parent):
            with closing(_connect(path, "mode=rw")) as connection:  # rolls back what a crash left
                connection.execute("SELECT 1 FROM sqlite_master")
        elif before is not None and may_copy and tries >= _TRIES_IN_PLACE:
            with closing(temporary_database()) as copy:
                read_snapshot(path, lambda connection: connection.backup(copy), may_copy=False)
                return use(copy)
        elif before is not None:
            tries += 1
            try:
                with closing(_connect(path, "immutable=1")) as connection:
                    result = use(connection)
            except Exception:  # half of a commit can look like any kind of damage
                if _is_unchanged(path, before):
                    raise
            else:
                if _is_unchanged(path, before):
                    return result
        if time.monotonic() > deadline and (before is None or (not may_copy and tries > _TRIES_IN_PLACE)):
            raise StoreError(
                f"cannot read {path}: the daemon wrote to it during every try. "
                "Try again, or keep the state folder on a local disk."
            )
        time.sleep(_PAUSE_SECONDS)
    with closing(view):
        return use(view)


class UpgradedCopy:
    """A private copy of an older store. It is made at the first read, and again once the store changes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._copy: sqlite3.Connection | None = None
        self._stamps: object = None
        self._expires = 0.0

    def get(self) -> sqlite3.Connection:
        started, stamps = time.monotonic(), _file_stamps(self._path)
        if self._copy is None or (started > self._expires and stamps != self._stamps):
            self.close()
            self._copy, self._stamps = self._make(), stamps
            # A reader that asks again and again spends at most a quarter of its time on copies.
            self._expires = time.monotonic() + 3 * (time.monotonic() - started)
        return self._copy

    def _make(self) -> sqlite3.Connection:
        path = self._path
        with ExitStack() as undo, explained(Path(f"a temporary copy of {path} (in $TMPDIR or /var/tmp)")):
            copy = undo.enter_context(closing(temporary_database()))
            read_snapshot(path, lambda store: store.backup(copy), may_copy=False)
            migrate(copy, path, stored_version(copy, path))
            undo.pop_all()
        return copy

    def close(self) -> None:
        if self._copy is not None:
            self._copy.close()
            self._copy = None


def _wal_snapshot(path: Path) -> sqlite3.Connection | None:
    """A connection that sees one state until it is closed, if the store has a write-ahead log."""
    try:
        # A start on a full disk leaves an empty log, and no room for the index that reading it needs.
        if not os.path.getsize(f"{path}-wal"):
            return None
    except FileNotFoundError:
        return None
    connection = _connect(path, "mode=ro")
    connection.execute("BEGIN")
    return connection


def _file_stamps(path: Path) -> list[tuple[int, int]]:
    """Sizes and times that change when the store does."""
    stamps = []
    for file in (path, Path(f"{path}-wal")):
        with suppress(FileNotFoundError):
            status = file.stat()
            stamps.append((status.st_size, status.st_mtime_ns))
    return stamps


def _connect(path: Path, option: str) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?{option}{'&mode=ro' if option == 'immutable=1' else ''}"
    connection = sqlite3.connect(uri, uri=True, timeout=_TIMEOUT_SECONDS, isolation_level=None)
    add_functions(connection)
    return connection


def _is_in_commit(path: Path) -> bool:
    """The journal has a header from before a commit's first write to the store until after its last."""
    try:
        with open(f"{path}-journal", "rb", buffering=0) as journal:  # NFS may answer stat() from a cache
            return any(journal.read(8))
    except FileNotFoundError:
        return False


def _last_commit(path: Path) -> object:
    """Something that differs after each commit, or None while one is being written."""
    number = None
    # A file's time may be as coarse as a second, so commits are numbered.
    with closing(_connect(path, "immutable=1")) as connection, suppress(sqlite3.DatabaseError):
        number = connection.execute("SELECT commits FROM writer").fetchone()
    stamps = _file_stamps(path)
    return None if _is_in_commit(path) else (number, stamps)


def _is_unchanged(path: Path, before: object) -> bool:
    return not _is_in_commit(path) and _last_commit(path) == before
