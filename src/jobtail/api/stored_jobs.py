"""Finds and reads stored jobs. Each look-up follows an index.

A plain job is one stored part. An array has a part for each task, or range of tasks, with a history of its
own. One id can name several jobs: two clusters count alike, Slurm uses its ids again, and the components of
a heterogeneous job go by their leader's id. They are never merged.
"""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Final, NamedTuple

from jobtail.api.sql import Where, in_cluster, quoted_states
from jobtail.api.view import View
from jobtail.model.errors import JobtailError, NotFoundError
from jobtail.model.filter import JobId
from jobtail.model.records import Job
from jobtail.model.states import ENDED_OR_VANISHED, REJECTED, UNSUCCESSFUL_ENDS
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip
from jobtail.model.tracked import NEVER
from jobtail.store.functions import json_list
from jobtail.store.job_rows import StoredJob

ONE_JOB: Final = "public_id = ? AND cluster = ? AND incarnation = ?"  # takes a Submission
HAS_ENDED: Final = f"state IN ({quoted_states(ENDED_OR_VANISHED)})"
# SQLite takes the index of failures only for the same words.
_IS_UNSUCCESSFUL = " OR ".join(f"state = '{state}'" for state in sorted(UNSUCCESSFUL_ENDS))
HAS_FAILED: Final = f"({_IS_UNSUCCESSFUL}) AND cause IS NOT '{REJECTED}'"
# The range makes SQLite take the index of stalled jobs.
IS_STALLED: Final = f"stall IS NOT NULL AND stalled_since BETWEEN 0 AND {NEVER}"
COMPLETED_CLEANLY: Final = "state = 'COMPLETED' AND +cause IS NULL"
_MOST_COMPONENTS = 128  # Slurm's limit for a heterogeneous job
_TASK_ID_REACH = 100_000  # a task's own job id is looked for in the arrays up to this far below it


class Submission(NamedTuple):
    """One job or array. Two clusters count alike, and Slurm uses its ids again, so an id is not enough."""

    public_id: str
    cluster: str
    incarnation: int

    def where(self) -> Where:
        return Where(ONE_JOB, self)


class NamedJob(NamedTuple):
    submission: Submission
    tasks: TaskSet | None  # None for all that it has


def find_named(view: View, job: JobId, cluster: str | None) -> list[NamedJob]:
    """Every job that the id names, newest first."""
    found = []
    for named in resolve(view, job, cluster):
        where = _selecting(named, cluster)
        query = f"SELECT DISTINCT cluster, incarnation FROM jobs WHERE {where.sql}"
        found += [NamedJob(Submission(named.id, *row), named.tasks) for row in view.rows(query, where.values)]
    return sorted(found, key=lambda named: -named.submission.incarnation)


def find_newest(view: View, job: JobId, cluster: str | None) -> list[NamedJob]:
    """The newest job of that id, or each of its components. Empty if there is none."""
    found = find_named(view, job, cluster)
    if len(names := sorted({named.submission.cluster for named in found})) > 1:
        raise JobtailError(
            f"there is a job {job} on each of {', '.join(names)}; choose one, as in --cluster {names[0]}"
        )
    newest = {int(named.submission.public_id): named for named in reversed(found)}
    return [newest[number] for number in sorted(newest)]


def is_known(view: View, job: JobId, cluster: str | None) -> bool:
    return any(has_jobs(view, _selecting(named, cluster)) for named in resolve(view, job, cluster))


def no_such_job(view: View, job: JobId, cluster: str | None) -> NotFoundError:
    """The error for an unknown id. It suggests one that is known."""
    if job.tasks is not None and (whole := task_lists(view, _selecting(JobId(job.id), cluster))):
        lists = whole[max(whole, key=lambda submission: submission.incarnation)].values()
        if not (tasks := task_set(",".join(lists))):
            return NotFoundError(f"job {job.id} is not an array; write its id alone, as {job.id}")
        return NotFoundError(
            f"array {job.id} has the tasks {clip(str(tasks), 60)}, so no {job}; "
            f"write one like {job.id}_{next(iter(tasks))}"
        )
    where = in_cluster(cluster)
    latest = view.rows(
        f"SELECT public_id FROM jobs WHERE {where.sql} ORDER BY public_id DESC LIMIT 1", where.values
    )
    place = f" on {cluster}" if cluster else ""
    others = "" if view.viewer.sees_all_jobs else "another user's, "
    none = "none of yours is stored" if others else "no job is stored yet"
    example = f"`jobtail jobs` lists ids, such as {latest[0][0]}" if latest else none
    return NotFoundError(
        f"no job {job} is known{place}. "
        f"It may be {others}too new, too old, or outside what the daemon follows; {example}"
    )


def resolve(view: View, job: JobId, cluster: str | None) -> list[JobId]:
    """The ids under which the store holds a job: its own, its components', or its array's."""
    where = in_cluster(cluster)
    if job.leader:
        return [job] if has_jobs(view, _selecting(job, cluster)) else []
    if job.tasks is not None:
        return [job]
    number = int(job.id)
    own = view.rows(
        f"SELECT het_job_id FROM jobs WHERE public_id = ? AND {where.sql} LIMIT 100", (number, *where.values)
    )
    if not own:
        # Inside a task, $SLURM_JOB_ID and %j are the task's own id.
        where = where.also("public_id BETWEEN ? AND ?", number - _TASK_ID_REACH, number)
        where = where.also("job_id = ? AND array_id IS NOT NULL AND task_count = 1", job.id)
        query = f"SELECT array_id, tasks FROM jobs WHERE {where.sql} ORDER BY public_id DESC LIMIT 1"
        return [JobId(str(array), TaskSet.parse(task)) for array, task in view.rows(query, where.values)]
    if (job.id,) not in own:
        return [job]
    where = where.also(
        "public_id BETWEEN ? AND ? AND het_job_id = ?", number, number + _MOST_COMPONENTS, job.id
    )
    components = view.rows(f"SELECT DISTINCT public_id FROM jobs WHERE {where.sql}", where.values)
    return [JobId(str(component)) for (component,) in components]


def _selecting(job: JobId, cluster: str | None) -> Where:
    where = with_tasks(in_cluster(cluster).also("public_id = ?", job.id), {job.id: job.tasks})
    return where.also("het_job_id = ?", job.leader) if job.leader else where


def has_jobs(view: View, where: Where) -> bool:
    return bool(view.rows(f"SELECT 1 FROM jobs WHERE {where.sql} LIMIT 1", where.values))


def submission_of(stored: StoredJob) -> Submission:
    return Submission(stored.entry.public_id, stored.cluster, stored.entry.incarnation)


def find_part(view: View, submission: Submission, key: str | None = None) -> StoredJob:
    """The row with that key, or else any."""
    if key is None:
        return view.jobs(f"{ONE_JOB} LIMIT 1", submission)[0]
    return view.jobs(f"{ONE_JOB} AND key = ?", (*submission, key))[0]


def find_task(view: View, array: Submission, number: int) -> StoredJob | None:
    # A task that has its own row nearly always has its own key, which is quicker than a search of the array.
    found = view.jobs(f"{ONE_JOB} AND key = ?", (*array, f"{array.public_id}_{number}"))
    where = f"{ONE_JOB} AND (tasks = ? OR (task_count > 1 AND has_any_task(array_id, tasks, ?)))"
    values = (*array, str(number), json_list([(array.public_id, str(number))]))
    return next(iter(found or view.jobs(f"{where} ORDER BY task_count LIMIT 1", values)), None)


def attempts_of(view: View, stored: StoredJob) -> list[tuple[int, Job]]:
    """Its attempts that have ended, each with its number, the oldest first."""
    where = f"{ONE_JOB} AND key = ? ORDER BY number"
    return [(a.number, a.job) for a in view.attempts(where, (*submission_of(stored), stored.entry.key))]


def task_lists(view: View, where: Where) -> dict[Submission, dict[str, str]]:
    """The tasks that each job has in each state, as lists for `task_set`."""
    query = f"SELECT public_id, cluster, incarnation, state, group_concat(tasks) FROM jobs WHERE {where.sql}"
    found: dict[Submission, dict[str, str]] = {}
    for public_id, cluster, incarnation, state, tasks in view.rows(
        f"{query} GROUP BY +public_id, 2, 3, 4", where.values
    ):
        found.setdefault(Submission(str(public_id), cluster, incarnation), {})[state] = tasks or ""
    return found


def task_set(lists: str, only: TaskSet | None = None) -> TaskSet:
    """The tasks of several lists, which SQLite has joined with commas in no order."""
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
    # With these bounds, most single tasks need no call into Python.
    return where.also(
        "public_id NOT IN (SELECT value FROM json_each(?)) OR CASE WHEN CAST(tasks AS INTEGER) <= ? "
        "AND (task_count != 1 OR CAST(tasks AS INTEGER) >= ?) THEN has_any_task(array_id, tasks, ?) END",
        json_list(map(int, chosen)),
        highest,
        lowest,
        json_list((job_id, str(tasks)) for job_id, tasks in chosen.items()),
    )


def queues_seen_at(view: View) -> dict[str, int]:
    """By cluster, the time of the latest poll or dump. Nothing is known of a job after that."""
    seen: dict[str, int] = {}
    for health in view.sources().values():
        seen[health.cluster] = max(seen.get(health.cluster, 0), health.polled_at or health.last_dump or 0)
    return seen
