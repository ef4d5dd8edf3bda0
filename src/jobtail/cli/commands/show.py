"""`jobtail show`: one job's timeline."""

from pathlib import Path

import click

from jobtail.cli import terminal
from jobtail.cli.options import config_option, json_option, settings, state_option
from jobtail.model.errors import JobtailError
from jobtail.model.text import printable
from jobtail.store import EventFilter, StoreReader


@click.command()
@click.argument("job")
@json_option
@config_option
@state_option
def command(job: str, as_json: bool, config: Path | None, state_dir: Path | None) -> None:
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
