"""Finds a table's columns in its header line.

Titles may be cut to their column's width, and may touch. What stands between the first two titles is the
table's delimiter, unless it is only spaces. A format such as "%i [%T] %u@%P" has no one delimiter: its
rows are cut at the same literal text as its header.
"""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from msgspec import Struct

Accepts: TypeAlias = Callable[[str], object]

_LONGEST_HEADER = 4096
_TITLE = re.compile(r"S:C:T|(?<!\S)\(REASON\)|[A-Za-z][\w/]*+(?:\([\w/]*+\)?)?", re.ASCII)
_MOST_COLUMNS_WITH_LITERALS = 32
_LITERAL = re.compile(r"""[ \t|,;:@=/"'()\[\]<>-]*""")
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
    literals: tuple[re.Pattern[str], ...] = ()  # before, between and after the titles, if they differ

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
    gaps = _TITLE.split(line)
    if delimiter and all(delimiter in gap for gap in gaps[1:-1]):
        is_regular = not "".join(gap.replace(delimiter, "") for gap in gaps).strip()
    else:
        is_regular = not "".join(gaps).strip()
    if not is_regular:
        return _with_literals(words, gaps, fields)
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


def _with_literals(words: list[re.Match[str]], gaps: list[str], fields: Mapping[str, Field]) -> Header | None:
    known = [_field(word[0], fields) for word in words]
    # Prose about a table names its columns too, among other words.
    if not all(known) or len(words) > _MOST_COLUMNS_WITH_LITERALS or not all(map(_LITERAL.fullmatch, gaps)):
        return None
    columns = []
    for word, field, before, after in zip(words, filter(None, known), gaps, gaps[1:], strict=False):
        room = max(len(before) - len(before.rstrip(" ")), len(after) - len(after.lstrip(" ")))
        width = len(word[0]) + room - 1 if room > 1 else 0
        columns.append(Column(word[0], field.name, field.accepts, 0, 0, width))
    # The spaces around a literal are left to the cells.
    first, *between, last = (" *+".join(map(re.escape, gap.split())) for gap in gaps)
    literals = (f" *+{first}", *(each or "(?<! ) ++" for each in between), rf"{last} *+\Z" if last else r"\Z")
    return Header(tuple(columns), None, len("".join(gaps)), tuple(map(re.compile, literals)))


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
