"""`jobtail report`: what was used, and what was wasted."""

from collections.abc import Callable, Iterator
from typing import Any

import click

from jobtail.api.client import Client
from jobtail.api.report import GROUPINGS, REPORT_FILTERS, Report, ReportRequest
from jobtail.cli import output
from jobtail.cli.asking import chosen_filter, filter_options, pass_client
from jobtail.cli.options import json_or_csv_option
from jobtail.model.times import brief_duration, local_time
from jobtail.words.units import GIB, hours, percent

_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "ATTEMPTS": ("attempts", "{:,}".format),
    "UNSUCCESSFUL": ("unsuccessful", "{:,}".format),
    "CPU HOURS": ("cpu_seconds", hours),
    "OF CAPACITY": ("cpu_utilization", percent),
    "DOWN": ("cpu_down_seconds", hours),
    "WASTED": ("wasted_cpu_seconds", hours),
    "UNUSED": ("unused_cpu_seconds", hours),
    "GPU HOURS": ("gpu_seconds", hours),
    "GPU WASTED": ("wasted_gpu_seconds", hours),
    "GPU UNUSED": ("unused_gpu_seconds", hours),
    "CPU USE": ("cpu_efficiency", percent),
    "MEM USE": ("memory_efficiency", percent),
    "WAIT P50": ("wait_p50_seconds", brief_duration),
    "WAIT P90": ("wait_p90_seconds", brief_duration),
}
# In the order in which a narrow terminal loses them.
_SPARE = (
    *("WAIT P90", "MEM USE", "CPU USE", "GPU WASTED", "GPU UNUSED"),
    *("DOWN", "OF CAPACITY", "UNUSED", "WAIT P50"),
)


@click.command()
@click.option("--by", type=click.Choice(GROUPINGS), default="user", show_default=True, help="What has a row.")
@filter_options(REPORT_FILTERS)
@json_or_csv_option
@pass_client
def command(by: str, as_json: bool, as_csv: bool, client: Client, **filters: Any) -> None:
    """Sum up use, waste and waiting.

    It counts the time allocated between --since and --until, running jobs included, and the attempts that
    ended then. Wasted time went to attempts that did not complete. Unused time was allocated and left idle.

    \b
    jobtail report --by account --since 2026-01-01 --until 2026-03-31
    jobtail report --by month --account physics --csv
    jobtail report --by cause --me --since 30d
    """
    found = client.ask(ReportRequest(chosen_filter(filters), by=by))
    output.print_notices(found.freshness.notices, to_stderr=True)
    if as_json:
        output.print_json(found.rows)
    elif as_csv:
        output.print_csv(*found.as_csv())
    elif found.rows:
        begins = f" The record begins at {local_time(found.first)}." if found.first > found.since else ""
        click.echo(f"From {local_time(found.since)} until {local_time(found.until)}.{begins}")
        for sentence in _summary(found.total):
            click.echo(sentence)
        _print_rows(by, found)
    else:
        click.echo("No stored attempt matches.")


def _summary(total: dict[str, Any]) -> Iterator[str]:
    for name in ("cpu", "gpu"):
        if capacity := total[f"{name}_capacity_seconds"]:
            used, down = percent(total[f"{name}_utilization"]), total[f"{name}_down_seconds"]
            yield (
                f"Of {hours(capacity)} {name.upper()} hours, {used} were allocated, "
                f"and {percent(down / capacity)} were lost to downtime."
            )
    if (unused := total["unused_memory_byte_seconds"]) is not None:
        allocated = hours(total["memory_byte_seconds"] / GIB)
        yield f"Of {allocated} GB hours of memory, {hours(unused / GIB)} are known to have gone unused."


def _print_rows(by: str, found: Report) -> None:
    has_clusters, depths = len({row.get("cluster") for row in found.rows}) > 1, found.depths()
    unnamed = "(completed or running)" if by == "cause" else "(none)"
    labels = [
        "  " * depths.get(row[by], 0)
        + (row[by] or unnamed)
        + (f" ({row['cluster']})" if has_clusters else "")
        for row in found.rows
    ]
    columns: dict[str, list[str | None]] = {by.upper(): [*labels, "total"]}
    for heading, (field, spell) in _COLUMNS.items():
        values = [row[field] for row in (*found.rows, found.total)]
        is_known = any(value is not None for value in values[:-1])
        if is_known and (found.total["gpu_seconds"] or "GPU" not in heading):
            columns[heading] = [None if value is None else spell(value) for value in values]
    headings = list(columns)
    output.print_table(
        headings, list(zip(*columns.values(), strict=True)), numbers=headings[1:], spare=_SPARE
    )
