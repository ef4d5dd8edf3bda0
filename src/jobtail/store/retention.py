"""Forgets what is too old, or the oldest things when the store is too large, a small step at a time.

Age counts from when a row was recorded, not from when its job ran, so a job read from an old capture stays
as long as any other. Jobs in the queue and other live rows are never forgotten.
"""

import sqlite3

from jobtail.model.changes import JOB_SPACE
from jobtail.model.times import MINUTE
from jobtail.store.event_index import BLOCK

_STEP = 2000


def oldest_cut(connection: sqlite3.Connection, last_event: int) -> int:
    """A time just after the oldest row that may be forgotten."""
    oldest = connection.execute(
        "SELECT min(at) FROM (SELECT min(retired_at) AS at FROM state WHERE retired_at IS NOT NULL "
        "UNION ALL SELECT min(retired_at) FROM jobs WHERE retired_at IS NOT NULL "
        "UNION ALL SELECT * FROM (SELECT recorded_at FROM events WHERE id <= ? ORDER BY id LIMIT 1))",
        (last_event,),
    ).fetchone()[0]
    return int(oldest or 0) + MINUTE


def forget_events(connection: sqlite3.Connection, cut: int, last_event: int) -> int:
    """Only from the oldest id up, even if the clock was once put back, so that ids have no gaps."""
    rows = connection.execute("SELECT id, recorded_at FROM events ORDER BY id LIMIT ?", (_STEP,)).fetchall()
    if not rows:
        return 0
    kept = next((id for id, at in rows if at >= cut or id > last_event), rows[-1][0] + 1)
    connection.execute("DELETE FROM event_blocks WHERE number < ?", (kept // BLOCK,))
    return connection.execute("DELETE FROM events WHERE id < ?", (kept,)).rowcount


def forget_retired(connection: sqlite3.Connection, cut: int, horizons: dict[str, int]) -> int:
    """Forget retired state, and jobs that have left with their attempts. Moves `horizons` past them."""
    state = connection.execute(
        "SELECT space, min(last_seen, retired_at), space, key FROM state WHERE retired_at < ? "
        "ORDER BY retired_at LIMIT ?",
        (cut, _STEP),
    ).fetchall()
    jobs = connection.execute(
        "SELECT ? || cluster, min(present_until, retired_at), public_id, cluster, key, incarnation FROM jobs "
        "WHERE retired_at < ? ORDER BY retired_at LIMIT ?",
        (JOB_SPACE, cut, _STEP),
    ).fetchall()
    connection.executemany("DELETE FROM state WHERE space = ? AND key = ?", [row[2:] for row in state])
    for table in ("jobs", "attempts"):
        connection.executemany(
            f"DELETE FROM {table} WHERE public_id = ? AND cluster = ? AND key = ? AND incarnation = ?",
            [row[2:] for row in jobs],
        )
    # With a job's row gone, only this keeps an old capture from telling of it again.
    for space, last_seen, *_ in (*state, *jobs):
        horizons[space] = max(horizons.get(space, 0), last_seen)
    if state or jobs:
        connection.executemany("INSERT OR REPLACE INTO horizons VALUES (?, ?)", horizons.items())
    return len(state) + len(jobs)


def forget_attempts(connection: sqlite3.Connection, cut: int) -> int:
    """Forget the old attempts of jobs that stay in the queue, as a scrontab job does for ever."""
    key = "public_id, cluster, key, incarnation, number"
    return connection.execute(
        f"DELETE FROM attempts WHERE ({key}) IN (SELECT {key} FROM attempts AS old WHERE recorded_at < ? "
        "AND NOT EXISTS (SELECT 1 FROM jobs WHERE (public_id, cluster, key, incarnation) = "
        "(old.public_id, old.cluster, old.key, old.incarnation) AND NOT in_queue) LIMIT ?)",
        (cut, _STEP),
    ).rowcount
