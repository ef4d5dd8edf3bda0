"""From an id that someone typed to the stored parts of the jobs that it names.

One id can name several jobs: two clusters count alike, Slurm uses its ids again, and the components of a
heterogeneous job go by their leader's id. They are never merged.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import structs

from jobtail.model.errors import JobtailError
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip, printable, suggest
from jobtail.queries.conditions import Where
from jobtail.queries.filters import JobId
from jobtail.queries.job_rows import JobPart, task_list, tasks_of
from jobtail.store import StoreReader

_MOST_COMPONENTS = 128  # Slurm's limit for a heterogeneous job
_TASK_ID_REACH = 100_000  # a task's own job id is looked for in the arrays up to this far below it


def find_parts(store: StoreReader, job: JobId, cluster: str | None = None) -> list[list[JobPart]]:
    """The parts of each job that the id names, newest job first. Ranges are cut to the tasks asked for."""
    found = []
    for named in resolve(store, job, cluster):
        parts = read_parts(store, _selecting(named, cluster))
        found += by_job(narrowed(parts, named.tasks)).values()
    return sorted(found, key=lambda parts: -parts[0].incarnation)


def newest_parts(store: StoreReader, job: JobId, cluster: str | None = None) -> list[list[JobPart]]:
    """The newest job of that id: a list of parts, or one for each component. Empty if there is none."""
    newest: dict[str, list[JobPart]] = {}
    found = find_parts(store, job, cluster)
    for parts in found:
        newest.setdefault(parts[0].id, parts)
    if len(clusters := sorted({parts[0].cluster for parts in found})) > 1:
        raise JobtailError(
            f"there is a job {job} on each of {', '.join(clusters)}; choose one, as in --cluster {clusters[0]}"
        )
    return sorted(newest.values(), key=lambda parts: int(parts[0].id))


def is_known(store: StoreReader, job: JobId, cluster: str | None) -> bool:
    if job.tasks is not None:
        return bool(find_parts(store, job, cluster))
    return any(_exists(store, _selecting(named, cluster)) for named in resolve(store, job, cluster))


def no_such_job(store: StoreReader, job: JobId, cluster: str | None) -> JobtailError:
    """The error for an id that names nothing, with one that does."""
    if job.tasks is not None and (whole := find_parts(store, JobId(job.id), cluster)):
        if not (tasks := task_list(whole[0])):
            return JobtailError(f"job {job.id} is not an array; write its id alone, as {job.id}")
        example = f"{job.id}_{next(iter(TaskSet.parse(tasks)))}"
        return JobtailError(
            f"array {job.id} has the tasks {clip(tasks, 60)}, so no {job}; write one like {example}"
        )
    where = _in_cluster(cluster)
    latest = store.rows(
        f"SELECT public_id FROM jobs WHERE {where.sql} ORDER BY public_id DESC LIMIT 1", where.values
    )
    place = f" on {cluster}" if cluster else ""
    example = f"`jobtail jobs` lists ids, such as {latest[0][0]}" if latest else "no job is stored yet"
    return JobtailError(
        f"no job {job} is known{place}. It may be too new, too old, or outside what the daemon follows; {example}"
    )


def check_cluster(store: StoreReader, cluster: str | None) -> None:
    """A mistyped cluster is a ValueError, as it would otherwise look like an empty one."""
    if cluster is not None and (known := sorted(store.clusters())) and cluster not in known:
        raise ValueError(f"there is no cluster '{clip(printable(cluster), 60)}'; {suggest(cluster, known)}")


def resolve(store: StoreReader, job: JobId, cluster: str | None) -> list[JobId]:
    """The ids under which the store holds a job: its own, its components', or its array's."""
    where = _in_cluster(cluster)
    if job.leader:
        return [job] if _exists(store, _selecting(job, cluster)) else []
    if job.tasks is not None:
        return [job]
    number = int(job.id)
    own = store.rows(
        f"SELECT het_job_id FROM jobs WHERE public_id = ? AND {where.sql} LIMIT 100", (number, *where.values)
    )
    if not own:
        # Inside a task, $SLURM_JOB_ID and %j are the task's own id.
        where = where.also("public_id BETWEEN ? AND ?", number - _TASK_ID_REACH, number)
        where = where.also("job_id = ? AND array_id IS NOT NULL AND task_count = 1", job.id)
        query = f"SELECT array_id, tasks FROM jobs WHERE {where.sql} ORDER BY public_id DESC LIMIT 1"
        return [JobId(str(array), TaskSet.parse(task)) for array, task in store.rows(query, where.values)]
    if (job.id,) not in own:
        return [job]
    where = where.also(
        "public_id BETWEEN ? AND ? AND het_job_id = ?", number, number + _MOST_COMPONENTS, job.id
    )
    components = store.rows(f"SELECT DISTINCT public_id FROM jobs WHERE {where.sql}", where.values)
    return [JobId(str(component)) for (component,) in components]


def read_parts(store: StoreReader, where: Where) -> list[JobPart]:
    return [
        JobPart(
            s.cluster,
            s.entry.public_id,
            s.entry.incarnation,
            s.entry.key,
            s.state,
            s.stall,
            s.in_queue,
            s.entry.job,
        )
        for s in store.jobs(where.sql, where.values)
    ]


def by_job(parts: Iterable[JobPart]) -> dict[tuple[str, str, int], list[JobPart]]:
    """By id, cluster and incarnation."""
    jobs = defaultdict(list)
    for part in parts:
        jobs[part.id, part.cluster, part.incarnation].append(part)
    return dict(jobs)


def narrowed(parts: list[JobPart], tasks: TaskSet | None) -> list[JobPart]:
    if tasks is None:
        return parts
    kept = []
    for part in parts:
        if part.job.array and (shared := tasks_of(part) & tasks):
            array = structs.replace(part.job.array, tasks=str(shared), count=len(shared))
            kept.append(structs.replace(part, job=structs.replace(part.job, array=array)))
    return kept


def with_tasks(where: Where, tasks: TaskSet | None) -> Where:
    """Leave out in SQL the single tasks that are plainly not asked for. `narrowed` does the rest."""
    if tasks is None:
        return where
    test = "tasks GLOB '*[,-]*' OR CAST(tasks AS INTEGER) BETWEEN ? AND ?"
    return where.also(test, next(iter(tasks)), max(tasks))


def _in_cluster(cluster: str | None) -> Where:
    return Where() if cluster is None else Where().also("cluster = ?", cluster)


def _selecting(job: JobId, cluster: str | None) -> Where:
    where = with_tasks(_in_cluster(cluster).also("public_id = ?", job.id), job.tasks)
    return where.also("het_job_id = ?", job.leader) if job.leader else where


def _exists(store: StoreReader, where: Where) -> bool:
    return bool(store.rows(f"SELECT 1 FROM jobs WHERE {where.sql} LIMIT 1", where.values))
