"""Slurm's tables: what they have in common, then squeue's and sinfo's. sacct's is in accounting.py.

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
from jobtail.formats.items import ForgedError, Item, Problem
from jobtail.formats.slurm import sacct_table, sinfo_table, squeue_table
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables import (
    AMBIGUOUS,
    Cells,
    Field,
    Header,
    by_bytes,
    may_be_cut,
    plain,
    read_header,
    spellings,
    split_row,
    stops_in_free_text,
)
from jobtail.model.errors import SourceError
from jobtail.model.limits import NODES_PER_TABLE

_MOST_LINES_IN_A_ROW = 200
_LONGEST_JOINED_ROW = 2**16
# Endings to which the rest of a half-written line could add nothing.
_FINAL = re.compile(r"(?:[)\]]|\d:\d\d:\d\d)$")
_STATE_WORD = re.compile(r"[^\s|,;]+")


def program_of(header: str) -> str | None:
    """squeue's titles are in capitals and sacct's are not, but a script may have changed that."""
    titles = set(re.findall(r"\w+", header[:_LONGEST_JOINED_ROW].upper()))
    lead = len(titles & squeue_table.FIELDS.keys()) - len(titles & sacct_table.FIELDS.keys())
    if header.isupper():
        return "squeue" if lead >= 0 or "ST" in titles else "sacct"
    if lead > 2 and not titles.isdisjoint({"ST", "TIME"}):
        return "squeue"
    return "sacct" if lead < 0 or "JobID" in header else None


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
        if not quiet or self._last is None:
            return quiet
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


# Under its own two lines and squeue's header, `watch` has room for this many on the smallest terminal.
_ROWS_ON_A_SCREEN = 21


class QueueTable(SlurmTable):
    """squeue's table, which lists the queue: a job that it no longer holds has left, with no known end.

    The tables under one date line make one snapshot. With no date lines, each header begins the next.
    """

    program = "squeue"
    fields = squeue_table.FIELDS
    never_cut = squeue_table.NEVER_CUT

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        columns, delimiter = self.header.columns, self.header.delimiter
        self._delimiter = delimiter.encode() if delimiter else None
        self._clocks = [
            index for index, column in enumerate(columns) if column.name in ("run_time", "time_left")
        ]
        self._ids: set[bytes] = set()
        self._follows_its_twin = False

    @staticmethod
    def starts(line: str) -> bool:
        is_own = "JOBI" in line.upper() and program_of(line) == "squeue"
        header = QueueTable.header_in(line) if is_own else None
        return header is not None and header.names >= {"id", "state"}

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        context, title = snapshot.context, self.lines[0].strip()
        if not (context.dated or context.yearless_date):
            yield from snapshot.end()
        # One date line above a whole series of tables separates none of them.
        self._follows_its_twin = title in snapshot.headers and context.date_lines == 1
        snapshot.headers |= {title}
        snapshot.recognised = context.has_queue_tables = True
        snapshot.lists_queue |= self._is_whole_queue(snapshot)

    def _is_whole_queue(self, snapshot: OpenSnapshot) -> bool:
        """If the file shows squeue commands with different filters, only an unfiltered one counts."""
        context = snapshot.context
        if context.page or "planned_nodes" in self.header.names:  # --start lists only jobs that wait
            return False
        picked_by = context.picked_by or ""
        if context.queue_picked_by != picked_by:
            context.queue_picked_by = picked_by if context.queue_picked_by is None else ""
        return context.queue_picked_by == picked_by

    def row_lost(self, text: str, snapshot: OpenSnapshot) -> bool:
        snapshot.context.broken = True
        return True

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        context, found = snapshot.context, list[Found]()
        snapshot.require_zone(self.line_number)
        key = (row.whole.get("id") or row.cut["id"]).encode()
        if key in self._ids:
            raise ForgedError(f"job {key.decode()[:40]} is in this table twice")
        if self._follows_its_twin and key in snapshot.row_ids:
            self._follows_its_twin = False
            found += snapshot.end()
            snapshot.headers, context.broken = frozenset({self.lines[0].strip()}), True
        job = squeue_table.job_from_row(row, times, snapshot.date)
        snapshot.check_size()
        if not self.unterminated:  # such a row may be read again, by a copy that shares these
            self._ids.add(key)
            snapshot.row_ids.add(key)
        if context.on_screen and self.rows >= _ROWS_ON_A_SCREEN:
            context.broken = True
        return [*found, snapshot.sight(job, self._fingerprint(plain(text).encode().split(self._delimiter)))]

    def _fingerprint(self, pieces: list[bytes]) -> int:
        """Equal for two rows that differ only in the time used and the time left."""
        for index in self._clocks:
            if index < len(pieces) and pieces[index][-3:-2] == b":":
                pieces[index] = b""
        return hash((self.lines[0], *pieces))

    def absorb(self, lines: list[bytes], start: int, snapshot: OpenSnapshot) -> int:
        """Pass over the rows that are as they were in the last snapshot."""
        context, now = snapshot.context, snapshot.date
        is_plain = not (context.margin or context.html or context.on_screen or self._follows_its_twin)
        is_plain = is_plain and self.header.columns[0].name == "id"
        if not (snapshot.awaited and now and self.rows and is_plain and self.is_between_rows):
            return 0
        strike_out, ids, keys = snapshot.awaited(now).pop, self._ids, []
        for index in range(start, len(lines)):
            pieces = lines[index].rstrip(b"\r").split(self._delimiter)
            key = pieces[0].strip() if pieces else b""
            if key in ids or strike_out(self._fingerprint(pieces), None) is None:
                break
            ids.add(key)
            keys.append(key)
        snapshot.row_ids.update(keys)
        return len(keys)


# In the layouts of -N, the first column is as wide as its longest value.
_FITTED_TITLES = ["NODELIST", "NODES", "PARTITION", "STATE"]


class NodeTable(SlurmTable):
    """sinfo's tables: by partition, by node (-N) or by reason (-R)."""

    program = "sinfo"
    fields = sinfo_table.FIELDS
    never_cut = sinfo_table.NEVER_CUT
    key_field = "hosts"

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        self._names: set[str] = set()  # a node has a row for each of its partitions
        self._listed = 0

    @staticmethod
    def starts(line: str) -> bool:
        may_be = ("NODELIST" in line or "HOSTNAMES" in line) and "JOBID" not in line and line.isupper()
        header = NodeTable.header_in(line) if may_be and "NODELIST(" not in line else None
        if header is None or header.names.isdisjoint({"hosts", "host_names"}):
            return False
        is_of_jobs = any(column.title in ("NAME", "TIME", "ST") for column in header.columns)
        return not is_of_jobs and ("state" in header.names or header.names >= {"reason", "reason_time"})

    def is_cut(self, text: str, cells: Cells, index: int) -> bool:
        if index == 0 and [column.title for column in self.header.columns[:4]] == _FITTED_TITLES:
            return False
        return super().is_cut(text, cells, index)

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        snapshot.recognised = True
        return iter(())

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        nodes = list(sinfo_table.nodes_from_row(row, times, snapshot.date))
        self._listed += len(nodes)
        if self._listed > NODES_PER_TABLE:
            raise SourceError(f"one sinfo table lists over {NODES_PER_TABLE:,} nodes")
        nodes = [node for node in nodes if node.name not in self._names]
        if not self.unterminated:
            self._names.update(node.name for node in nodes)
        return nodes
