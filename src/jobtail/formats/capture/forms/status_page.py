"""A Work Queue catalog's page about one manager or factory, as text, Markdown or HTML."""

from collections.abc import Iterator
from typing import Self

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools import pages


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
