"""`jobtail jobs`: the queue, and the jobs that have ended."""

import sys
from typing import Any

import click
from msgspec import structs

from jobtail.api.client import Client
from jobtail.api.job_order import SORT_KEYS
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import JobList, JobsRequest
from jobtail.cli import output
from jobtail.cli.asking import chosen_filter, complete_job, filter_options, pass_client
from jobtail.cli.job_table import print_job, print_jobs
from jobtail.cli.options import json_or_csv_option
from jobtail.model.filter import JOB_FILTERS

_ROWS_ON_A_TERMINAL = 1_000


@click.command()
@click.argument("job", nargs=-1, metavar="[JOB]...", shell_complete=complete_job)
@filter_options({*JOB_FILTERS, "at"} - {"job"})
@click.option("--tasks", is_flag=True, help="Give each task of an array a row.")
@click.option("--attempts", is_flag=True, help="Give each attempt that has ended a row, requeued ones too.")
@click.option("--sort", metavar="FIELD", help=f"{', '.join(SORT_KEYS)}. A leading - reverses it.")
@click.option("--limit", type=click.IntRange(1, 2**31), metavar="N", help="Print only the first N rows.")
@json_or_csv_option
@pass_client
def command(
    tasks: bool,
    attempts: bool,
    sort: str | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    client: Client,
    **filters: Any,
) -> None:
    """List jobs, and how they ended.

    With no JOB, these are the jobs in the queue, and those that ended in the last day, or between --since
    and --until. A JOB is a job id, an array's id, or one task as 1234_7.

    \b
    jobtail jobs --me --failed --since 7d
    jobtail jobs --node gpu01 --at 2025-03-11T12:00
    jobtail jobs 1234 --tasks --csv
    """
    wanted, for_programs = chosen_filter(filters), as_json or as_csv
    on_terminal = not for_programs and output.terminal_width() is not None
    request = JobsRequest(wanted, tasks=tasks, attempts=attempts, sort=sort or "job_id", limit=limit)
    page = _screenfuls(client, request, sort) if on_terminal and limit is None else client.ask(request)
    now = page.freshness.answered_at
    if as_json:
        output.print_json(page.rows)
    elif as_csv:
        output.print_structs_as_csv(JobRow, page.rows)
    elif on_terminal and wanted.jobs and len(page.rows) == 1:
        print_job(page.rows[0], now)
    elif page.rows:
        print_jobs(page.rows, now)
    elif not page.unknown:
        is_recent = not (wanted.jobs or wanted.since or wanted.until or wanted.at)
        hint = " That is the queue and the last day; look further back with --since 7d." if is_recent else ""
        click.echo(f"No job matches.{hint}")
    if page.more:
        fix = "raise --limit" if limit else "pipe the output, or set --limit,"
        click.echo(f"There are more than these {len(page.rows):,}; {fix} to see them.", err=True)
    output.print_notices(page.freshness.notices, to_stderr=True)
    for complaint in page.unknown:
        output.print_error(complaint)
    sys.exit(1 if page.unknown else 0)


def _screenfuls(client: Client, request: JobsRequest, sort: str | None) -> JobList:
    """Ask for only as many rows as anyone scrolls through.

    Unless sorted otherwise, they are the newest jobs'.
    """
    page = client.ask(structs.replace(request, sort=sort or "-job_id", limit=_ROWS_ON_A_TERMINAL))
    if sort is None:
        page.rows.sort(key=lambda row: int(row.job_id.partition("_")[0]))
    return page
