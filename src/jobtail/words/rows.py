"""Rows for programs: JSON that cannot drive a terminal, and CSV that is safe in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

import msgspec

from jobtail.model.text import printable

_RAW_CONTROLS = "[\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]"
_encode = msgspec.json.Encoder(enc_hook=str).encode
_FORMULA_STARTS = ("=", "+", "-", "@")


def json_line(value: object) -> str:
    """JSON escapes most control characters; these others could also drive a terminal or split a line."""
    line = _encode(value).decode()
    return line if line.isascii() else re.sub(_RAW_CONTROLS, lambda match: f"\\u{ord(match[0]):04x}", line)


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
