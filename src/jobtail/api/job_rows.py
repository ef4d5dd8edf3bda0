"""The rows that `jobs`, `why` and the API give, made from a job's stored parts.

An array's parts fold into one row, or unfold into a row for each task.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import merge
from itertools import repeat
from typing import TypeVar

from msgspec import Struct, structs

from jobtail.api.job_parts import MIXED, VANISHED, JobPart, task_set
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.times import iso

_Value = TypeVar("_Value")
_Number = TypeVar("_Number", int, float)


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


def part_row(part: JobPart) -> JobRow:
    is_waiting, has_ended = part.state in WAITING_STATES, part.state in END_STATES
    # While a job waits, Slurm's start is a forecast; until it ends, so is Slurm's end.
    return JobRow(
        cluster=part.cluster,
        job_id=part.id,
        name=part.name,
        user=part.user,
        account=part.account,
        partition=part.partition,
        qos=part.qos,
        state=part.state,
        reason=None if part.reason == "None" else part.reason,
        exit_code=part.exit_code if has_ended else None,
        cause=part.cause if part.has_ended else None,
        stall=part.stall,
        submit_time=_utc(part.submit_time),
        start_time=None if is_waiting else _utc(part.start_time),
        end_time=_utc(part.end_time) if has_ended else None,
        expected_start_time=_utc(part.start_time) if is_waiting else None,
        node_list=None if is_waiting else part.node_list,
        cpus=part.cpus,
        gpus=part.gpus,
        memory_bytes=part.memory_bytes,
        time_limit_seconds=part.time_limit_seconds,
        run_time_seconds=part.run_time_seconds,
        attempts=(part.restarts or 0) + 1,
        cpu_seconds_used=part.cpu_seconds_used,
        max_rss_bytes=part.max_rss_bytes,
        cpu_efficiency=ratio(part.cpu_seconds_used, part.cpu_seconds_measured),
        memory_efficiency=ratio(part.max_rss_bytes, part.memory_bytes),
        evidence=part.evidence if part.has_ended else None,
        het_job_id=part.het_job_id,
        followed=bool(part.in_queue) or part.has_ended,
    )


def task_rows(parts: Sequence[JobPart], only: TaskSet | None) -> Iterator[JobRow]:
    """A row for each task of one array, in their order."""
    singles = sorted((int(p.tasks), at) for at, p in enumerate(parts) if p.tasks and p.tasks.isdecimal())
    ranges = [
        zip(task_set(part.tasks, only), repeat(at))
        for at, part in enumerate(parts)
        if part.tasks and not part.tasks.isdecimal()
    ]
    row, made_from = None, None
    for task, at in merge(singles, *ranges):
        if row is None or at != made_from:
            row, made_from = part_row(parts[at]), at
        yield structs.replace(row, job_id=f"{parts[at].id}_{task}")


def array_row(parts: Sequence[JobPart], task_lists: Mapping[str, str], only: TaskSet | None) -> JobRow:
    """From folded parts. `task_lists`, by state, may have more states than they do."""
    tasks = {state: own for state, lists in task_lists.items() if (own := task_set(lists, only))}

    def order(state: str) -> tuple[int, int, str]:
        return _rank(state), -len(tasks.get(state, ())), state

    # The tasks in the array's own state speak for it: they give its reason, exit code and cause.
    whole = structs.replace(min(parts, key=lambda part: order(part.state)))
    for field in ("reason", "exit_code", "cause", "evidence", "node_list"):
        setattr(whole, field, _shared([getattr(whole, field)]))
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
        setattr(whole, field, _shared(getattr(part, field) for part in parts))
    for field in ("run_time_seconds", "restarts", "max_rss_bytes"):
        setattr(whole, field, max(_known(getattr(part, field) for part in parts), default=None))
    used = _known(part.cpu_seconds_used for part in parts)
    whole.cpu_seconds_used = round(sum(used), 3) if used else None
    whole.cpu_seconds_measured = sum(_known(part.cpu_seconds_measured for part in parts))
    whole.stall = next((part.stall for part in parts if part.stall), None)
    row = part_row(whole)
    row.submit_time = _first(part.submit_time for part in parts)
    row.start_time = _first(part.start_time for part in parts if part.state not in WAITING_STATES)
    row.expected_start_time = _first(part.start_time for part in parts if part.state in WAITING_STATES)
    if whole.has_ended:
        row.end_time = _utc(max(_known(p.end_time for p in parts if p.state in END_STATES), default=None))
    row.task_states = {state: str(tasks[state]) for state in sorted(tasks, key=order)}
    row.task_counts = {state: len(tasks[state]) for state in row.task_states}
    return row


def ratio(used: float | None, allocated: float | None) -> float | None:
    return round(used / allocated, 4) if used is not None and allocated else None


def _utc(seconds: int | None) -> str | None:
    return iso(seconds) if seconds else None


def _first(times: Iterable[int | None]) -> str | None:
    return _utc(min(filter(None, times), default=None))


def _rank(state: str) -> int:
    """An array runs while any task runs, waits while any waits, and has completed only if all have."""
    if state in END_STATES or state == VANISHED:
        return 3 if state == "COMPLETED" else 2
    return 1 if state in WAITING_STATES else 0


def _shared(values: Iterable[_Value | None]) -> _Value | None:
    distinct = set(values) - {None}
    return distinct.pop() if len(distinct) == 1 and MIXED not in distinct else None


def _known(values: Iterable[_Number | None]) -> list[_Number]:
    return [value for value in values if value is not None]
