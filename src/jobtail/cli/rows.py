"""Rows for programs: JSON lines, and CSV that is safe to open in a spreadsheet."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from jobtail.words.json_lines import json_line


def is_for_programs(as_json: bool, as_csv: bool) -> bool:
    if as_json and as_csv:
        raise click.UsageError("use --json or --csv, not both")
    return as_json or as_csv


def print_json(rows: Iterable[object]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(f"{json_line(row)}\n".encode() for row in rows)
    sys.stdout.buffer.flush()


def print_csv(fields: Sequence[str], rows: Iterable[Mapping[str, object]], header: bool = True) -> None:
    from jobtail.words.csv_rows import write_csv

    write_csv(sys.stdout, fields, rows, header)
    sys.stdout.flush()
