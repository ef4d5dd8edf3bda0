"""How often a job wrote to its log, from the times of day in the log's own lines.

A line may also hold a simulated time, or a time elapsed. So the times count only if the last of them is
when the file was last written.
"""

import re
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from jobtail.model.times import DAY, HOUR, MINUTE

_CLOCK = re.compile(r"(?<![\d:])([01]?\d|2[0-3]):([0-5]\d):([0-5]\d)(?![\d:])( PM| AM)?", re.ASCII)
_COLUMNS = 80  # a line's time is near its start
_LAST_LINES = 20  # one of them must have a time
_SLACK = 2 * MINUTE
_FEWEST_PAUSES = 5


class Rhythm(NamedTuple):
    """Pauses between lines, in seconds."""

    usual: int  # half of the time passed in pauses no longer than this, so a burst of lines counts as one
    longest: int


def rhythm(lines: Sequence[str], written_at: Collection[int], seconds: float) -> Rhythm | None:
    """Of the log's last `seconds`. `written_at` is the time of day of its last write, in some zones."""
    later = next((at for at in map(_time_of_day, reversed(lines[-_LAST_LINES:])) if at is not None), None)
    if later is None or all(abs(_between(later, at)) > _SLACK for at in written_at):
        return None
    pauses = []
    for at in map(_time_of_day, reversed(lines)):
        if at is None or -_SLACK <= (pause := _between(at, later)) <= 0:  # ranks write out of order
            continue
        seconds -= pause % DAY
        if seconds < -1:  # an earlier attempt wrote the rest
            break
        pauses.append(pause % DAY)
        later = at
    if len(pauses) < _FEWEST_PAUSES:
        return None
    pauses.sort()
    half = sum(pauses) / 2
    usual = next(pause for pause, total in zip(pauses, accumulate(pauses), strict=True) if total >= half)
    return Rhythm(usual, pauses[-1])


def _time_of_day(line: str) -> int | None:
    if not (clock := _CLOCK.search(line[:_COLUMNS])):
        return None
    hour = int(clock[1]) % 12 + 12 * (clock[4] == " PM") if clock[4] else int(clock[1])
    return hour * HOUR + int(clock[2]) * MINUTE + int(clock[3])


def _between(earlier: int, later: int) -> int:
    """The shorter way round the clock."""
    return (later - earlier + DAY // 2) % DAY - DAY // 2
