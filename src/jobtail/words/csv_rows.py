"""CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from jobtail.model.text import printable
from jobtail.words.json_lines import json_line

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(
    file: TextIO, fields: Sequence[str], rows: Iterable[Mapping[str, object]], header: bool = True
) -> None:
    """Unknown is an empty cell, and a list or a table is JSON."""
    writer = csv.writer(file, lineterminator="\n")
    if header:
        writer.writerow(fields)
    writer.writerows([_cell(row.get(field)) for field in fields] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    return json_line(value) if isinstance(value, bool | dict | list | tuple) else value
