"""Decides what each line of a capture is, and gathers lines into blocks."""

import copy
import re
from collections.abc import Generator, Iterator
from typing import Self

from jobtail.formats import maqao
from jobtail.formats.capture import markup
from jobtail.formats.capture.blocks import (
    Block,
    JobBlock,
    JsonBlock,
    NodeBlock,
    PageBlock,
    ProfileBlock,
    TableBlock,
)
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.cctools import pages
from jobtail.formats.cctools.status import KEYS
from jobtail.formats.dates import read_date_line
from jobtail.formats.items import Coverage, Item, Problem, SnapshotEnd
from jobtail.formats.slurm.usage_block import add_usage_line
from jobtail.model.limits import MIB
from jobtail.model.records import Job

EMPTY_QUEUE = "No jobs in the system"

_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_SLURM_ERROR = re.compile(r"slurm_load_\w{1,20} error|^(?:scontrol|squeue): (?:error|fatal)")
_ONE_JOB_BANNER = re.compile(r"\bjob(?: ?id)?:? (?:-\w{1,9} ){0,3}[#$\"]?(?:\d|SLURM|\{)", re.IGNORECASE)
_QUEUE_PROMPT = re.compile(r"\bscontrol\b.{0,40}\bshow\b.{0,20}\bjob")
_REST_OF_A_RECORD = ("UserId=", "WorkDir=", "StdErr=")


class LineReader:
    def __init__(self, snapshot: OpenSnapshot) -> None:
        self.snapshot = snapshot
        self.block: Block | None = None
        self.number = 0
        self.recognised = False
        self._html_key: str | None = None

    @property
    def is_idle(self) -> bool:
        """Whether all that it knows is in the snapshot's context."""
        return self.block is None and not self.snapshot.ids and self._html_key is None

    def copy(self, with_ids: bool = False) -> Self:
        """A large snapshot's ids are shared, unless the copy may meet another job."""
        twin = copy.copy(self)
        twin.block = self.block and self.block.copy()
        twin.snapshot = copy.copy(self.snapshot)
        twin.snapshot.context = copy.copy(self.snapshot.context)
        if with_ids:
            twin.snapshot.ids = self.snapshot.ids.copy()
        twin.snapshot.submissions = self.snapshot.submissions.copy()
        return twin

    def read(self, raw: bytes, unterminated: bool = False) -> Iterator[Item]:
        # Copy-and-truncate leaves NULs where the text was; joined files leave a BOM in the middle.
        text = raw.decode(errors="replace").lstrip("\0\ufeff")
        if isinstance(self.block, JsonBlock) and (yield from self._read_json(self.block, text.rstrip())):
            return
        line, context = text.strip(), self.snapshot.context
        if "\xa0" in line and " JobName=" not in line:  # copied from a web page; in a name, it is the user's
            line = line.replace("\xa0", " ")
        if unterminated and self.number == 1 and "\r" in line and not JsonBlock.starts(line):
            yield Problem(
                "unreadable", "its lines end in CR alone; save it with Unix or Windows line ends", 1
            )
            return
        if line[:1] == "\x1b":
            line = _TERMINAL_CODES.sub("", line).strip()
        if "<" in line and not context.html and markup.opens_page(line):
            context.html = True
        if not context.html or JsonBlock.starts(line):
            yield from self._read_text(line, unterminated)
        elif self._html_key is not None and (value := pages.html_value(line)) is not None:
            key, self._html_key = self._html_key, None
            yield from self._read_pairs([(key, value)] if key in KEYS and not unterminated else [])
        elif (cell := pages.html_key(line)) is not None:
            self._html_key = cell
        else:
            self._html_key = None
            for visible in markup.visible_lines(line):
                yield from self._read_text(visible, unterminated and not line.endswith(">"))
            if line.startswith("</table>") and isinstance(self.block, PageBlock | ProfileBlock):
                yield from self.close_block()
            context.html = not line.lower().endswith(("</html>", "</center>"))

    def _read_json(self, block: JsonBlock, text: str) -> Generator[Item, None, bool]:
        # Indentation is all that shows where a cut document gives way to the next one.
        next_document = text in ("[", "{") and text == block.lines[0] and block.lines[-1][-1:] not in "[,"
        taken = not next_document and block.take(text.lstrip())
        if not taken or block.is_closed or (text == "]" and block.lines[0] == "["):
            yield from self.close_block()
        else:
            yield from self._bound_block()
        return taken

    def _read_text(self, line: str, unterminated: bool) -> Iterator[Item]:
        if self.block and self.block.take(line):
            self.block.unterminated = unterminated
            yield from self._bound_block()
        elif line.startswith("JobId="):
            yield from self.close_block()
            yield from self.snapshot.open_job(line)
            self.block = JobBlock(self.number, line)
            self.block.may_be_nested = self.snapshot.context.suspect
            self.block.unterminated = unterminated
        elif (pairs := pages.page_pairs(line)) is not None and self._may_be_page(line):
            yield from self._read_pairs([] if unterminated and line[0] != "|" else pairs)
        elif block := self._block_starting(line):
            yield from self.close_block()
            if isinstance(block, JsonBlock):
                yield from self.snapshot.end()
            self.block = block
            block.unterminated = unterminated
            if isinstance(block, JsonBlock) and block.is_closed:
                yield from self.close_block()
        else:
            yield from self._read_single_line(line, unterminated)

    def _may_be_page(self, line: str) -> bool:
        return line[0] == "|" or not isinstance(self.block, JobBlock) or self.block.is_whole

    def _block_starting(self, line: str) -> Block | None:
        if line.startswith("NodeName="):
            return NodeBlock(self.number, line)
        if JsonBlock.starts(line):
            return JsonBlock(self.number, line)
        if pages.is_table_header(line):
            return TableBlock(self.number, line)
        if line == maqao.TITLE or maqao.is_header(line) or line.startswith(("►Node ", "▼Node ")):
            return ProfileBlock(self.number, line)
        return None

    def _read_pairs(self, pairs: list[tuple[str, str]]) -> Iterator[Item]:
        for key, value in pairs:
            if not (isinstance(self.block, PageBlock) and self.block.take_pair(key, value)):
                yield from self.close_block()
                self.block = PageBlock(self.number, [(key, value)])

    def _read_single_line(self, line: str, unterminated: bool) -> Iterator[Item]:
        snapshot, context = self.snapshot, self.snapshot.context
        if isinstance(self.block, PageBlock) and pages.is_other_pair(line):
            return
        stamp = read_date_line(line, snapshot.setting, snapshot.machine, context.time) if line else None
        is_error = _SLURM_ERROR.search(line, 0, 200) is not None
        is_prompt = len(line) < 200 and bool(_QUEUE_PROMPT.search(line))
        is_banner = len(line) < 200 and "=" not in line.strip("= ") and bool(_ONE_JOB_BANNER.search(line))
        is_marker = stamp or is_error or is_prompt or is_banner or line == EMPTY_QUEUE
        if not is_marker and isinstance(self.block, JobBlock) and self.block.take_stray(line):
            self.block.unterminated = unterminated
            return
        if is_marker and isinstance(self.block, JobBlock) and "JobState=" not in self.block.text:
            yield from self.close_block()
            context.suspect = True  # the marker may be part of that job's name
        yield from self.close_block()
        if stamp:
            yield from snapshot.begin_dated(stamp)
            if stamp.doubt and not stamp.needs_zone and context.date_lines == 1:
                yield Problem("doubtful", stamp.doubt, self.number)
        elif is_prompt or is_banner:
            yield from snapshot.end()
        elif line == EMPTY_QUEUE:
            self.recognised = True
            yield from snapshot.end()
            yield from snapshot.end(Coverage.QUEUE)
        elif is_error:
            context.broken = True
            if not snapshot.ids and "Invalid job id" not in line:
                yield from snapshot.end(Coverage.FAILED)
        elif usage := add_usage_line(context.usage, line):
            context.usage = usage
        elif pages.is_transaction(line):
            self.recognised = True
            if (task := pages.task_exit(line)) and not (unterminated and line[-1].isdigit()):
                yield snapshot.sight(task)
        elif line.startswith(_REST_OF_A_RECORD) and context.broken:
            if not snapshot.ids:  # so the date line that came between was a user's too
                context.time, context.dated, context.exact = None, False, False
            yield Problem("forged", "a record goes on after the lines that seemed to end it", self.number)
        context.page |= is_banner

    def _bound_block(self) -> Iterator[Item]:
        if (block := self.block) and block.size > block.limit:
            yield self.refuse(f"a {block.what} is over {block.limit // MIB} MiB", block.line_number)

    def refuse(self, message: str, line: int) -> Problem:
        self.block = None
        self.snapshot.context.broken = True
        return Problem("too_large", message, line)

    def close_block(self) -> Iterator[Item]:
        block, self.block = self.block, None
        snapshot = self.snapshot
        if isinstance(block, JobBlock):
            yield snapshot.read_job(block)
        elif block:
            yield from self._read_block(block)

    def _read_block(self, block: Block) -> Iterator[Item]:
        snapshot = self.snapshot
        faulty = False
        try:
            for found in block.read(snapshot.date):
                if isinstance(found, Problem):
                    faulty = True
                    yield Problem(found.fault, found.message, block.line_number)
                elif found is Coverage.CATALOG:
                    self.recognised = True
                    if not faulty:
                        yield SnapshotEnd(found, snapshot.context.time)
                elif isinstance(found, Coverage):
                    self.recognised |= found is not Coverage.FAILED
                    snapshot.context.broken = faulty
                    one_job = found is Coverage.QUEUE and len(snapshot.submissions) == 1
                    yield from snapshot.end(Coverage.ONE_JOB if one_job else found)
                else:
                    if isinstance(found, Job) and len(snapshot.submissions) < 2:
                        own_id = found.array.job_id if found.array else found.het_job_id or found.job_id
                        snapshot.submissions.add(own_id)
                    yield snapshot.sight(found)
        except ValueError as error:
            yield Problem.of(error, block.line_number)
