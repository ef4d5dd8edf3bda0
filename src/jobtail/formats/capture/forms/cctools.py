"""Work Queue's and TaskVine's text: a manager's logs, status pages and tables, and a factory's log."""

import re
from collections.abc import Iterator
from typing import Self

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import Context, OpenSnapshot
from jobtail.formats.cctools import logs, pages
from jobtail.formats.items import Item
from jobtail.model import limits


def read_log_line(line: str, context: Context, unterminated: bool) -> list[Found] | None:
    """A line of a manager's transaction log or performance log."""
    if (reading := logs.read_line(line, context.log_context, unterminated)) is None:
        return None
    context.log_context, found = reading
    return [] if found is None else [found]


class PageBlock(Block):
    """A catalog record as keys and values. Their order means nothing, so a repeated key ends it."""

    what = "status page"

    def __init__(self, line_number: int, pairs: list[tuple[str, str]]) -> None:
        super().__init__(line_number, "")
        self.fields = dict(pairs)

    def copy(self) -> Self:
        twin = super().copy()
        twin.fields = self.fields.copy()
        return twin

    def take_pair(self, key: str, value: str) -> bool:
        if key in self.fields:
            return False
        self.fields[key] = value
        return True

    def take(self, line: str) -> bool:
        """Rules, other keys and blank lines; pairs come through take_pair."""
        return not line and not (pages.is_full_page(self.fields) or pages.is_short_page(self.fields))

    def is_ready(self, quiet: bool) -> bool:
        return pages.is_full_page(self.fields) or (quiet and pages.is_short_page(self.fields))

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        # A line or two of a job's own output can look like a key and a value.
        if len(self.fields) > 2 and (record := pages.page_record(self.fields, snapshot.date)):
            yield record


class StatusTable(Block):
    """The plain table of `work_queue_status` and `vine_status`, which factories log too."""

    limit = limits.REPLY_BYTES
    what = "status table"

    @staticmethod
    def starts(line: str) -> bool:
        return pages.is_table_header(line)

    def take(self, line: str) -> bool:
        return pages.table_row(line, None) is not None and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        return quiet or not self.unterminated

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        yield from filter(None, (pages.table_row(line, snapshot.date) for line in self.lines[1:]))


_CYCLE = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d(?:\.\d{1,9})?: *\|[a-z ]{1,30}: ", re.ASCII)


class FactoryCycle(Block):
    """The first line of each cycle in a factory's log. It dates the table of managers below it.

    2024/05/01 12:00:00: |submitted: 5 |needed: 5 |waiting connection: 5 |requested: 0
    """

    @staticmethod
    def starts(line: str) -> bool:
        return _CYCLE.match(line) is not None

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        snapshot.recognised = True
        if stamp := snapshot.read_date(self.lines[0][:19].replace("/", "-")):
            yield from snapshot.begin_dated(stamp)

    @property
    def is_closed(self) -> bool:
        return True

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        return iter(())
