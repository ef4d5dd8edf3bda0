"""A record of `scontrol show node`."""

import re
from collections.abc import Iterator

from jobtail.formats.capture.forms.base import Found
from jobtail.formats.capture.forms.scontrol import ScontrolBlock
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.slurm.node_text import parse_node

_HAS_REASON = re.compile(r"\sState=[A-Z_+*]{0,200}?(?:DOWN|DRAIN|FAIL)(?<!ED_DOWN)|\sReason=")
# 24.05 and 24.11 print a blank line before these.
_LAST_LINES = ("Reason=", "Comment=", "Extra=", "InstanceId=", "InstanceType=", "ReservationName=")


class NodeBlock(ScontrolBlock):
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
