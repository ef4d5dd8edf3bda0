"""sacct's table, with fixed widths or parsable. It speaks only of the jobs that it holds."""

import re
from collections.abc import Iterator, Sequence
from typing import Self

from jobtail.formats.capture.forms.accounts import HeldRows
from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.forms.table import SlurmTable
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Item, Problem
from jobtail.formats.slurm import sacct_table
from jobtail.formats.slurm.table_values import Row, Times
from jobtail.formats.tables.rows import Cells, plain

_RULE = re.compile(r" *+-[- ]*+")
_DASHES = re.compile(r"-+")


class AccountingTable(SlurmTable):
    program = "sacct"
    fields = sacct_table.FIELDS
    never_cut = sacct_table.NEVER_CUT

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        self._held = HeldRows()
        self._parent_id: str | None = None  # of the attempt above, or "" if that was left out

    @staticmethod
    def starts(line: str) -> bool:
        header = AccountingTable.header_in(line) if "JobID" in line and "State" in line else None
        return (
            header is not None and "state" in header.names and not header.names.isdisjoint({"id", "raw_id"})
        )

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        title = self.lines[0].strip()
        if title in snapshot.headers and not (snapshot.context.dated or snapshot.context.yearless_date):
            yield from snapshot.end()
        snapshot.headers |= {title}
        snapshot.recognised = True

    def copy(self) -> Self:
        twin = super().copy()
        twin._held = self._held.copy()
        return twin

    def take(self, line: str) -> bool:
        if self.rows or self.spans or not _RULE.fullmatch(line):
            return super().take(line)
        spans = [dashes.span() for dashes in _DASHES.finditer(line)]
        if len(spans) == len(self.header.columns):
            self.spans = spans
        return True

    def is_cut(self, text: str, cells: Cells, index: int) -> bool:
        """sacct ends a value that it has cut with "+"."""
        if self.header.delimiter or not cells[index].endswith("+"):
            return False
        if not self.spans or plain(cells[index]).endswith("\ufffd+"):  # in the middle of a character
            return True
        return len(cells[index]) == self.spans[index][1] - self.spans[index][0]

    def row_lost(self, text: str, snapshot: OpenSnapshot) -> bool:
        if "." not in text.split(self.header.delimiter, 1)[0]:
            self._parent_id = ""
        return True

    def row_found(self, row: Row, text: str, times: Times, snapshot: OpenSnapshot) -> Sequence[Found]:
        snapshot.require_zone(self.line_number)
        spelt_id = sacct_table.spelt_id(row)
        if sacct_table.is_step(row):
            return self._step_found(row, spelt_id)
        self._held.add(sacct_table.attempt_from_row(row, times, snapshot.date), row.whole.get("cluster"))
        self._parent_id = spelt_id
        return self._held.let_go_oldest(snapshot)

    def _step_found(self, row: Row, spelt_id: str) -> Sequence[Found]:
        job_id, dot, _ = spelt_id.partition(".")
        parent = self._parent_id
        if parent and (parent == job_id if dot else parent.startswith(job_id.removesuffix("+"))):
            self._held.add_step(sacct_table.step_from_row(row))
        elif parent != "":
            return [Problem("unreadable", "a step of sacct's has no row for its job above it")]
        return ()

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        yield from super().read(snapshot)
        yield from self._held.let_go_all(snapshot)
