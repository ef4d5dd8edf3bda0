"""Hours, days and months in the local zone. A day on which the clocks change is not 24 hours long."""

from collections.abc import Iterator
from datetime import date, timedelta
from typing import Final, NamedTuple

from jobtail.model.times import HOUR, MINUTE, local_time, unix_time

UNITS: Final = ("hour", "day", "month")


class Period(NamedTuple):
    since: int
    before: int  # the first second that is not in it
    name: str = ""


def day_of(moment: int) -> date:
    return date.fromisoformat(local_time(moment)[:10])


def midnight(day: date) -> int:
    return unix_time(str(day))


def next_month(day: date) -> date:
    return (day.replace(day=1) + timedelta(31)).replace(day=1)


def divided(whole: Period, unit: str) -> Iterator[Period]:
    """Divide a period into hours, days or months.

    The first and the last may be cut short. An hour that the clocks repeat has one name for both.
    """
    since = whole.since
    while since < whole.before:
        text = local_time(since)
        if unit == "hour":
            name, before = f"{text[:13]}:00", since + HOUR - int(text[14:16]) * MINUTE - int(text[17:])
        elif unit == "day":
            name, before = text[:10], midnight(day_of(since) + timedelta(1))
        else:
            name, before = text[:7], midnight(next_month(day_of(since)))
        before = min(max(before, since + 1), whole.before)
        yield Period(since, before, name)
        since = before
