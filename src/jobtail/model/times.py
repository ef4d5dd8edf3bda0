"""Times are whole Unix seconds inside jobtail, UTC text for programs, and local time for people."""

import re
import time
from datetime import date, datetime, timedelta
from functools import lru_cache

MINUTE, HOUR, DAY = 60, 3600, 86400
LATEST = 253_402_300_799  # the end of the year 9999

_UNITS = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_TERM = r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|s|m|h|d|w) ?"

# The spellings of `sacct --starttime`.
_NAMED_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_NAMED_HOURS = {"midnight": 0, "elevenses": 11, "noon": 12, "fika": 15, "teatime": 16}
_FROM_NOW = r"now ?([+-]) ?(\d{1,12}) ?(?:(second|minute|hour|day|week)s?)?"
_DAY_AND_CLOCK = (
    rf"(?P<day>{'|'.join(_NAMED_DAYS)}|\d{{4}}-\d\d-\d\d?"
    r"|\d\d?([./])\d\d?(?:\2\d\d)?|\d{4}(?:\d\d)?)??(?:(?:^|[ t-])"
    rf"(?P<clock>{'|'.join(_NAMED_HOURS)}|\d\d?:\d\d(?::\d\d)?(?: ?[ap]m)?))?"
)

_SECONDS = tuple(f"{second:02}Z" for second in range(MINUTE))


@lru_cache(maxsize=4096)
def _minute(minutes: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:", time.gmtime(minutes * MINUTE))


@lru_cache(maxsize=256)  # the events of one poll share few times
def iso(seconds: int) -> str:
    return _minute(seconds // MINUTE) + _SECONDS[seconds % MINUTE]


def parse_duration(text: str) -> float:
    """Seconds in text such as "30s" or "1h30m"."""
    if not re.fullmatch(f"(?:{_TERM})+", text):
        raise ValueError(f'{text!r} is not a duration; write one like "30s", "10m" or "1h30m"')
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_TERM, text))


def brief_duration(seconds: float) -> str:
    """The two largest units, as in "2h05m"."""
    whole = int(seconds)
    if whole >= DAY:
        return f"{whole // DAY}d{whole % DAY // HOUR:02}h"
    if whole >= HOUR:
        return f"{whole // HOUR}h{whole % HOUR // MINUTE:02}m"
    return f"{whole // MINUTE}m{whole % MINUTE:02}s" if whole >= MINUTE else f"{whole}s"


def local_time(seconds: int) -> str:
    """A time for people to read, in this machine's zone or in $TZ."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def local_minute(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def unix_time(text: str) -> int:
    """The reverse of `iso`."""
    return int(datetime.fromisoformat(text).timestamp())


def parse_time(text: str, now: float, *, is_end: bool = False) -> int:
    """A moment as people type it: an age, anything that sacct takes, ISO 8601, or Unix seconds.

    With no zone it is local. A day alone is its first second, or its last if it ends a period.
    """
    try:
        return min(max(0, int(_moment(" ".join(text.lower().split()), now, is_end))), LATEST)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{text[:60]!r} is not a time; write an age such as 2h or now-7days, a local time such as "
            "2025-03-11T12:00 or yesterday, or UTC such as 2025-03-11T12:00Z"
        ) from None


def _moment(word: str, now: float, is_end: bool) -> float:
    if word == "now":
        return now
    if match := re.fullmatch(r"(\d{10})|uts(\d{7,12})", word):
        return int(match[1] or match[2])
    if match := re.fullmatch(_FROM_NOW, word):
        return now + int(match[1] + match[2]) * _UNITS[(match[3] or "second")[0]]
    if match := re.fullmatch(f"(?:now ?- ?)?((?:{_TERM})+)", word):
        return now - parse_duration(match[1])
    today = datetime.fromtimestamp(now).date()  # noqa: DTZ006
    if word and (match := re.fullmatch(_DAY_AND_CLOCK, word)):
        day = _day(match["day"] or "today", today)
        if match["clock"]:
            return datetime.fromisoformat(f"{day}T{_clock(match['clock'])}").timestamp()
    else:
        try:
            day = date.fromisoformat(word.upper())
        except ValueError:
            return datetime.fromisoformat(word.upper()).timestamp()
    # A day on which the clocks change is not 24 hours long, so its end is found from the next day's start.
    return unix_time(str(day + timedelta(1))) - 1 if is_end else unix_time(str(day))


def _day(word: str, today: date) -> date:
    if word in _NAMED_DAYS:
        return today + timedelta(_NAMED_DAYS[word])
    if "-" in word:
        return date(*map(int, word.split("-")))
    month, day, *year = map(int, re.findall(r"\d\d?", word))
    # As in sacct, a month that is still to come is last year's.
    return date(2000 + year[0] if year else today.year - (month > today.month), month, day)


def _clock(word: str) -> str:
    if word in _NAMED_HOURS:
        return f"{_NAMED_HOURS[word]:02}:00"
    hour, rest = word.rstrip(" apm").split(":", 1)
    if not word.endswith("m"):
        return f"{int(hour):02}:{rest}"
    if int(hour) > 12:
        raise ValueError(word)
    return f"{int(hour) % 12 + 12 * word.endswith('pm'):02}:{rest}"
