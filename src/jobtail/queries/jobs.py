"""Lists of jobs: filtered, then sorted, then limited.

One short query names the jobs in their order. Their parts are then read a few hundred jobs at a time, and
only as far as the page goes. An array's row is made from its tasks that pass the filter, so with `failed`
it shows its failures and nothing else.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Final

from msgspec import Struct

from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip, printable, suggest
from jobtail.model.times import DAY
from jobtail.queries.conditions import Where, matching, node_lists, quoted, unsuccessful
from jobtail.queries.filters import Filter
from jobtail.queries.job_lookup import by_job, narrowed, read_parts, resolve, with_tasks
from jobtail.queries.job_rows import VANISHED, JobPart, JobRow, job_row, task_rows
from jobtail.store import StoreReader

_HAS_ENDED = f"state IN ({quoted({*END_STATES, VANISHED})})"
# What a job, or an array as a whole, is sorted by. A job that has not ended comes after all that have.
SORT_KEYS: Final = {
    "job_id": "public_id + 0",
    "name": "min(name)",
    "user": "min(user)",
    "account": "min(account)",
    "partition": 'min("partition")',
    "state": "min(state)",
    "cause": "min(cause)",
    "submit_time": "min(submit_time)",
    "start_time": "min(start_time)",
    "end_time": f"max(CASE WHEN {_HAS_ENDED} THEN coalesce(end_time, present_until) ELSE present_until END)",
    "run_time_seconds": "max(run_time_seconds)",
    "cpus": "max(cpus)",
}
_JOBS_PER_READ = 500


class JobPage(Struct):
    rows: list[JobRow]
    more: bool


class _Selection(Struct):
    jobs: Where  # a job is listed if any of its parts passes this
    parts: Where  # and its row is made from the parts that pass this
    tasks: dict[str, TaskSet | None]  # for each id that was named


def find_jobs(
    store: StoreReader,
    wanted: Filter,
    now: float,
    *,
    tasks: bool = False,
    sort: str = "job_id",
    limit: int | None = None,
    offset: int = 0,
) -> JobPage:
    """With no job ids or times: the jobs in the queue, and those that ended in the last day.

    `tasks` gives each task of an array a row. `sort` is one of SORT_KEYS, with "-" before it for the
    reverse; any other is a ValueError.
    """
    if (key := SORT_KEYS.get(sort.removeprefix("-"))) is None:
        raise ValueError(f"cannot sort by '{clip(printable(sort), 60)}'; {suggest(sort, SORT_KEYS)}")
    selection, direction = _select(store, wanted, now), "DESC" if sort.startswith("-") else "ASC"
    # A job that was named may turn out to have none of the tasks asked for, and so no row.
    stop = None if limit is None else offset + limit + 1
    most_jobs = -1 if stop is None or wanted.jobs else stop
    # The plus keeps SQLite from walking the whole table in the order of its key.
    names = store.rows(
        f"SELECT public_id, cluster, incarnation FROM jobs WHERE {selection.jobs.sql} "
        f"GROUP BY +public_id, cluster, incarnation "
        f"ORDER BY {key} {direction}, public_id + 0 {direction}, cluster, incarnation LIMIT ?",
        (*selection.jobs.values, most_jobs),
    )
    skipped = 0 if tasks or wanted.jobs else offset
    found = _read(store, selection, [(str(id_), cluster, born) for id_, cluster, born in names[skipped:]])
    every_row = (row for parts in found for row in task_rows(parts)) if tasks else map(job_row, found)
    rows = list(islice(every_row, offset - skipped, None if stop is None else stop - skipped))
    return JobPage(rows[:limit], limit is not None and len(rows) > limit)


def count_states(store: StoreReader, wanted: Filter, now: float) -> dict[str, int]:
    """How many jobs pass the filter in each state, most first. Each task of an array counts."""
    selection = _select(store, wanted, now)
    where, counts = selection.jobs, dict[str, int]()
    if wanted.jobs:
        for (job_id, *_), parts in by_job(read_parts(store, where)).items():
            for part in narrowed(parts, selection.tasks[job_id]):
                counts[part.state] = counts.get(part.state, 0) + part.count
    else:
        query = f"SELECT state, sum(task_count) FROM jobs WHERE {where.sql} GROUP BY state"
        counts.update(store.rows(query, where.values))
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


def _select(store: StoreReader, wanted: Filter, now: float) -> _Selection:
    parts = unsuccessful(matching(wanted)) if wanted.failed else matching(wanted)
    if wanted.stalled:
        parts = parts.also("stall IS NOT NULL")
    ended_at = "coalesce(end_time, present_until)"
    if wanted.since is not None:
        # Slurm lists a job for a while after its end, so being present is not enough.
        test = f"present_until >= ? AND (NOT {_HAS_ENDED} OR {ended_at} >= ?)"
        parts = parts.also(test, wanted.since, wanted.since)
    if wanted.until is not None:
        test = f"CASE WHEN {_HAS_ENDED} THEN {ended_at} ELSE coalesce(submit_time, 0) END <= ?"
        parts = parts.also(test, wanted.until)
    tasks = _named_tasks(store, wanted)
    if len(tasks) == 1:
        parts = with_tasks(parts, *tasks.values())
    jobs = parts
    if wanted.jobs:
        jobs = jobs.among("public_id", tasks)
    elif wanted.since is None and wanted.until is None:
        jobs = jobs.also("present_until >= ?", int(now) - DAY)
    if wanted.nodes:
        lists = node_lists(store, "jobs", jobs, wanted.nodes)
        jobs, parts = jobs.among("node_list", lists), parts.among("node_list", lists)
    return _Selection(jobs, parts, tasks)


def _named_tasks(store: StoreReader, wanted: Filter) -> dict[str, TaskSet | None]:
    tasks: dict[str, TaskSet | None] = {}
    for job in (named for typed in wanted.jobs for named in resolve(store, typed, wanted.cluster)):
        so_far = tasks.get(job.id, TaskSet())
        tasks[job.id] = None if so_far is None or job.tasks is None else so_far | job.tasks
    return tasks


def _read(
    store: StoreReader, selection: _Selection, names: list[tuple[str, str, int]]
) -> Iterator[list[JobPart]]:
    for start in range(0, len(names), _JOBS_PER_READ):
        batch = names[start : start + _JOBS_PER_READ]
        # The plus hides the other tests' indexes, as the ids are the quicker way.
        where = Where().among("public_id", {name[0] for name in batch})
        jobs = by_job(read_parts(store, where.also(f"+({selection.parts.sql})", *selection.parts.values)))
        for name in batch:
            if parts := narrowed(jobs.get(name, []), selection.tasks.get(name[0])):
                yield parts
