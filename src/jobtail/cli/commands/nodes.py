"""`jobtail nodes`: each node's state, and how jobs fare on it."""

import sys
from collections import Counter
from typing import Any

import click

from jobtail.api.client import Client
from jobtail.api.nodes import NODE_FLAGS, NodeList, NodeRow, NodesRequest, read_states, whole_state
from jobtail.cli import output
from jobtail.cli.asking import chosen_filter, filter_options, pass_client
from jobtail.cli.options import json_or_csv_option
from jobtail.model.node_states import summary_state
from jobtail.model.text import clip, printable
from jobtail.model.times import local_minute, local_time, unix_time
from jobtail.words.events import change
from jobtail.words.units import amount

_NO_NODES = "No node is known. Add a Slurm source, or a capture of `scontrol show node` or `sinfo`."


@click.command()
@click.argument("names", nargs=-1, metavar="[NODE]...")
@click.option(
    "--state", "states", multiple=True, metavar="STATE", help="A state or flag, such as idle or DRAIN."
)
@click.option(
    "--unavailable", is_flag=True, help="Only those that are down, silent, drained or in maintenance."
)
@click.option("--suspect", is_flag=True, help="Only those that seem to fail their jobs.")
@click.option("--flapping", is_flag=True, help="Only those that keep going out of service.")
@filter_options(("cluster", "node", "partition", "user", "account", "since", "until", "at"))
@json_or_csv_option
@pass_client
def command(
    names: tuple[str, ...],
    states: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    client: Client,
    **filters: Any,
) -> None:
    """List nodes, and how jobs fare on them.

    The counts are of the last three days' attempts. --user, --account, --since and --until choose other
    attempts; the remaining filters choose the nodes. A NODE is a name, or a list such as 'gpu[01-04]'.

    \b
    jobtail nodes --unavailable --at 12h
    jobtail nodes 'gpu[01-04]' --me --since 7d
    """
    flags = tuple(flag for flag in NODE_FLAGS if filters.pop(flag))
    wanted = chosen_filter(filters | {"node": (*filters["node"], *names)})
    try:
        request = NodesRequest(wanted, states=read_states(states), flags=flags)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    found = client.ask(request)
    output.print_notices(found.freshness.notices, to_stderr=True)
    if as_json:
        output.print_json(found.rows)
    elif as_csv:
        output.print_structs_as_csv(NodeRow, found.rows)
    elif found.rows:
        _print_nodes(found.rows)
        _print_summary(found, wanted.until or wanted.at)
    elif not found.unknown:
        click.echo("No node matches." if found.example else _NO_NODES)
    if found.unknown:
        unknown = clip(printable(", ".join(found.unknown)), 200)
        example = f"; `jobtail nodes` lists names, like {printable(found.example)}" if found.example else ""
        output.print_error(f"no such node is known: {unknown}{example}")
        sys.exit(1)


def _print_nodes(rows: list[NodeRow]) -> None:
    columns: dict[str, list[Any]] = {
        "NODE": [row.name for row in rows],
        "CLUSTER": [row.cluster for row in rows],
        "STATE": [whole_state(row) for row in rows],
        "SINCE": [row.since and local_minute(unix_time(row.since)) for row in rows],
        "CPUS": [_in_use(row.cpus_allocated, row.cpus) for row in rows],
        "GPUS": [_in_use(row.gpus_allocated, row.gpus) for row in rows],
        "ATTEMPTS": [f"{row.attempts:,}" for row in rows],
        "UNSUCCESSFUL": [f"{row.unsuccessful:,}" for row in rows],
        "NOTE": [_note(row) for row in rows],
    }
    if len(set(columns["CLUSTER"])) == 1:
        del columns["CLUSTER"]
    columns = {heading: cells for heading, cells in columns.items() if any(cells)}
    output.print_table(
        list(columns),
        list(zip(*columns.values(), strict=True)),
        numbers=("CPUS", "GPUS", "ATTEMPTS", "UNSUCCESSFUL"),
        whole=("SINCE",),
        colours=[
            "red" if row.suspect else "yellow" if row.unavailable or row.flapping else None for row in rows
        ],
        spare=("CPUS", "GPUS", "SINCE"),
    )


def _in_use(allocated: int | None, total: int | None) -> str | None:
    return f"{'?' if allocated is None else allocated}/{total}" if total else None


def _note(row: NodeRow) -> str:
    reason = f"{row.reason} ({row.reason_by})" if row.reason and row.reason_by else row.reason
    notes = ("SUSPECT" * row.suspect, row.flapping and f"flapping: {row.outages} outages in a day", reason)
    return "; ".join(note for note in notes if note)


def _print_summary(found: NodeList, until: int | None) -> None:
    states = Counter(summary_state(whole_state(row) or "") or "in no known state" for row in found.rows)
    tally = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    click.echo(f"\n{amount(len(found.rows), 'node')}: {tally}.")
    if found.attempts_since is not None:
        end = "" if until is None else f" until {local_time(until)}"
        click.echo(f"Attempts are those that ended from {local_time(found.attempts_since)}{end}.")
    for row in found.rows:
        if row.evidence:
            words = change({"kind": "node_suspect", "count": 1, **row.evidence})
            jobs = ", ".join(row.evidence["failed_jobs"])
            click.secho(printable(f"{row.name} is {words}." + (jobs and f" See jobs {jobs}.")), fg="red")
