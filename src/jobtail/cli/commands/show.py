"""`jobtail show`: one job's timeline, or a manager's progress, failures and events."""

import click

from jobtail.api.client import Client
from jobtail.api.events import EventsRequest, History
from jobtail.api.history import HistoryRequest
from jobtail.api.manager import CurrentRuns, ManagerRequest, RunDetails
from jobtail.cli import event_lines, output
from jobtail.cli.asking import complete_job, pass_client
from jobtail.cli.explanations import print_explanation
from jobtail.cli.options import cluster_option, json_option
from jobtail.cli.output import print_table
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter, read_job_id
from jobtail.model.tracked import NEVER

_EVENTS_SHOWN = 20  # of a manager


@click.command()
@click.argument("job", shell_complete=complete_job)
@json_option
@cluster_option
@pass_client
def command(job: str, as_json: bool, cluster: str | None, client: Client) -> None:
    """Show one job's timeline.

    JOB is a job id, an array's id, one task as 1234_7, or the project name of a Work Queue manager.
    """
    wanted = Filter(cluster=cluster)
    try:
        found = client.ask(HistoryRequest(wanted, job=read_job_id(job)))
    except RequestError:
        raise
    except (ValueError, NotFoundError) as no_job:  # a project's name can be all digits too
        try:
            _print_manager(client, client.ask(ManagerRequest(wanted, name=job)), as_json)
        except NotFoundError as no_manager:
            if isinstance(no_job, NotFoundError):
                raise no_job from None
            output.print_notices(no_manager.notices, to_stderr=True)
            raise click.UsageError(f"{no_job}. No manager has that name either.") from None
        return
    output.print_notices(found.freshness.notices, to_stderr=as_json)
    if as_json:
        _print_newest([history for _, history in found.jobs])
        return
    timelines = (
        "\n".join(event_lines.timeline_lines(str(named), history.events)) for named, history in found.jobs
    )
    click.echo("\n\n".join(timelines))


def _print_newest(histories: list[History]) -> None:
    """Events do not show which of an id's jobs they belong to, so only the newest job's are printed."""
    newest = {(history.cluster, history.job_id): history for history in histories}
    for history in newest.values():
        event_lines.print_events(history.events, as_json=True)
    if len(newest) < len(histories):
        job = histories[0].job_id
        click.echo(f"An earlier job had this id too; `jobtail events --job {job}` has its events.", err=True)


def _print_manager(client: Client, found: CurrentRuns, as_json: bool) -> None:
    output.print_notices(found.freshness.notices, to_stderr=as_json)
    for number, run in enumerate(found.runs):
        own = Filter(cluster=run.row.cluster, manager_run=run.row.manager_run)
        if as_json:
            _print_every_event(client, own)
        else:
            click.echo("\n" * bool(number), nl=False)
            _print_run(run, client.ask(EventsRequest(own, before=NEVER, limit=_EVENTS_SHOWN + 1)).events)
    if others := found.total - len(found.runs):
        click.echo(f"\nOther runs of that name: {others:,}. `jobtail managers` lists them.", err=as_json)


def _print_every_event(client: Client, wanted: Filter) -> None:
    after = 0
    while events := client.ask(EventsRequest(wanted, after=after)).events:
        event_lines.print_events(events, as_json=True)
        after = events[-1]["id"]


def _print_run(run: RunDetails, events: list[StoredEvent]) -> None:
    """`events` are the newest first."""
    print_explanation(run.explanation)
    if groups := run.failures:
        click.echo()
        print_table(
            ("CATEGORY", "CAUSE", "FAILED", "RETRIED", "LAST", "WORKER", "WHY"),
            [
                (g.category, g.cause, f"{g.tasks:,}", f"{g.retried:,}", g.task_id, g.worker, g.evidence)
                for g in groups
            ],
            numbers=("FAILED", "RETRIED", "LAST"),
            whole=("CAUSE",),
            spare=("WORKER",),
        )
    click.echo("\n" * bool(events), nl=False)
    if len(events) > _EVENTS_SHOWN:
        click.echo(
            f"Its last {_EVENTS_SHOWN} events; `jobtail show {run.row.manager_run} --json` has them all:"
        )
    event_lines.print_events(events[:_EVENTS_SHOWN][::-1], as_json=False)
