"""The report of `seff`, which many sites append to a job's output."""

from collections.abc import Iterator

from jobtail.formats.capture.forms.accounts import accounted
from jobtail.formats.capture.forms.base import Block, Found
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.slurm import seff
from jobtail.model.attempts import AccountingRow

_OWN_LABELS = ("Cluster", "User/Group", "CPU Utilized", "CPU Efficiency")
_MOST_LINES = 30


class SeffReport(Block):
    what = "seff report"

    @staticmethod
    def starts(line: str) -> bool:
        return seff.FIRST_LINE.fullmatch(line) is not None

    def take(self, line: str) -> bool:
        return not line or (line.partition(": ")[0] in seff.LABELS and self.add(line))

    def take_stray(self, line: str) -> bool:
        """Sites add lines of their own, and Perl's warnings come in between."""
        has_ended = any(each.startswith("Memory Efficiency") for each in self.lines)
        return not has_ended and "=" not in line and len(self.lines) < _MOST_LINES and self.add(line)

    def is_ready(self, quiet: bool) -> bool:
        last = self.lines[-1]
        if last.startswith("Memory Efficiency"):
            return not self.unterminated or (quiet and last.endswith(("B", ")")))
        has_cores = any(line.startswith("Cores") for line in self.lines)
        return quiet and "State: PENDING" in self.lines and has_cores and not self.unterminated

    def read(self, snapshot: OpenSnapshot) -> Iterator[Found]:
        fields = {label: value.strip() for label, _, value in (line.partition(": ") for line in self.lines)}
        # Many job scripts print "Job ID:" too, and it then heads a page about that job.
        if "State" not in fields or fields.keys().isdisjoint(_OWN_LABELS):
            yield from snapshot.begin_page()
            return
        row = AccountingRow(seff.parse_seff(fields, snapshot.date))
        yield from accounted([[row]], snapshot, snapshot.cluster_for(fields.get("Cluster")))
