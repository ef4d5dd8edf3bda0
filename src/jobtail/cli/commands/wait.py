"""`jobtail wait`: return when jobs have ended, with little or no load on Slurm."""

import sys
import time

import click
from msgspec import structs

from jobtail.api.client import Client
from jobtail.api.job_rows import JobRow
from jobtail.api.wait import AwaitedJob, JobStatus, WaitRequest
from jobtail.cli import output
from jobtail.cli.asking import chosen_filter, complete_job, pass_client
from jobtail.cli.command_client import RESTART_SECONDS
from jobtail.cli.job_table import print_jobs
from jobtail.cli.options import cluster_option, json_or_csv_option
from jobtail.model.errors import JobtailError, RequestError
from jobtail.model.filter import Filter
from jobtail.model.text import clip
from jobtail.model.times import parse_duration

# As timeout(1) has them.
_TIMED_OUT, _CANNOT_TELL, _INTERRUPTED = 124, 125, 130
_PAUSE_SECONDS = 0.2
_LONGEST_HOLD = 1800
_PAUSE_PER_SECOND_OF_WORK = 20  # so that a wait for a huge array takes 5% of a core at most


def _read_timeout(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    word = text.strip().lower()
    try:
        return parse_duration(f"{word}s" if word.replace(".", "", 1).isdecimal() else word)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.argument("job", nargs=-1, required=True, metavar="JOB...", shell_complete=complete_job)
@click.option(
    "--timeout", metavar="DURATION", callback=_read_timeout, help="Such as 90s or 2h. Default: none."
)
@click.option("--quiet", "-q", is_flag=True, help="Do not list the jobs at the end.")
@json_or_csv_option
@cluster_option
@pass_client
def command(
    job: tuple[str, ...],
    timeout: float | None,
    quiet: bool,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    client: Client,
) -> None:
    """Wait until jobs have ended.

    A JOB is a job id, an array's id, or one task as 1234_7. The exit code is:

    \b
      0  all have completed
      1  one did not complete, or can never start
    124  the timeout came first
    125  there is no telling: the daemon or Slurm is down, or knows no such job

    \b
    jobtail wait $(sbatch --parsable job.sh) && sbatch next.sh
    """
    # On a site with several clusters, sbatch --parsable prints "1234;name".
    ids, _, clusters = zip(*(text.partition(";") for text in job), strict=True)
    wanted = chosen_filter({"job": ids, "cluster": [name for name in (cluster, *clusters) if name]})
    try:
        jobs = _wait(client, wanted, timeout)
        rows = [] if quiet else _rows(client, wanted, jobs)
    except RequestError:
        raise
    except JobtailError as error:
        output.print_notices(error.notices, to_stderr=True)
        output.print_error(error)
        sys.exit(_CANNOT_TELL)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    if as_json:
        output.print_json(rows)
    elif as_csv and not quiet:
        output.print_structs_as_csv(JobRow, rows)
    elif rows:
        print_jobs(rows, time.time())
    statuses = [pair for awaited in jobs for pair in awaited.statuses.items()]
    for number, status in statuses:
        if status is JobStatus.NEVER_STARTS:
            click.echo(f"Job {number} can never start; `jobtail why {number}` says why.", err=True)
    if any(awaited.is_open for awaited in jobs):
        click.echo(f"Timed out, waiting for {_open_ids(jobs)}.", err=True)
        sys.exit(_TIMED_OUT)
    sys.exit(int(any(status is not JobStatus.COMPLETED for _, status in statuses)))


def _wait(client: Client, wanted: Filter, timeout: float | None) -> list[AwaitedJob]:
    """Wait until no job is open, or until the timeout. Raises JobtailError if no answer can come."""
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    jobs = {job: AwaitedJob(job, {}, []) for job in wanted.jobs}
    started, daemon_seen = None, 0
    while True:
        worked = time.process_time()
        still_open = tuple(job for job in jobs if jobs[job].is_open)
        seen = frozenset(job for job in still_open if jobs[job].statuses)
        hold = min(_LONGEST_HOLD, max(0, deadline - time.monotonic())) if started else 0
        progress = client.ask(
            WaitRequest(
                structs.replace(wanted, jobs=still_open), started=started, seen=seen, hold_seconds=hold
            )
        )
        freshness = progress.freshness
        started = started or freshness.answered_at
        output.print_notices(freshness.notices, to_stderr=True)
        for awaited in progress.jobs:
            jobs[awaited.job] = awaited
            if JobStatus.UNFOLLOWED in awaited.statuses.values():
                raise JobtailError(
                    f"the daemon no longer follows job {awaited.job}, so its end will not be seen. "
                    "Check the `users` and `partitions` of its source."
                )
        if not any(awaited.is_open for awaited in progress.jobs):
            break
        left = deadline - time.monotonic()
        daemon_seen = (
            freshness.answered_at if freshness.daemon_running else max(daemon_seen, freshness.written_at)
        )
        if not freshness.daemon_running and (
            left <= 0 or freshness.answered_at - daemon_seen > RESTART_SECONDS
        ):
            raise JobtailError(
                f"the daemon is not running, so no news of {_open_ids(progress.jobs)} can come. "
                "Start `jobtail run`, and wait again."
            )
        if left <= 0:
            break
        pause = max(_PAUSE_SECONDS, (time.process_time() - worked) * _PAUSE_PER_SECOND_OF_WORK)
        time.sleep(min(pause, left))
    return list(jobs.values())


def _rows(client: Client, wanted: Filter, jobs: list[AwaitedJob]) -> list[JobRow]:
    seen = tuple(awaited.job for awaited in jobs if awaited.statuses)
    progress = client.ask(
        WaitRequest(structs.replace(wanted, jobs=seen), seen=frozenset(seen), with_rows=True)
    )
    return [row for awaited in progress.jobs for row in awaited.rows]


def _open_ids(jobs: list[AwaitedJob]) -> str:
    ids = [f"{each.job}{'' if each.statuses else ' (not seen yet)'}" for each in jobs if each.is_open]
    return f"{'job' if len(ids) == 1 else 'jobs'} {clip(', '.join(ids), 200)}"
