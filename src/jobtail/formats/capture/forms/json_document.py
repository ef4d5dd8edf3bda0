"""One JSON document, from Slurm or from a catalog.

Brackets are counted to find its end. Slurm's documents run to millions of lines, so deeply indented
lines are taken without a look inside, and the jobs are decoded one at a time.
"""

import re
from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.forms.slurm_json import LISTS, is_from_slurm, slurm_document
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools.status import salvage, status_records
from jobtail.formats.items import Coverage, Problem, SnapshotEnd
from jobtail.formats.json_text import decode_lazily, depth_after
from jobtail.model import limits
from jobtail.model.records import Manager

_START = re.compile(r'\[\s*(?:\{\s*(?:"|$)|\]|$)|\{\s*(?:"|$)')
_LINE = re.compile(r'["{}\[\],]|$|-?\d{1,30}(?:\.\d+)?,?$|(?:true|false|null),?$')
_INNER_LINE = re.compile(r'[ \t]{4,}+(?:["{}\[\]]|-?\d++,?\r?$)')
_RAW_INNER_LINE = re.compile(_INNER_LINE.pattern.encode())


class JsonBlock(Block):
    limit = limits.JSON_BYTES
    what = "JSON document"
    keeps_spaces = True

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line.strip())
        self._opener = first_line.rstrip()[:2]
        self._depth = 0
        self._has_ended = False
        self._too_deep: ValueError | None = None
        self._awaits_value = self._opener == "["
        self.is_refused = False  # over the limit: its remaining lines are passed over
        self._follow(first_line)

    @staticmethod
    def starts(line: str) -> bool:
        return _START.match(line) is not None

    @property
    def is_closed(self) -> bool:
        return self._depth <= 0 or self._has_ended

    def _follow(self, line: str) -> None:
        if "{" in line or "}" in line or "[" in line or "]" in line:
            try:
                self._depth = depth_after(line, self._depth)
            except ValueError as error:
                self._too_deep = error

    def add(self, line: str) -> bool:
        self._awaits_value = line.rstrip()[-1:] in "[,"
        return self.is_refused or super().add(line)

    def take(self, line: str) -> bool:
        if self._opener == "{" and _INNER_LINE.match(line):
            return self.add(line)
        line = line.rstrip()
        # Indentation is all that shows where a cut document gives way to the next one.
        is_next_document = line in ("[", "{") and line == self._opener and not self._awaits_value
        if is_next_document or not _LINE.match(line.lstrip()):
            return False
        self._follow(line)
        self._has_ended = self._opener + line in ("[]", "{}")
        return self.add(line)

    def absorb(self, lines: list[bytes], start: int, snapshot: OpenSnapshot) -> int:
        if self._opener != "{":
            return 0
        is_inner, end = _RAW_INNER_LINE.match, start
        while end < len(lines) and is_inner(lines[end]):
            end += 1
        if end > start:
            self.add(b"\n".join(lines[start:end]).decode(errors="replace"))
        return end - start

    def refuse(self) -> None:
        self.is_refused, self.lines, self.size = True, [], 0

    def is_ready(self, quiet: bool) -> bool:
        return False

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        # A bracket alone on its line is likelier from a script than from a document.
        if self.is_refused or not (self.is_closed or any('"' in line for line in self.lines)):
            return
        text, self.lines = "\n".join(self.lines), []
        try:
            if self._too_deep:
                raise self._too_deep
            documents = decode_lazily(text, LISTS)
        except ValueError as error:
            cause = error if self._depth <= 0 or self._too_deep else "it is cut short"
            yield from (item for item in salvage(text, snapshot.date) if not isinstance(item, Problem))
            raise ValueError(f"a JSON document cannot be read: {cause}") from None
        del text
        for document in documents:
            if isinstance(document, dict) and is_from_slurm(document):
                yield from slurm_document(document, snapshot)
            else:
                yield from _catalog_document(document, snapshot)


def _catalog_document(document: object, snapshot: OpenSnapshot) -> Iterator[Found]:
    yield from snapshot.end(keeps_date=True)
    found = list(status_records(document if isinstance(document, list) else [document], snapshot.date))
    yield from found
    # A manager's own reply has no address, and says nothing of other managers.
    from_manager = any(isinstance(item, Manager) and item.address is None for item in found)
    if isinstance(document, list) and (found or not document) and not from_manager:
        snapshot.recognised = True
        if not any(isinstance(item, Problem) for item in found):
            yield SnapshotEnd(Coverage.CATALOG, snapshot.context.time)
