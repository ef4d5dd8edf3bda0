"""What scontrol's records have in common: lines of Key=value."""

from jobtail.formats.capture.forms.base import Block
from jobtail.formats.slurm.job_text import is_key_line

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
