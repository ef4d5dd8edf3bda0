"""Deletes what is too old, and what does not fit, a small step at a time.

`max_age` counts from when a row was recorded, so a job read from an old capture stays as long as any other.
`max_size` takes events first, down to a small reserve. Then it takes the jobs that ended first, in whatever
order they were recorded.

A job goes whole: with all its attempts, and with all the other tasks or components of its submission. Nothing
of it goes while any of it is queued, except for the old runs of a scrontab job, which never leaves the queue.

What a job used stays in the sums. Those of months are never deleted. Those of days may take a share of a
full store.

A horizon is the latest time of which something has been deleted. Tracking does not take older records for
news, and readers say when a question reaches past it.
"""

import heapq
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from jobtail.model.changes import EVENT_SPACE, JOB_SPACE
from jobtail.model.limits import MIB
from jobtail.model.times import DAY, MINUTE
from jobtail.model.tracked import NEVER
from jobtail.store import sums
from jobtail.store.event_index import BLOCK

Setting: TypeAlias = Literal["max_age", "max_size"]
Forgotten: TypeAlias = Counter[tuple[str, str, str]]  # by cluster, table and setting

_STEP_ROWS = 2000
_ROW_BYTES = 1000  # a little more than an event takes, or a job with its attempt
_EVENT_OVERHEAD = 130  # the bytes of an event's other columns and indexes
# Without a reserve, a full store would have no timeline, and a program that follows events would miss some.
_EVENT_RESERVE = 0.1  # of max_size
SUMS_SHARE = 0.25  # of max_size
_UNDELIVERED_ALLOWANCE = 64 * MIB  # past max_size, for events that a notification rule still needs
_SMALL_CLOCK_STEP = 5 * MINUTE
_CLOCK_PROBATION = DAY

_JOB_KEY = "public_id, cluster, incarnation"
_OF_JOB = "public_id = ?1 AND cluster = ?2"
_DELETES = {
    "jobs": (
        f"DELETE FROM jobs WHERE {_OF_JOB} AND incarnation = ?3",
        f"DELETE FROM attempts WHERE {_OF_JOB} "
        f"AND (incarnation = ?3 OR incarnation NOT IN (SELECT incarnation FROM jobs WHERE {_OF_JOB}))",
    ),
    "attempts": (f"DELETE FROM attempts WHERE {_OF_JOB} AND key = ?3 AND incarnation = ?4 AND number = ?5",),
    "state": ("DELETE FROM state WHERE space = ? AND key = ?",),
}


class TrustedClock(NamedTuple):
    """The time by which age is judged. After a jump it stands still, until the new time has held for a day.

    An outage cannot be told from a jump, so it delays deletions in the same way.
    """

    time: int | None = None
    jumped_at: int | None = None

    def advance(self, now: int) -> "TrustedClock":
        if self.time is None or abs(now - self.time) <= _SMALL_CLOCK_STEP:
            return TrustedClock(now)
        if self.jumped_at is None or now < self.jumped_at:
            return TrustedClock(self.time, now)
        if now - self.jumped_at < _CLOCK_PROBATION:
            return self
        if now - self.jumped_at < 2 * _CLOCK_PROBATION:
            return TrustedClock(now)
        return TrustedClock(self.jumped_at, now)  # it has jumped again


class _Candidate(NamedTuple):
    """Rows that can only be deleted together."""

    order: int  # the latest of their times, as the setting counts time
    table: str
    keys: list[tuple[object, ...]]
    rows: int
    space: str
    last_seen: int  # where the space's horizon goes


class Step:
    """One transaction's work."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.forgotten: Forgotten = Counter()
        self.rows = 0

    def apply_max_age(self, oldest_kept: int) -> None:
        """Events go only from the lowest id up, even if the clock was put back, so that ids have no gaps."""
        events = self._connection.execute(
            "SELECT id, recorded_at FROM events ORDER BY id LIMIT ?", (_STEP_ROWS,)
        )
        if expired := [number for number, _ in takewhile(lambda row: row[1] < oldest_kept, events)]:
            self._delete_events(expired[-1], "max_age")
        self._delete_oldest(oldest_kept, _STEP_ROWS, "max_age")

    def apply_max_size(self, max_size: int, size: int, delivered: int | None) -> None:
        """Events after the id `delivered` are still needed by a notification rule."""
        excess = size - max_size
        rows = min(excess // _ROW_BYTES + 1, _STEP_ROWS)
        first, last = self._connection.execute(
            "SELECT (SELECT min(id) FROM events), (SELECT max(id) FROM events)"
        ).fetchone()
        if first is None or (last := last - self._reserved_events(max_size)) < first:
            self._delete_oldest(NEVER, rows, "max_size")
            return
        if delivered is not None and excess <= _UNDELIVERED_ALLOWANCE:
            last = min(last, delivered)
        self._delete_events(min(last, first + rows - 1), "max_size")

    def _reserved_events(self, max_size: int) -> int:
        query = "SELECT avg(length(body)) FROM (SELECT body FROM events ORDER BY id DESC LIMIT ?)"
        (body_bytes,) = self._connection.execute(query, (_STEP_ROWS,)).fetchone()
        return int(_EVENT_RESERVE * max_size / (body_bytes + _EVENT_OVERHEAD))

    def _delete_events(self, last_id: int, setting: Setting) -> None:
        connection = self._connection
        latest = "coalesce(min(strftime('%s', max(time)) + 0, max(recorded_at)), 0)"
        query = f"SELECT coalesce(cluster, ''), count(*), {latest} FROM events WHERE id <= ? GROUP BY 1"
        for cluster, count, time in connection.execute(query, (last_id,)).fetchall():
            self._move_horizon(EVENT_SPACE + cluster, time, setting)
            self.forgotten[cluster, "events", setting] += count
        self.rows += connection.execute("DELETE FROM events WHERE id <= ?", (last_id,)).rowcount
        connection.execute("DELETE FROM event_blocks WHERE number < ?", ((last_id + 1) // BLOCK,))

    def _delete_oldest(self, before: int, rows: int, setting: Setting) -> None:
        """Jobs, the runs of scrontab jobs and retired state, merged in order of time."""
        of_jobs, of_state = ("retired_at",) * 2 if setting == "max_age" else ("present_until", "last_seen")
        candidates = heapq.merge(
            self._jobs(of_jobs, before), self._cron_runs(before), self._retired_state(of_state, before)
        )
        horizons: dict[str, int] = {}
        taken = _first_rows(candidates, rows)
        if jobs := [candidate for candidate in taken if candidate.table != "state"]:
            sums.catch_up(self._connection, max(job.last_seen for job in jobs) + DAY)
            sums.keep_vanished(
                self._connection, [key for job in jobs if job.table == "jobs" for key in job.keys]
            )
        for candidate in taken:
            for statement in _DELETES[candidate.table]:
                self._connection.executemany(statement, candidate.keys)
            horizons[candidate.space] = max(horizons.get(candidate.space, 0), candidate.last_seen)
            self.rows += candidate.rows
            if candidate.table == "jobs":
                self.forgotten[candidate.space.removeprefix(JOB_SPACE), "jobs", setting] += candidate.rows
        for space, time in horizons.items():
            self._move_horizon(space, time, setting)

    def _jobs(self, column: str, before: int) -> Iterator[_Candidate]:
        """The index gives each job at its first row. It waits in a heap until its last row is passed."""
        waiting: list[_Candidate] = []
        seen: set[tuple[object, ...]] = set()
        query = f"SELECT DISTINCT {_JOB_KEY} FROM jobs WHERE {column} < ? ORDER BY {column}"
        for key in self._connection.execute(query, (before,)):
            if key in seen:
                continue
            first_time, job = self._whole_job(key, column)
            seen.update(job.keys)
            if job.order < before:
                heapq.heappush(waiting, job)
            while waiting and waiting[0].order <= first_time:
                yield heapq.heappop(waiting)
        yield from sorted(waiting)

    def _whole_job(self, key: tuple[object, ...], column: str) -> tuple[int, _Candidate]:
        """The earliest time among a job's rows, and the job. A queued row's time is NEVER."""
        time, cluster = f"coalesce({column}, {NEVER})", key[1]
        sums = f"min({time}), max({time}), count(*), max(min(present_until, retired_at)), max(het_job_id)"
        query = f"SELECT {sums} FROM jobs WHERE {_OF_JOB} AND incarnation = ?3"
        first, last, rows, last_seen, leader = self._connection.execute(query, key).fetchone()
        keys = [key]
        if leader is not None:
            components = "FROM jobs INDEXED BY jobs_by_het_job WHERE het_job_id = ? AND cluster = ?"
            query = f"SELECT {sums} {components}"
            first, last, rows, last_seen, _ = self._connection.execute(query, (leader, cluster)).fetchone()
            query = f"SELECT DISTINCT {_JOB_KEY} {components}"
            keys = self._connection.execute(query, (leader, cluster)).fetchall()
        return first, _Candidate(last, "jobs", keys, rows, f"{JOB_SPACE}{cluster}", last_seen)

    def _cron_runs(self, before: int) -> Iterator[_Candidate]:
        query = (
            "SELECT recorded_at, ended_at, public_id, cluster, key, incarnation, number FROM attempts "
            "CROSS JOIN jobs USING (public_id, cluster, key, incarnation) "
            "WHERE attempts.is_cron AND recorded_at < ? AND in_queue ORDER BY recorded_at"
        )
        for recorded_at, ended_at, *key in self._connection.execute(query, (before,)):
            yield _Candidate(
                recorded_at, "attempts", [tuple(key)], 1, JOB_SPACE + key[1], min(ended_at, recorded_at)
            )

    def _retired_state(self, column: str, before: int) -> Iterator[_Candidate]:
        query = (
            f"SELECT {column}, space, key, min(last_seen, retired_at) FROM state "
            f"WHERE retired_at IS NOT NULL AND {column} < ? ORDER BY {column}"
        )
        for time, space, key, last_seen in self._connection.execute(query, (before,)):
            yield _Candidate(time, "state", [(space, key)], 1, space, last_seen)

    def _move_horizon(self, space: str, time: int, setting: Setting) -> None:
        self._connection.execute(
            "INSERT INTO horizons VALUES (?, ?, ?) ON CONFLICT (space) DO UPDATE "
            "SET time = excluded.time, setting = excluded.setting WHERE excluded.time >= time",
            (space, time, setting),
        )


def _first_rows(candidates: Iterable[_Candidate], rows: int) -> list[_Candidate]:
    taken = []
    for candidate in candidates:
        taken.append(candidate)
        if (rows := rows - candidate.rows) <= 0:
            break
    return taken
