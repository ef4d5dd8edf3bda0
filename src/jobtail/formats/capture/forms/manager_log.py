"""A line of a Work Queue or TaskVine manager's log."""

from jobtail.formats.capture.context import Context
from jobtail.formats.capture.forms.base import Found
from jobtail.formats.cctools import pages


def read(line: str, context: Context, unterminated: bool) -> list[Found] | None:
    if not pages.is_transaction(line):
        return None
    task = pages.task_exit(line)
    return [task] if task and not (unterminated and line[-1].isdigit()) else []
