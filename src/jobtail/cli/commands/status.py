"""`jobtail status`: the sources, the queue and what is stalled."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from jobtail.api.status import SourceRow, Status, read_status
from jobtail.cli.options import cluster_option, config_option, json_option, state_option
from jobtail.cli.reading import open_store, say_if_stale
from jobtail.cli.rows import print_json
from jobtail.cli.tables import note_shortening, print_table, terminal_width
from jobtail.model.text import printable
from jobtail.model.times import brief_duration

_ROWS_ON_A_TERMINAL = 40  # of stalls, and of managers


@click.command()
@json_option
@cluster_option
@config_option
@state_option
def command(as_json: bool, cluster: str | None, config: Path | None, state_dir: Path | None) -> None:
    """Show the sources, the queue and what is stalled."""
    store = open_store(config, state_dir, cluster)
    status, now = read_status(store, cluster), time.time()
    say_if_stale(store, to_stderr=as_json)
    if as_json:
        print_json([status])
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


def _age(moment: int | None, now: float) -> str:
    return brief_duration(max(0, now - moment)) if moment else "never"


def _print_sources(status: Status, now: float) -> None:
    def row(source: SourceRow) -> tuple[str, ...]:
        health = "DOWN" if not source.up else "up" if status.daemon_running else "was up"
        ages = (f"{_age(at, now)} ago" if at else "never" for at in (source.last_success, source.last_data))
        return source.name, source.cluster, health, *ages

    print_table(
        ("SOURCE", "CLUSTER", "HEALTH", "LAST ANSWER", "LAST DATA"),
        list(map(row, status.sources)),
        whole=("HEALTH", "LAST ANSWER", "LAST DATA"),
        colours=[None if source.up else "red" for source in status.sources],
    )
    # These say what to mend, so they get lines of their own, which are never cut.
    for source in status.sources:
        if source.note:
            click.echo(printable(f"{source.name}: {source.note}"))


def _print_managers(status: Status) -> None:
    rows = []
    for manager in status.managers:
        figures = (
            manager.tasks_waiting,
            manager.tasks_running,
            manager.tasks_done,
            manager.workers_connected,
        )
        counts = (None if figure is None else f"{figure:,.0f}" for figure in figures)
        rows.append((manager.project, manager.status, *counts))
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
