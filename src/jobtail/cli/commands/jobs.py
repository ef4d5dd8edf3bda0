"""`jobtail jobs`: the queue, and the jobs that have ended."""

import sys
import time
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from jobtail.cli import rows as output
from jobtail.cli.filter_options import chosen_filter, filter_options
from jobtail.cli.job_table import print_jobs
from jobtail.cli.options import config_option, csv_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.model.text import printable
from jobtail.queries.filters import JOB_FILTERS
from jobtail.queries.job_lookup import is_known, no_such_job
from jobtail.queries.job_rows import JobRow
from jobtail.queries.jobs import SORT_KEYS, find_jobs


@click.command()
@click.argument("job", nargs=-1, metavar="[JOB]...")
@filter_options(set(JOB_FILTERS) - {"job"})
@click.option("--tasks", is_flag=True, help="Give each task of an array a row.")
@click.option(
    "--sort", default="job_id", metavar="FIELD", help=f"{', '.join(SORT_KEYS)}. A leading - reverses it."
)
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Print only the first N rows.")
@json_option
@csv_option
@config_option
@state_option
def command(
    tasks: bool,
    sort: str,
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
    try:
        page = find_jobs(store, wanted, now, tasks=tasks, sort=sort, limit=limit)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    missing = [job for job in wanted.jobs if not is_known(store, job, wanted.cluster)]
    say_if_stale(store, to_stderr=for_programs)
    if as_json:
        output.print_json(page.rows)
    elif as_csv:
        output.print_csv(JobRow.__struct_fields__, map(structs.asdict, page.rows))
    elif page.rows:
        print_jobs(page.rows, now)
    elif not missing:
        is_recent = not (wanted.jobs or wanted.since or wanted.until)
        hint = " That is the queue and the last day; look further back with --since 7d." if is_recent else ""
        click.echo(f"No job matches.{hint}")
    if page.more:
        click.echo(f"There are more than these {len(page.rows):,}; raise --limit to see them.", err=True)
    for job in missing:
        click.echo(f"Error: {printable(no_such_job(store, job, wanted.cluster))}", err=True)
    sys.exit(1 if missing else 0)
