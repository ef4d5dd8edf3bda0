"""Forgets what is too old, or the oldest things when the store is too large, a small step at a time.

Age counts from when a row was recorded, not from when its job ran, so a job read from an old capture stays
as long as any other. Jobs in the queue and other live rows are never forgotten.
"""

import sqlite3
from collections import Counter
from typing import TypeAlias

from jobtail.model.changes import JOB_SPACE
from jobtail.model.limits import MIB
from jobtail.model.times import MINUTE
from jobtail.model.tracked import NEVER
from jobtail.store.event_index import BLOCK

Forgotten: TypeAlias = Counter[tuple[str, str, str]]  # by cluster, table and the limit that was passed

_STEP = 2000
_UNDELIVERED_ALLOWANCE = 64 * MIB  # past the size limit, for events that a notification rule still needs


class Step:
    """One transaction's work. `horizons` is moved past what is forgotten."""

    def __init__(self, connection: sqlite3.Connection, horizons: dict[str, int]) -> None:
        self._connection, self.horizons = connection, dict(horizons)
        self.forgotten: Forgotten = Counter()
        self.rows = 0

    def forget_old(self, cut: int) -> None:
        self._forget_events(cut, NEVER, "max_age")
        self._forget_rest(cut, "max_age")

    def make_room(self, excess: int, keep_after: int | None) -> None:
        last_event = NEVER if keep_after is None or excess > _UNDELIVERED_ALLOWANCE else keep_after
        oldest = self._connection.execute(
            "SELECT min(at) FROM (SELECT min(retired_at) AS at FROM state WHERE retired_at IS NOT NULL "
            "UNION ALL SELECT min(retired_at) FROM jobs WHERE retired_at IS NOT NULL "
            "UNION ALL SELECT * FROM (SELECT recorded_at FROM events ORDER BY id LIMIT 1))"
        ).fetchone()[0]
        cut = int(oldest or 0) + MINUTE
        self._forget_events(cut, last_event, "max_size")
        # Jobs stay as long as their events do, or sparing some events would cost every ended job.
        query = "SELECT recorded_at FROM events WHERE id > ? ORDER BY id LIMIT 1"
        spared = self._connection.execute(query, (last_event,)).fetchone()
        self._forget_rest(min(cut, spared[0]) if spared else cut, "max_size")

    def _forget_events(self, cut: int, last_event: int, reason: str) -> None:
        """Only from the oldest id up, even if the clock was once put back, so that ids have no gaps."""
        query = "SELECT id, recorded_at, cluster FROM events ORDER BY id LIMIT ?"
        doomed = []
        for row in self._connection.execute(query, (_STEP,)):
            if row[1] >= cut or row[0] > last_event:
                break
            doomed.append(row)
        if doomed:
            kept = doomed[-1][0] + 1
            self._connection.execute("DELETE FROM event_blocks WHERE number < ?", (kept // BLOCK,))
            self.rows += self._connection.execute("DELETE FROM events WHERE id < ?", (kept,)).rowcount
            self.forgotten.update((cluster or "", "events", reason) for _, _, cluster in doomed)

    def _forget_rest(self, cut: int, reason: str) -> None:
        self._forget_retired(cut, reason)
        if not self.rows:
            self._forget_attempts(cut)

    def _forget_retired(self, cut: int, reason: str) -> None:
        """Retired state, and jobs that have left with their attempts."""
        connection = self._connection
        state = connection.execute(
            "SELECT space, min(last_seen, retired_at), space, key FROM state WHERE retired_at < ? "
            "ORDER BY retired_at LIMIT ?",
            (cut, _STEP),
        ).fetchall()
        jobs = connection.execute(
            "SELECT ? || cluster, min(present_until, retired_at), public_id, cluster, key, incarnation "
            "FROM jobs WHERE retired_at < ? ORDER BY retired_at LIMIT ?",
            (JOB_SPACE, cut, _STEP),
        ).fetchall()
        if not state and not jobs:
            return
        connection.executemany("DELETE FROM state WHERE space = ? AND key = ?", [row[2:] for row in state])
        for table in ("jobs", "attempts"):
            connection.executemany(
                f"DELETE FROM {table} WHERE public_id = ? AND cluster = ? AND key = ? AND incarnation = ?",
                [row[2:] for row in jobs],
            )
        # With a job's row gone, only this keeps an old capture from telling of it again.
        for space, last_seen, *_ in (*state, *jobs):
            self.horizons[space] = max(self.horizons.get(space, 0), last_seen)
        connection.executemany("INSERT OR REPLACE INTO horizons VALUES (?, ?)", self.horizons.items())
        self.rows += len(state) + len(jobs)
        self.forgotten.update((row[3], "jobs", reason) for row in jobs)

    def _forget_attempts(self, cut: int) -> None:
        """The old attempts of jobs that stay in the queue, as a scrontab job does for ever."""
        key = "public_id, cluster, key, incarnation, number"
        self.rows += self._connection.execute(
            f"DELETE FROM attempts WHERE ({key}) IN (SELECT {key} FROM attempts AS old WHERE recorded_at < ? "
            "AND NOT EXISTS (SELECT 1 FROM jobs WHERE (public_id, cluster, key, incarnation) = "
            "(old.public_id, old.cluster, old.key, old.incarnation) AND NOT in_queue) LIMIT ?)",
            (cut, _STEP),
        ).rowcount
