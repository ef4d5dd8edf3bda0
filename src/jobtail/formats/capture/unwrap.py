"""Takes the margin off each line, and lets a time in the margin do the work of a date line."""

from collections.abc import Iterator

from jobtail.formats.capture import margins
from jobtail.formats.capture.forms import form_starting
from jobtail.formats.capture.forms.base import Block
from jobtail.formats.capture.forms.scontrol_job import JobBlock
from jobtail.formats.capture.markers import read_marker
from jobtail.formats.capture.snapshot import OpenSnapshot
from jobtail.formats.dates import starts_with_date
from jobtail.formats.items import Item

# The lines of one dump reach a logger closer together than this.
_SECONDS_BETWEEN_DUMPS = 5


def _begins_something(line: str) -> bool:
    line = margins.without_bold(line).strip()
    marker = read_marker(line)
    return form_starting(line) is not None or (
        marker is not None and marker.kind not in ("prompt", "banner", "other_table")
    )


def without_margin(line: str, snapshot: OpenSnapshot, block: Block | None) -> str | None:
    """The line as the program printed it, or None if another program logged it in between."""
    context, known = snapshot.context, snapshot.context.margin
    if known and (found := margins.split(line, known.kind)):
        margin, rest = found
        if margin.writer != known.writer and not (_begins_something(rest) or starts_with_date(rest)):
            return None
        context.margin = margin
        return rest
    # In mid-record, what looks like a margin is part of a user's text.
    if known or not isinstance(block, JobBlock) or block.has_blank_end:
        for margin, rest in margins.candidates(line):
            if _begins_something(rest) or (margin.time and starts_with_date(rest)):
                context.margin = margin
                return rest
    # A selection that starts at "JobId=" leaves the first line's quote mark behind.
    elif len(block.lines) == 1 and (found := margins.split(line, "quote")) and "UserId=" in found[1][:20]:
        context.margin = found[0]
        return found[1]
    if known and _begins_something(line):
        context.margin = None
    return line


def begins_dump(line: str, previous_time: str, snapshot: OpenSnapshot) -> bool:
    """Whether a line with a time in its margin is the first of a snapshot."""
    context = snapshot.context
    assert context.margin is not None
    has_time = context.dated or context.yearless_date is not None
    if (has_time and not snapshot.is_open and context.margin.time == previous_time) or not _begins_something(
        line
    ):
        return False
    if not has_time or snapshot.holds_job(line) or line in snapshot.headers:
        return True
    if context.margin.time == previous_time:
        return False
    before, now = (_any_year(text, snapshot) for text in (previous_time, context.margin.time))
    return before is not None and now is not None and abs(now - before) >= _SECONDS_BETWEEN_DUMPS


def _any_year(text: str, snapshot: OpenSnapshot) -> int | None:
    stamp = snapshot.read_date(text) or snapshot.read_date(f"{text} 2024")  # a year that has every day
    return stamp.time if stamp else None


def begin_at_margin(snapshot: OpenSnapshot) -> Iterator[Item]:
    assert snapshot.context.margin is not None
    text = snapshot.context.margin.time
    if stamp := snapshot.read_date(text):
        yield from snapshot.begin_dated(stamp)
    elif text[0].isalpha():
        yield from snapshot.begin_yearless(text)
