"""`jobtail managers`: the runs of Work Queue and TaskVine managers."""

from typing import Any

import click

from jobtail.api.client import Client
from jobtail.api.managers import ManagerRow, ManagersRequest
from jobtail.cli import output
from jobtail.cli.asking import pass_client
from jobtail.cli.options import cluster_option, json_or_csv_option
from jobtail.model.filter import Filter
from jobtail.model.times import local_minute, unix_time

_COUNTS = ("WAITING", "RUNNING", "DONE", "FAILED", "WORKERS")


@click.command()
@click.argument("project", required=False)
@json_or_csv_option
@cluster_option
@pass_client
def command(project: str | None, as_json: bool, as_csv: bool, cluster: str | None, client: Client) -> None:
    """List the runs of Work Queue and TaskVine managers.

    `jobtail show` and `jobtail why` take a project, or the id in the RUN column.
    """
    found = client.ask(ManagersRequest(Filter(cluster=cluster), name=project, with_pace=as_json or as_csv))
    rows = found.rows
    output.print_notices(found.freshness.notices, to_stderr=True)
    if as_json:
        output.print_json(rows)
    elif as_csv:
        output.print_structs_as_csv(ManagerRow, rows)
    elif rows:
        output.print_table(
            ("RUN", "NAME", "OWNER", "STATE", "STARTED", *_COUNTS),
            list(map(_cells, rows)),
            numbers=_COUNTS,
            whole=("STARTED",),
            colours=["red" if row.stall or row.state == "silent" else None for row in rows],
            spare=("STARTED", "OWNER"),
        )
    else:
        click.echo("No manager matches." if project else "No manager is known.")


def _cells(row: ManagerRow) -> list[Any]:
    counts = (row.tasks_waiting, row.tasks_running, row.tasks_done, row.tasks_failed, row.workers)
    return [
        *(row.manager_run, row.name, row.owner, f"stalled: {row.stall}" if row.stall else row.state),
        row.start_time and local_minute(unix_time(row.start_time)),
        *(None if count is None else f"{count:,}" for count in counts),
    ]
