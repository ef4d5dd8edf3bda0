"""scontrol's records of jobs and nodes: lines of Key=value."""

import re
from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.markers import EMPTY_QUEUE
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.dates import starts_with_date
from jobtail.formats.items import ForgedError, Item
from jobtail.formats.slurm.job_text import is_key_line, parse_job, unread_time
from jobtail.formats.slurm.node_text import parse_node

_ENDS_A_RECORD = ("JobId=", "NodeName=", "PartitionName=", "StepId=", "Max", "Ave")


class ScontrolBlock(Block):
    """Neither indentation nor a blank line reliably ends a record."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def has_blank_end(self) -> bool:
        return len(self.lines) > 2 and not self.lines[-1] and bool(self.lines[1]) and not self.unterminated

    def take(self, line: str) -> bool:
        if not line:
            return not self.lines[-1] or self.add(line)
        if line.startswith(_ENDS_A_RECORD) or not is_key_line(line):
            return False
        return not self.has_blank_end and self.add(line)


_MAY_BE_CUT = re.compile(r"ExitCode=\d*:?[1-9]?|JobState=\w*")
_SUBMIT_LINE = re.compile(r"(?:^| )SubmitLine=")

_TERMINAL_WIDTHS = range(70, 400)


class JobBlock(ScontrolBlock):
    """A record of `scontrol show job`.

    Slurm escapes nothing, so a name or a comment can hold lines that look like anything. This block tells
    whether a record is whole, cut short or interrupted, and leaves out one that seems to be part of another.
    """

    fingerprint: int | None = None
    may_be_nested = False  # in another job's text, whose remaining lines would then follow

    _in_submit_line = False  # `sbatch --wrap` puts a whole script there
    _width = _last_width = 0  # of its first and last lines, while all are as wide as each other

    @staticmethod
    def starts(line: str) -> bool:
        return line.startswith("JobId=")

    def open(self, snapshot: OpenSnapshot) -> Iterator[Item]:
        yield from snapshot.open_job(self.lines[0])
        self.may_be_nested = snapshot.context.suspect
        first = self.lines[0]
        self._follow_submit_line(first)
        if " UserId=" in first and " Contiguous=" not in first and len(first) in _TERMINAL_WIDTHS:
            self._width = self._last_width = len(first)

    def add(self, line: str) -> bool:
        self._follow_submit_line(line)
        return super().add(line)

    def _follow_submit_line(self, line: str) -> None:
        if "WorkDir=" in line:
            self._in_submit_line = False
        elif "SubmitLine=" in line and _SUBMIT_LINE.search(line):
            self._in_submit_line = "Contiguous=" in line or self.is_whole

    def _take_folded(self, line: str) -> bool:
        """A terminal folds a one-line record at its own width, in mid-word. Put such a word together."""
        width, self._last_width = self._last_width, len(line)
        # A space at the fold is lost with the stripping, at either end of a line.
        if not (line and self._width - 2 <= width <= self._width + 1) or line.startswith("JobId="):
            self._width = 0
            return False
        if "=" in self.lines[-1].rpartition(" ")[2] and is_key_line(line):
            return self.add(line)
        piece, _, rest = line.partition(" ")
        self.lines[-1] += piece
        self.size += len(piece)
        self._follow_submit_line(self.lines[-1])
        return not rest or self.add(rest)

    def take(self, line: str) -> bool:
        if self._width and not starts_with_date(line) and self._take_folded(line):
            return True
        if self._in_submit_line:
            if line.startswith(("JobId=", "NodeName=", EMPTY_QUEUE)) or starts_with_date(line):
                return False
            if "WorkDir=" in line:
                return self.add(line[line.index("WorkDir=") :])
            self.size += len(line) + 1  # no field comes from the script
            return True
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
        """A line that is nothing else, in mid-record, is the rest of a name, a path or a comment."""
        goes_on = bool(self.lines[-1]) and len(self.lines) < 100
        goes_on = goes_on and ("WorkDir=" not in self.text or self.is_interrupted)
        return goes_on and "JobState=" not in self.lines[0] and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        text = self.text
        if not self.is_whole:
            return quiet and ("Priority=" not in text or self.has_blank_end)
        if self.has_blank_end or ("Contiguous=" in self.lines[0] and not self.unterminated):
            return True
        # Where TRES leaves GPUs out, the lines that count them come last of all.
        return "WorkDir=" in text and (quiet or "gres/gpu=" in text.partition("Contiguous=")[0])

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        context, head = snapshot.context, self.lines[0].split()[0]
        snapshot.require_zone(self.line_number)
        usage, context.usage = context.usage, None
        follows_interruption, is_whole = context.suspect, self.is_whole
        context.suspect = self.is_interrupted and (is_whole or follows_interruption)
        context.broken |= context.suspect
        try:
            if (follows_interruption and (context.suspect or not self.is_tidy)) or (
                snapshot.cut_id and "Name=" not in self.lines[0]
            ):
                raise ForgedError("a record begins inside another job's text")
            if snapshot.is_duplicate:
                raise ForgedError(f"{head[:30]} is in this snapshot twice")
            if self.is_cut(context.whole_records):
                raise ValueError(f"the record of {head[:30]} is cut short")
            job = parse_job(self.text, snapshot.zone, snapshot.date)
        except ValueError:
            context.broken = True
            snapshot.cut_id = head[6:].encode() if context.whole_records and not is_whole else None
            raise
        context.whole_records |= is_whole
        snapshot.cut_id = None
        job.usage = usage
        if job.submit_time is None and (is_whole or not self.unterminated):
            yield from snapshot.note_unread_time(unread_time(self.text))
        yield snapshot.sight(job, self.fingerprint if is_whole and not context.suspect else None)


_HAS_REASON = re.compile(r"\sState=[A-Z_+*]{0,200}?(?:DOWN|DRAIN|FAIL)(?<!ED_DOWN)|\sReason=")
# 24.05 and 24.11 print a blank line before these.
_LAST_LINES = ("Reason=", "Comment=", "Extra=", "InstanceId=", "InstanceType=", "ReservationName=")


class NodeBlock(ScontrolBlock):
    """A record of `scontrol show node`."""

    _blank_lines = 0  # at its end

    @staticmethod
    def starts(line: str) -> bool:
        return line.startswith("NodeName=")

    def take(self, line: str) -> bool:
        taken = self.add(line) if line.startswith(_LAST_LINES) else super().take(line)
        if taken:
            self._blank_lines = 0 if line else self._blank_lines + 1
        return taken

    def is_ready(self, quiet: bool) -> bool:
        if " State=" in self.lines[0] and not self.unterminated:
            return True
        # The reason comes last, after the power figures, and ends with who gave it and when.
        text = self.text
        if _HAS_REASON.search(text) and not text.rstrip().endswith("]"):
            return self.has_blank_end and ("Reason=" in text or self._blank_lines > 1)
        return self.has_blank_end or (quiet and "Watts=" in text)

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        if self.unterminated and self.lines[-1].rpartition(" ")[2].startswith("State="):
            raise ValueError("a node's record is cut short")
        yield parse_node(self.text, snapshot.date, snapshot.zone)
