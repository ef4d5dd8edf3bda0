"""`jobs`: lists of jobs or of their ended attempts, filtered, then sorted, then limited.

One short query names the jobs in their order. Their parts are then read a few hundred jobs at a time, and
only as far as the page goes. An array is listed if any of its tasks passes the filter, and its row describes
the whole array.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Final

from msgspec import structs

from jobtail.api.job_order import Cursor, Listed, Position, in_order
from jobtail.api.job_rows import JobRow, array_row, job_row, task_rows
from jobtail.api.job_selection import Selection, count_rows, count_states, select_attempts, select_jobs
from jobtail.api.notices import Reach, period_start
from jobtail.api.past import queue_at
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import is_known, no_such_job, queues_seen_at, submission_of
from jobtail.api.view import View
from jobtail.model.attempts import Attempt
from jobtail.model.errors import RequestError
from jobtail.model.times import DAY
from jobtail.store.job_rows import StoredJob, public_id

LIST_FLAGS: Final = ("tasks", "attempts", "queued")
_JOBS_PER_READ = 500


class JobList(Answer):
    rows: list[JobRow]
    more: bool
    unknown: list[str]  # a sentence for each id that names nothing
    seen_at: dict[str, int]  # by cluster, the time that the rows describe
    next_after: str | None = None  # the `after` of the next page
    # Of all pages, if the request asks for them.
    total: int | None = None
    counts: dict[str, int] | None = None  # by state; each task of an array counts


class JobsRequest(Request[JobList], frozen=True, kw_only=True):
    """With no job ids or times: the jobs in the queue, and those that ended in the last day."""

    works_without_daemon = True

    tasks: bool = False  # a row for each task of an array
    attempts: bool = False  # a row for each attempt that has ended, also of each task
    queued: bool = False  # only what is in the queue
    sort: str = "job_id"  # one of SORT_KEYS, with "-" before it for the reverse
    limit: Limit | None = None
    offset: Limit = 0
    after: str | None = None
    with_counts: bool = False

    @property
    def unfolds(self) -> bool:
        return self.tasks or self.attempts

    def reach(self, view: View, found: JobList) -> Reach:
        if self.wanted.at is not None:
            return {"jobs": self.wanted.at}
        if self.queued or (self.wanted.jobs and not found.unknown):
            return {}
        return {"jobs": period_start(self.wanted, 0 if found.unknown else view.now - DAY)}


def answer(view: View, request: JobsRequest) -> JobList:
    wanted, limit = request.wanted, request.limit
    unknown = [job for job in wanted.jobs if not is_known(view, job, wanted.cluster)]
    complaints = [str(no_such_job(view, job, wanted.cluster)) for job in unknown]
    found = JobList([], False, complaints, queues_seen_at(view))
    with _selected(view, request) as (source, selection):
        if request.with_counts:
            found.total = count_rows(source, selection, request.unfolds)
            found.counts = count_states(source, selection)
        if limit != 0:
            cursor = _cursor(source, request)
            rows = list(_rows(source, selection, request, cursor, limit and limit + 1))
            found.rows, found.more = [row for _, row in rows[:limit]], len(rows) > (limit or len(rows))
        if found.more:
            position, row = rows[-2]
            found.next_after = str(structs.replace(cursor, position=position, task=_task_of(row)))
    return found


def stream_jobs(view: View, request: JobsRequest, most: int, use: Callable[[Iterator[JobRow]], None]) -> None:
    """For a download, which is too large to hold as an answer. `use` may be called again, to start over."""

    def read() -> None:
        with _selected(view, request) as (source, selection):
            if count_rows(source, selection, request.unfolds) > most:
                raise RequestError(
                    f"more than {most:,} jobs match; narrow the filters, or use `jobtail jobs --csv`"
                )
            use(row for _, row in _rows(source, selection, request, _cursor(source, request), None))

    view.read(read)


@contextmanager
def _selected(view: View, request: JobsRequest) -> Iterator[tuple[View, Selection]]:
    wanted = request.wanted
    if wanted.at is None:
        yield (
            view,
            select_attempts(view, wanted) if request.attempts else select_jobs(view, wanted, request.queued),
        )
    elif request.attempts:
        raise RequestError("at lists jobs that had not ended, and attempts those that have; use one of them")
    else:
        with queue_at(view, wanted, wanted.at) as then:
            yield then, select_jobs(then, wanted)


def _cursor(view: View, request: JobsRequest) -> Cursor:
    if request.after:
        return Cursor.read(request.after)
    return Cursor(view.last_event_id(), max(queues_seen_at(view).values(), default=0))


def _task_of(row: JobRow) -> int:
    return int(row.job_id.partition("_")[2] or -1)


def _rows(
    view: View, selection: Selection, request: JobsRequest, cursor: Cursor, limit: int | None
) -> Iterator[tuple[Position, JobRow]]:
    """Each row with its position. They are made lazily, so a page reads only what it shows."""
    offset, seen_at = request.offset, queues_seen_at(view)
    stop = limit and offset + limit
    listed = in_order(view, selection, request.sort, request.unfolds, cursor, stop)

    def rows_of(batch: list[Listed]) -> Iterator[tuple[Position, JobRow]]:
        plain = _plain_jobs(view, selection, [one.position for one in batch if not one.is_array])
        for one in batch:
            job, is_begun = one.position.submission, one.position == cursor.position
            only = selection.tasks.get(job.public_id)
            if one.is_array and (request.unfolds or job.public_id in selection.unfolded):
                after = cursor.task if is_begun else -1
                tasks = task_rows(_first_tasks(view, selection, one, after, stop), only, seen_at)
                yield from ((one.position, row) for row in tasks if _task_of(row) > after)
            elif one.is_array and not is_begun:
                yield one.position, array_row(view, job, only, seen_at)
            elif not is_begun:
                yield one.position, job_row(plain[(*job, one.position.number)], seen_at)

    skipped = 0 if request.unfolds or selection.unfolded or cursor.position else offset
    batches = (listed[at : at + _JOBS_PER_READ] for at in range(skipped, len(listed), _JOBS_PER_READ))
    return islice(
        (row for batch in batches for row in rows_of(batch)), offset - skipped, stop and stop - skipped
    )


def _plain_jobs(
    view: View, selection: Selection, positions: list[Position]
) -> dict[tuple[str, str, int, int], StoredJob | Attempt]:
    """The jobs that are not arrays, by submission and attempt number."""
    where = Where("tasks IS NULL").among("public_id", {str(position.public_id) for position in positions})
    if selection.table == "jobs":
        return {
            (*submission_of(stored), 0): stored for stored in reversed(view.jobs(where.sql, where.values))
        }
    where = where.among("number", {str(position.number) for position in positions})
    attempts = view.attempts(where.sql, where.values)
    return {(public_id(one.key), one.cluster, one.incarnation, one.number): one for one in attempts}


def _first_tasks(
    view: View, selection: Selection, array: Listed, after: int, most: int | None
) -> Sequence[StoredJob | Attempt]:
    """Stored parts of an array that hold its first `most` tasks above `after`, and perhaps more."""
    where = array.position.submission.where()
    if array.keys:
        where = where.also("key IN (SELECT value FROM json_each(?))", array.keys)
    else:
        where = where.unindexed(selection.parts)
    if selection.table == "attempts":
        where = where.also("number = ?", array.position.number)
    read = view.attempts if selection.table == "attempts" else view.jobs
    task = "CAST(tasks AS INTEGER)"
    singles = f"{where.sql} AND task_count = 1 AND {task} > ? ORDER BY {task} LIMIT ?"
    return [
        *read(singles, (*where.values, after, most or -1)),
        *read(f"{where.sql} AND task_count != 1", where.values),
    ]
