"""Rows for programs: JSON lines, and CSV that is safe to open in a spreadsheet."""

import sys
from collections.abc import Iterable, Mapping, Sequence

import click

from jobtail.model.text import printable
from jobtail.outputs.json_lines import json_line

_FORMULA_STARTS = ("=", "+", "-", "@")


def is_for_programs(as_json: bool, as_csv: bool) -> bool:
    if as_json and as_csv:
        raise click.UsageError("use --json or --csv, not both")
    return as_json or as_csv


def print_json(rows: Iterable[object]) -> None:
    sys.stdout.flush()
    sys.stdout.buffer.writelines(f"{json_line(row)}\n".encode() for row in rows)
    sys.stdout.buffer.flush()


def print_csv(fields: Sequence[str], rows: Iterable[Mapping[str, object]], header: bool = True) -> None:
    """Unknown is an empty cell, and a list or a table is JSON."""
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    if header:
        writer.writerow(fields)
    writer.writerows([_cell(row.get(field)) for field in fields] for row in rows)
    sys.stdout.flush()


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    return json_line(value) if isinstance(value, bool | dict | list | tuple) else value
