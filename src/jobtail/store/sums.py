"""Sums of allocated time by day, week and month. They make long reports quick, and retention leaves them.

A run is an attempt, or what was seen of a job that has no end. Its time goes to the days on which it ran, and
its count and its wait to the day on which it ended.

The sums hold every attempt that ended before `writer.summed_until`, and no other. That mark moves on once in
some thousands of attempts, so most commits do nothing here, and a reader adds the later attempts itself. When
an attempt before the mark is written or removed, the sums are corrected in the same transaction. A vanished
job may yet turn up, so it enters the sums only as retention deletes it.

A day begins at midnight in the daemon's zone. `midnights` keeps each one, so a new zone moves no old day.

In a full store the oldest days make room for jobs. Before `writer.days_since`, only months are read.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta
from typing import Final

from msgspec import json

from jobtail.model.attempts import Attempt
from jobtail.model.calendar import Period, midnight, next_month
from jobtail.model.times import DAY, HOUR, LATEST
from jobtail.model.waits import merge_waits
from jobtail.store.job_rows import public_id

LABELS: Final = ("user", "cluster", "account", "partition", "qos", "state", "cause")
# Each is what a run adds, where `seconds` of its run time lie in the period, and they are `part` of it.
AMOUNTS: Final = {
    "ends": "ends",
    "cpu": "cpus * seconds",
    "gpu": "gpus * seconds",
    "memory": "memory_bytes * seconds",
    "measured_cpu": "cpus * seconds * (cpu_seconds_used >= 0)",
    "used_cpu": "cpu_seconds_used * part * (cpus > 0)",
    "unused_cpu": "max(0, cpus * seconds - cpu_seconds_used * part)",
    "measured_gpu": "gpus * seconds * (gpu_efficiency >= 0)",
    "used_gpu": "gpus * seconds * gpu_efficiency",
    "measured_memory": "memory_bytes * seconds * (max_rss_bytes > 0)",
    "used_memory": "min(max_rss_bytes, memory_bytes) * seconds",
}
_USE = "cpus, gpus, memory_bytes, cpu_seconds_used, gpu_efficiency, max_rss_bytes"
_LONGEST_RUN = 400 * DAY  # a false start time must not make rows for decades

# These two are the conditions of indexes, which SQLite uses only for the same words.
LONG_RUN: Final = 4 * HOUR
IS_LONG: Final = f"max(ended_at - coalesce(start_time, ended_at), coalesce(run_time_seconds, 0)) > {LONG_RUN}"
HAS_VANISHED: Final = "NOT in_queue AND state IN ('VANISHED', 'RUNNING')"

BEGAN: Final = "min(coalesce(start_time, ended_at), ended_at - coalesce(run_time_seconds, 0))"
_KEY = ("public_id", "cluster", "key", "incarnation")
_MOST_UNSUMMED, _AT_ONCE = 5_000, 20_000  # attempts
_ROW_BYTES = 160  # without its waits


def attempt_runs(labels: str, where: str) -> str:
    """An attempt waits from when it may start. One that was cancelled as it waited has no wait."""
    return f"""
        SELECT {labels}, {_USE}, task_count, run_time_seconds AS ran, ended_at AS ended,
            max({BEGAN}, ended_at - {_LONGEST_RUN}) AS began,
            CASE WHEN succeeded THEN 'completed' ELSE 'unsuccessful' END AS outcome,
            CASE WHEN node_list NOT NULL THEN max(0, start_time - coalesce(eligible_time, submit_time)) END
                AS wait
        FROM attempts WHERE {where}
    """


def unended_runs(labels: str, where: str, seen_at: str = "0") -> str:
    """Of jobs that hold nodes, up to the SQL expression `seen_at`; of those that vanished, as last seen."""
    ended = f"""
        CASE WHEN NOT in_queue THEN coalesce(captured_at, present_until)
        WHEN state = 'SUSPENDED' THEN coalesce(captured_at, {seen_at})
        ELSE max(coalesce(captured_at, start_time + run_time_seconds, 0), {seen_at}) END
    """
    began = f"coalesce(captured_at - run_time_seconds, start_time, {ended} - run_time_seconds)"
    same_attempt = " AND ".join(f"attempts.{name} = jobs.{name}" for name in _KEY)
    return f"""
        SELECT {labels}, {_USE}, task_count, NULL AS wait, {ended} - {began} AS ran, {ended} AS ended,
            max({began}, {ended} - {_LONGEST_RUN}) AS began,
            CASE WHEN in_queue THEN 'running' ELSE 'vanished' END AS outcome
        FROM jobs WHERE {where} AND (
            state = 'RUNNING' OR (node_list NOT NULL OR run_time_seconds > 0) AND NOT EXISTS (
                SELECT 1 FROM attempts WHERE {same_attempt} AND number = coalesce(jobs.restarts, 0) + 1
            )
        ) AND ran >= 0
    """


def as_table(periods: Sequence[Period]) -> str:
    """The start of a query that has them as the table `periods`, each with its position."""
    rows = ", ".join(f"({n}, {period.since:d}, {period.before:d})" for n, period in enumerate(periods))
    return f"WITH periods (position, since, before) AS (VALUES {rows})"


def summed(runs: str, labels: str, periods: Sequence[Period], stop: int = LATEST, sign: int = 1) -> str:
    """A query for the period's position, the labels, the outcome, AMOUNTS and the waits.

    No time after `stop` counts. A run that was suspended has its run time spread evenly from start to end.
    Each OFFSET keeps SQLite from merging a query into the next, where it would repeat the arithmetic.
    """
    inside = f"1.0 * task_count * max(0, min(ended, before, {stop:d}) - max(began, since))"
    return f"""
        {as_table(periods)}
        SELECT position, {labels}, outcome, {", ".join(f"{sign} * total({a})" for a in AMOUNTS.values())},
            group_concat(CASE WHEN ends THEN wait || ',{sign}' END)
        FROM (
            SELECT *, {inside} * ran / (ended - began) AS seconds, {inside} / (ended - began) AS part,
                task_count * (ended < before) AS ends
            FROM ({runs} LIMIT -1 OFFSET 0) CROSS JOIN periods
            WHERE began < before AND ended >= since LIMIT -1 OFFSET 0
        ) GROUP BY {labels}, outcome, position
    """


def blocks_of(day: date) -> list[tuple[str, date, date]]:
    """The month, week and day that have sums of this day: each one's name, first day, and the day after it.

    A month has four weeks, which begin on the 1st, 8th, 15th and 22nd.
    """
    week = min((day.day - 1) // 7, 3)
    first, month = day.replace(day=7 * week + 1), str(day)[:7]
    return [
        (month, day.replace(day=1), next_month(day)),
        (f"{month} week {week + 1}", first, first + timedelta(7) if week < 3 else next_month(day)),
        (str(day), day, day + timedelta(1)),
    ]


def summed_until(connection: sqlite3.Connection) -> int:
    mark: int = connection.execute("SELECT summed_until FROM writer").fetchone()[0]
    return mark


def keep_up(connection: sqlite3.Connection, now: int, written: int = 0) -> None:
    """After `written` attempts have been written."""
    (unsummed,) = connection.execute("SELECT unsummed + ? FROM writer", (written,)).fetchone()
    if unsummed >= _MOST_UNSUMMED:
        catch_up(connection, now)
    connection.execute("UPDATE writer SET unsummed = ?", (unsummed * (unsummed < _MOST_UNSUMMED),))


def catch_up(connection: sqlite3.Connection, now: int) -> None:
    """Move the mark past the attempts that have ended. It stays behind a time that has yet to come."""
    query = (
        "SELECT max(ended_at) + 1 FROM (SELECT ended_at FROM attempts "
        f"WHERE ended_at BETWEEN ? AND ? ORDER BY ended_at LIMIT {_AT_ONCE})"
    )
    mark = summed_until(connection)
    while before := connection.execute(query, (mark, now)).fetchone()[0]:
        _add(connection, attempt_runs(", ".join(LABELS), "ended_at >= ? AND ended_at < ?"), (mark, before))
        connection.execute("UPDATE writer SET summed_until = ?", (mark := before,))


@contextmanager
def correcting(connection: sqlite3.Connection, attempts: Sequence[Attempt]) -> Iterator[None]:
    """Around any write or removal of these attempts, except by retention."""
    if not attempts or not (mark := summed_until(connection)):
        yield
        return
    keys = [(int(public_id(a.key)), a.cluster, a.key, a.incarnation, a.number) for a in attempts]
    where = f"{_among((*_KEY, 'number'))} AND +ended_at < ?"
    runs, values = attempt_runs(", ".join(LABELS), where), (json.encode(keys).decode(), mark)
    _add(connection, runs, values, sign=-1)
    yield
    if any((attempt.job.end_time or 0) < mark for attempt in attempts):
        _add(connection, runs, values)


def keep_vanished(connection: sqlite3.Connection, keys: Sequence[tuple[object, ...]]) -> None:
    """Before jobs are deleted. Each key is a public id, a cluster and an incarnation."""
    where = f"{_among(('public_id', 'cluster', 'incarnation'))} AND +({HAS_VANISHED})"
    _add(connection, unended_runs(", ".join(LABELS), where), (json.encode(keys).decode(),))


def drop_oldest_days(connection: sqlite3.Connection, most_bytes: float) -> int:
    """If the sums are larger, delete the days and weeks of one month that is over. Gives how many rows."""
    size, day = connection.execute(
        f"SELECT total({_ROW_BYTES} + coalesce(length(waits), 0)), "
        "min(CASE WHEN length(block) = 10 THEN block END) FROM sums"
    ).fetchone()
    if size <= most_bytes or day is None:
        return 0
    query = "SELECT time FROM midnights WHERE day = ?"
    (end,) = connection.execute(query, (str(next_month(date.fromisoformat(day))),)).fetchone()
    if end > summed_until(connection):
        return 0
    connection.execute("UPDATE writer SET days_since = max(days_since, ?)", (end,))
    return connection.execute("DELETE FROM sums WHERE block GLOB ?", (f"{day[:7]}?*",)).rowcount


def _among(columns: Sequence[str]) -> str:
    items = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(len(columns)))
    return f"({', '.join(columns)}) IN (SELECT {items} FROM json_each(?))"


def _add(connection: sqlite3.Connection, runs: str, values: Sequence[object], sign: int = 1) -> None:
    spans = f"SELECT DISTINCT began / {DAY}, ended / {DAY} FROM ({runs}) WHERE began > 0 AND ended < {2**33}"
    numbers = {n for first, last in connection.execute(spans, values) for n in range(first - 1, last + 2)}
    if not (days := _days(connection, {date(1970, 1, 1) + timedelta(n) for n in numbers})):
        return
    blocks = [[name for name, _, _ in blocks_of(date.fromisoformat(day.name))] for day in days]
    rows = connection.execute(summed(runs, ", ".join(LABELS), days, sign=sign), values).fetchall()
    labels = ", ".join("coalesce(?, '')" for _ in LABELS)
    connection.executemany(
        f"INSERT INTO sums VALUES (?, {labels}, ?, {'?, ' * len(AMOUNTS)}?) "
        f"ON CONFLICT (block, {', '.join(LABELS)}, outcome) DO UPDATE SET "
        + "".join(f"{name} = {name} + excluded.{name}, " for name in AMOUNTS)
        + "waits = merge_waits(waits, excluded.waits)",
        (
            (block, *row, waits)
            for day, *row, every_wait in rows
            for waits in [merge_waits(every_wait) if sign > 0 else every_wait]
            for block in blocks[day]
        ),
    )


def _days(connection: sqlite3.Connection, days: set[date]) -> list[Period]:
    """Their whole months get midnights, so that a reader finds both ends of every block."""
    midnights: dict[date, int] = {}
    for first in {day.replace(day=1) for day in days}:
        month = [first + timedelta(n) for n in range((next_month(first) - first).days + 1)]
        query = "INSERT OR IGNORE INTO midnights VALUES (?, ?)"
        connection.executemany(query, ((str(day), midnight(day)) for day in month))
        query = "SELECT time FROM midnights WHERE day BETWEEN ? AND ? ORDER BY day"
        times = connection.execute(query, (str(first), str(month[-1])))
        midnights.update(zip(month, (time for (time,) in times), strict=True))
    return [Period(midnights[day], midnights[day + timedelta(1)], str(day)) for day in sorted(days)]
