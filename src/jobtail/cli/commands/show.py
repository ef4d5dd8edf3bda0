"""`jobtail show`: one job's timeline."""

from pathlib import Path

import click

from jobtail.api.events import History, job_histories
from jobtail.api.job_lookup import is_known, no_such_job, resolve
from jobtail.cli import managers, terminal
from jobtail.cli.completion import complete_job
from jobtail.cli.options import cluster_option, config_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.model.errors import JobtailError
from jobtail.model.filter import read_job_id


@click.command()
@click.argument("job", shell_complete=complete_job)
@json_option
@cluster_option
@config_option
@state_option
def command(
    job: str, as_json: bool, cluster: str | None, config: Path | None, state_dir: Path | None
) -> None:
    """Show one job's timeline.

    JOB is a job id, an array's id, one task as 1234_7, or the project name of a Work Queue manager.
    """
    store = open_store(config, state_dir, cluster)
    say_if_stale(store, to_stderr=as_json)
    try:
        typed = read_job_id(job)
    except ValueError as error:
        if managers.show(store, job, cluster, as_json):
            return
        raise click.UsageError(f"{error}. No manager has that name either.") from None
    found = [
        (named, history)
        for named in resolve(store, typed, cluster) or [typed]
        for history in reversed(job_histories(store, named, cluster))
    ]
    if not found:
        if is_known(store, typed, cluster):
            raise JobtailError(f"no event of job {typed} is stored; `jobtail jobs {typed}` has what is known")
        if managers.show(store, job, cluster, as_json):
            return
        raise JobtailError(f"no event of job {typed} is stored: {no_such_job(store, typed, cluster)}")
    if as_json:
        _print_newest([history for _, history in found])
        return
    timelines = ("\n".join(terminal.timeline_lines(str(named), history.events)) for named, history in found)
    click.echo("\n\n".join(timelines))


def _print_newest(histories: list[History]) -> None:
    """An event names its cluster, but not which of an id's jobs it is of. So only the last is printed."""
    newest = {(history.cluster, history.job_id): history for history in histories}
    for history in newest.values():
        terminal.print_events(history.events, as_json=True)
    if len(newest) < len(histories):
        job = histories[0].job_id
        click.echo(f"An earlier job had this id too; `jobtail events --job {job}` has its events.", err=True)
