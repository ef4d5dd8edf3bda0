"""The rows that `jobs`, `wait`, `why` and the pages give.

A job's row is made from its stored record. An array unfolds into a row for each task, or folds into one row.
It may have millions of tasks, so SQLite does the folding.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import repeat
from typing import Final, NamedTuple, TypeVar

from msgspec import Struct, structs

from jobtail.api.sql import Where, quoted_states
from jobtail.api.stored_jobs import (
    NamedJob,
    Submission,
    find_part,
    queues_seen_at,
    task_set,
    with_tasks,
)
from jobtail.api.view import View
from jobtail.model.attempts import Attempt
from jobtail.model.filter import spell_job_id
from jobtail.model.ratios import ratio
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, ENDED_OR_VANISHED, VANISHED, WAITING_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.text import true_spelling
from jobtail.model.times import iso
from jobtail.model.workflows import step_of
from jobtail.store.job_rows import StoredJob, public_id

_Value = TypeVar("_Value")
_Number = TypeVar("_Number", int, float)

# A running job's record is stored only when it changes, so its run time is counted from this moment.
RUNNING_FROM: Final = (
    "CASE WHEN state = 'RUNNING' AND in_queue THEN coalesce(captured_at - run_time_seconds, start_time) END"
)
# An array runs while any task runs, waits while any waits, and has completed only if all have.
STATE_RANK: Final = (
    f"CASE WHEN {{0}} = 'COMPLETED' THEN 3 WHEN {{0}} IN ({quoted_states(ENDED_OR_VANISHED)}) THEN 2 "
    f"ELSE {{0}} IN ({quoted_states(WAITING_STATES)}) END"
)
# In an array's row, these are known only where its tasks agree: all of them, or those in its own state.
_OF_ALL_TASKS = ("name", "account", "partition", "qos", "cpus", "gpus", "memory_bytes", "time_limit_seconds")
_OF_ITS_STATE = ("reason", "exit_code", "cause", "evidence", "node_list")
_LARGEST = ("run_time_seconds", "restarts", "max_rss_bytes")
_WAITS = f"state IN ({quoted_states(WAITING_STATES)})"
_MIXED = b""  # what _SHARED gives where the tasks disagree
_SHARED = "CASE WHEN min({0}) < max({0}) THEN x'' ELSE min({0}) END"
# How the tasks in one state are folded into each field of a Job.
_FOLDS = {
    **dict.fromkeys(("state", "user", "het_job_id"), "{0}"),
    **dict.fromkeys(("submit_time", "start_time"), "min({0})"),
    **dict.fromkeys(("end_time", *_LARGEST), "max({0})"),
    **dict.fromkeys((*_OF_ALL_TASKS, *_OF_ITS_STATE), _SHARED),
    "cpu_seconds_used": "sum({0})",
}


class JobRow(Struct, gc=False):
    """Unknown is None. Times are UTC text. In an array's row, what its tasks disagree on is None."""

    cluster: str
    job_id: str
    name: str | None
    user: str | None
    account: str | None
    partition: str | None
    qos: str | None
    state: str
    reason: str | None
    exit_code: str | None
    cause: str | None
    stall: str | None
    submit_time: str | None
    start_time: str | None
    end_time: str | None
    expected_start_time: str | None
    node_list: str | None
    cpus: int | None
    gpus: int | None
    memory_bytes: int | None
    time_limit_seconds: int | None
    run_time_seconds: int | None
    attempts: int
    cpu_seconds_used: float | None
    max_rss_bytes: int | None
    cpu_efficiency: float | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    evidence: str | None
    het_job_id: str | None
    followed: bool  # false if it had not ended when the daemon stopped following it, so its state is old
    comment: str | None = None
    workflow: str | None = None  # the run that a workflow tool submitted it for
    workflow_step: str | None = None
    task_states: dict[str, str] | None = None  # lists that `sbatch --array` takes
    task_counts: dict[str, int] | None = None

    @property
    def label(self) -> str:
        """Its id as squeue prints it, which for a part of a heterogeneous job is not its own."""
        return spell_job_id(self.job_id, leader=self.het_job_id)


class _Fold(NamedTuple):
    """The tasks of an array that are in one state."""

    job: Job
    tasks: str
    rank: int
    in_queue: bool
    stall: str | None
    running_from: int | None
    cpu_seconds_measured: int | None  # allocated, where the use is known
    gpu_efficiency_sum: float
    tasks_with_gpu_efficiency: int


def row_of(view: View, named: NamedJob) -> JobRow:
    """The row of one job, one task, or an array."""
    submission, tasks = named
    where, seen_at = submission.where(), queues_seen_at(view)
    if tasks is not None and len(tasks) == 1:
        where = with_tasks(where, {submission.public_id: tasks})
        return next(task_rows(view.jobs(where.sql, where.values), tasks, seen_at))
    if view.rows(f"SELECT 1 FROM jobs WHERE {where.sql} AND tasks NOT NULL LIMIT 1", where.values):
        return array_row(view, submission, tasks, seen_at)
    return job_row(view.jobs(where.sql, where.values)[0], seen_at)


def job_row(stored: StoredJob | Attempt, seen_at: Mapping[str, int]) -> JobRow:
    """`seen_at` is from `queues_seen_at`."""
    job, cluster = _job_of(stored), stored.cluster
    if isinstance(stored, Attempt):
        row = _row(cluster, public_id(stored.key), job, job.state, is_attempt=True)
        row.attempts = stored.number
    else:
        row = _row(cluster, stored.entry.public_id, job, stored.state, stored.in_queue, stored.stall)
    _add_workflow(row, job)
    if row.state == "RUNNING" and row.followed:
        since = job.start_time
        if job.captured_at is not None and job.run_time_seconds is not None:
            since = job.captured_at - job.run_time_seconds
        row.run_time_seconds = _run_time(job, since, seen_at.get(cluster, 0))
    return row


def _job_of(stored: StoredJob | Attempt) -> Job:
    return stored.job if isinstance(stored, Attempt) else stored.entry.job


def _row(
    cluster: str,
    job_id: str,
    job: Job,
    state: str,
    in_queue: bool = False,
    stall: str | None = None,
    is_attempt: bool = False,
) -> JobRow:
    has_ended = is_attempt or state in END_STATES  # an attempt that was REQUEUED has ended too
    is_waiting = state in WAITING_STATES and not has_ended
    is_over = has_ended or state == VANISHED
    # While a job waits, Slurm's start is a forecast; until it ends, so is Slurm's end.
    return JobRow(
        cluster=cluster,
        job_id=job_id,
        name=job.name,
        user=job.user,
        account=job.account,
        partition=job.partition,
        qos=job.qos,
        state=state,
        reason=None if job.reason == "None" else job.reason,
        exit_code=job.exit_code if has_ended else None,
        cause=job.cause if is_over else None,
        stall=stall,
        submit_time=_utc(job.submit_time),
        start_time=None if is_waiting else _utc(job.start_time),
        end_time=_utc(job.end_time) if has_ended else None,
        expected_start_time=_utc(job.start_time) if is_waiting else None,
        node_list=None if is_waiting else job.node_list,
        cpus=job.cpus,
        gpus=job.gpus,
        memory_bytes=job.memory_bytes,
        time_limit_seconds=job.time_limit_seconds,
        run_time_seconds=job.run_time_seconds,
        attempts=job.attempt_number,
        cpu_seconds_used=job.cpu_seconds_used,
        max_rss_bytes=job.max_rss_bytes,
        cpu_efficiency=job.cpu_efficiency,
        memory_efficiency=ratio(job.max_rss_bytes, job.memory_bytes),
        gpu_efficiency=job.gpu_efficiency,
        evidence=job.evidence if is_over else None,
        het_job_id=job.het_job_id,
        followed=in_queue or is_over,
    )


def _add_workflow(row: JobRow, job: Job) -> None:
    row.comment = job.comment
    if step := step_of(job):
        row.workflow, row.workflow_step = step.run, step.name


def _run_time(job: Job, running_from: int | None, seen_at: int) -> int | None:
    return max(job.run_time_seconds or 0, seen_at - running_from) if running_from else job.run_time_seconds


def task_rows(
    parts: Sequence[StoredJob | Attempt], only: TaskSet | None, seen_at: Mapping[str, int]
) -> Iterator[JobRow]:
    """A row for each task of one array, in their order."""
    lists = [array.tasks if (array := _job_of(part).array) else "" for part in parts]
    singles = sorted((int(tasks), at) for at, tasks in enumerate(lists) if tasks.isdecimal())
    ranges = [
        zip(task_set(tasks, only), repeat(at)) for at, tasks in enumerate(lists) if not tasks.isdecimal()
    ]
    row, made_from = None, None
    for task, at in merge(singles, *ranges):
        if row is None or at != made_from:
            row, made_from = job_row(parts[at], seen_at), at
        yield structs.replace(row, job_id=f"{row.job_id}_{task}")


def array_row(view: View, array: Submission, only: TaskSet | None, seen_at: Mapping[str, int]) -> JobRow:
    where = with_tasks(array.where(), {array.public_id: only})
    folds = _fold(view, where)
    for fold in folds:
        fold.job.run_time_seconds = _run_time(fold.job, fold.running_from, seen_at.get(array.cluster, 0))
    tasks = {fold.job.state: task_set(fold.tasks, only) for fold in folds}
    folds.sort(key=lambda fold: (fold.rank, -len(tasks[fold.job.state]), fold.job.state))
    # The array's nodes, exit code and cause come from the tasks that are in its own state.
    leading, jobs = folds[0], [fold.job for fold in folds]
    stall = next((fold.stall for fold in folds if fold.stall), None)
    whole = _joined(leading.job, jobs)
    row = _row(array.cluster, array.public_id, whole, whole.state, bool(leading.in_queue), stall)
    row.cpu_efficiency = ratio(whole.cpu_seconds_used, sum(_known(f.cpu_seconds_measured for f in folds)))
    row.name = row.name or shared_name(view, where)
    _add_workflow(row, find_part(view, array).entry.job)
    measured = sum(fold.tasks_with_gpu_efficiency for fold in folds)
    row.gpu_efficiency = ratio(sum(fold.gpu_efficiency_sum for fold in folds), measured)
    row.submit_time = _first(job.submit_time for job in jobs)
    row.start_time = _utc(_first_start(view, where, row.attempts > 1))
    if any(job.state in WAITING_STATES for job in jobs):
        row.reason = _commonest_reason(view, where)
    row.expected_start_time = _first(job.start_time for job in jobs if job.state in WAITING_STATES)
    if whole.state in ENDED_OR_VANISHED:
        row.end_time = _utc(max(_known(j.end_time for j in jobs if j.state in END_STATES), default=None))
    row.task_states = {job.state: str(tasks[job.state]) for job in jobs if tasks[job.state]}
    row.task_counts = {state: len(tasks[state]) for state in row.task_states}
    return row


def shared_name(view: View, where: Where) -> str | None:
    """The name of tasks that spell it in two ways, as those that only accounting has shown may."""
    query = f"SELECT DISTINCT name FROM jobs WHERE {where.sql} AND name NOT NULL LIMIT 3"
    names = [name for (name,) in view.rows(query, where.values)]
    return _shared(map(true_spelling, names, reversed(names))) if len(names) == 2 else None


def _first_start(view: View, where: Where, has_requeues: bool) -> int | None:
    """Skips tasks that were cancelled before they ran. A requeued task's first start is in its attempts."""
    ran = f"{where.sql} AND (node_list NOT NULL OR run_time_seconds)"
    queries = [f"SELECT min(start_time) FROM jobs WHERE {ran} AND NOT {_WAITS}"]
    if has_requeues:
        queries.append(f"SELECT min(start_time) FROM attempts WHERE {ran}")
    return min(_known(view.rows(query, where.values)[0][0] for query in queries), default=None)


def _commonest_reason(view: View, where: Where) -> str | None:
    """The reason that most of the waiting tasks have."""
    query = f"SELECT reason FROM jobs WHERE {where.sql} AND {_WAITS} AND reason != 'None' GROUP BY 1"
    found = view.rows(f"{query} ORDER BY sum(task_count) DESC LIMIT 1", where.values)
    return found[0][0] if found else None


def _fold(view: View, where: Where) -> list[_Fold]:
    fields = ", ".join(fold.format(f'"{name}"') for name, fold in _FOLDS.items())
    select = f"""
        SELECT {fields}, group_concat(tasks), {STATE_RANK.format("state")},
            max(in_queue), min(stall), min({RUNNING_FROM}),
            sum(CASE WHEN cpu_seconds_used IS NOT NULL THEN cpus * run_time_seconds END),
            total(gpu_efficiency), count(gpu_efficiency)
        FROM jobs WHERE {where.sql} AND tasks NOT NULL"""
    # Most tasks complete. Folding them separately avoids a sort that would double the time.
    query = (
        f"{select} AND state = 'COMPLETED' GROUP BY public_id "
        f"UNION ALL {select} AND state != 'COMPLETED' GROUP BY state"
    )
    return [
        _Fold(Job("", **dict(zip(_FOLDS, row, strict=False))), *row[len(_FOLDS) :])
        for row in view.rows(query, where.values * 2)
    ]


def _joined(leading: Job, jobs: Sequence[Job]) -> Job:
    used = _known(job.cpu_seconds_used for job in jobs)
    fields = {name: _shared([getattr(leading, name)]) for name in _OF_ITS_STATE}
    fields |= {name: _shared(getattr(job, name) for job in jobs) for name in _OF_ALL_TASKS}
    fields |= {name: max(_known(getattr(job, name) for job in jobs), default=None) for name in _LARGEST}
    return structs.replace(leading, cpu_seconds_used=round(sum(used), 3) if used else None, **fields)


def _utc(seconds: int | None) -> str | None:
    return iso(seconds) if seconds else None


def _first(times: Iterable[int | None]) -> str | None:
    return _utc(min(filter(None, times), default=None))


def _shared(values: Iterable[_Value | None]) -> _Value | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 and _MIXED not in distinct else None


def _known(values: Iterable[_Number | None]) -> list[_Number]:
    return [value for value in values if value is not None]
