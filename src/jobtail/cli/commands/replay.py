"""`jobtail replay`: the events in captures, with nothing kept."""

import os
import sys
from pathlib import Path

import click

from jobtail.cli import event_lines
from jobtail.cli.capture_files import FileReport, file_chunks, nothing_recognised, written_at
from jobtail.cli.options import json_option, timezone_option
from jobtail.cli.output import print_json
from jobtail.config import load_config
from jobtail.intake.files.capture import CaptureFeed
from jobtail.intake.metrics_page import MetricsPage
from jobtail.intake.pipeline import Pipeline
from jobtail.machine import capture_zones
from jobtail.model.changes import Changes
from jobtail.model.limits import MIB
from jobtail.model.policy import Origin
from jobtail.store import Store
from jobtail.words import events as wording

_LONG_REPLAY = 32 * MIB


def _expand(names: tuple[str, ...]) -> list[str]:
    """A folder stands for its files, in the order in which the daemon would read them."""
    from jobtail.intake.files.scanning import in_order, scan

    return [
        path for name in names for path in (os.path.isdir(name) and in_order(scan(name, ()).files)) or [name]
    ]


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@json_option
@click.option("--metrics", is_flag=True, help="Print the metrics at the end, in place of events.")
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Take thresholds from this file."
)
@timezone_option
def command(
    files: tuple[str, ...], as_json: bool, metrics: bool, config: Path | None, timezone: str | None
) -> None:
    """Print the events in captures.

    The files are read in order, as one source, and give the events that tailing them would. A FILE may
    be a folder, may end in .gz, or may be - for standard input.
    """
    if as_json and metrics:
        raise click.UsageError("use --json or --metrics, not both")
    settings, report, origin, names = load_config(config), FileReport(), Origin("replay"), _expand(files)

    def show(changes: Changes, _: bool) -> None:
        if as_json:
            print_json(changes.events)
        elif not metrics:
            event_lines.print_events([wording.as_stored(event) for event in changes.events], as_json)

    pipeline = Pipeline(
        Store.for_replay(),
        settings.stall,
        keep_events=False,
        on_commit=show,
        on_problem=lambda _, place, problem: report.problem(place, problem),
    )
    total = sum(os.path.getsize(name) for name in names if os.path.isfile(name))
    # Events that scroll past on the terminal show progress by themselves.
    hidden = total < _LONG_REPLAY or not sys.stderr.isatty() or (sys.stdout.isatty() and not metrics)
    with click.progressbar(length=total, label="Replaying", file=sys.stderr, hidden=hidden) as progress:
        for number, name in enumerate(names, 1):
            with report.reading(name) as shown:
                feed = CaptureFeed(pipeline, origin, shown, "", capture_zones(timezone))
                feed.written_at = written_at(name)
                for chunk in file_chunks(name, progress.update):
                    feed.feed(chunk)
                    pipeline.checkpoint()
                feed.finish(ends_snapshot=number < len(names))
                if not (feed.records or feed.reader.recognised):
                    raise nothing_recognised(feed.reader)
            pipeline.checkpoint()
    pipeline.succeeded(origin, 0, has_data=True)
    if metrics:
        page = MetricsPage(settings.metrics)
        page.render(pipeline.tracker)
        sys.stdout.buffer.write(page.body)
    sys.exit(1 if report.failures else 0)
