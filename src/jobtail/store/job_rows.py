"""Jobs and attempts as rows, and rows as jobs and attempts.

Both tables have a column for each field of a Job that can be asked about. All else is packed by position
in `extra`, so a field that is added at the end of Job, TrackedJob or Attempt needs no migration.
"""

import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import repeat
from typing import Any

from msgspec import Struct, convert, msgpack
from msgspec.structs import astuple

from jobtail.model.attempts import Attempt
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, VANISHED
from jobtail.model.tracked import NEVER, StallTimer, TrackedJob

_FIELDS = Job.__struct_fields__[: Job.__struct_fields__.index("evidence") + 1]
_STATE, _ARRAY, _USAGE, _IS_CRON = map(_FIELDS.index, ("state", "array", "usage", "is_cron"))
_GPU_EFFICIENCY = Job.__struct_fields__.index("gpu_efficiency")  # in `extra`, with a copy for SQL to sort by
_JOB_COLUMNS = ", ".join("NULL" if name in ("array", "usage") else name for name in _FIELDS)
_TIMERS = TrackedJob.__struct_fields__[2:].index("timers")  # its key and its job have columns
_ARRAY_KEY = re.compile(r"(\d+)[_#]", re.ASCII)
_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder().decode

SELECT_JOBS = (
    f"SELECT cluster, in_queue, stall, stalled_since, present_until, key, extra, {_JOB_COLUMNS} FROM jobs"
)
SELECT_ATTEMPTS = f"SELECT cluster, key, incarnation, number, succeeded, extra, {_JOB_COLUMNS} FROM attempts"
OF_KEY = "public_id = ? AND cluster = ? AND key = ?"

_OTHER_COLUMNS = ("array_id", "tasks", "task_count", "stall", "stalled_since", "gpu_efficiency", "extra")
_CHANGING = [name for name in (*_FIELDS, *_OTHER_COLUMNS) if name not in ("array", "usage", "user")]
# A job that stays in the queue keeps its place in the two large indexes, and this leaves their pages alone.
_UPDATE_QUEUED = (
    "ON CONFLICT (public_id, cluster, key, incarnation) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in _CHANGING)
    + " WHERE in_queue AND user IS excluded.user"
)
_MAX_VARIABLES = 999  # in one statement, for old versions of SQLite

# Without an adapter, sqlite3 searches for one at each None, which takes ten times as long as binding it.
sqlite3.register_adapter(type(None), dict[None, None]().get)


class StoredJob(Struct, gc=False):
    """A row of the jobs table."""

    cluster: str
    entry: TrackedJob
    state: str  # as it is shown: a phase such as COMPLETING, or VANISHED, comes before the job's own
    in_queue: bool
    stall: str | None
    stalled_since: int | None
    present_until: int


def public_id(key: str) -> str:
    """The id that people know a job by. An array's parts have keys such as 12_3 and 12#1."""
    return array[1] if not key.isdigit() and (array := _ARRAY_KEY.match(key)) else key


def write_jobs(
    connection: sqlite3.Connection,
    cluster: str,
    entries: Sequence[TrackedJob],
    retired_at: int | None,
    are_new: bool = False,
) -> None:
    """`retired_at` is None for jobs in the queue. With `are_new`, a column that none fills need not exist."""
    if not entries:
        return
    keys, jobs, *tracking = zip(*map(astuple, entries), strict=True)
    columns = _job_columns(keys, jobs, tracking)
    columns["incarnation"] = [entry.incarnation for entry in entries]
    columns["state"] = [VANISHED if entry.vanished else entry.phase or entry.job.state for entry in entries]
    shared: dict[str, object] = {"cluster": cluster, "in_queue": int(retired_at is None)}
    if retired_at is None:
        shared["present_until"] = NEVER
        stalls = [_oldest_stall(entry) if entry.timers else (None, None) for entry in entries]
        columns["stalled_since"], columns["stall"] = zip(*stalls, strict=True)
    else:
        shared["retired_at"] = retired_at
        columns["present_until"] = list(map(_last_present, entries))
    may_update = retired_at is None and not are_new
    if not may_update or upsert(connection, "jobs", columns, shared, _UPDATE_QUEUED) < len(entries):
        upsert(connection, "jobs", columns, shared)


def _oldest_stall(entry: TrackedJob) -> tuple[int | None, str | None]:
    stalls = [(timer.since, timer.reason) for timer in entry.timers if timer.announced]
    return min(stalls) if stalls else (None, None)


def _last_present(entry: TrackedJob) -> int:
    # Until a job has ended, its end time is only Slurm's forecast.
    return (entry.job.state in END_STATES and entry.job.end_time) or entry.observed_at


def write_attempts(connection: sqlite3.Connection, attempts: Sequence[Attempt], now: int) -> None:
    if not attempts:
        return
    clusters, keys, incarnations, numbers, jobs, succeeded, *rest = zip(*map(astuple, attempts), strict=True)
    columns = _job_columns(keys, jobs, rest)
    columns.update(cluster=clusters, incarnation=incarnations, number=numbers)
    columns["succeeded"] = list(map(int, succeeded))
    columns["ended_at"] = [job.end_time or job.captured_at or now for job in jobs]
    upsert(connection, "attempts", columns, {"recorded_at": now})


def _job_columns(
    keys: Sequence[str], jobs: Sequence[Job], others: Sequence[Sequence[object]]
) -> dict[str, Sequence[Any]]:
    """`others` are the fields of each TrackedJob or Attempt that have no column."""
    fields = list(zip(*map(astuple, jobs), strict=True))
    columns: dict[str, Sequence[Any]] = dict(zip(_FIELDS, fields, strict=False))
    arrays, usages = columns.pop("array"), columns.pop("usage")
    of_job = zip(fields[_STATE], arrays, usages, *fields[len(_FIELDS) :], strict=True)
    of_row: Iterable[object] = zip(*others, strict=True) if others else repeat(())
    # sqlite3 binds a bytearray and an int several times faster than bytes and a bool.
    columns["extra"] = list(map(bytearray, map(_encode, zip(of_job, of_row, strict=False))))
    if any(cron := columns.pop("is_cron")):
        columns["is_cron"] = list(map(int, cron))
    columns["key"], columns["gpu_efficiency"] = keys, fields[_GPU_EFFICIENCY]
    columns["public_id"] = [key if key.isdigit() else public_id(key) for key in keys]
    if any(arrays):
        columns["array_id"] = [array and array.job_id for array in arrays]
        columns["tasks"] = [array and array.tasks for array in arrays]
        columns["task_count"] = [array.count if array else 1 for array in arrays]
    return columns


def delete_jobs(connection: sqlite3.Connection, cluster: str, entries: Iterable[TrackedJob]) -> None:
    rows = [(public_id(entry.key), cluster, entry.key, entry.incarnation) for entry in entries]
    connection.executemany(f"DELETE FROM jobs WHERE {OF_KEY} AND incarnation = ?", rows)


def delete_attempts(connection: sqlite3.Connection, attempts: Iterable[Attempt]) -> None:
    rows = [(public_id(each.key), each.cluster, each.key, each.incarnation, each.number) for each in attempts]
    connection.executemany(f"DELETE FROM attempts WHERE {OF_KEY} AND incarnation = ? AND number = ?", rows)


def read_job(row: Sequence[Any]) -> StoredJob:
    """Decode a row of SELECT_JOBS."""
    cluster, in_queue, stall, stalled_since, present_until, key, extra, *fields = row
    shown_state = fields[_STATE]
    tracking = _unpack(extra, fields)
    entry = convert([key, fields, *tracking], TrackedJob)
    return StoredJob(cluster, entry, shown_state, bool(in_queue), stall, stalled_since, present_until)


def read_timers(extra: bytes) -> list[StallTimer]:
    """Decode only the stall timers in a job's `extra`, which is quicker than decoding the job."""
    return convert(_decode(extra)[1][_TIMERS], list[StallTimer])


def read_attempt(row: Sequence[Any]) -> Attempt:
    """Decode a row of SELECT_ATTEMPTS."""
    cluster, key, incarnation, number, succeeded, extra, *fields = row
    rest = _unpack(extra, fields)
    values = (cluster, key, incarnation, number, fields, bool(succeeded), *rest)
    return convert(dict(zip(Attempt.__struct_fields__, values, strict=False)), Attempt)


def _unpack(extra: bytes, fields: list[Any]) -> Any:
    """Complete a job's fields from `extra`, and give the rest of its TrackedJob or Attempt."""
    (fields[_STATE], fields[_ARRAY], fields[_USAGE], *newer), of_row = _decode(extra)
    fields[_IS_CRON] = bool(fields[_IS_CRON])
    fields += newer
    return of_row


def upsert(
    connection: sqlite3.Connection,
    table: str,
    columns: Mapping[str, Sequence[object]],
    shared: Mapping[str, object],
    on_conflict: str = "",
) -> int:
    """`columns` has a value for each row, and `shared` one for all. Gives the number of rows written.

    A row replaces the one with its key, unless an ON CONFLICT clause says otherwise. Most of an insert's time
    goes to binding values, so this binds as few as it can.
    """
    count = len(next(iter(columns.values())))
    used = {name: values for name, values in columns.items() if not _is_empty(values)}
    if not used:
        return 0
    width, names, first = len(used), (*shared, *used), list(shared.values())
    flat: list[object] = [None] * (count * width)
    for offset, values in enumerate(used.values()):
        flat[offset::width] = values
    start = written = 0
    # Each run of a statement has a cost of its own, and so has each size of statement.
    for rows in ((_MAX_VARIABLES - len(shared)) // width, 6, 1):
        step = rows * width
        if starts := range(start, len(flat) - step + 1, step):
            statement = _statement(table, names, len(shared), rows, on_conflict)
            written += connection.executemany(
                statement, (first + flat[at : at + step] for at in starts)
            ).rowcount
            start += len(starts) * step
    return written


def _is_empty(values: Sequence[object]) -> bool:
    return not values or (values[0] is None and values.count(None) == len(values))


@lru_cache(maxsize=64)
def _statement(table: str, names: tuple[str, ...], shared: int, rows: int, on_conflict: str) -> str:
    # A named placeholder would cost a search at each bind, so shared values stand outside the rows.
    row = f"({', '.join('?' * (len(names) - shared))})"
    return (
        f"INSERT OR REPLACE INTO {table} ({', '.join(names)}) "
        f"SELECT {'?, ' * shared}* FROM (VALUES {', '.join([row] * rows)}) WHERE true {on_conflict}"
    )
