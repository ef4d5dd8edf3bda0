"""The rows that `jobs`, `why` and the API give, made from what the store holds.

The store holds a job in parts: a plain job is one part, and an array has one for each task, or range of
tasks, with a history of its own. An array's parts fold into one row, or unfold into a row for each task.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct, structs

from jobtail.model.records.jobs import Job
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.times import iso

_Value = TypeVar("_Value")
_Number = TypeVar("_Number", int, float)

# The state of a job that left the queue with no end, where accounting does not know it either.
VANISHED = "VANISHED"


class JobPart(Struct, gc=False):
    """A job, one task of an array, or a range of tasks that have shared every state."""

    cluster: str
    id: str  # an array's own, for any of its tasks
    incarnation: int  # tells apart the jobs of an id that Slurm has used again
    key: str  # its attempts are stored under this
    state: str
    stall: str | None
    in_queue: bool  # false for one that has not ended: the daemon no longer follows it
    job: Job

    @property
    def has_ended(self) -> bool:
        return self.state in END_STATES or self.state == VANISHED

    @property
    def count(self) -> int:
        return self.job.array.count if self.job.array else 1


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
    evidence: str | None
    het_job_id: str | None
    followed: bool  # false if it had not ended when the daemon stopped following it, so its state is old
    task_states: dict[str, str] | None = None  # lists that `sbatch --array` takes
    task_counts: dict[str, int] | None = None


def job_row(parts: Sequence[JobPart]) -> JobRow:
    """One row for the parts of one job or array."""
    return _array_row(parts) if parts[0].job.array else part_row(parts[0])


def task_rows(parts: Sequence[JobPart]) -> Iterator[JobRow]:
    """A row for each task, in their order. A plain job has its one row."""
    if not parts[0].job.array:
        yield part_row(parts[0])
        return
    rows = [part_row(part) for part in parts]
    for task, number in sorted(
        (task, number) for number, part in enumerate(parts) for task in tasks_of(part)
    ):
        yield structs.replace(rows[number], job_id=f"{parts[0].id}_{task}")


def tasks_of(part: JobPart) -> TaskSet:
    return TaskSet.parse(part.job.array.tasks if part.job.array else "")


def task_list(parts: Iterable[JobPart]) -> str:
    """The tasks of these parts, as `sbatch --array` takes them."""
    lists = [part.job.array.tasks for part in parts if part.job.array]
    if len(lists) == 1:
        return lists[0]
    tasks = sorted(set(chain.from_iterable([int(t)] if t.isdecimal() else TaskSet.parse(t) for t in lists)))
    starts = [at for at, task in enumerate(tasks) if not at or task != tasks[at - 1] + 1]
    ends = [*starts[1:], len(tasks)]
    return str(TaskSet(range(tasks[a], tasks[b - 1] + 1) for a, b in zip(starts, ends, strict=False)))


def part_row(part: JobPart) -> JobRow:
    job, is_waiting = part.job, part.state in WAITING_STATES
    # While a job waits, Slurm's start is a forecast; until it ends, so is Slurm's end.
    return JobRow(
        cluster=part.cluster,
        job_id=part.id,
        name=job.name,
        user=job.user,
        account=job.account,
        partition=job.partition,
        qos=job.qos,
        state=part.state,
        reason=None if job.reason == "None" else job.reason,
        exit_code=job.exit_code if part.state in END_STATES else None,
        cause=job.cause if part.has_ended else None,
        stall=part.stall,
        submit_time=_utc(job.submit_time),
        start_time=None if is_waiting else _utc(job.start_time),
        end_time=_utc(job.end_time) if part.state in END_STATES else None,
        expected_start_time=_utc(job.start_time) if is_waiting else None,
        node_list=None if is_waiting else job.node_list,
        cpus=job.cpus,
        gpus=job.gpus,
        memory_bytes=job.memory_bytes,
        time_limit_seconds=job.time_limit_seconds,
        run_time_seconds=job.run_time_seconds,
        attempts=(job.restarts or 0) + 1,
        cpu_seconds_used=job.cpu_seconds_used,
        max_rss_bytes=job.max_rss_bytes,
        cpu_efficiency=ratio(job.cpu_seconds_used, _cpu_seconds_allocated(job)),
        memory_efficiency=ratio(job.max_rss_bytes, job.memory_bytes),
        evidence=job.evidence if part.has_ended else None,
        het_job_id=job.het_job_id,
        followed=part.in_queue or part.has_ended,
    )


def ratio(used: float | None, allocated: float | None) -> float | None:
    return round(used / allocated, 4) if used is not None and allocated else None


def _cpu_seconds_allocated(job: Job) -> int:
    return (job.cpus or 0) * (job.run_time_seconds or 0)


def _utc(seconds: int | None) -> str | None:
    return iso(seconds) if seconds else None


def _array_row(parts: Sequence[JobPart]) -> JobRow:
    by_state: defaultdict[str, list[JobPart]] = defaultdict(list)
    for part in parts:
        by_state[part.state].append(part)
    counts = {state: sum(part.count for part in own) for state, own in by_state.items()}
    states = sorted(counts, key=lambda state: (_rank(state), -counts[state], state))
    # The tasks in the array's own state speak for it: they give its reason, exit code and cause.
    leading = by_state[states[0]]
    row = part_row(leading[0])
    for field in ("reason", "exit_code", "cause", "evidence", "node_list"):
        if len({getattr(part.job, field) for part in leading}) > 1:
            setattr(row, field, None)
    jobs = [part.job for part in parts]
    for field in (
        "name",
        "account",
        "partition",
        "qos",
        "cpus",
        "gpus",
        "memory_bytes",
        "time_limit_seconds",
    ):
        setattr(row, field, _shared(map(attrgetter(field), jobs)))
    started = [part.job for part in parts if part.state not in WAITING_STATES]
    waiting = [part.job for part in parts if part.state in WAITING_STATES]
    measured = [job for job in jobs if job.cpu_seconds_used is not None]
    row.stall = next((part.stall for part in parts if part.stall), None)
    row.submit_time = _utc(min(_known(job.submit_time for job in jobs), default=None))
    row.start_time = _utc(min(_known(job.start_time for job in started), default=None))
    row.expected_start_time = _utc(min(_known(job.start_time for job in waiting), default=None))
    if leading[0].has_ended:
        ends = (part.job.end_time for part in parts if part.state != VANISHED)
        row.end_time = _utc(max(_known(ends), default=None))
    row.run_time_seconds = max(_known(job.run_time_seconds for job in jobs), default=None)
    row.attempts = max(job.restarts or 0 for job in jobs) + 1
    row.cpu_seconds_used = round(sum(job.cpu_seconds_used or 0 for job in measured), 3) if measured else None
    row.max_rss_bytes = max(_known(job.max_rss_bytes for job in jobs), default=None)
    row.cpu_efficiency = ratio(row.cpu_seconds_used, sum(map(_cpu_seconds_allocated, measured)))
    row.memory_efficiency = ratio(row.max_rss_bytes, row.memory_bytes)
    row.task_states = {state: task_list(by_state[state]) for state in states}
    row.task_counts = {state: counts[state] for state in states}
    return row


def _rank(state: str) -> int:
    """An array runs while any task runs, waits while any waits, and has completed only if all have."""
    if state in END_STATES or state == VANISHED:
        return 3 if state == "COMPLETED" else 2
    return 1 if state in WAITING_STATES else 0


def _shared(values: Iterable[_Value | None]) -> _Value | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 else None


def _known(values: Iterable[_Number | None]) -> list[_Number]:
    return [value for value in values if value is not None]
