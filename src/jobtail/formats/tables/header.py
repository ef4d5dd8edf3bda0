"""Finds a table's columns in its header line.

Titles may be cut to their column's width, and may touch. What stands between the first two titles is the
table's delimiter, unless it is only spaces.
"""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct

Accepts: TypeAlias = Callable[[str], object]

_LONGEST_HEADER = 4096
_TITLE = re.compile(r"S:C:T|[A-Za-z][\w()/]*+", re.ASCII)
_SHORTEST_CUT_TITLE = 3
_LONGEST_RUN_OF_TITLES = 120


def pattern(text: str) -> Accepts:
    return re.compile(text, re.DOTALL).fullmatch


TEXT = pattern(r".*")  # a user's own, which may hold anything
WORD = pattern(r"[^\s|]*")


class Field(Struct, frozen=True):
    """What a title means. `name` is None for a column that is not read."""

    name: str | None = None
    accepts: Accepts = WORD


class Column(Struct, frozen=True):
    title: str
    name: str | None
    accepts: Accepts
    start: int  # of its title
    end: int
    padded_width: int = 0  # in a delimited table whose cells have a fixed width too


class Header(Struct, frozen=True):
    columns: tuple[Column, ...]
    delimiter: str | None
    length: int  # with the spaces after the last title

    @property
    def names(self) -> set[str | None]:
        return {column.name for column in self.columns}


def read_header(line: str, fields: Mapping[str, Field]) -> Header | None:
    """`fields` has each known title, in upper case. A line that holds more than titles is no header."""
    words = list(_TITLE.finditer(line)) if len(line) < _LONGEST_HEADER else []
    if not words:
        return None
    gap = line[words[0].end() : words[1].start()] if len(words) > 1 else ""
    delimiter = gap.strip(" ") or None
    if _TITLE.sub("", line.replace(delimiter or " ", " ")).strip():
        return None
    columns = []
    if delimiter:
        for piece in line.split(delimiter):
            title = piece.strip()
            field, is_padded = _field(title, fields) or _unknown(title), len(piece) > len(title) + 2
            columns.append(Column(title, field.name, field.accepts, 0, 0, len(piece) if is_padded else 0))
        return Header(tuple(columns), delimiter, len(line))
    for word in words:
        start = word.start()
        for title in _touching_titles(word[0], fields) or [word[0]]:
            field = _field(title, fields) or _unknown(title)
            columns.append(Column(title, field.name, field.accepts, start, start + len(title)))
            start += len(title)
    return Header(tuple(columns), None, len(line))


def _unknown(title: str) -> Field:
    """Under a site's own SLURM_TIME_FORMAT, any time may hold spaces."""
    return Field(None, pattern(r"[^|\n]*") if "TIME" in title.upper() else WORD)


def _field(title: str, fields: Mapping[str, Field]) -> Field | None:
    title = title.upper()
    if title in fields or len(title) < _SHORTEST_CUT_TITLE:
        return fields.get(title)
    meanings = {field for whole, field in fields.items() if whole.startswith(title)}
    return meanings.pop() if len(meanings) == 1 else Field() if meanings else None


def _touching_titles(word: str, fields: Mapping[str, Field]) -> list[str] | None:
    """Split "TIME_LEFNAME" into known titles, each as long as it can be."""
    if len(word) > _LONGEST_RUN_OF_TITLES or not word.isupper():
        return None
    splits: dict[int, list[str]] = {len(word): []}
    for start in reversed(range(len(word))):
        longest = min(len(word) - start, max(map(len, fields)))
        for end in range(start + longest, start, -1):
            if end in splits and _field(word[start:end], fields):
                splits[start] = [word[start:end], *splits[end]]
                break
    return splits.get(0)
