"""`jobtail report`: what was used, and what was wasted."""

from typing import Any

import click

from jobtail.api.client import Client
from jobtail.api.report import GROUPINGS, REPORT_FILTERS, Report, ReportRequest
from jobtail.cli import output
from jobtail.cli.asking import chosen_filter, filter_options, pass_client
from jobtail.cli.options import csv_option, json_option
from jobtail.cli.output import print_table
from jobtail.model.times import brief_duration, local_time
from jobtail.words.units import hours, percent


@click.command()
@click.option("--by", type=click.Choice(GROUPINGS), default="user", show_default=True, help="What has a row.")
@filter_options(REPORT_FILTERS)
@json_option
@csv_option
@pass_client
def command(by: str, as_json: bool, as_csv: bool, client: Client, **filters: Any) -> None:
    """Sum up use, waste and waiting.

    The sums are over the attempts that ended between --since and --until, or over all that are stored.
    Wasted time was allocated to attempts that did not complete.

    \b
    jobtail report --by account --since 30d
    jobtail report --by cause --me
    """
    output.check_format(as_json, as_csv)
    wanted = chosen_filter(filters)
    found = client.ask(ReportRequest(wanted, by=by))
    output.print_notices(found.freshness.notices, to_stderr=True)
    if as_json:
        output.print_json(found.rows)
    elif as_csv:
        output.print_csv(found.fields, found.rows)
    elif found.rows:
        last = "now" if wanted.until is None else local_time(wanted.until)
        click.echo(f"Attempts that ended from {local_time(found.first_end or 0)} until {last}.")
        _print_report(by, found)
    else:
        click.echo("No stored attempt matches.")


def _print_report(by: str, found: Report) -> None:
    has_clusters = len({row.get("cluster") for row in found.rows}) > 1
    labels = [(row[by] or "(none)") + (f" ({row['cluster']})" if has_clusters else "") for row in found.rows]
    rows = [*found.rows, found.total]
    columns = {
        by.upper(): [*labels, "total"],
        "ATTEMPTS": [f"{row['attempts']:,}" for row in rows],
        "UNSUCCESSFUL": [f"{row['unsuccessful']:,}" for row in rows],
        "CPU HOURS": [hours(row["cpu_seconds"]) for row in rows],
        "WASTED": [hours(row["wasted_cpu_seconds"]) for row in rows],
        "GPU HOURS": [hours(row["gpu_seconds"]) for row in rows],
        "GPU WASTED": [hours(row["wasted_gpu_seconds"]) for row in rows],
        "CPU USE": [
            None if row["cpu_efficiency"] is None else percent(row["cpu_efficiency"]) for row in rows
        ],
        "WAIT P50": [_wait(row.get("wait_p50_seconds")) for row in rows],
        "WAIT P90": [_wait(row.get("wait_p90_seconds")) for row in rows],
    }
    if not found.total["gpu_seconds"]:
        del columns["GPU HOURS"], columns["GPU WASTED"]
    headings = list(columns)
    print_table(
        headings,
        list(zip(*columns.values(), strict=True)),
        numbers=headings[1:],
        spare=("WAIT P90", "WAIT P50", "GPU WASTED", "CPU USE"),
    )


def _wait(seconds: int | None) -> str | None:
    return None if seconds is None else brief_duration(seconds)
