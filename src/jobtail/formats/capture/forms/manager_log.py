"""A line of a Work Queue or TaskVine manager's transaction log or performance log."""

from jobtail.formats.capture.context import Context
from jobtail.formats.capture.forms.base import Found
from jobtail.formats.cctools import logs


def read(line: str, context: Context, unterminated: bool) -> list[Found] | None:
    if (reading := logs.read_line(line, context.log_place, unterminated)) is None:
        return None
    context.log_place, found = reading
    return [] if found is None else [found]
