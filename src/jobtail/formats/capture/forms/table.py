"""What Slurm's tables have in common.

Rows are read as they come, so a table may be of any length. A row that a newline in a value has broken
waits for its remaining lines. Other output in between is passed over: only a date, a prompt, an error or
another form ends a table.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import ClassVar

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.dates import starts_with_date
from jobtail.formats.items import Problem
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables.header import Field, Header, read_header
from jobtail.formats.tables.rows import (
    AMBIGUOUS,
    Cells,
    by_bytes,
    plain,
    spellings,
    split_row,
    stops_in_free_text,
)
from jobtail.formats.tables.widths import may_be_cut

_MOST_LINES_IN_A_ROW = 200
_LONGEST_JOINED_ROW = 2**16
# Endings to which the rest of a half-written line could add nothing.
_FINAL = re.compile(r"(?:[)\]]|\d:\d\d:\d\d)$")
_STATE_WORD = re.compile(r"[^\s|,;]+")


class SlurmTable(Block):
    what = "row"
    keeps_spaces = True
    program: ClassVar[str]
    fields: ClassVar[Mapping[str, Field]]
    never_cut: ClassVar[frozenset[str]] = frozenset()
    key_field: ClassVar[str] = "id"

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        header = self.header_in(first_line) or self.header_in(first_line.strip())
        assert header is not None
        self.header = header
        self.spans: Sequence[tuple[int, int]] = ()
        self.rows = 0
        # Of two columns with one meaning, the first is read.
        self._read_columns = {c.name: i for i, c in reversed(list(enumerate(header.columns))) if c.name}
        self._last: tuple[str, Cells] | None = None  # a row that has been taken, and not yet read
        self._broken_row: list[str] = []
        self._broken_line = 0
        self._given_up: Problem | None = None

    @classmethod
    @lru_cache(maxsize=64)
    def header_in(cls, line: str) -> Header | None:
        return read_header(line, cls.fields)

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        """What one row gives. A ValueError leaves the row out."""
        raise NotImplementedError

    def row_lost(self, text: str, snapshot: OpenSnapshot) -> bool:
        """Take note of a row that is left out. Is it worth a message?"""
        return True

    def is_cut(self, text: str, cells: Cells, index: int) -> bool:
        return may_be_cut(self.header, text, cells, index)

    def take(self, line: str) -> bool:
        if not line.strip() or starts_with_date(line):
            return not line.strip() and self.take_stray(line)
        text = by_bytes(line)
        goes_on = bool(self._broken_row) and not self._starts_with_id(line)
        row = self._split(text)
        if goes_on and row and stops_in_free_text(self.header, self._broken_row[0], self.spans):
            row = None if self._joined(text) else row  # the rest of a row can pass for a whole one
        if not row and self._broken_row and (joined := self._joined(text)):
            self._last, self._broken_row = joined, []
        elif row:
            self._give_up_row()
            self._last = row
        elif self._starts_with_id(line) or (not goes_on and self._is_like_a_row(line)):
            self._give_up_row()
            self._broken_row, self._broken_line = [text], 0
        else:
            return False
        return True

    def _joined(self, text: str) -> tuple[str, Cells] | None:
        return self._split("\n".join([*self._broken_row, text]))

    def _split(self, text: str) -> tuple[str, Cells] | None:
        for spelling in spellings(text):
            if cells := split_row(self.header, spelling, self.spans):
                return spelling, cells
        return None

    def take_stray(self, line: str) -> bool:
        if self._broken_row:
            self._broken_row = [*self._broken_row, by_bytes(line)]
            if (
                len(self._broken_row) > _MOST_LINES_IN_A_ROW
                or sum(map(len, self._broken_row)) > _LONGEST_JOINED_ROW
            ):
                self._give_up_row()
        return True

    @property
    def may_hold_scripts(self) -> bool:
        return any(column.title.upper().endswith(("SUBMITLINE", "COMMENT")) for column in self.header.columns)

    def _starts_with_id(self, line: str) -> bool:
        column, delimiter = self.header.columns[0], self.header.delimiter
        first, *rest = line.split(delimiter, 1)
        if not (rest and column.name in ("id", "raw_id") and column.accepts(first.strip())):
            return False
        start = line.index(first)
        return bool(delimiter) or start == column.start or start + len(first) == column.end

    def _is_like_a_row(self, line: str) -> bool:
        """Whether a line that is no whole row is yet too like one to be other output."""
        if stops_in_free_text(self.header, by_bytes(line), self.spans):
            return True
        columns = self.header.columns
        words = _STATE_WORD.findall(line, 0, self.header.length + 200)
        vital = [columns[i] for name, i in self._read_columns.items() if name in (self.key_field, "state")]
        return (
            len(words) * 2 >= len(columns)
            and len(vital) == 2
            and all(any(map(c.accepts, words)) for c in vital)
        )

    def _give_up_row(self) -> None:
        if self._broken_row:
            self._given_up = Problem("unreadable", plain(self._broken_row[0]), self._broken_line)
            self._broken_row = []

    def drain(self, snapshot: OpenSnapshot, line_number: int) -> Sequence[Found]:
        self._broken_line = self._broken_line or line_number
        return () if self.unterminated else self._settled(snapshot, line_number)

    def _settled(self, snapshot: OpenSnapshot, line_number: int) -> list[Found]:
        found: list[Found] = []
        lost, last, self._given_up, self._last = self._given_up, self._last, None, None
        if lost and self.row_lost(lost.message, snapshot):
            shown = " ".join(lost.message[:200].split())[:40]
            found.append(
                Problem("unreadable", f"the {self.program} row {shown!r} does not fit its header", lost.line)
            )
        if last:
            self.rows += 1
            try:
                row = self._row(*last)
                times = Times(row, snapshot.zone, snapshot.date)
                found += self.row_found(row, last[0], times, snapshot)
                found += snapshot.note_unread_time(times.unread)
            except ValueError as error:
                if self.row_lost(plain(last[0]), snapshot):
                    found.append(Problem.of(error, line_number))
        return found

    def _row(self, text: str, cells: Cells) -> Row:
        row = Row({}, {})
        for name, index in self._read_columns.items():
            cell = cells[index]
            if cell == AMBIGUOUS:
                if name in (self.key_field, "raw_id", "state"):
                    shown = " ".join(plain(text[:200]).split())[:40]
                    raise ValueError(f"the {self.program} row {shown!r} can be read in more than one way")
            elif cell and name not in self.never_cut and self.is_cut(text, cells, index):
                row.cut[name] = plain(cell)
            else:
                row.whole[name] = plain(cell)
        return row

    @property
    def is_between_rows(self) -> bool:
        return not (self._broken_row or self._last or self._given_up)

    def is_ready(self, quiet: bool) -> bool:
        if not quiet or self._broken_row:
            return False
        if self._last is None:
            return True
        # The last row has no newline yet, and its last value may be half written.
        text, cells = self._last
        column = self.header.columns[-1]
        if column.name is None:
            return bool(cells[-1]) or not column.title  # `sacct -p` ends each line with its delimiter
        if column.name.endswith("exit_code"):
            return cells[-1].endswith(":0")
        return bool(cells[-1]) and _FINAL.search(text.rstrip()) is not None

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        self._give_up_row()
        yield from self._settled(snapshot, 0)
