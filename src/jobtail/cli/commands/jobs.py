"""`jobtail jobs`: the queue, and the jobs that have ended."""

import sys
import time
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from jobtail.api.job_lookup import is_known, no_such_job
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import SORT_KEYS, JobPage, find_jobs
from jobtail.api.view import View
from jobtail.cli import rows as output
from jobtail.cli.completion import complete_job
from jobtail.cli.filter_options import chosen_filter, filter_options
from jobtail.cli.job_table import print_job, print_jobs
from jobtail.cli.options import config_option, csv_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.cli.tables import terminal_width
from jobtail.model.filter import JOB_FILTERS, Filter
from jobtail.model.text import printable

_ROWS_ON_A_TERMINAL = 1_000


@click.command()
@click.argument("job", nargs=-1, metavar="[JOB]...", shell_complete=complete_job)
@filter_options(set(JOB_FILTERS) - {"job"})
@click.option("--tasks", is_flag=True, help="Give each task of an array a row.")
@click.option("--sort", metavar="FIELD", help=f"{', '.join(SORT_KEYS)}. A leading - reverses it.")
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Print only the first N rows.")
@json_option
@csv_option
@config_option
@state_option
def command(
    tasks: bool,
    sort: str | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    config: Path | None,
    state_dir: Path | None,
    **filters: Any,
) -> None:
    """List jobs, and how they ended.

    With no JOB, these are the jobs in the queue, and those that ended in the last day, or between --since
    and --until. A JOB is a job id, an array's id, or one task as 1234_7.

    \b
    jobtail jobs --me --failed --since 7d
    jobtail jobs 1234 --tasks --csv
    """
    wanted, for_programs = chosen_filter(filters), output.is_for_programs(as_json, as_csv)
    store, now = open_store(config, state_dir, wanted.cluster), time.time()
    on_terminal = not for_programs and terminal_width() is not None
    try:
        if on_terminal and limit is None:
            page = _screenfuls(store, wanted, now, tasks, sort)
        else:
            page = find_jobs(store, wanted, now, tasks=tasks, sort=sort or "job_id", limit=limit)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    missing = [job for job in wanted.jobs if not is_known(store, job, wanted.cluster)]
    if as_json:
        output.print_json(page.rows)
    elif as_csv:
        output.print_csv(JobRow.__struct_fields__, map(structs.asdict, page.rows))
    elif on_terminal and wanted.jobs and len(page.rows) == 1:
        print_job(page.rows[0], now)
    elif page.rows:
        print_jobs(page.rows, now)
    elif not missing:
        is_recent = not (wanted.jobs or wanted.since or wanted.until)
        hint = " That is the queue and the last day; look further back with --since 7d." if is_recent else ""
        click.echo(f"No job matches.{hint}")
    if page.more:
        mend = "raise --limit" if limit else "pipe the output, or set --limit,"
        click.echo(f"There are more than these {len(page.rows):,}; {mend} to see them.", err=True)
    say_if_stale(store, to_stderr=for_programs)
    for job in missing:
        click.echo(f"Error: {printable(no_such_job(store, job, wanted.cluster))}", err=True)
    sys.exit(1 if missing else 0)


def _screenfuls(store: View, wanted: Filter, now: float, tasks: bool, sort: str | None) -> JobPage:
    """As many rows as anyone scrolls through. Unless sorted otherwise, they are the newest jobs'."""
    page = find_jobs(store, wanted, now, tasks=tasks, sort=sort or "-job_id", limit=_ROWS_ON_A_TERMINAL)
    if sort is None:
        page.rows.sort(key=lambda row: int(row.job_id.partition("_")[0]))
    return page
