"""Copies one committed state of the store to a file, which is itself a store."""

import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from jobtail.model.errors import StoreError
from jobtail.store.schema import APPLICATION_ID, FILE_NAME, LOCK_NAME, check_pages, explained
from jobtail.store.snapshots import read_snapshot

_OWN_FILES = (LOCK_NAME, *(FILE_NAME + suffix for suffix in ("", "-wal", "-shm", "-journal")))
_SQLITE_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID_AT = 68  # in SQLite's file header


def back_up(store: Path, target: Path) -> None:
    """`target` is replaced only by a copy that is whole, checked and on the disk."""
    try:
        target = Path(os.path.realpath(target))
        _check_target(store, target)
        descriptor, partial = tempfile.mkstemp(".partial", f".{target.name}.", target.parent)
        try:
            _copy(store, Path(partial), target)
            os.fsync(descriptor)
            os.replace(partial, target)
        finally:
            os.close(descriptor)
            with suppress(FileNotFoundError):
                os.unlink(partial)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}") from None


def _check_target(store: Path, target: Path) -> None:
    if target.is_dir():
        raise StoreError(f"{target} is a folder. Name a file, as in {target / 'jobtail-backup.db'}")
    is_in_state_folder = (target.parent / LOCK_NAME).exists() or target.parent == store.parent.resolve()
    if is_in_state_folder and target.name in _OWN_FILES:
        raise StoreError(f"{target} is part of a daemon's store. Name another file.")
    if target.exists() and not (target.is_file() and _is_empty_or_store(target)):
        raise StoreError(
            f"{target} exists and is not a backup of jobtail's. Remove it, or name another file."
        )


def _is_empty_or_store(path: Path) -> bool:
    with open(path, "rb") as file:
        header = file.read(_APPLICATION_ID_AT + 4)
    return not header or (
        header.startswith(_SQLITE_MAGIC) and int.from_bytes(header[_APPLICATION_ID_AT:]) == APPLICATION_ID
    )


def _copy(store: Path, partial: Path, target: Path) -> None:
    def copy_from(source: sqlite3.Connection) -> None:
        os.truncate(partial, 0)  # a try that a commit overtook may have left anything
        with explained(store):
            source.execute("SELECT 1 FROM sqlite_master")
        with explained(target), closing(sqlite3.connect(partial, isolation_level=None)) as copy:
            # Exclusive, so that a copy of a store with a write-ahead log needs no shared memory.
            copy.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF")
            source.backup(copy)
            copy.execute("PRAGMA journal_mode = OFF")

    with explained(store):
        read_snapshot(store, copy_from, may_copy=False)
        with closing(sqlite3.connect(partial)) as copy:
            check_pages(copy, store)
