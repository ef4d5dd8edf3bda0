"""Times are whole Unix seconds inside jobtail, UTC text for programs, and local time for people."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

MINUTE, HOUR, DAY = 60, 3600, 86400
LATEST = 253_402_300_799  # the end of the year 9999

_UNITS = {"ms": 0.001, "s": 1, "m": MINUTE, "h": HOUR, "d": DAY, "w": 7 * DAY}
_TERM = r"(\d{1,12}(?:\.\d{1,9})?) ?(ms|s|m|h|d|w) ?"


_SECONDS = tuple(f"{second:02}Z" for second in range(MINUTE))


@lru_cache(maxsize=4096)
def _minute(minutes: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:", time.gmtime(minutes * MINUTE))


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
    """In this machine's zone, or $TZ, for people."""
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def unix_time(text: str) -> int:
    """The reverse of `iso`."""
    return int(datetime.fromisoformat(text).timestamp())


def parse_time(text: str, now: float) -> int:
    """A moment as people type it: an age, a day, a clock time, a date and time, or Unix seconds.

    With no zone, it means what it means where jobtail prints it. "2025-03-11T12:00" is UTC, as in JSON,
    and "2025-03-11 12:00" is local, as on a terminal.
    """
    word = text.strip().lower()
    try:
        today = datetime.fromtimestamp(now).date()  # noqa: DTZ006
        days = {"today": today, "yesterday": today - timedelta(1)}
        if word == "now":
            return int(now)
        if word.isdecimal() and len(word) == 10:
            return int(word)
        if word.endswith(tuple(_UNITS)):
            return max(0, int(now - parse_duration(word)))
        if re.fullmatch(r"\d\d?:\d\d(:\d\d)?", word):
            word = f"{today} {word.zfill(5 if word.count(':') == 1 else 8)}"
        moment = datetime.fromisoformat(str(days.get(word, word)).upper())
        if "t" in word and word not in days and not moment.tzinfo:
            moment = moment.replace(tzinfo=UTC)
        return min(max(0, int(moment.timestamp())), LATEST)
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            f"{text[:60]!r} is not a time; write an age such as 2h or 7d, a local time such as "
            "'2025-03-11 12:00' or yesterday, or UTC such as 2025-03-11T12:00Z"
        ) from None
