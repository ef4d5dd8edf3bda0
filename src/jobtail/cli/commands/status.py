"""`jobtail status`: the sources, the queue and what is stalled."""

import time
from pathlib import Path

import click

from jobtail.cli import terminal
from jobtail.cli.options import config_option, json_option, settings, state_option
from jobtail.outputs import wording
from jobtail.outputs.status import status_of
from jobtail.store import StoreReader
from jobtail.tracking.tracker import Tracker


@click.command()
@json_option
@config_option
@state_option
def command(as_json: bool, config: Path | None, state_dir: Path | None) -> None:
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
