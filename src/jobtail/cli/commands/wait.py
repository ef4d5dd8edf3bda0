"""`jobtail wait`: return when jobs have ended, with no load on Slurm."""

import sys
import time
from pathlib import Path

import click
from msgspec import structs

from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import row_of
from jobtail.api.outcomes import Outcome
from jobtail.cli import rows as output
from jobtail.cli.completion import complete_job
from jobtail.cli.filter_options import chosen_filter
from jobtail.cli.job_table import print_jobs
from jobtail.cli.options import cluster_option, config_option, csv_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.cli.waiting import Waiter
from jobtail.model.errors import JobtailError
from jobtail.model.text import printable
from jobtail.model.times import parse_duration

# As timeout(1) has them.
_TIMED_OUT, _CANNOT_TELL, _INTERRUPTED = 124, 125, 130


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
@json_option
@csv_option
@cluster_option
@config_option
@state_option
def command(
    job: tuple[str, ...],
    timeout: float | None,
    quiet: bool,
    as_json: bool,
    as_csv: bool,
    cluster: str | None,
    config: Path | None,
    state_dir: Path | None,
) -> None:
    """Wait until jobs have ended.

    A JOB is a job id, an array's id, or one task as 1234_7. The exit code is:

    \b
      0  all have completed
      1  one did not complete, or can never start
    124  the timeout came first
    125  there is no telling: the daemon is down, or knows no such job

    \b
    jobtail wait $(sbatch --parsable job.sh) && sbatch next.sh
    """
    output.is_for_programs(as_json, as_csv)
    # On a site with several clusters, sbatch --parsable prints "1234;name".
    ids, _, clusters = zip(*(text.partition(";") for text in job), strict=True)
    wanted = chosen_filter({"job": ids, "cluster": [name for name in (cluster, *clusters) if name]})
    try:
        store = open_store(config, state_dir, wanted.cluster)
        waiter = Waiter(
            store, wanted.jobs, wanted.cluster, lambda note: click.echo(printable(note), err=True)
        )
        in_time = waiter.run(timeout)
        say_if_stale(store, to_stderr=True)
        rows = [] if quiet else store.read(lambda: [row_of(store, named) for named, _ in waiter.outcomes])
    except JobtailError as error:
        click.echo(f"Error: {printable(error)}", err=True)
        sys.exit(_CANNOT_TELL)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    if as_json:
        output.print_json(rows)
    elif as_csv and not quiet:
        output.print_csv(JobRow.__struct_fields__, map(structs.asdict, rows))
    elif rows:
        print_jobs(rows, time.time())
    for named, outcome in waiter.outcomes:
        if outcome is Outcome.NEVER_STARTS:
            number = named.submission.public_id
            click.echo(f"Job {number} can never start; `jobtail why {number}` says why.", err=True)
    if not in_time:
        click.echo(f"Timed out, waiting for {waiter.awaited()}.", err=True)
        sys.exit(_TIMED_OUT)
    sys.exit(int(any(outcome is not Outcome.COMPLETED for _, outcome in waiter.outcomes)))
