"""`jobtail status`: the sources, the queue and what is stalled."""

from collections.abc import Sequence
from typing import Any

import click
from msgspec import to_builtins

from jobtail.api.client import Client
from jobtail.api.sources import SourceRow
from jobtail.api.status import Status, StatusRequest
from jobtail.cli import output
from jobtail.cli.asking import pass_client
from jobtail.cli.options import cluster_option, json_option
from jobtail.cli.output import note_shortening, print_table, terminal_width
from jobtail.model.filter import Filter
from jobtail.model.text import printable
from jobtail.model.times import brief_duration

_ROWS_ON_A_TERMINAL = 40  # of stalls, and of managers


@click.command()
@json_option
@cluster_option
@pass_client
def command(as_json: bool, cluster: str | None, client: Client) -> None:
    """Show the sources, the queue and what is stalled."""
    status = client.ask(StatusRequest(Filter(cluster=cluster)))
    now = status.freshness.answered_at
    output.print_notices(status.freshness.notices, to_stderr=as_json)
    if as_json:
        output.print_json([_as_object(status)])
        return
    _print_sources(status, now)
    for title, counts in (("JOBS", status.jobs), ("NODES", status.nodes)):
        rows = [
            (state, f"{count:,}", name) for name, states in counts.items() for state, count in states.items()
        ]
        if rows:
            click.echo()
            print_table((title, "COUNT", "CLUSTER"), rows, numbers=("COUNT",))
    if status.managers:
        _print_managers(status)
    if status.stalls:
        _print_stalls(status, now)
    else:
        click.echo("\nNothing is stalled.")


def _as_object(status: Status) -> dict[str, Any]:
    fields: dict[str, Any] = to_builtins(status)
    freshness = fields.pop("freshness")
    for row in fields["managers"]:  # this command's own names for three of a manager's fields
        row.update(project=row["name"], status=row["state"], workers_connected=row["workers"])
    return fields | {name: freshness[name] for name in ("daemon_running", "written_at", "notices")}


def _age(moment: int | None, now: float) -> str:
    return brief_duration(max(0, now - moment)) if moment else "never"


def _print_sources(status: Status, now: float) -> None:
    def row(source: SourceRow) -> tuple[str, ...]:
        health = "DOWN" if not source.up else "up" if status.freshness.daemon_running else "was up"
        ages = (f"{_age(at, now)} ago" if at else "never" for at in (source.last_success, source.last_data))
        return source.name, source.cluster, health, *ages

    print_table(
        ("SOURCE", "CLUSTER", "HEALTH", "LAST ANSWER", "LAST DATA"),
        list(map(row, status.sources)),
        whole=("HEALTH", "LAST ANSWER", "LAST DATA"),
        colours=[None if source.up else "red" for source in status.sources],
    )
    # These say what to fix, so they get lines of their own, which are never cut.
    for source in status.sources:
        if source.note:
            click.echo(printable(f"{source.name}: {source.note}"))


def _print_managers(status: Status) -> None:
    rows = []
    for manager in status.managers:
        figures = (manager.tasks_waiting, manager.tasks_running, manager.tasks_done, manager.workers)
        counts = (None if figure is None else f"{figure:,}" for figure in figures)
        rows.append((manager.name, manager.state, *counts))
    headings = ("MANAGER", "STATUS", "WAITING", "RUNNING", "DONE", "WORKERS")
    _print_first(headings, rows, headings[2:], "managers")


def _print_stalls(status: Status, now: float) -> None:
    rows: list[tuple[object, ...]] = []
    for stall in status.stalls:
        job = f"{stall.job_id} ({stall.count:,} tasks)" if stall.count > 1 else stall.job_id or "manager"
        rows.append((job, stall.user, stall.reason, _age(stall.since, now), stall.name))
    _print_first(("STALLED", "USER", "REASON", "FOR", "NAME"), rows, ("FOR",), "stalls")


def _print_first(
    headings: Sequence[str], rows: Sequence[Sequence[object]], numbers: Sequence[str], noun: str
) -> None:
    shown = rows if terminal_width() is None else rows[:_ROWS_ON_A_TERMINAL]
    click.echo()
    print_table(headings, shown, numbers, whole=("REASON", "STATUS"))
    if len(shown) < len(rows):
        click.echo(f"and {len(rows) - len(shown):,} more {noun}")
        note_shortening()
