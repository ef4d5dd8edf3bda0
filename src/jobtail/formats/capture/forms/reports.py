"""Reports that give one record each: sdiag's, and MAQAO's topology page."""

import re
from collections.abc import Iterator

from jobtail.formats import maqao
from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.items import Problem
from jobtail.formats.slurm import sdiag
from jobtail.model import limits


class SchedulerReport(Block):
    """The report of `sdiag`."""

    what = "sdiag report"

    @staticmethod
    def starts(line: str) -> bool:
        return line.startswith(sdiag.FIRST_LINE)

    def take(self, line: str) -> bool:
        return sdiag.is_sdiag_line(line) and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        return any(line.startswith("Pending RPC") for line in self.lines) or (quiet and not self.unterminated)

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        yield sdiag.parse_sdiag("\n".join(self.lines), snapshot.date)


_CELL = re.compile(r"-?\d{1,9}(?:\.\d{1,9})?(?: E\d)?", re.ASCII)
_MARKDOWN_HEADER = re.compile(r"\| *+(?:ID *+\||:?--)")


class ProfileBlock(Block):
    """MAQAO's topology page."""

    limit = limits.REPLY_BYTES
    what = "topology page"
    _HEADER_LINES = 50

    @staticmethod
    def starts(line: str) -> bool:
        return line == maqao.TITLE or maqao.is_header(line) or line.startswith(("►Node ", "▼Node "))

    def take(self, line: str) -> bool:
        if line.startswith("|") and maqao.is_row(cells := line.strip("| ").replace("|", "\t")):  # Markdown
            return self.add(cells)
        if maqao.is_row(line):
            return self.add(line)
        if _CELL.fullmatch(line) and maqao.is_row(self.lines[-1]) and self.lines[-1].count("\t") < 20:
            self.lines[-1] += f"\t{line}"  # the page's source has a line for each cell
            return True
        if not line:
            return True
        if maqao.is_row(self.lines[-1]) or line == maqao.TITLE or line.startswith("JobId="):
            return False
        if line.startswith("|") and not _MARKDOWN_HEADER.match(line):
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

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        if any(map(maqao.is_row, self.lines)) or any(map(maqao.is_header, self.lines)):
            profile, doubt = maqao.parse_profile(self.lines, snapshot.date)
            if doubt:
                yield Problem("doubtful", doubt)
            yield profile
