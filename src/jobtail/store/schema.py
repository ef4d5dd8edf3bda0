"""The store's files, the check that a file is a store, and SQLite's errors in plain words."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from jobtail.model.errors import StoreError
from jobtail.model.limits import MIB

FILE_NAME = "jobtail.db"
LOCK_NAME = "jobtail.db.lock"
APPLICATION_ID = int.from_bytes(b"jbtl")
VERSION = 3

_FREE_SPACE = "Free some space, or raise the quota."


class NoRoomError(StoreError):
    """The disk is full, or may be."""


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged or is not a jobtail store ({cause}). It has not been changed. "
        "Restore it from a backup, or move it aside to start with an empty history."
    )


def explain(path: Path, error: sqlite3.DatabaseError) -> StoreError:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED):
        return StoreError(
            f"cannot use {path}: another program has locked it, such as an open sqlite3 shell or an older "
            "jobtail command. End that program."
        )
    if code == sqlite3.SQLITE_FULL or (
        code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and _is_full(path)
    ):
        return NoRoomError(f"cannot use {path}: the disk is full. {_FREE_SPACE}")
    if code == sqlite3.SQLITE_IOERR:  # SQLite reports a quota and a file size limit in this way too
        return NoRoomError(
            f"cannot use {path}: {error}. The disk may be full or failing, or a quota used up. {_FREE_SPACE}"
        )
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith(
        ("malformed JSON", "Could not decode")
    ):
        return damaged(path, str(error)[:200])
    return StoreError(f"cannot use {path}: {error}")


def full_disk(path: Path, error: OSError) -> NoRoomError | None:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return NoRoomError(f"cannot use {path}: the disk is full. {_FREE_SPACE}")
    return None


def _is_full(path: Path) -> bool:
    with suppress(OSError):
        disk = os.statvfs(path.parent)
        return disk.f_bavail * disk.f_frsize < MIB
    return False


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise explain(path, error) from None


def stored_version(connection: sqlite3.Connection, path: Path) -> int:
    """0 for a new file. Raises StoreError for one that this jobtail must not touch."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return 0
    if connection.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise damaged(path, "it is another program's database")
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise StoreError(
            f"{path} was written by a newer jobtail (store version {version}; this one reads up to "
            f"{VERSION}). It has not been changed. Upgrade jobtail, or use another state folder."
        )
    return version


def check_pages(connection: sqlite3.Connection, path: Path) -> None:
    """Read the whole file, and raise StoreError if any of it is damaged."""
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, " ".join(verdict.split()))
