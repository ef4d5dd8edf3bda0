"""Things that span lines. Each knows which lines are its own, and when it has all that matter."""

import copy
import re
from collections.abc import Iterator
from typing import Any, Self

from jobtail.formats import maqao
from jobtail.formats.cctools import pages
from jobtail.formats.cctools.catalog_json import salvage, status_records
from jobtail.formats.items import Coverage, Problem
from jobtail.formats.json_text import decode_all, depth_after
from jobtail.formats.slurm.job_json import job_from_json, number
from jobtail.formats.slurm.job_text import is_key_line
from jobtail.formats.slurm.node_text import parse_node
from jobtail.model import limits
from jobtail.model.records import Manager, Record

Found = Record | Problem | Coverage

_MAY_BE_CUT = re.compile(r"ExitCode=\d*:?[1-9]?|JobState=\w*")
_HAS_REASON = re.compile(r"\sState=[A-Z_+*]{0,200}?(?:DOWN|DRAIN|FAIL)(?<!ED_DOWN)|\sReason=")
_ENDS_A_JOB = ("JobId=", "NodeName=", "PartitionName=", "StepId=", "Max", "Ave")
_JSON_START = re.compile(r'\[\s*(?:\{\s*(?:"|$)|\]|$)|\{\s*(?:"|$)')
_JSON_LINE = re.compile(r'["{}\[\],]|$|-?\d{1,30}(?:\.\d+)?,?$|(?:true|false|null),?$')


class Block:
    limit = limits.RECORD_BYTES
    what = "record"

    def __init__(self, line_number: int, first_line: str) -> None:
        self.line_number = line_number
        self.lines = [first_line]
        self.size = len(first_line)
        self.unterminated = False  # its last line has no newline yet, so may be half written

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin.lines = self.lines.copy()
        return twin

    def add(self, line: str) -> bool:
        self.lines.append(line)
        self.size += len(line) + 1
        return True

    def take(self, line: str) -> bool:
        """Add the line if it belongs here."""
        raise NotImplementedError

    def is_ready(self, quiet: bool) -> bool:
        """Whether to read it though nothing follows it. `quiet`: the file has stopped growing."""
        return quiet

    def read(self, now: int | None) -> Iterator[Found]:
        raise NotImplementedError


class SlurmBlock(Block):
    """Lines of Key=value. Neither indentation nor a blank line reliably ends them."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def has_blank_end(self) -> bool:
        return len(self.lines) > 2 and not self.lines[-1] and bool(self.lines[1]) and not self.unterminated

    def take(self, line: str) -> bool:
        if not line:
            return not self.lines[-1] or self.add(line)
        if line.startswith(_ENDS_A_JOB) or not is_key_line(line):
            return False
        return not self.has_blank_end and self.add(line)


class JobBlock(SlurmBlock):
    """The reader parses this one itself, as a job's meaning depends on the snapshot around it."""

    fingerprint: int | None = None
    may_be_nested = False  # in another job's text, whose remaining lines would then follow

    def take(self, line: str) -> bool:
        if self.may_be_nested and line.startswith(("WorkDir=", "StdErr=", "StdIn=", "StdOut=")):
            return self.add(line)
        return super().take(line)

    @property
    def is_whole(self) -> bool:
        """Every version prints Contiguous after the last field that a state change depends on."""
        return any("Contiguous=" in line for line in self.lines)

    @property
    def is_interrupted(self) -> bool:
        """Whether it stops in a user's own text, short of the lines that Slurm prints after that."""
        text = self.text
        if max(text.rfind("Command="), text.rfind("SubmitLine=")) > text.rfind("WorkDir="):
            return True
        comment = max(text.rfind("\nComment="), text.rfind(" Comment="))
        return comment > text.rfind("StdOut=") and "BatchFlag=1" in text and " JobName=" in text

    @property
    def is_tidy(self) -> bool:
        """Whole, with one ending. A record inside another job's text has that job's ending too."""
        text = self.text
        return self.is_whole and text.count("WorkDir=") == 1 and text.count("StdOut=") <= 1

    def is_cut(self, among_whole_records: bool) -> bool:
        if self.is_whole:
            return False
        if any("Priority=" in line for line in self.lines):  # nobody has picked lines out of it
            return among_whole_records or self.unterminated
        return self.unterminated and bool(_MAY_BE_CUT.fullmatch(self.lines[-1].rpartition(" ")[2]))

    def take_stray(self, line: str) -> bool:
        """A line that is nothing else, in mid-record, is the rest of a name or a path."""
        goes_on = bool(self.lines[-1]) and len(self.lines) < 100 and "WorkDir=" not in self.text
        return goes_on and "JobState=" not in self.lines[0] and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        text = self.text
        if not self.is_whole:
            return quiet and ("Priority=" not in text or self.has_blank_end)
        if self.has_blank_end or ("Contiguous=" in self.lines[0] and not self.unterminated):
            return True
        # Where TRES leaves GPUs out, the lines that count them come last of all.
        return "WorkDir=" in text and (quiet or "gres/gpu=" in text.partition("Contiguous=")[0])


class NodeBlock(SlurmBlock):
    def is_ready(self, quiet: bool) -> bool:
        one_line = " State=" in self.lines[0] and not self.unterminated
        # The reason comes last, after the power figures, and ends with who gave it and when.
        awaits_reason = _HAS_REASON.search(self.text) and not self.text.rstrip().endswith("]")
        return self.has_blank_end or one_line or (quiet and "Watts=" in self.text and not awaits_reason)

    def read(self, now: int | None) -> Iterator[Found]:
        if self.unterminated and self.lines[-1].rpartition(" ")[2].startswith("State="):
            raise ValueError("a node's record is cut short")
        yield parse_node(self.text, now)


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

    def read(self, now: int | None) -> Iterator[Found]:
        # A line or two of a job's own output can look like a key and a value.
        if len(self.fields) > 2 and (record := pages.page_record(self.fields, now)):
            yield record


class TableBlock(Block):
    limit = limits.REPLY_BYTES
    what = "status table"

    def take(self, line: str) -> bool:
        return pages.table_row(line, None) is not None and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        return quiet or not self.unterminated

    def read(self, now: int | None) -> Iterator[Found]:
        yield from filter(None, (pages.table_row(line, now) for line in self.lines[1:]))


class ProfileBlock(Block):
    limit = limits.REPLY_BYTES
    what = "topology page"
    _HEADER_LINES = 50

    def take(self, line: str) -> bool:
        if maqao.is_row(line):
            return self.add(line)
        if not line:
            return True
        if maqao.is_row(self.lines[-1]) or line == maqao.TITLE or line.startswith(("JobId=", "|")):
            return False
        return len(self.lines) < self._HEADER_LINES and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        if self.unterminated and not re.search(r"\.\d\d$", self.lines[-1]):
            return False
        try:
            profile, _ = maqao.parse_profile(self.lines, None)
        except ValueError:
            return False
        nodes = len({process.host for process in profile.processes})
        return nodes >= profile.header_nodes if profile.header_nodes else quiet

    def read(self, now: int | None) -> Iterator[Found]:
        if any(map(maqao.is_row, self.lines)) or any(map(maqao.is_header, self.lines)):
            profile, doubt = maqao.parse_profile(self.lines, now)
            if doubt:
                yield Problem("doubtful", doubt)
            yield profile


class JsonBlock(Block):
    """One document, from Slurm or from a catalog."""

    limit = limits.JSON_BYTES
    what = "JSON document"

    def __init__(self, line_number: int, first_line: str) -> None:
        super().__init__(line_number, first_line)
        self._depth = 0
        self._too_deep: ValueError | None = None
        self._follow(first_line)

    @staticmethod
    def starts(line: str) -> bool:
        return _JSON_START.match(line) is not None

    @property
    def is_closed(self) -> bool:
        return self._depth <= 0

    def _follow(self, line: str) -> None:
        if "{" in line or "}" in line or "[" in line or "]" in line:
            try:
                self._depth = depth_after(line, self._depth)
            except ValueError as error:
                self._too_deep = error

    def take(self, line: str) -> bool:
        if not _JSON_LINE.match(line):
            return False
        self._follow(line)
        return self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        return False

    def read(self, now: int | None) -> Iterator[Found]:
        text = "\n".join(self.lines)
        self.lines = []
        try:
            if self._too_deep:
                raise self._too_deep
            documents = list(decode_all(text))
        except ValueError as error:
            cause = error if self.is_closed or self._too_deep else "it is cut short"
            yield from (item for item in salvage(text, now) if not isinstance(item, Problem))
            raise ValueError(f"a JSON document cannot be read: {cause}") from None
        for document in documents:
            if isinstance(document, dict) and isinstance(document.get("jobs"), list):
                yield from _slurm_document(document, now)
            else:
                yield from _catalog_document(document, now)


def _slurm_document(document: dict[str, Any], now: int | None) -> Iterator[Found]:
    updated = number(document.get("last_update"))
    # With the controller down, Slurm exits 0 and prints an empty list with errors or with no time.
    if document.get("errors") or (not document["jobs"] and "last_update" in document and not updated):
        yield Coverage.FAILED
        return
    for fields in document["jobs"]:
        try:
            yield job_from_json(fields if isinstance(fields, dict) else {}, now or updated or None)
        except ValueError as error:
            yield Problem.of(error)
    meta = document.get("meta")
    command = meta.get("command") if isinstance(meta, dict) else None
    picks_jobs = isinstance(command, list) and any(re.match(r"\d|-j|--job", str(word)) for word in command)
    yield Coverage.PAGE if picks_jobs else Coverage.QUEUE


def _catalog_document(document: object, now: int | None) -> Iterator[Found]:
    found = list(status_records(document if isinstance(document, list) else [document], now))
    yield from found
    # A manager's own reply has no address, and says nothing of other managers.
    from_manager = any(isinstance(item, Manager) and item.address is None for item in found)
    if isinstance(document, list) and (found or not document) and not from_manager:
        yield Coverage.CATALOG
