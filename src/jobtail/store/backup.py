"""Copies one committed state of the store to a file, which is itself a store."""

import fcntl
import glob
import os
import signal
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from jobtail.model.errors import StoreError
from jobtail.store.schema import APPLICATION_ID, FILE_NAME, LOCK_NAME, check_pages, explained
from jobtail.store.snapshots import read_snapshot

_OWN_FILES = (LOCK_NAME, *(FILE_NAME + suffix for suffix in ("", "-wal", "-shm", "-journal")))
_SQLITE_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID_AT = 68  # in SQLite's file header
# Python handles a signal only when SQLite calls back, which it does after so many pages or instructions.
_PAGES_PER_STEP, _INSTRUCTIONS_PER_STEP = 4096, 100_000


def back_up(store: Path, target: Path) -> None:
    """`target` is replaced only by a copy that is whole, checked and on the disk."""
    try:
        target = Path(os.path.realpath(target))
        _check_target(store, target)
        _remove_leftovers(target)
        with _partial_file(target) as partial:
            _copy(store, partial, target)
    except OSError as error:
        raise StoreError(f"cannot write {target}: {error.strerror}") from None


@contextmanager
def _partial_file(target: Path) -> Iterator[Path]:
    """A hidden file that replaces `target` if the block succeeds, and is removed however else it ends."""
    descriptor, name = tempfile.mkstemp(".partial", f".{target.name}.", target.parent)
    partial = Path(name)

    def remove_and_die(number: int, _: object) -> None:
        partial.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    handlers = {
        number: signal.signal(number, remove_and_die)
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
        if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
    }
    try:
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield partial
        os.fsync(descriptor)
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
        os.close(descriptor)
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _remove_leftovers(target: Path) -> None:
    """The partial files of backups that were killed. One that is still being written is locked."""
    for partial in target.parent.glob(f".{glob.escape(target.name)}.{'?' * 8}.partial"):
        with suppress(OSError), open(partial, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            partial.unlink()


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
    def connect() -> closing[sqlite3.Connection]:
        # On NFS, SQLite's locks would collide with the one that marks the file as in use.
        uri = f"{partial.as_uri()}?mode=rw&vfs=unix-none"
        return closing(sqlite3.connect(uri, uri=True, isolation_level=None))

    def copy_from(source: sqlite3.Connection) -> None:
        os.truncate(partial, 0)  # a try that a commit overtook may have left anything
        with explained(store):
            source.execute("SELECT 1 FROM sqlite_master")
        with explained(target), connect() as copy:
            # Exclusive, so that a copy of a store with a write-ahead log needs no shared memory.
            copy.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = OFF")
            source.backup(copy, pages=_PAGES_PER_STEP, progress=lambda *_: None)
            copy.execute("PRAGMA journal_mode = OFF")

    with explained(store):
        read_snapshot(store, copy_from, may_copy=False)
        with connect() as copy:
            copy.set_progress_handler(lambda: 0, _INSTRUCTIONS_PER_STEP)
            check_pages(copy, store)
