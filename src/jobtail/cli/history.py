"""`events`, `status` and `show`: they read the store, whether or not the daemon runs."""

import time
from contextlib import suppress
from pathlib import Path

import click

from jobtail.cli import terminal
from jobtail.cli.root import config_option, json_option, main, settings, state_option
from jobtail.model.errors import JobtailError
from jobtail.model.text import printable
from jobtail.outputs import wording
from jobtail.outputs.filters import event_filter
from jobtail.outputs.status import status_of
from jobtail.store import EventFilter, StoreReader
from jobtail.tracking.tracker import Tracker

_FOLLOW_SECONDS = 0.25


@main.command()
@json_option
@click.option("--job", metavar="ID", help="A job id, an array's id, or one task as 1234_7.")
@click.option("--user", metavar="NAME", help="The job's user, or the manager's owner.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Such as job_stalled. May be repeated.")
@click.option("--since", metavar="TIME", help="An age such as 2h, or a UTC time such as 2025-03-11T12:00.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they are recorded.")
@config_option
@state_option
def events(
    as_json: bool,
    job: str | None,
    user: str | None,
    kinds: tuple[str, ...],
    since: str | None,
    follow: bool,
    config: Path | None,
    state_dir: Path | None,
) -> None:
    """Print stored events, oldest first."""
    try:
        wanted = event_filter(job and printable(job), user and printable(user), kinds, since, time.time())
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    store, after = StoreReader.open(settings(config, state_dir=state_dir).state_dir), 0
    with suppress(KeyboardInterrupt):
        while True:
            newest = store.last_event_id()
            page, resume = store.page(wanted, after)
            terminal.print_events(page, as_json)
            after = resume or max([newest, *(event["id"] for event in page)])
            if resume is None:
                if not follow:
                    return
                time.sleep(_FOLLOW_SECONDS)


@main.command()
@json_option
@config_option
@state_option
def status(as_json: bool, config: Path | None, state_dir: Path | None) -> None:
    """Show the sources, the queue and what is stalled."""
    chosen = settings(config, state_dir=state_dir)
    store, now = StoreReader.open(chosen.state_dir), int(time.time())
    with store.snapshot():
        current = status_of(Tracker(store, chosen.stall, now))
    if as_json:
        click.echo(wording.json_line(current))
        return
    if not store.has_daemon():
        click.secho("The daemon is not running. This is what it last knew.\n", fg="yellow")
    click.echo("\n".join(terminal.status_lines(current, now)).rstrip())


@main.command()
@click.argument("job")
@json_option
@config_option
@state_option
def show(job: str, as_json: bool, config: Path | None, state_dir: Path | None) -> None:
    """Show one job's timeline.

    JOB is a job id, an array's id, or one task as 1234_7.
    """
    store, job = StoreReader.open(settings(config, state_dir=state_dir).state_dir), printable(job.strip())
    history = list(store.events(EventFilter(job=job)))
    if not history:
        raise JobtailError(f"no event of job {job} is stored in {store.path.parent}")
    if as_json:
        terminal.print_events(history, as_json)
    else:
        click.echo("\n".join(terminal.timeline_lines(job, history)))
