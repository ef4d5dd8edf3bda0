"""Fills the jobs and attempts tables from a version 1 store.

Version 1 kept each job as a blob in `state`, and no attempts. The blobs become rows. Each job's events are
then read in order: an end or a requeue is an attempt, and a first sight after an end is a new job with a
recycled id. An event says less than a blob does, so a job's last attempt comes from its blob if it can.
"""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter

from msgspec import DecodeError, Struct, field, json, msgpack, structs

from jobtail.model.attempts import Attempt
from jobtail.model.causes import find_cause
from jobtail.model.changes import JOB_SPACE, TOTALS_SPACE
from jobtail.model.events import JobEvent
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES, stage
from jobtail.model.tasks import TaskSet
from jobtail.model.times import HOUR, unix_time
from jobtail.model.tracked import TrackedJob
from jobtail.store.job_rows import public_id, write_attempts, write_jobs

_BATCH = 2000
_decode_event = json.Decoder(JobEvent).decode
_decode_entry = msgpack.Decoder(TrackedJob).decode


class _SourceTimes(Struct, array_like=True):
    """The first fields of a source's health."""

    cluster: str
    failures: int = 0
    error: str | None = None
    announced_down: bool = False
    last_success: int | None = None


class _JobHistory(Struct):
    """What the events say of a job, a task, or tasks that ended together."""

    entry: TrackedJob
    recorded_at: int
    attempts: list[Job] = field(default_factory=list)


class _RowWriter:
    """Writes jobs and attempts in batches."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._jobs: defaultdict[tuple[str, int | None], list[TrackedJob]] = defaultdict(list)
        self._attempts: defaultdict[int, list[Attempt]] = defaultdict(list)
        self._count = 0
        self.totals: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(self, cluster: str, entry: TrackedJob, retired_at: int | None, ends: list[Job], at: int) -> None:
        self._jobs[cluster, retired_at].append(entry)
        if retired_at is None:
            self.totals[cluster][entry.phase or entry.job.state] += entry.count
        for number, job in enumerate(ends, 1):
            succeeded = job.state == "COMPLETED"
            number = max(number, (job.restarts or 0) + 1)
            self._attempts[at].append(Attempt(cluster, entry.key, entry.incarnation, number, job, succeeded))
        self._count += 1
        if self._count % _BATCH == 0:
            self.flush()

    def flush(self) -> None:
        for (cluster, retired_at), entries in self._jobs.items():
            write_jobs(self._connection, cluster, entries, retired_at, are_new=True)
        for recorded_at, attempts in self._attempts.items():
            write_attempts(self._connection, attempts, recorded_at)
        self._jobs.clear()
        self._attempts.clear()


def _last_written(connection: sqlite3.Connection) -> int:
    """Version 1 kept no time of its last commit, but each one had a poll or an event."""
    healths = connection.execute("SELECT data FROM state WHERE space = 'source'")
    times = [msgpack.decode(data, type=_SourceTimes).last_success or 0 for (data,) in healths]
    times += connection.execute("SELECT recorded_at FROM events ORDER BY id DESC LIMIT 1").fetchone() or ()
    return max(times, default=0)


def fill_new_tables(connection: sqlite3.Connection) -> None:
    written_at = _last_written(connection)
    connection.execute("UPDATE writer SET written_at = nullif(?, 0)", (written_at,))

    rows = _RowWriter(connection)
    for cluster, stored, events in _by_job(connection):
        _add_job(rows, cluster, stored, events, written_at)
    rows.flush()
    connection.execute("DELETE FROM state WHERE space GLOB ?", (f"{JOB_SPACE}*",))
    connection.executemany(
        "INSERT INTO state VALUES (?, ?, ?, NULL, 0)",
        [(TOTALS_SPACE, cluster, msgpack.encode(dict(totals))) for cluster, totals in rows.totals.items()],
    )


def _by_job(
    connection: sqlite3.Connection,
) -> Iterator[tuple[str, list[tuple[TrackedJob, int | None]], list[tuple[JobEvent, int]]]]:
    """For each id of each cluster: its blobs with `retired_at`, and its events with `recorded_at`."""
    connection.create_function("public_id", 1, public_id)
    rows = connection.execute(
        "SELECT substr(space, ?), public_id(key), 0, data, retired_at FROM state WHERE space GLOB ? "
        "UNION ALL SELECT cluster, coalesce(array_job_id, job_id), id, body, recorded_at FROM events "
        "WHERE kind IN ('job_state_changed', 'job_requeued', 'job_vanished') ORDER BY 2, 1, 3",
        (len(JOB_SPACE) + 1, f"{JOB_SPACE}*"),
    )
    for (cluster, _), group in groupby(rows, itemgetter(0, 1)):
        stored, events = [], []
        for _, _, event_id, data, at in group:
            if event_id:
                with suppress(DecodeError, TypeError):  # a damaged event must not stop the upgrade
                    events.append((_decode_event(data), at))
            else:
                stored.append((_decode_entry(data), at))
        yield cluster, stored, events


def _add_job(
    rows: _RowWriter,
    cluster: str,
    stored: list[tuple[TrackedJob, int | None]],
    events: list[tuple[JobEvent, int]],
    written_at: int,
) -> None:
    incarnations = _incarnations(events)
    starts = [
        min(history.entry.incarnation for history in histories.values()) for histories in incarnations
    ] or [0]
    newest = incarnations[-1] if incarnations else {}
    # A requeue moves a job's submit time, so its first event may know an earlier one than its blob does.
    current = [entry for entry, _ in stored if len(incarnations) < 2 or entry.observed_at >= starts[-1]]
    submitted = [entry.job.submit_time or entry.observed_at for entry in current]
    starts[-1] = min([*submitted, *filter(None, starts[-1:])], default=0)
    is_current = {entry.key for entry in current}
    for entry, retired_at in stored:
        if entry.key not in is_current:
            continue  # a task of an earlier array with this id, which its events stand for
        entry.incarnation = starts[-1]
        history = newest.pop(entry.key, None)
        ends = history.attempts if history else []
        if entry.job.state in END_STATES:
            if history and history.entry.job.state in END_STATES:
                from_event = ends.pop()
                entry.job.cancelled_by = entry.job.cancelled_by or from_event.cancelled_by
            ends.append(_with_cause(entry.job))
        rows.add(cluster, entry, retired_at, ends, retired_at or written_at)
    for start, histories in zip(starts, incarnations, strict=False):
        for history in histories.values():
            is_over = history.entry.vanished or history.entry.state in END_STATES
            # Ranges are split and joined as tasks leave them, so only their blobs can say what they held.
            if is_over and not (histories is newest and stored and "#" in history.entry.key):
                history.entry.incarnation = start
                rows.add(cluster, history.entry, history.recorded_at, history.attempts, history.recorded_at)


def _incarnations(events: list[tuple[JobEvent, int]]) -> list[dict[str, _JobHistory]]:
    """The jobs that have had one id, oldest first, each with its parts by key."""
    incarnations: list[dict[str, _JobHistory]] = []
    first_seen, known = 0, TaskSet()
    for event, recorded_at in events:
        at, tasks = unix_time(event.time), event.array_tasks or "0"
        is_first_sight = event.kind == "job_state_changed" and event.previous is None
        parts = TaskSet.parse(tasks) if is_first_sight else None
        if not incarnations or (
            parts and parts & known and (not event.array_tasks or at > first_seen + HOUR)
        ):
            incarnations.append({})
            first_seen, known = at, TaskSet()
        if parts:
            if tasks.isdecimal():
                known.add(int(tasks))
            else:
                known |= parts
        key = event.job_id
        if event.array_job_id:
            key = (
                f"{event.array_job_id}_{tasks}" if tasks.isdecimal() else f"{event.array_job_id}#e{event.id}"
            )
        if (history := incarnations[-1].get(key)) is None:
            history = incarnations[-1][key] = _first_sight(key, event, at)
        history.recorded_at = recorded_at
        _apply(history, event, at)
    return incarnations


def _first_sight(key: str, event: JobEvent, at: int) -> _JobHistory:
    job = Job(event.job_id, event.previous or event.to or event.state or "PENDING")
    if event.array_job_id and event.array_tasks:
        job.array = ArrayPart(event.array_job_id, event.array_tasks, len(TaskSet.parse(event.array_tasks)))
    if event.previous is None and event.to == "PENDING":
        job.submit_time = at
    began = at - (event.run_time_seconds or 0) if event.to in END_STATES else at
    return _JobHistory(TrackedJob(key, job, job.state, at, incarnation=max(0, began)), 0)


def _apply(history: _JobHistory, event: JobEvent, at: int) -> None:
    entry, old = history.entry, history.entry.job
    entry.observed_at, entry.vanished = unix_time(event.observed_at), event.kind == "job_vanished"
    job = entry.job = structs.replace(old, name=event.name, user=event.user, account=event.account)
    job.partition, job.cpus, job.gpus, job.het_job_id = (
        event.partition,
        event.cpus,
        event.gpus,
        event.het_job_id,
    )
    if event.kind == "job_requeued":
        if old.state not in END_STATES:  # version 1 did not record why, so the cause stays unknown
            has_run = stage(old.state) == 1 and old.start_time is not None
            ran = max(0, at - (old.start_time or 0)) if has_run else None
            history.attempts.append(structs.replace(job, state="REQUEUED", end_time=at, run_time_seconds=ran))
        job.restarts, job.submit_time, job.state = event.restarts, at, "PENDING"
        job.start_time = job.end_time = job.node_list = job.exit_code = job.cause = job.evidence = None
        if event.state == "RUNNING":
            job.state, job.node_list = "RUNNING", event.node_list
    elif event.to:
        job.state, job.reason, job.node_list = event.to, event.reason, event.node_list
        if event.to == "RUNNING" and job.start_time is None:
            job.start_time = at
        if event.to in END_STATES:
            job.end_time, job.run_time_seconds = at, event.run_time_seconds
            job.exit_code, job.cancelled_by = event.exit_code, event.cancelled_by
            if job.start_time is None and job.run_time_seconds:
                job.start_time = at - job.run_time_seconds
            history.attempts.append(_with_cause(job))
    entry.state = job.state


def _with_cause(job: Job) -> Job:
    job.cause, job.evidence = find_cause(job)
    return job
