"""`jobs`: lists of jobs, filtered, then sorted, then limited.

One short query names the jobs in their order. Their parts are then read a few hundred jobs at a time, and
only as far as the page goes. An array is listed if any of its tasks passes the filter. Its row describes
those tasks, except that `task_states` always covers them all.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Final

from msgspec import Struct, structs

from jobtail.api.job_rows import RUNNING_FROM, JobRow, array_row, job_row, task_rows
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.reach import Reach, period_start
from jobtail.api.sql import Where, matching, node_lists
from jobtail.api.stored_jobs import (
    HAS_ENDED,
    HAS_FAILED,
    Submission,
    is_known,
    no_such_job,
    queues_seen_at,
    resolve,
    submission_of,
    task_lists,
    task_set,
    with_tasks,
)
from jobtail.api.view import View
from jobtail.model.errors import RequestError
from jobtail.model.filter import Filter
from jobtail.model.tasks import TaskSet
from jobtail.model.text import quoted, suggest
from jobtail.model.times import DAY
from jobtail.model.tracked import NEVER
from jobtail.store.job_rows import StoredJob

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
    "gpu_efficiency": "avg(gpu_efficiency)",
}
_JOBS_PER_READ = 500
_IDS_TRIED_FOR_EACH = 100


class JobList(Answer):
    rows: list[JobRow]
    more: bool
    unknown: list[str]  # a sentence for each id that names nothing
    counts: dict[str, int] | None  # of all pages, as `count_states` gives them
    seen_at: dict[str, int]  # by cluster, the time that the rows describe


class JobsRequest(Request[JobList], frozen=True, kw_only=True):
    """With no job ids or times: the jobs in the queue, and those that ended in the last day."""

    tasks: bool = False  # a row for each task of an array
    sort: str = "job_id"  # one of SORT_KEYS, with "-" before it for the reverse
    limit: Limit | None = None
    offset: Limit = 0
    with_counts: bool = False

    def reach(self, view: View, found: JobList) -> Reach:
        if self.wanted.jobs and not found.unknown:
            return {}
        return {"jobs": period_start(self.wanted, 0 if found.unknown else view.now - DAY)}


class _Selection(Struct):
    jobs: Where  # a job is listed if any of its parts passes this
    parts: Where  # and its row is made from the parts that pass this
    tasks: dict[str, TaskSet | None]  # for each id that was named
    unfolded: set[str]  # the arrays of which only single tasks were named, which get a row each


def answer(view: View, request: JobsRequest) -> JobList:
    wanted, limit = request.wanted, request.limit
    rows = list(each_job(view, structs.replace(request, limit=None if limit is None else limit + 1)))
    unknown = [job for job in wanted.jobs if not is_known(view, job, wanted.cluster)]
    return JobList(
        rows=rows[:limit],
        more=limit is not None and len(rows) > limit,
        unknown=[str(no_such_job(view, job, wanted.cluster)) for job in unknown],
        counts=count_states(view, wanted) if request.with_counts else None,
        seen_at=queues_seen_at(view),
    )


def each_job(view: View, request: JobsRequest) -> Iterator[JobRow]:
    """The rows are made as they are taken. Take them inside one `view.read`."""
    wanted, sort, offset, limit = request.wanted, request.sort, request.offset, request.limit
    if (key := SORT_KEYS.get(sort.removeprefix("-"))) is None:
        raise RequestError(f"cannot sort by {quoted(sort)}; {suggest(sort, SORT_KEYS)}")
    direction, stop = "DESC" if sort.startswith("-") else "ASC", None if limit is None else offset + limit
    selection = _select(view, wanted)
    where = selection.jobs
    if stop and sort == "-job_id" and not (wanted.jobs or wanted.users):
        where = _among_highest_ids(view, where, stop)
    seen_at = queues_seen_at(view)
    order = key.format(seen_at=max(seen_at.values(), default=0))
    # The plus keeps SQLite from walking the whole table in the order of its key.
    listed = view.rows(
        f"SELECT public_id, cluster, incarnation, max(tasks NOT NULL) FROM jobs "
        f"WHERE {where.sql} GROUP BY +public_id, cluster, incarnation "
        f"ORDER BY {order} {direction} NULLS LAST, public_id + 0 {direction}, cluster, incarnation "
        "LIMIT ?",
        (*where.values, stop or -1),
    )
    skipped = 0 if request.tasks or selection.unfolded else offset
    batches = (
        {Submission(str(job[0]), job[1], job[2]): job[3] for job in listed[at : at + _JOBS_PER_READ]}
        for at in range(skipped, len(listed), _JOBS_PER_READ)
    )
    rows = (row for batch in batches for row in _rows(view, selection, batch, request.tasks, stop, seen_at))
    return islice(rows, offset - skipped, stop and stop - skipped)


def _among_highest_ids(view: View, where: Where, count: int) -> Where:
    """Narrow a test to its `count` highest ids if they are near the top, which spares reading all others."""
    ids = view.rows(
        "SELECT DISTINCT public_id FROM jobs WHERE public_id > (SELECT max(public_id) FROM jobs) - ? "
        f"AND +({where.sql}) ORDER BY public_id DESC LIMIT ?",
        (count * _IDS_TRIED_FOR_EACH, *where.values, count),
    )
    return Where("public_id >= ?", ids[-1]).unindexed(where) if len(ids) == count else where


def job_condition(view: View, wanted: Filter) -> Where:
    """What the parts of the jobs that are listed must pass."""
    return _select(view, wanted).jobs


def stream_jobs(view: View, request: JobsRequest, most: int, use: Callable[[Iterator[JobRow]], None]) -> None:
    """For a download, which is too large to hold as an answer. `use` may be called again, to start over."""

    def read() -> None:
        where = job_condition(view, request.wanted)
        count = "total(task_count)" if request.tasks else "count(DISTINCT public_id)"
        if view.rows(f"SELECT {count} FROM jobs WHERE {where.sql}", where.values)[0][0] > most:
            raise RequestError(
                f"more than {most:,} jobs match; narrow the filters, or use `jobtail jobs --csv`"
            )
        use(each_job(view, request))

    view.read(read)


def count_states(view: View, wanted: Filter, only_queued: bool = False) -> dict[str, int]:
    """How many jobs pass the filter in each state, most first. Each task of an array counts."""
    selection = _select(view, wanted)
    where, counts = selection.jobs, Counter[str]()
    if only_queued:
        where = where.also("present_until = ?", NEVER)
    if any(selection.tasks.values()):
        for job, lists in task_lists(view, where).items():
            only = selection.tasks[job.public_id]
            counts.update({state: len(task_set(own, only)) or 1 for state, own in lists.items()})
    else:
        query = f"SELECT state, sum(task_count) FROM jobs WHERE {where.sql} GROUP BY state"
        counts.update(dict(view.rows(query, where.values)))
    return dict(counts.most_common())


def _select(view: View, wanted: Filter) -> _Selection:
    parts = matching(wanted)
    if wanted.failed:
        parts = parts.also(HAS_FAILED)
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
        jobs = Where().among("public_id", list(tasks)).unindexed(parts)
    elif wanted.since is None and wanted.until is None:
        jobs = jobs.also("present_until >= ?", view.now - DAY)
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


def _rows(
    view: View,
    selection: _Selection,
    batch: dict[Submission, bool],
    tasks: bool,
    most: int | None,
    seen_at: dict[str, int],
) -> Iterator[JobRow]:
    """`batch` says of each job whether it is an array."""
    plain = [job.public_id for job, is_array in batch.items() if not is_array]
    where = Where("tasks IS NULL").among("public_id", plain).unindexed(selection.parts)
    found = {submission_of(stored): stored for stored in reversed(view.jobs(where.sql, where.values))}
    tests = None if selection.parts == Where() else selection.parts
    for job, is_array in batch.items():
        only = selection.tasks.get(job.public_id)
        if not is_array:
            yield job_row(found[job], seen_at)
        elif tasks or job.public_id in selection.unfolded:
            yield from task_rows(_first_tasks(view, job, selection.parts, most), only, seen_at)
        else:
            yield array_row(view, job, only, tests, seen_at)


def _first_tasks(view: View, array: Submission, tests: Where, most: int | None) -> list[StoredJob]:
    """Parts that hold at least an array's `most` lowest tasks."""
    where = array.where().unindexed(tests)
    if most is None:
        return view.jobs(where.sql, where.values)
    singles = f"{where.sql} AND task_count = 1 ORDER BY CAST(tasks AS INTEGER) LIMIT ?"
    return view.jobs(singles, (*where.values, most)) + view.jobs(
        f"{where.sql} AND task_count != 1", where.values
    )
