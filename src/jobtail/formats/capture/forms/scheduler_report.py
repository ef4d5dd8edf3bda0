"""The report of `sdiag`."""

from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.slurm import sdiag


class SchedulerReport(Block):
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
