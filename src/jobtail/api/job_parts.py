"""Reads the parts in which the store holds a job.

A plain job is one part. An array has one for each task, or range of tasks, with a history of its own. As an
array may have millions, SQLite can also fold them into one part for each state.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Final, NamedTuple

from msgspec import Struct, json

from jobtail.api.conditions import Where, quoted
from jobtail.api.view import View
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet

# The state of a job that left the queue with no end, where accounting does not know it either.
VANISHED: Final = "VANISHED"
HAS_ENDED: Final = f"state IN ({quoted({*END_STATES, VANISHED})})"
# A running job's record is stored only when it changes, so its run time is counted from this moment.
RUNNING_FROM: Final = (
    "CASE WHEN state = 'RUNNING' AND in_queue THEN coalesce(captured_at - run_time_seconds, start_time) END"
)
MIXED: Final = b""  # in a folded part, what its tasks disagree on


class Submission(NamedTuple):
    """One job or array. Two clusters count alike, and Slurm uses its ids again, so an id is not enough."""

    public_id: str
    cluster: str
    incarnation: int

    def where(self) -> Where:
        return Where("public_id = ? AND cluster = ? AND incarnation = ?", self)


class JobPart(Struct, gc=False):
    id: str  # an array's own, for any of its tasks
    cluster: str
    incarnation: int
    state: str
    tasks: str | None  # in a folded part, several lists in no order
    in_queue: int  # 0 for one that has not ended: the daemon no longer follows it
    stall: str | None
    user: str | None
    het_job_id: str | None
    submit_time: int | None
    start_time: int | None
    end_time: int | None
    run_time_seconds: int | None
    running_from: int | None
    restarts: int | None
    max_rss_bytes: int | None
    cpu_seconds_used: float | None
    cpu_seconds_measured: int | None  # allocated, where the use is known
    # These may be MIXED.
    name: str | None
    account: str | None
    partition: str | None
    qos: str | None
    cpus: int | None
    gpus: int | None
    memory_bytes: int | None
    time_limit_seconds: int | None
    reason: str | None
    exit_code: str | None
    cause: str | None
    evidence: str | None
    node_list: str | None

    @property
    def submission(self) -> Submission:
        return Submission(self.id, self.cluster, self.incarnation)

    @property
    def has_ended(self) -> bool:
        return self.state in END_STATES or self.state == VANISHED


_COLUMNS = {field: f'"{field}"' for field in JobPart.__struct_fields__} | {
    "id": "CAST(public_id AS TEXT)",
    "running_from": RUNNING_FROM,
    "cpu_seconds_measured": "CASE WHEN cpu_seconds_used IS NOT NULL THEN cpus * run_time_seconds END",
}
_FOLDS = {
    **dict.fromkeys(("id", "cluster", "incarnation", "state", "user", "het_job_id"), "{0}"),
    **dict.fromkeys(("submit_time", "start_time", "running_from", "stall"), "min({0})"),
    **dict.fromkeys(("in_queue", "end_time", "run_time_seconds", "restarts", "max_rss_bytes"), "max({0})"),
    **dict.fromkeys(("cpu_seconds_used", "cpu_seconds_measured"), "sum({0})"),
    "tasks": "group_concat({0})",
}
_SHARED = "CASE WHEN min({0}) < max({0}) THEN x'' ELSE min({0}) END"
_BY_STATE = "GROUP BY +public_id, cluster, incarnation, state"


def read_parts(view: View, where: Where, rest: str = "") -> list[JobPart]:
    query = f"SELECT {', '.join(_COLUMNS.values())} FROM jobs WHERE {where.sql} {rest}"
    return _parts(view, query, where.values)


def read_folded_parts(view: View, job: Submission, tests: Where) -> list[JobPart]:
    """One part for each state, of the parts that pass the tests."""
    columns = ", ".join(_FOLDS.get(field, _SHARED).format(column) for field, column in _COLUMNS.items())
    where = job.where().also(f"+({tests.sql})", *tests.values)
    select = f"SELECT {columns} FROM jobs WHERE {where.sql}"
    # Most tasks complete. They are folded by themselves, in the table's order, as sorting them takes as long.
    query = (
        f"{select} AND state = 'COMPLETED' GROUP BY public_id "
        f"UNION ALL {select} AND state != 'COMPLETED' GROUP BY state"
    )
    return _parts(view, query, where.values * 2)


def _parts(view: View, query: str, values: tuple[object, ...]) -> list[JobPart]:
    parts = [JobPart(*row) for row in view.rows(query, values)]
    running = [(part, part.running_from) for part in parts if part.running_from]
    seen = queues_seen_at(view) if running else {}
    for part, since in running:
        part.run_time_seconds = max(part.run_time_seconds or 0, seen.get(part.cluster, 0) - since)
    return parts


def queues_seen_at(view: View) -> dict[str, int]:
    """By cluster, the time of the latest poll or dump. Nothing is known of a job after that."""
    from jobtail.model.stored import Health

    seen: dict[str, int] = {}
    for health in view.space("source", Health).values():
        seen[health.cluster] = max(seen.get(health.cluster, 0), health.polled_at or health.last_dump or 0)
    return seen


def read_task_lists(view: View, where: Where) -> dict[Submission, dict[str, str]]:
    """Only the `tasks` of each folded part, by state."""
    query = f"SELECT public_id, cluster, incarnation, state, group_concat(tasks) FROM jobs WHERE {where.sql}"
    found: dict[Submission, dict[str, str]] = {}
    for public_id, cluster, incarnation, state, tasks in view.rows(f"{query} {_BY_STATE}", where.values):
        found.setdefault(Submission(str(public_id), cluster, incarnation), {})[state] = tasks or ""
    return found


def task_set(lists: str, only: TaskSet | None = None) -> TaskSet:
    """The tasks of a part, folded or not."""
    if "," not in lists:
        tasks = TaskSet.parse(lists)
    else:
        pieces = lists.split(",")
        ranges = [TaskSet.parse(piece) for piece in pieces if not piece.isdecimal()]
        tasks = TaskSet(_runs(sorted({*map(int, filter(str.isdecimal, pieces)), *chain(*ranges)})))
    return tasks if only is None else tasks & only


def _runs(tasks: list[int]) -> Iterable[range]:
    starts = [at for at, task in enumerate(tasks) if not at or task != tasks[at - 1] + 1]
    ends = [*starts[1:], len(tasks)]
    return (range(tasks[start], tasks[end - 1] + 1) for start, end in zip(starts, ends, strict=False))


def with_tasks(where: Where, named: Mapping[str, TaskSet | None]) -> Where:
    """Of an array that has tasks named, only the parts that hold any of them."""
    chosen = {job_id: tasks for job_id, tasks in named.items() if tasks}
    if not chosen:
        return where
    lowest = min(next(iter(tasks)) for tasks in chosen.values())
    highest = max(map(max, chosen.values()))
    # The bounds spare most single tasks the call into Python.
    return where.also(
        "public_id NOT IN (SELECT value FROM json_each(?)) OR CASE WHEN CAST(tasks AS INTEGER) <= ? "
        "AND (task_count != 1 OR CAST(tasks AS INTEGER) >= ?) THEN has_any_task(array_id, tasks, ?) END",
        json.encode(list(map(int, chosen))).decode(),
        highest,
        lowest,
        json.encode([(job_id, str(tasks)) for job_id, tasks in chosen.items()]).decode(),
    )
