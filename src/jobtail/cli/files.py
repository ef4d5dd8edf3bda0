"""`replay` and `parse`: captures read once, with nothing kept."""

import gzip
import os
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from jobtail.cli import terminal
from jobtail.cli.root import json_option, main, timezone_option
from jobtail.config import load_config
from jobtail.formats.capture import CaptureReader
from jobtail.formats.capture.binary import why_not_text
from jobtail.formats.items import Problem, Sighting
from jobtail.model.changes import Changes
from jobtail.model.errors import SourceError
from jobtail.model.limits import CHUNK_BYTES
from jobtail.model.policy import Origin
from jobtail.model.records import describe
from jobtail.model.text import printable
from jobtail.outputs import wording
from jobtail.outputs.metrics import MetricsPage
from jobtail.pipeline.capture import CaptureFeed
from jobtail.pipeline.core import Pipeline
from jobtail.sources.machine import capture_zones
from jobtail.store import Store

_LONG_REPLAY = 32 * 2**20
_WARNINGS_SHOWN = 50
_FORMATS = "scontrol or Slurm JSON output, Work Queue status, a transaction log or a MAQAO topology page"


def _chunks(name: str, advance: Callable[[int], None] = lambda size: None) -> Iterator[bytes]:
    with click.open_file(name, "rb") as raw:
        file, position, is_first = gzip.open(raw) if name.endswith(".gz") else raw, 0, True  # noqa: SIM115
        while chunk := file.read1(CHUNK_BYTES):  # type: ignore[union-attr]
            if is_first and (why := why_not_text(chunk)):
                raise SourceError(why)
            is_first = False
            yield chunk
            if name != "-" and raw.seekable():
                advance(raw.tell() - position)
                position = raw.tell()
    if is_first:
        raise SourceError("it is empty")


class _Report:
    """Says what was wrong with each file, and goes on to the next."""

    def __init__(self) -> None:
        self.failures = 0
        self._first_problem: str | None = None
        self._warned: set[str] = set()

    def problem(self, place: str, problem: Problem) -> None:
        self._first_problem = self._first_problem or problem.message
        if len(self._warned) < _WARNINGS_SHOWN and problem.message not in self._warned:
            self._warned.add(problem.message)
            verdict = {"forged": "looks forged, left out", "doubtful": "note"}.get(problem.fault, "left out")
            click.echo(printable(f"{place}: {verdict}: {problem.message}"), err=True)

    def nothing_recognised(self) -> SourceError:
        return SourceError(f"nothing was recognised: {self._first_problem or f'expected {_FORMATS}'}")

    @contextmanager
    def reading(self, name: str) -> Iterator[str]:
        shown, self._first_problem = "standard input" if name == "-" else printable(name), None
        try:
            yield shown
        except BrokenPipeError:
            raise
        except (SourceError, OSError, EOFError, zlib.error) as error:
            self.failures += 1
            cause = error.strerror if isinstance(error, OSError) and error.strerror else error
            click.echo(printable(f"Error: {shown}: {cause}"), err=True)


def _expand(names: tuple[str, ...]) -> list[str]:
    """A folder stands for its files, in the order in which the daemon would read them."""
    from jobtail.sources.scanning import in_order, scan

    return [
        path for name in names for path in (os.path.isdir(name) and in_order(scan(name, ()).files)) or [name]
    ]


@main.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@json_option
@click.option("--metrics", is_flag=True, help="Print the metrics at the end, in place of events.")
@click.option(
    "--config", type=click.Path(path_type=Path), metavar="FILE", help="Take thresholds from this file."
)
@timezone_option
def replay(
    files: tuple[str, ...], as_json: bool, metrics: bool, config: Path | None, timezone: str | None
) -> None:
    """Print the events in captures.

    The files are read in order, as one source, and give the events that tailing them would. A FILE may
    be a folder, may end in .gz, or may be - for standard input.
    """
    if as_json and metrics:
        raise click.UsageError("use --json or --metrics, not both")
    settings, report, origin, names = load_config(config), _Report(), Origin("replay"), _expand(files)
    pipeline = Pipeline(Store.scratch(), settings.stall, keep_events=False)

    def show(changes: Changes, _: bool) -> None:
        if not metrics:
            terminal.print_events([wording.as_stored(event) for event in changes.events], as_json)

    pipeline.on_commit = show
    pipeline.on_problem = lambda _, place, problem: report.problem(place, problem)
    total = sum(os.path.getsize(name) for name in names if os.path.isfile(name))
    # Events that scroll past on the terminal show progress by themselves.
    hidden = total < _LONG_REPLAY or not sys.stderr.isatty() or (sys.stdout.isatty() and not metrics)
    with click.progressbar(length=total, label="Replaying", file=sys.stderr, hidden=hidden) as progress:
        for number, name in enumerate(names, 1):
            with report.reading(name) as shown:
                feed = CaptureFeed(pipeline, origin, shown, "", capture_zones(timezone))
                feed.written_at = int(time.time() if name == "-" else os.path.getmtime(name))
                for chunk in _chunks(name, progress.update):
                    feed.feed(chunk)
                    pipeline.checkpoint()
                feed.finish(ends_snapshot=number < len(names))
                if not (feed.records or feed.reader.recognised):
                    raise report.nothing_recognised()
            pipeline.checkpoint()
    pipeline.succeeded(origin, 0, has_data=True)
    if metrics:
        page = MetricsPage(settings.metrics)
        page.render(pipeline.tracker)
        sys.stdout.buffer.write(page.body)
    sys.exit(1 if report.failures else 0)


@main.command()
@click.argument("file", metavar="FILE")
@timezone_option
def parse(file: str, timezone: str | None) -> None:
    """Print each record in a capture as a line of JSON."""
    report, reader, records = _Report(), CaptureReader(*capture_zones(timezone)), 0

    def items() -> Iterator[object]:
        for chunk in _chunks(file):
            yield from reader.feed(chunk)
        yield from reader.finish()

    with report.reading(file) as shown:
        for item in items():
            if isinstance(item, Problem):
                report.problem(f"{shown}:{item.line}", item)
            elif isinstance(item, Sighting):
                records += 1
                sys.stdout.buffer.writelines(
                    f"{wording.json_line(row)}\n".encode() for row in describe(item.record)
                )
        if not (records or reader.recognised):
            raise report.nothing_recognised()
    sys.exit(1 if report.failures else 0)
