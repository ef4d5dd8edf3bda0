"""The store's layout, and the checks that a file is one."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from jobtail.model.errors import StoreError

FILE_NAME = "jobtail.db"
LOCK_NAME = "jobtail.db.lock"
APPLICATION_ID = int.from_bytes(b"jbtl")

# Step N takes a store from version N to N + 1. Never edit a released step: add one.
MIGRATIONS = (
    """
    CREATE TABLE events (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        recorded_at INTEGER NOT NULL,
        time TEXT NOT NULL,
        kind TEXT NOT NULL,
        user TEXT NOT NULL,
        job_id TEXT,
        array_job_id TEXT,
        body BLOB NOT NULL
    );
    CREATE INDEX events_by_job ON events (job_id) WHERE job_id IS NOT NULL;
    CREATE INDEX events_by_array ON events (array_job_id) WHERE array_job_id IS NOT NULL;
    CREATE TABLE state (
        space TEXT NOT NULL,
        key TEXT NOT NULL,
        data BLOB NOT NULL,
        retired_at INTEGER,
        last_seen INTEGER NOT NULL,
        PRIMARY KEY (space, key)
    ) WITHOUT ROWID;
    CREATE INDEX state_by_retirement ON state (retired_at) WHERE retired_at IS NOT NULL;
    CREATE TABLE horizons (space TEXT PRIMARY KEY, time INTEGER NOT NULL) WITHOUT ROWID;
    """,
)
VERSION = len(MIGRATIONS)


def damaged(path: Path, cause: object) -> StoreError:
    return StoreError(
        f"{path} is damaged or is not a jobtail store ({cause}). It has not been changed. "
        "Restore it from a backup, or move it aside to start with an empty history."
    )


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StoreError(f"cannot use {path}: {error}") from None
    except sqlite3.DatabaseError as error:
        raise damaged(path, error) from None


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


def migrate(connection: sqlite3.Connection, version: int) -> None:
    for number, step in enumerate(MIGRATIONS[version:], version + 1):
        connection.executescript(
            f"BEGIN; {step} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT;"
        )
