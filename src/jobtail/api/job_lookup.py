"""From an id that someone typed to the jobs that it names.

One id can name several jobs: two clusters count alike, Slurm uses its ids again, and the components of a
heterogeneous job go by their leader's id. They are never merged.
"""

from collections.abc import Iterable
from typing import NamedTuple

from jobtail.api.conditions import Where
from jobtail.api.job_parts import Submission, read_task_lists, task_set, with_tasks
from jobtail.api.view import View
from jobtail.model.errors import JobtailError
from jobtail.model.filter import JobId
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip, printable, suggest

_MOST_COMPONENTS = 128  # Slurm's limit for a heterogeneous job
_TASK_ID_REACH = 100_000  # a task's own job id is looked for in the arrays up to this far below it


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
    check_one_cluster(job, (named.submission.cluster for named in found))
    newest = {int(named.submission.public_id): named for named in reversed(found)}
    return [newest[number] for number in sorted(newest)]


def check_one_cluster(job: JobId, clusters: Iterable[str]) -> None:
    if len(names := sorted(set(clusters))) > 1:
        raise JobtailError(
            f"there is a job {job} on each of {', '.join(names)}; choose one, as in --cluster {names[0]}"
        )


def is_known(view: View, job: JobId, cluster: str | None) -> bool:
    return any(_exists(view, _selecting(named, cluster)) for named in resolve(view, job, cluster))


def no_such_job(view: View, job: JobId, cluster: str | None) -> JobtailError:
    """The error for an id that names nothing, with one that does."""
    if job.tasks is not None and (whole := read_task_lists(view, _selecting(JobId(job.id), cluster))):
        lists = whole[max(whole, key=lambda submission: submission.incarnation)].values()
        if not (tasks := task_set(",".join(lists))):
            return JobtailError(f"job {job.id} is not an array; write its id alone, as {job.id}")
        return JobtailError(
            f"array {job.id} has the tasks {clip(str(tasks), 60)}, so no {job}; "
            f"write one like {job.id}_{next(iter(tasks))}"
        )
    where = _in_cluster(cluster)
    latest = view.rows(
        f"SELECT public_id FROM jobs WHERE {where.sql} ORDER BY public_id DESC LIMIT 1", where.values
    )
    place = f" on {cluster}" if cluster else ""
    example = f"`jobtail jobs` lists ids, such as {latest[0][0]}" if latest else "no job is stored yet"
    return JobtailError(
        f"no job {job} is known{place}. "
        f"It may be too new, too old, or outside what the daemon follows; {example}"
    )


def check_cluster(view: View, cluster: str | None) -> None:
    """A mistyped cluster is a ValueError, as it would otherwise look like an empty one."""
    if cluster is not None and (known := sorted(view.clusters())) and cluster not in known:
        raise ValueError(f"there is no cluster '{clip(printable(cluster), 60)}'; {suggest(cluster, known)}")


def resolve(view: View, job: JobId, cluster: str | None) -> list[JobId]:
    """The ids under which the store holds a job: its own, its components', or its array's."""
    where = _in_cluster(cluster)
    if job.leader:
        return [job] if _exists(view, _selecting(job, cluster)) else []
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


def _in_cluster(cluster: str | None) -> Where:
    return Where() if cluster is None else Where().also("cluster = ?", cluster)


def _selecting(job: JobId, cluster: str | None) -> Where:
    where = with_tasks(_in_cluster(cluster).also("public_id = ?", job.id), {job.id: job.tasks})
    return where.also("het_job_id = ?", job.leader) if job.leader else where


def _exists(view: View, where: Where) -> bool:
    return bool(view.rows(f"SELECT 1 FROM jobs WHERE {where.sql} LIMIT 1", where.values))
