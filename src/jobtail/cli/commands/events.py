"""`jobtail events`: stored events."""

import time
from contextlib import suppress
from pathlib import Path

import click

from jobtail.cli import terminal
from jobtail.cli.options import config_option, json_option, settings, state_option
from jobtail.model.text import printable
from jobtail.outputs.filters import event_filter
from jobtail.store import StoreReader

_FOLLOW_SECONDS = 0.25


@click.command()
@json_option
@click.option("--job", metavar="ID", help="A job id, an array's id, or one task as 1234_7.")
@click.option("--user", metavar="NAME", help="The job's user, or the manager's owner.")
@click.option("--kind", "kinds", multiple=True, metavar="KIND", help="Such as job_stalled. May be repeated.")
@click.option("--since", metavar="TIME", help="An age such as 2h, or a UTC time such as 2025-03-11T12:00.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing events as they are recorded.")
@config_option
@state_option
def command(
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
