"""Lists of jobs: filtered, then sorted, then limited.

One short query names the jobs in their order. Their parts are then read a few hundred jobs at a time, and
only as far as the page goes. An array is listed if any of its tasks passes the filter. Its row describes
those tasks, except that `task_states` always tells of them all.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Final

from msgspec import Struct

from jobtail.api.conditions import Where, matching, node_lists, unsuccessful
from jobtail.api.job_lookup import NamedJob, resolve
from jobtail.api.job_parts import (
    HAS_ENDED,
    RUNNING_FROM,
    JobPart,
    Submission,
    queues_seen_at,
    read_folded_parts,
    read_parts,
    read_task_lists,
    task_set,
    with_tasks,
)
from jobtail.api.job_rows import JobRow, array_row, part_row, task_rows
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip, printable, suggest
from jobtail.model.times import DAY
from jobtail.model.tracked import NEVER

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
    "end_time": f"max(CASE WHEN {HAS_ENDED} THEN coalesce(end_time, present_until) ELSE present_until END)",
    "run_time_seconds": f"max(max(coalesce({{seen_at}} - {RUNNING_FROM}, 0), coalesce(run_time_seconds, 0)))",
    "cpus": "max(cpus)",
}
_JOBS_PER_READ = 500
_IDS_TRIED_FOR_EACH = 100


class JobPage(Struct):
    rows: list[JobRow]
    more: bool


class _Selection(Struct):
    jobs: Where  # a job is listed if any of its parts passes this
    parts: Where  # and its row is made from the parts that pass this
    tasks: dict[str, TaskSet | None]  # for each id that was named
    unfolded: set[str]  # the arrays of which only single tasks were named, which get a row each


def find_jobs(
    view: View,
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
    most = None if limit is None else limit + 1
    rows = view.read(
        lambda: list(each_job(view, wanted, now, tasks=tasks, sort=sort, limit=most, offset=offset))
    )
    return JobPage(rows[:limit], limit is not None and len(rows) > limit)


def each_job(
    view: View,
    wanted: Filter,
    now: float,
    *,
    tasks: bool = False,
    sort: str = "job_id",
    limit: int | None = None,
    offset: int = 0,
) -> Iterator[JobRow]:
    """As `find_jobs`, but the rows are made as they are taken. Take them inside one `view.read`."""
    if (key := SORT_KEYS.get(sort.removeprefix("-"))) is None:
        raise ValueError(f"cannot sort by '{clip(printable(sort), 60)}'; {suggest(sort, SORT_KEYS)}")
    direction, stop = "DESC" if sort.startswith("-") else "ASC", None if limit is None else offset + limit
    selection = _select(view, wanted, now)
    where = selection.jobs
    if stop and sort == "-job_id" and not (wanted.jobs or wanted.users):
        where = _among_highest_ids(view, where, stop)
    order = key.format(seen_at=max(queues_seen_at(view).values(), default=0)) if "{" in key else key
    # The plus keeps SQLite from walking the whole table in the order of its key.
    listed = view.rows(
        f"SELECT public_id, cluster, incarnation, max(tasks NOT NULL) FROM jobs "
        f"WHERE {where.sql} GROUP BY +public_id, cluster, incarnation "
        f"ORDER BY {order} {direction} NULLS LAST, public_id + 0 {direction}, cluster, incarnation "
        "LIMIT ?",
        (*where.values, stop or -1),
    )
    skipped = 0 if tasks or selection.unfolded else offset
    batches = (
        {Submission(str(job[0]), job[1], job[2]): job[3] for job in listed[at : at + _JOBS_PER_READ]}
        for at in range(skipped, len(listed), _JOBS_PER_READ)
    )
    rows = (row for batch in batches for row in _rows(view, selection, batch, tasks, stop))
    return islice(rows, offset - skipped, stop and stop - skipped)


def _among_highest_ids(view: View, where: Where, count: int) -> Where:
    """Narrow a test to its `count` highest ids if they are near the top, which spares reading all others."""
    ids = view.rows(
        "SELECT DISTINCT public_id FROM jobs WHERE public_id > (SELECT max(public_id) FROM jobs) - ? "
        f"AND +({where.sql}) ORDER BY public_id DESC LIMIT ?",
        (count * _IDS_TRIED_FOR_EACH, *where.values, count),
    )
    return (
        Where("public_id >= ?", ids[-1]).also(f"+({where.sql})", *where.values)
        if len(ids) == count
        else where
    )


def job_condition(view: View, wanted: Filter, now: float) -> Where:
    """What the parts of the jobs that `find_jobs` lists must pass."""
    return _select(view, wanted, now).jobs


def row_of(view: View, job: NamedJob) -> JobRow:
    """The row of one job, one task, or an array."""
    named = {job.submission.public_id: job.tasks}
    parts = read_folded_parts(view, job.submission, with_tasks(Where(), named))
    if parts[0].tasks is None:
        return part_row(parts[0])
    if job.tasks is not None and len(job.tasks) == 1:
        return next(task_rows(parts, job.tasks))
    return array_row(parts, {part.state: part.tasks or "" for part in parts}, job.tasks)


def count_states(view: View, wanted: Filter, now: float, only_queued: bool = False) -> dict[str, int]:
    """How many jobs pass the filter in each state, most first. Each task of an array counts."""
    selection = _select(view, wanted, now)
    where, counts = selection.jobs, Counter[str]()
    if only_queued:
        where = where.also("present_until = ?", NEVER)
    if any(selection.tasks.values()):
        for job, lists in read_task_lists(view, where).items():
            only = selection.tasks[job.public_id]
            counts.update({state: len(task_set(own, only)) or 1 for state, own in lists.items()})
    else:
        query = f"SELECT state, sum(task_count) FROM jobs WHERE {where.sql} GROUP BY state"
        counts.update(dict(view.rows(query, where.values)))
    return dict(counts.most_common())


def _select(view: View, wanted: Filter, now: float) -> _Selection:
    parts = unsuccessful(matching(wanted)) if wanted.failed else matching(wanted)
    if wanted.stalled:
        parts = parts.also("stall IS NOT NULL")
    ended_at = "coalesce(end_time, present_until)"
    if wanted.since is not None:
        # Slurm lists a job for a while after its end, so being present is not enough.
        test = f"present_until >= ? AND (NOT {HAS_ENDED} OR {ended_at} >= ?)"
        parts = parts.also(test, wanted.since, wanted.since)
    if wanted.until is not None:
        test = f"CASE WHEN {HAS_ENDED} THEN {ended_at} ELSE coalesce(submit_time, 0) END <= ?"
        parts = parts.also(test, wanted.until)
    tasks, unfolded = _named_tasks(view, wanted)
    jobs = parts = with_tasks(parts, tasks)
    if wanted.jobs:
        jobs = _by_id(list(tasks), parts)
    elif wanted.since is None and wanted.until is None:
        jobs = jobs.also("present_until >= ?", int(now) - DAY)
    if wanted.nodes:
        lists = node_lists(view, "jobs", jobs, wanted.nodes)
        jobs, parts = jobs.among("node_list", lists), parts.among("node_list", lists)
    return _Selection(jobs, parts, tasks, unfolded)


def _named_tasks(view: View, wanted: Filter) -> tuple[dict[str, TaskSet | None], set[str]]:
    tasks: dict[str, TaskSet | None] = {}
    folded = set()
    for job in (named for typed in wanted.jobs for named in resolve(view, typed, wanted.cluster)):
        so_far = tasks.get(job.id, TaskSet())
        tasks[job.id] = None if so_far is None or job.tasks is None else so_far | job.tasks
        if job.tasks is None or len(job.tasks) > 1:
            folded.add(job.id)
    return tasks, tasks.keys() - folded


def _by_id(ids: list[str], tests: Where) -> Where:
    # The plus hides the other tests' indexes, as the ids are the quicker way.
    return Where().among("public_id", ids).also(f"+({tests.sql})", *tests.values)


def _rows(
    view: View, selection: _Selection, batch: dict[Submission, bool], tasks: bool, most: int | None
) -> Iterator[JobRow]:
    """`batch` says of each job whether it is an array."""
    plain = [job.public_id for job, is_array in batch.items() if not is_array]
    found = read_parts(view, _by_id(plain, selection.parts).also("tasks IS NULL")) if plain else []
    parts = {part.submission: part for part in reversed(found)}
    for job, is_array in batch.items():
        only = selection.tasks.get(job.public_id)
        if not is_array:
            yield part_row(parts[job])
        elif tasks or job.public_id in selection.unfolded:
            yield from task_rows(_first_tasks(view, job, selection.parts, most), only)
        else:
            yield _array_row(view, job, selection.parts, only)


def _array_row(view: View, array: Submission, tests: Where, only: TaskSet | None) -> JobRow:
    parts = read_folded_parts(view, array, tests.also("tasks NOT NULL"))
    if tests == Where():
        return array_row(parts, {part.state: part.tasks or "" for part in parts}, only)
    every_task = with_tasks(array.where(), {array.public_id: only})
    return array_row(parts, read_task_lists(view, every_task)[array], only)


def _first_tasks(view: View, array: Submission, tests: Where, most: int | None) -> list[JobPart]:
    """Parts that hold at least an array's `most` lowest tasks."""
    where = array.where().also(f"+({tests.sql})", *tests.values)
    if most is None:
        return read_parts(view, where)
    singles = read_parts(view, where.also("task_count = 1"), f"ORDER BY CAST(tasks AS INTEGER) LIMIT {most}")
    return singles + read_parts(view, where.also("task_count != 1"))
