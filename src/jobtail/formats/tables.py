"""Tables as Slurm's commands print them: a header gives the columns, and each row is split to fit them.

The header (`read_header`). Titles may be cut to their column's width, and may touch. What stands between
the first two titles is the table's delimiter, unless it is only spaces. A format such as "%i [%T] %u@%P"
has no one delimiter, so its rows are split at the same literal text as its header.

A row (`split_row`). Slurm escapes nothing: a value may hold spaces or the delimiter, may be empty, and may
touch its neighbour. So every reading that the columns accept is followed at once, from left to right. A cell
on which the readings disagree is AMBIGUOUS. Rows that line up with the header are read by position, and
others by their words.

A cut value (`may_be_cut`). squeue and sinfo cut a value at its column's width, with no mark. A header shows
where titles are, not where columns are. So a cell's own alignment says on which side its column has room,
and a cell that leaves none may be cut.
"""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Final, TypeAlias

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


AMBIGUOUS: Final = "\0"
Cells: TypeAlias = tuple[str, ...]
# Given a column's index and how much of the row is used up: each cell that could come next, with how
# much is used up after it.
_Choices: TypeAlias = Callable[[int, int], Iterator[tuple[str, int]]]

# Beyond this many spare pieces in one row, only a lone column of free text can be given them.
_MOST_SPARE_PIECES = 24
# With more columns or more empty cells than this, loose words can fit the columns only by chance.
_MOST_LOOSE_COLUMNS, _MOST_EMPTY_CELLS = 32, 8
_MOST_WORDS_IN_A_VALUE = 16  # except in free text; Slurm's longest reason has 15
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
    """A row's cells, or None if it does not fit. `spans` are the columns' places, if dashes mark them."""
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


# Nothing shows the border between a left-aligned column and a right-aligned one. A value may be cut there if
# both columns would then have a width that people commonly choose.
_CHOSEN_WIDTHS = frozenset({8, 9, 10, 12, 15, 16, 18, 20, 24, 25, 30, 32, 35, 40, 45, 50, 60, 80, 100})
_WIDEST_NEIGHBOUR = 12
# Nobody makes a column as narrow as NAME, but PARTITION is 9 wide by default.
_SHORTEST_FILLING_TITLE = 7
# For a table that has lost its spacing, as in a mail.
_DEFAULT_WIDTHS = {"PARTITION": 9, "NAME": 8, "USER": 8}
_DEFAULT_TITLES = ["JOBID", "PARTITION", "NAME", "USER"]


def may_be_cut(header: Header, row: str, cells: Cells, index: int) -> bool:
    columns, cell = header.columns, cells[index]
    column, size = columns[index], len(cell)
    if plain(cell).endswith("\ufffd"):  # in the middle of a character
        return True
    if header.literals:
        return size >= column.padded_width > 0
    if header.delimiter:
        return size == column.padded_width > 0
    if size < len(column.title):
        return False
    if columns[-1].end == sum(len(each.title) + 1 for each in columns) - 1:
        is_default = [each.title for each in columns[:4]] == _DEFAULT_TITLES
        return is_default and size == _DEFAULT_WIDTHS.get(column.title)
    is_left, is_right = _alignment(header, row, cells, index)
    if is_left and is_right:
        gap = column.start - (columns[index - 1].end if index else 0)
        touches = index + 1 < len(columns) and columns[index + 1].start == column.end
        return touches or (gap <= 1 and size >= _SHORTEST_FILLING_TITLE and not _is_open_ended(header, index))
    if not (is_left or is_right) and row.endswith(f"{cell} ", 0, column.end):  # cut just after a space
        return _fills_leftward(header, row, cells, index, size + 1)
    return (not is_right and _fills_rightward(header, row, cells, index)) or (
        not is_left and _fills_leftward(header, row, cells, index, size)
    )


def _is_open_ended(header: Header, index: int) -> bool:
    return index == len(header.columns) - 1 and header.length == header.columns[index].end


def _alignment(header: Header, row: str, cells: Cells, index: int) -> tuple[bool, bool]:
    """Whether the cell starts with its title, and whether it ends with it."""
    column, cell = header.columns[index], cells[index]
    for shift in _shifts(header, row, cells, index):
        found = row.startswith(cell, column.start + shift), row.endswith(cell, 0, column.end + shift)
        if any(found):
            return found
    return False, False


def _shifts(header: Header, row: str, cells: Cells, index: int) -> Iterator[int]:
    """The offsets that a cell may have from its title. Pasting shifts a row, as does an unpadded column."""
    yield 0
    end = 0
    for column, cell in zip(header.columns[: max(index, 1)], cells, strict=False):
        start = row.find(cell, end)
        end = start + len(cell)
        if column is header.columns[0] or len(cell) != len(column.title):
            yield end - column.end


def _fills_rightward(header: Header, row: str, cells: Cells, index: int) -> bool:
    column, size = header.columns[index], len(cells[index])
    if index == len(cells) - 1:
        return size == header.length - column.start and not _is_open_ended(header, index)
    after = header.columns[index + 1]
    if after.start == column.end + 1:  # it has no width of its own
        return False
    if _alignment(header, row, cells, index + 1) == (False, True):
        return size in _CHOSEN_WIDTHS and after.end - column.start - size - 1 <= _WIDEST_NEIGHBOUR
    return 0 <= after.start - column.start - size <= 1


def _fills_leftward(header: Header, row: str, cells: Cells, index: int, size: int) -> bool:
    column = header.columns[index]
    if index == 0:
        return size == column.end
    before = header.columns[index - 1]
    if column.start == before.end + 1:  # it has no width of its own
        return False
    if cells[index - 1] and _alignment(header, row, cells, index - 1) == (True, False):
        return size in _CHOSEN_WIDTHS and column.end - size - 1 - before.start in _CHOSEN_WIDTHS
    return 0 <= column.end - before.end - size <= 1
