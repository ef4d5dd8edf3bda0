"""The first line of each cycle in a factory's log. It dates the table of managers below it.

2024/05/01 12:00:00: |submitted: 5 |needed: 5 |waiting connection: 5 |requested: 0
"""

import re
from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Item

_CYCLE = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d(?:\.\d{1,9})?: *\|[a-z ]{1,30}: ", re.ASCII)


class FactoryCycle(Block):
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
