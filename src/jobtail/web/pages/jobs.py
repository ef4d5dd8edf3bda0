"""`/jobs` and `/jobs.csv`: the rows of `jobtail jobs`."""

from typing import TextIO

from msgspec import structs

from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import SORT_KEYS, count_states, each_job, find_jobs, job_condition
from jobtail.model.filter import JOB_FILTERS
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import ROWS_PER_PAGE, Facts, Page, Rows, Visit
from jobtail.words.csv_rows import write_csv

MOST_CSV_ROWS = 250_000
_SORTS = (*SORT_KEYS, *(f"-{key}" for key in SORT_KEYS))


def _order(visit: Visit) -> tuple[bool, str]:
    return bool(visit.address.get("tasks")), visit.address.get("sort") or "-job_id"


def _gather(visit: Visit) -> Facts:
    wanted, (tasks, sort), number = visit.wanted, _order(visit), visit.page_number
    offset = (number - 1) * ROWS_PER_PAGE
    found = visit.ask(
        (tasks, sort, number),
        lambda store, now: find_jobs(
            store, wanted, now, tasks=tasks, sort=sort, limit=ROWS_PER_PAGE, offset=offset
        ),
    )
    counts = None
    if wanted.users or wanted.jobs:  # these have an index; any other count would read the whole queue
        counts = visit.read("counts", lambda store, now: count_states(store, wanted, now))
    return {"jobs": Rows(found.rows, number, offset, found.more), "sort": sort, "counts": counts}


def _write_csv(visit: Visit, file: TextIO) -> None:
    store, (tasks, sort) = visit.store, _order(visit)

    def write() -> None:
        where = job_condition(store, visit.wanted, visit.now)
        count = "total(task_count)" if tasks else "count(DISTINCT public_id)"
        if store.rows(f"SELECT {count} FROM jobs WHERE {where.sql}", where.values)[0][0] > MOST_CSV_ROWS:
            raise ValueError(
                f"more than {MOST_CSV_ROWS:,} jobs match; narrow the filters, or use `jobtail jobs --csv`"
            )
        file.seek(0)  # a read may be run again
        file.truncate()
        rows = each_job(store, visit.wanted, visit.now, tasks=tasks, sort=sort)
        write_csv(file, JobRow.__struct_fields__, map(structs.asdict, rows))

    store.read(write)


PAGE = Page(Form(("search", *JOB_FILTERS), {"sort": _SORTS, "tasks": (), "page": None}), _gather, _write_csv)
