"""Reads a capture as it grows. However the bytes are divided, the items are the same."""

import copy
import re
from collections.abc import Iterator

from jobtail.formats.capture.forms.json_document import JsonBlock
from jobtail.formats.capture.forms.scontrol import JobBlock
from jobtail.formats.capture.forms.tables import SlurmTable
from jobtail.formats.capture.guessing import HEAD_BYTES, what_it_seems
from jobtail.formats.capture.lines import LineReader
from jobtail.formats.capture.markers import EMPTY_QUEUE
from jobtail.formats.capture.snapshot import Awaited, Bookmark, Context, OpenSnapshot
from jobtail.formats.items import Item, Problem, Sighting, SnapshotEnd
from jobtail.formats.slurm.stock_text import RECORD_START, fingerprint, parse_stock
from jobtail.formats.slurm.values import split_quickly
from jobtail.formats.zones import Zone
from jobtail.model.limits import JOBS_PER_SNAPSHOT, JSON_BYTES, LINE_BYTES, MIB
from jobtail.model.records import Job

_CR_ALONE = re.compile(rb"\r[^\r]")
_LONG_SUBMIT_LINE = re.compile(r"\n   SubmitLine=.*+\n(?!   WorkDir=)")
_UNFINISHED_RECORD = re.compile(rb"(\d++) .*+(?:\n   .*+)*+")
_MOST_HELD = 16_384  # bytes
_STOCK_TAIL = re.compile(
    r"(?:(?:   Comment=.*+\n)?   StdErr=.*+\n   StdIn=.*+\n   StdOut=.*+\n)?"
    r"(?:   (?:Power=|OOMKillStep=\d|(?:Cpus|Mem|Tres)Per\w++=[!-~]*+|MailUser=.*+"
    r"|TresBind=[!-~]*+)\n)*+ *+\n?"
)


class CaptureReader:
    """`setting` is the configured zone, if any. Without `awaited`, no record takes the fast path."""

    def __init__(
        self,
        setting: Zone | None,
        machine: Zone,
        bookmark: Bookmark | None = None,
        awaited: Awaited | None = None,
    ) -> None:
        self.bookmark = bookmark or Bookmark()
        context = copy.copy(self.bookmark.context) or Context()
        self._lines = LineReader(OpenSnapshot(context, setting, machine, awaited))
        self._lines.number = self.bookmark.line
        self._offset = self.bookmark.offset  # of the first byte that no line has taken
        self._awaited = awaited
        self._partial = bytearray()
        self._held = b""  # the start of a record, which the fast path can take once it is whole
        self._overlong = False
        self._head = b""
        self._first_problem: str | None = None

    @property
    def recognised(self) -> bool:
        """Whether a known format was met even if it held no record, as an empty queue does not."""
        return self._lines.snapshot.recognised

    @property
    def zone(self) -> Zone:
        return self._lines.snapshot.zone

    @property
    def why_unread(self) -> str:
        """For a file of which nothing could be read: what it seems to be, and what to capture instead."""
        return self._first_problem or what_it_seems(self._head)

    def set_written_at(self, seconds: int) -> None:
        """When the file was last written. A date with no year is taken to be in the year before that."""
        self._lines.snapshot.written_at = seconds

    def feed(self, chunk: bytes) -> Iterator[Item]:
        self._head += chunk[: HEAD_BYTES - len(self._head)]
        return self._noting_problems(self._feed(chunk))

    def _noting_problems(self, items: Iterator[Item]) -> Iterator[Item]:
        for item in items:
            if isinstance(item, Problem) and item.fault != "doubtful":
                self._first_problem = self._first_problem or item.message
            yield item

    def _feed(self, chunk: bytes) -> Iterator[Item]:
        """A CR alone ends a line only before the file's first LF. Later, it is part of a user's text."""
        context = self.context
        if context.lines_end_in_cr or not self._offset:
            head, newline, rest = chunk.partition(b"\n")
            if context.lines_end_in_cr or _CR_ALONE.search(self._partial[-1:] + head):
                context.lines_end_in_cr = True
                if self._partial.endswith(b"\r"):
                    head, self._partial = bytes(self._partial) + head, bytearray()
                chunk = newline + rest
                yield from self._feed_lines(head.replace(b"\r", b"\n"))
                context.lines_end_in_cr = not newline
        yield from self._feed_lines(chunk)

    def _feed_lines(self, chunk: bytes, may_hold: bool = True) -> Iterator[Item]:
        was_held, chunk, self._held = bool(self._held), self._held + chunk, b""
        if self._overlong:
            skipped, newline, chunk = chunk.partition(b"\n")
            self._offset += len(skipped) + len(newline)
            self._lines.number += len(newline)
            self._overlong = not newline
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            first, *records = split_quickly(bytes(self._partial) + whole, RECORD_START)
            self._partial.clear()
            if was_held and records:
                records.insert(0, first.removeprefix(b"JobId="))
            else:
                yield from self._read_lines(first)
            if records:
                yield from self._read_records(records[:-1])
                if may_hold and len(records[-1]) + len(rest) < _MOST_HELD and self._can_wait(records[-1]):
                    self._held = b"JobId=%b\n%b" % (records[-1], rest)
                    return
                yield from self._read_lines(b"JobId=" + records[-1])
        self._partial += rest
        if len(self._partial) > (limit := self._line_limit(self._partial)):
            self._offset += len(self._partial)
            self._partial.clear()
            self._overlong = True
            yield from self._lines.refuse(f"a line is over {limit // MIB} MiB", self._lines.number + 1)

    def _can_wait(self, record: bytes) -> bool:
        """Whether it is the start of an ordinary record, so that reading it now would end nothing."""
        snapshot, match = self._lines.snapshot, _UNFINISHED_RECORD.fullmatch(record)
        is_steady = self._lines.block is None and snapshot.is_steady and not self.context.lines_end_in_cr
        return is_steady and match is not None and match[1] not in snapshot.ids

    @property
    def _is_in_json(self) -> bool:
        """Such a line can be very long, and gives nothing before its end."""
        return len(self._partial) > LINE_BYTES

    def _line_limit(self, line: bytes | bytearray) -> int:
        is_json = isinstance(self._lines.block, JsonBlock) or line[:1] in (b"[", b"{")
        return JSON_BYTES if is_json else LINE_BYTES

    def _read_lines(self, text: bytes) -> Iterator[Item]:
        lines = self._lines
        if isinstance(lines.block, JsonBlock) and lines.block.skip(text):
            self._offset += len(text) + 1
            lines.number += text.count(b"\n") + 1
            return
        pieces, position = text.split(b"\n"), 0
        while position < len(pieces):
            if lines.block and (taken := lines.block.absorb(pieces, position, lines.snapshot)):
                self._offset += sum(map(len, pieces[position : position + taken])) + taken
                lines.number += taken
                position += taken
                yield from lines.bound_block()
                if position == len(pieces):
                    return
            line, position = pieces[position], position + 1
            start, number = self._offset, lines.number
            self._offset += len(line) + 1
            lines.number += 1
            if len(line) > LINE_BYTES and len(line) > (limit := self._line_limit(line)):
                yield from lines.refuse(f"a line is over {limit // MIB} MiB", lines.number)
                continue
            ended = False
            for item in lines.read(line):
                ended |= isinstance(item, SnapshotEnd)
                yield item
            if lines.is_idle:
                self._mark(self._offset, lines.number)
            elif ended and lines.block and lines.block.line_number == lines.number:
                self._mark(start, number)

    def _mark(self, offset: int, line: int) -> None:
        self.bookmark = Bookmark(offset, line, copy.copy(self._lines.snapshot.context))

    def _read_records(self, records: list[bytes]) -> Iterator[Item]:
        """The fast path for stock records. Each piece runs from just after one "JobId=" to the next."""
        lines, snapshot = self._lines, self._lines.snapshot
        strike_out = None  # set while the snapshot is steady
        for record in records:
            if strike_out is None and self._awaited:
                yield from lines.close_block()
                ids, now = snapshot.ids, snapshot.context.time
                if now and snapshot.is_steady and len(ids) + len(records) < JOBS_PER_SNAPSHOT:
                    strike_out = self._awaited(now).pop
            job_id, size = record[: record.find(b" ")], len(record)
            if strike_out is None or job_id in ids or size > LINE_BYTES:
                strike_out = None
                yield from self._read_lines(b"JobId=" + record)
                continue
            mark = fingerprint(record)
            if strike_out(mark, None) is None:
                job = self._stock_job(record)
                if job is None:
                    strike_out, first_line = None, lines.number + 1
                    yield from self._read_lines(b"JobId=" + record)
                    if isinstance(lines.block, JobBlock) and lines.block.line_number == first_line:
                        lines.block.fingerprint = mark
                    continue
                yield snapshot.sight(job, mark)
            ids.add(job_id)
            self._offset += size + len(RECORD_START)
            lines.number += size - len(record.replace(b"\n", b"")) + 1  # twice as quick as count()

    def _stock_job(self, record: bytes) -> Job | None:
        snapshot, text = self._lines.snapshot, record.decode(errors="replace")
        try:
            stock = parse_stock(text, snapshot.zone, snapshot.date)
        except ValueError:
            return None
        if stock is None or not _STOCK_TAIL.fullmatch(text, stock[1]):
            return None
        # A script on the submit line may hold a date line, which the line-by-line reader must see.
        return None if "SubmitLine=" in text and _LONG_SUBMIT_LINE.search(text) else stock[0]

    def pause(self, quiet: bool) -> Iterator[Item]:
        """The end of the file, for now. Gives the last record early if more text could not change it.

        Such a record comes again once something follows it. `quiet`: the file has stopped growing.
        """
        return self._noting_problems(self._pause(quiet))

    def _pause(self, quiet: bool) -> Iterator[Item]:
        yield from self._feed_lines(b"", may_hold=False)
        if self._partial_line_is_final():
            yield from self._take_partial()
        before = self._lines.copy()
        candidates = [before]
        if self._partial and not self._is_in_json:
            after = self._with_partial()
            goes_on = after.block and before.block and after.block.line_number == before.block.line_number
            # A table's earlier rows do not wait for a last one that may never be finished.
            is_table = isinstance(after.block, SlurmTable) and not after.block.is_ready(quiet)
            candidates = [after] if goes_on and not is_table else [before, after]
        for lines in candidates:
            if lines.block and lines.block.is_ready(quiet):
                is_table = isinstance(lines.block, SlurmTable)
                for item in lines.close_block():
                    if isinstance(item, Sighting):
                        yield item
                    elif is_table and isinstance(item, Problem):  # it is counted when the table ends
                        yield Problem("doubtful", f"so far, {item.message}", item.line)

    def _partial_line_is_final(self) -> bool:
        ending = self._partial.rstrip()[-len(EMPTY_QUEUE) :]
        if ending == EMPTY_QUEUE.encode():
            return True
        if not ending.endswith((b"]", b"}")):
            return False
        text, block = self._partial.decode(errors="replace").lstrip("\ufeff"), self._lines.block
        if isinstance(block, JsonBlock):
            block = block.copy()
            return block.take(text) and block.is_closed
        line = text.strip()
        return JsonBlock.starts(line) and JsonBlock(0, line).is_closed

    def _take_partial(self) -> Iterator[Item]:
        line = bytes(self._partial)
        self._partial.clear()
        self._offset += len(line)
        self._lines.number += 1
        yield from self._lines.read(line, unterminated=True)
        self._lines.number -= 1  # its newline, if one comes, reads as an empty line
        if self._lines.is_idle:
            self._mark(self._offset, self._lines.number)

    @property
    def is_between_records(self) -> bool:
        """Whether the file could well end here."""
        lines = self._lines
        if self._is_in_json or self._held:
            return False
        if self._partial.strip():
            lines = self._with_partial()
        return lines.block is None or lines.block.is_ready(quiet=True)

    @property
    def context(self) -> Context:
        return self._lines.snapshot.context

    def _with_partial(self) -> LineReader:
        lines = self._lines.copy(with_ids=b"JobId" in self._partial)
        lines.number += 1
        for _ in lines.read(bytes(self._partial), unterminated=True):
            pass
        return lines

    def finish(self, ends_snapshot: bool = False) -> Iterator[Item]:
        """The end of the file, for good.

        Nothing in a dump says that it is all there, so its snapshot stays open unless the caller knows
        that the writer has moved on to another file.
        """
        return self._noting_problems(self._finish(ends_snapshot))

    def _finish(self, ends_snapshot: bool) -> Iterator[Item]:
        yield from self._feed_lines(b"", may_hold=False)
        if self._partial:
            yield from self._take_partial()
        block = self._lines.block
        if isinstance(block, JobBlock) and block.is_whole and not block.is_ready(quiet=True):
            self._lines.snapshot.context.broken = True
        yield from self._lines.close_block()
        if ends_snapshot:
            yield from self._lines.snapshot.end()
            self._mark(self._offset, self._lines.number)
