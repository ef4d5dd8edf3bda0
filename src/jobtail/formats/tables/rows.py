"""Cuts a row into its cells.

Slurm escapes nothing: a value may hold spaces or the delimiter, may be empty, and may touch its
neighbour. So every reading that the columns accept is followed at once, from left to right. A cell on
which the readings disagree is AMBIGUOUS. Rows that line up with the header are read by position, and
others by their words.
"""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Final, TypeAlias

from jobtail.formats.tables.header import TEXT, Header

AMBIGUOUS: Final = "\0"
Cells: TypeAlias = tuple[str, ...]
# Given a column's index and how much of the row is used up: each cell that could come next, with how
# much is used up after it.
_Choices: TypeAlias = Callable[[int, int], Iterator[tuple[str, int]]]

# Beyond this many spare pieces in one row, only a lone column of free text can be given them.
_MOST_SPARE_PIECES = 24
# With more columns or more empty cells than this, loose words can fit the columns only by chance.
_MOST_LOOSE_COLUMNS, _MOST_EMPTY_CELLS = 32, 8
_MOST_WORDS_IN_A_VALUE = 16  # but for free text; Slurm's longest reason has 15
_LONGEST_ROW_WITH_LITERALS = 4096
_WORD = re.compile(r"[^ \t]+")


def by_bytes(row: str) -> str:
    """Slurm pads by bytes, so each wider character is followed by fillers, which `plain` takes out."""
    return row if row.isascii() else "".join(map(_as_wide_as_its_bytes, row))


def _as_wide_as_its_bytes(char: str) -> str:
    return char if char == "\ufffd" else char.ljust(len(char.encode()), "\1")


def spellings(row: str) -> list[str]:
    """U+FFFD stands for what was left of a character that was cut: one, two or three bytes."""
    return [row.replace("\ufffd", "\ufffd" + "\1" * more) for more in range(3)] if "\ufffd" in row else [row]


def plain(cell: str) -> str:
    return cell if cell.isascii() else cell.replace("\1", "")


def split_row(header: Header, row: str, spans: Sequence[tuple[int, int]] = ()) -> Cells | None:
    """None if it is no row of this table. `spans` are the columns' exact places, where a rule gives them."""
    if header.literals:
        return _between_literals(header, row)
    if header.delimiter:
        cells = _from_pieces(header, row.split(header.delimiter), header.delimiter)
        return cells or _from_quoted(header, row, header.delimiter)
    if spans:
        return _from_spans(header, row, spans) or _from_words(header, row)
    return _by_position(header, row, False) or _by_position(header, row, True) or _from_words(header, row)


def stops_in_free_text(header: Header, line: str, spans: Sequence[tuple[int, int]]) -> bool:
    """Whether a line is a row as far as it goes, and ends in a column that may hold a newline."""
    if header.delimiter:
        cells = line.split(header.delimiter)
    else:
        cells = [line[start:end] for start, end in spans if start < len(line)]
        if any(line[end : end + 1].strip() for _, end in spans):
            return False
    if not 1 < len(cells) < len(header.columns) or not header.columns[len(cells) - 1].accepts("\n"):
        return False
    return all(column.accepts(cell.strip()) for column, cell in zip(header.columns, cells, strict=False))


def _if_accepted(header: Header, cells: Cells) -> Cells | None:
    for column, cell in zip(header.columns, cells, strict=True):
        if not column.accepts(cell):
            return None
    return cells


def _from_spans(header: Header, row: str, spans: Sequence[tuple[int, int]]) -> Cells | None:
    if row[spans[-1][1] :].strip() or "".join([row[end : end + 1] for _, end in spans]).strip():
        return None
    return _if_accepted(header, tuple([row[start:end].strip() for start, end in spans]))


def _readings(header: Header, choices: _Choices, whole: int) -> Cells | None:
    readings: dict[int, Cells] = {0: ()}
    for index, column in enumerate(header.columns):
        before, readings = readings, {}
        for used, cells in before.items():
            for cell, after in choices(index, used):
                if column.accepts(cell):
                    longer = (*cells, cell)
                    if (other := readings.get(after)) is not None:
                        longer = tuple(a if a == b else AMBIGUOUS for a, b in zip(longer, other, strict=True))
                    readings[after] = longer
        if not readings:
            return None
    return readings.get(whole)


def _by_position(header: Header, row: str, may_touch: bool) -> Cells | None:
    """Each cell starts where its title starts, or ends where its title ends."""
    columns, row = header.columns, row.rstrip(" ")
    size, last = len(row), len(columns) - 1

    def choices(index: int, used: int) -> Iterator[tuple[str, int]]:
        column, word = columns[index], _WORD.search(row, used)
        if word is None or word.start() >= column.end:
            yield "", used
            return
        start = word.start()
        if index == last:
            if start == column.start or size == column.end:
                yield row[start:], size
            return
        room = columns[index + 1].start
        touches = may_touch and room != column.end + 1
        if start == column.start:
            for word in _WORD.finditer(row, start, room + 1):
                if word.end() <= room or (touches and word.start() < room):
                    yield row[start : min(word.end(), room)], min(word.end(), room)
        is_clear = touches or row[column.end : column.end + 1] in " "
        if start != column.start and column.end <= size and row[column.end - 1] != " " and is_clear:
            yield row[start : column.end], column.end

    return _readings(header, choices, size)


def _from_words(header: Header, row: str) -> Cells | None:
    count = len(header.columns)
    words = list(islice(_WORD.finditer(row), count + _MOST_SPARE_PIECES + 1))
    if len(words) == count and (cells := _if_accepted(header, tuple(word[0] for word in words))):
        return cells
    if count > _MOST_LOOSE_COLUMNS or not -_MOST_EMPTY_CELLS <= len(words) - count <= _MOST_SPARE_PIECES:
        return None

    def choices(index: int, used: int) -> Iterator[tuple[str, int]]:
        most = len(words) if header.columns[index].accepts is TEXT else _MOST_WORDS_IN_A_VALUE
        for end in range(used, min(len(words), used + most)):
            yield row[words[used].start() : words[end].end()], end + 1

    def or_empty(index: int, used: int) -> Iterator[tuple[str, int]]:
        yield "", used
        yield from choices(index, used)

    return _readings(header, choices, len(words)) or _readings(header, or_empty, len(words))


def _between_literals(header: Header, row: str) -> Cells | None:
    first, *between, last = header.literals
    if not (opening := first.match(row)):
        return None

    def choices(index: int, used: int) -> Iterator[tuple[str, int]]:
        start, literal = used or opening.end(), between[index] if index < len(between) else last
        for found in islice(literal.finditer(row, start), _MOST_SPARE_PIECES):
            yield row[start : found.start()].strip(), found.end()

    return _readings(header, choices, len(row)) if len(row) <= _LONGEST_ROW_WITH_LITERALS else None


def _from_quoted(header: Header, row: str, delimiter: str) -> Cells | None:
    """A spreadsheet saves a cell that holds the delimiter in quotes, which Slurm never does."""
    if '"' not in row or delimiter not in (",", ";"):
        return None
    try:
        (cells,) = csv.reader([row], delimiter=delimiter, strict=True)
    except csv.Error:
        return None
    return _if_accepted(header, tuple(map(str.strip, cells))) if len(cells) == len(header.columns) else None


def _from_pieces(header: Header, pieces: list[str], delimiter: str) -> Cells | None:
    spare = len(pieces) - len(header.columns)
    if spare <= 0:
        return None if spare else _if_accepted(header, tuple(map(str.strip, pieces)))

    def choices(index: int, used: int) -> Iterator[tuple[str, int]]:
        most = index + spare + 1
        for end in range(used + 1, most + 1) if spare <= _MOST_SPARE_PIECES else {used + 1, most}:
            yield delimiter.join(pieces[used:end]).strip(), end

    if spare > _MOST_SPARE_PIECES and sum(bool(c.accepts(f"a {delimiter}")) for c in header.columns) > 1:
        return None
    return _readings(header, choices, len(pieces))
