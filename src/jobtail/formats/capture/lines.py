"""Decides what each line of a capture is, and gathers lines into blocks.

A line first loses what pasting, logging or a web page has added to it. It then goes to the open block
if that wants it, else to the form that it starts (forms/__init__.py), else it is a date line, a marker,
or noise.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Self

from jobtail.formats.capture import pasted
from jobtail.formats.capture.forms import LINE_FORMS, form_starting
from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.forms.cctools import PageBlock
from jobtail.formats.capture.forms.json_document import JsonBlock
from jobtail.formats.capture.forms.reports import ProfileBlock
from jobtail.formats.capture.forms.scontrol import JobBlock
from jobtail.formats.capture.markers import Marker, read_marker
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools import pages
from jobtail.formats.cctools.status import KEYS
from jobtail.formats.dates import starts_with_date
from jobtail.formats.items import Coverage, Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.slurm.job_text import add_usage_line

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_SHELL_PROMPT = re.compile(r"[$#%>+] ?(?:squeue|scontrol|watch)\b")
_REST_OF_A_RECORD = ("UserId=", "WorkDir=", "StdErr=")


class LineReader:
    def __init__(self, snapshot: OpenSnapshot) -> None:
        self.snapshot = snapshot
        self.block: Block | None = None
        self.number = 0
        self._html_key: str | None = None

    @property
    def is_idle(self) -> bool:
        """Whether nothing is open, so that the snapshot's context is its whole state."""
        return self.block is None and not self.snapshot.is_open and self._html_key is None

    def copy(self, with_ids: bool = False) -> Self:
        """A copy for reading ahead. It shares the snapshot's ids, unless it may read another job."""
        twin = copy.copy(self)
        twin.block = self.block and self.block.copy()
        twin.snapshot = copy.copy(self.snapshot)
        twin.snapshot.context = copy.copy(self.snapshot.context)
        if with_ids:
            twin.snapshot.ids = self.snapshot.ids.copy()
        twin.snapshot.submissions = self.snapshot.submissions.copy()
        return twin

    def read(self, raw: bytes, unterminated: bool = False) -> Iterator[Item]:
        context, before = self.snapshot.context, self.snapshot.context.margin
        # Copy-and-truncate leaves NULs where the text was; joined files leave a BOM in the middle.
        text = raw.decode(errors="replace").lstrip("\0\ufeff").rstrip("\r")
        if "\xa0" in text and " JobName=" not in text and not isinstance(self.block, JsonBlock):
            text = text.replace("\xa0", " ")  # copied from a web page; in a name, it is the user's
        if "\x1b" in text and text.lstrip()[0] == "\x1b":
            text = _TERMINAL_CODES.sub("", text)
        bare = _without_margin(text, self.snapshot, self.block)
        if bare is None:
            return
        # Inside a line of JSON, stars are a user's text.
        is_bold = bare.lstrip().startswith("**") if isinstance(self.block, JsonBlock) else "**" in bare
        text = pasted.without_bold(bare) if is_bold else bare
        line = text.strip()
        if isinstance(self.block, JsonBlock) and self.block.take(text):
            yield from self._after_taking(self.block, unterminated)
        else:
            if isinstance(self.block, JsonBlock):
                yield from self.close_block()
            if context.margin and context.margin.time:
                yield from self._read_margin_time(line, before.time if before else "")
            if "<" in line and not context.html and pasted.opens_page(line):
                context.html = True
            yield from (
                self._read_html(text, unterminated) if context.html else self._read_text(text, unterminated)
            )

    def _read_margin_time(self, line: str, previous_time: str) -> Iterator[Item]:
        if _begins_dump(line, previous_time, self.snapshot):
            yield from self.close_block()
            yield from _begin_at_margin(self.snapshot)

    def _read_html(self, text: str, unterminated: bool) -> Iterator[Item]:
        context = self.snapshot.context
        was_in_script = context.in_script
        text, context.in_script = pasted.without_scripts(text, was_in_script)
        line = text.strip()
        if was_in_script and not line:
            return
        if JsonBlock.starts(line):
            yield from self._read_text(text, unterminated)
        elif self._html_key is not None and (value := pages.html_value(line)) is not None:
            key, self._html_key = self._html_key, None
            yield from self._read_pairs([(key, value)] if key in KEYS and not unterminated else [])
        elif (cell := pages.html_key(line)) is not None:
            self._html_key = cell
        else:
            self._html_key = None
            for visible in pasted.visible_lines(text):
                yield from self._read_text(visible, unterminated and not line.endswith(">"))
            if line.startswith("</table>") and isinstance(self.block, PageBlock | ProfileBlock):
                yield from self.close_block()
            context.html = not line.lower().endswith(("</html>", "</center>"))

    def _read_text(self, text: str, unterminated: bool) -> Iterator[Item]:
        line, block = text.strip(), self.block
        if block and block.take(text if block.keeps_spaces else line):
            yield from self._after_taking(block, unterminated)
            return
        for read_line in LINE_FORMS:
            if (found := read_line(line, self.snapshot.context, unterminated)) is not None:
                self.snapshot.recognised = True
                yield from self.close_block()
                yield from self._items(found, self.number)
                return
        if form := form_starting(line):
            yield from self._open_block(form(self.number, text if form.keeps_spaces else line), unterminated)
        elif (pairs := pages.page_pairs(line)) is not None and self._may_be_page(line):
            yield from self._read_pairs([] if unterminated and line[0] != "|" else pairs)
        else:
            yield from self._read_single_line(text, unterminated)

    def _open_block(self, block: Block, unterminated: bool) -> Iterator[Item]:
        yield from self.close_block()
        context = self.snapshot.context
        if not context.awaits_cluster_table:
            yield from self.snapshot.leave_cluster()
        yield from block.open(self.snapshot)
        self.block, block.unterminated = block, unterminated
        yield from self.bound_block()
        if block.is_closed:
            yield from self.close_block()

    def _after_taking(self, block: Block, unterminated: bool) -> Iterator[Item]:
        block.unterminated = unterminated
        if found := block.drain(self.snapshot, self.number):
            yield from self._items(found, self.number)
        yield from self.bound_block()
        if block.is_closed:
            yield from self.close_block()

    def _may_be_page(self, line: str) -> bool:
        return line[0] == "|" or not isinstance(self.block, JobBlock) or self.block.is_whole

    def _read_pairs(self, pairs: list[tuple[str, str]]) -> Iterator[Item]:
        for key, value in pairs:
            if not (isinstance(self.block, PageBlock) and self.block.take_pair(key, value)):
                yield from self.close_block()
                self.block = PageBlock(self.number, [(key, value)])

    def _read_single_line(self, text: str, unterminated: bool) -> Iterator[Item]:
        snapshot, context, block, line = self.snapshot, self.snapshot.context, self.block, text.strip()
        marker = read_marker(line)
        if marker and marker.kind in ("prompt", "banner") and block and block.may_hold_scripts:
            marker = marker if _SHELL_PROMPT.search(line) else None
        if isinstance(block, PageBlock) and pages.is_other_pair(line) and not line.startswith("squeue"):
            return
        stamp = snapshot.read_date(marker.date if marker and marker.date else line) if line else None
        if not (stamp or marker) and block and block.take_stray(text if block.keeps_spaces else line):
            yield from self._after_taking(block, unterminated)
            return
        if (stamp or marker) and isinstance(block, JobBlock) and "JobState=" not in block.text:
            yield from self.close_block()
            context.suspect = True  # the marker may be part of that job's name
        yield from self.close_block()
        if stamp:
            yield from snapshot.begin_dated(stamp)
            if stamp.doubt and not stamp.needs_zone and context.date_lines == 1:
                yield Problem("doubtful", stamp.doubt, self.number)
        if marker:
            yield from self._read_marker(marker, line, stamp is not None)
        elif usage := add_usage_line(context.usage, line):
            context.usage = usage
        elif line.startswith(_REST_OF_A_RECORD) and context.broken:
            if not snapshot.ids:  # so the date line that came between was a user's too
                context.time, context.dated, context.exact = None, False, False
            yield Problem("forged", "a record goes on after the lines that seemed to end it", self.number)

    def _read_marker(self, marker: Marker, line: str, is_dated: bool) -> Iterator[Item]:
        snapshot, context = self.snapshot, self.snapshot.context
        if marker.kind == "empty_queue":
            snapshot.recognised = True
            yield from snapshot.end()
            yield from snapshot.end(Coverage.QUEUE)
        elif marker.kind == "cluster":
            yield from snapshot.enter_cluster(marker.text)
        elif marker.kind == "queue_error" and not is_dated:
            context.broken = True
            if not snapshot.is_open and "Invalid job id" not in line:
                yield from snapshot.end(Coverage.FAILED, keeps_date=line.startswith("squeue"))
                context.broken |= line.startswith("squeue")  # which may go on to print a bare header
        elif marker.kind in ("prompt", "banner", "watch"):
            yield from snapshot.end()
            context.page |= marker.kind == "banner" or marker.is_partial
            context.picked_by, context.on_screen = marker.text, marker.kind == "watch"

    def bound_block(self) -> Iterator[Item]:
        if (block := self.block) and (excess := block.excess):
            self.block = block if isinstance(block, JsonBlock) else None
            yield from self.refuse(excess, block.line_number)

    def refuse(self, message: str, line: int) -> Iterator[Item]:
        """Leave out a line or a block that is too large. What came before it is kept."""
        if isinstance(self.block, JsonBlock):
            self.block.refuse()
        else:
            yield from self.close_block()
        self.snapshot.context.broken = True
        yield Problem("too_large", message, line)

    def close_block(self) -> Iterator[Item]:
        block, self.block = self.block, None
        if block:
            try:
                yield from self._items(block.read(self.snapshot), block.line_number)
            except ValueError as error:
                yield Problem.of(error, block.line_number)
            self.snapshot.context.awaits_cluster_table = False

    def _items(self, found: Iterable[Found], line: int) -> Iterator[Item]:
        for item in found:
            if isinstance(item, Problem):
                yield Problem(item.fault, item.message, item.line or line)
            else:
                yield item if isinstance(item, Sighting | SnapshotEnd) else self.snapshot.sight(item)


# The lines of one dump reach a logger closer together than this.
_SECONDS_BETWEEN_DUMPS = 5


def _begins_something(line: str) -> bool:
    line = pasted.without_bold(line).strip()
    marker = read_marker(line)
    return form_starting(line) is not None or (
        marker is not None and marker.kind not in ("prompt", "banner", "other_table")
    )


def _without_margin(line: str, snapshot: OpenSnapshot, block: Block | None) -> str | None:
    """The line as the program printed it, or None if another program logged it in between."""
    context, known = snapshot.context, snapshot.context.margin
    if known and (found := pasted.split_margin(line, known.kind)):
        margin, rest = found
        if margin.writer != known.writer and not (_begins_something(rest) or starts_with_date(rest)):
            return None
        context.margin = margin
        return rest
    # In mid-record, what looks like a margin is part of a user's text.
    if known or not isinstance(block, JobBlock) or block.has_blank_end:
        for margin, rest in pasted.possible_margins(line):
            if _begins_something(rest) or (margin.time and starts_with_date(rest)):
                context.margin = margin
                return rest
    # A selection that starts at "JobId=" leaves the first line's quote mark behind.
    elif (
        len(block.lines) == 1 and (found := pasted.split_margin(line, "quote")) and "UserId=" in found[1][:20]
    ):
        context.margin = found[0]
        return found[1]
    if known and _begins_something(line):
        context.margin = None
    return line


def _begins_dump(line: str, previous_time: str, snapshot: OpenSnapshot) -> bool:
    """Whether a line with a time in its margin is the first of a snapshot."""
    context = snapshot.context
    assert context.margin is not None
    has_time = context.dated or context.yearless_date is not None
    continues_dump = has_time and not snapshot.is_open and context.margin.time == previous_time
    if continues_dump or not _begins_something(line):
        return False
    if not has_time or snapshot.holds_job(line) or line in snapshot.headers:
        return True
    if context.margin.time == previous_time:
        return False
    before, now = (_any_year(text, snapshot) for text in (previous_time, context.margin.time))
    return before is not None and now is not None and abs(now - before) >= _SECONDS_BETWEEN_DUMPS


def _any_year(text: str, snapshot: OpenSnapshot) -> int | None:
    stamp = snapshot.read_date(text) or snapshot.read_date(f"{text} 2024")  # a year that has every day
    return stamp.time if stamp else None


def _begin_at_margin(snapshot: OpenSnapshot) -> Iterator[Item]:
    assert snapshot.context.margin is not None
    text = snapshot.context.margin.time
    if stamp := snapshot.read_date(text):
        yield from snapshot.begin_dated(stamp)
    elif text[0].isalpha():
        yield from snapshot.begin_yearless(text)
