"""The plain table of `work_queue_status` and `vine_status`, which factories log too."""

from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools import pages
from jobtail.model import limits


class StatusTable(Block):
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
