"""`jobtail parse`: the records in a capture."""

import sys
from collections.abc import Iterator

import click

from jobtail.cli.capture_files import FileReport, file_chunks, nothing_recognised, written_at
from jobtail.cli.options import timezone_option
from jobtail.formats.capture import CaptureReader
from jobtail.formats.items import Problem, Sighting
from jobtail.machine import capture_zones
from jobtail.words.records import describe
from jobtail.words.rows import json_line


@click.command()
@click.argument("file", metavar="FILE")
@timezone_option
def command(file: str, timezone: str | None) -> None:
    """Print each record in a capture as a line of JSON."""
    report, reader, records = FileReport(), CaptureReader(*capture_zones(timezone)), 0

    def items() -> Iterator[object]:
        reader.set_written_at(written_at(file))
        for chunk in file_chunks(file):
            yield from reader.feed(chunk)
        yield from reader.finish()

    with report.reading(file) as shown:
        for item in items():
            if isinstance(item, Problem):
                report.problem(f"{shown}:{item.line}", item)
            elif isinstance(item, Sighting):
                records += 1
                sys.stdout.buffer.writelines(f"{json_line(row)}\n".encode() for row in describe(item.record))
        if not (records or reader.recognised):
            raise nothing_recognised(reader)
    sys.exit(1 if report.failures else 0)
