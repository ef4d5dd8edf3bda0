"""The date lines that people put between dumps, in English or in numbers."""

import re
from datetime import datetime

from dateutil import parser
from msgspec import Struct

from jobtail.formats.zones import Zone, abbreviation_reading, is_abbreviation, offset_reading

_LONGEST_LINE = 200
_DECORATION = " \t#=-*[]<>|~_:.,\"'`"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6}"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE_START = re.compile(
    rf"(?<![\w/.:-])(?:{_WEEKDAY},? +(?=\d|{_MONTH} )|{_MONTH} +\d|\d\d?[ -]{_MONTH}[ ,-]"
    r"|\d{4}([-/.])\d\d?\1\d|(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)\d\d)",
    re.IGNORECASE | re.ASCII,
)
_WHOLE_DATE = re.compile(
    rf"{_WEEKDAY},? +(?:\d\d? +{_MONTH}|{_MONTH} +\d\d?)\b|\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d\S*$|[12]\d{{9}}$",
    re.IGNORECASE | re.ASCII,
)
_EPOCH = re.compile(r"(?:(?:captured|date|time|timestamp|snapshot|ts|t)[ :=]+)?@?([12]\d{9})(?:\.\d+)?", re.I)
# Forms made to be safe in file names: 20250311T145601, 2025-03-11_14-56-01.
_PACKED = re.compile(r"\b(20\d\d)-?(\d\d)-?(\d\d)[T_ -]?(\d\d)[-.]?(\d\d)[-.]?(\d\d)(?!\d)")
_CLOCK = re.compile(r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp]\.?[Mm]\b\.?)?")
_ZONE = re.compile(
    r" *(?:(?:UTC|GMT)?([+-])(\d\d?)(?::?(\d\d))?(?: +\(?[A-Z]{2,5}\)?)?|\(?([A-Z]{1,5})\b\)?)"
)
_UNSET = datetime.fromisoformat("1904-01-01")


class Stamp(Struct, frozen=True):
    """What a date line says. If it gives no time, `doubt` says why."""

    time: int | None
    zone: Zone | None = None
    doubt: str | None = None
    needs_zone: bool = False


def starts_with_date(line: str) -> bool:
    """A quick test for what `date` usually prints, for forms that would otherwise take any line."""
    return _WHOLE_DATE.match(line) is not None


def read_date_line(line: str, setting: Zone | None, machine: Zone, previous: int | None) -> Stamp | None:
    """The line's time, if it holds a date and nothing after it but decoration."""
    if len(line) > _LONGEST_LINE:
        return None
    line = line.strip(_DECORATION)
    if epoch := _EPOCH.fullmatch(line):
        return Stamp(int(epoch[1]))
    line = _PACKED.sub(r"\1-\2-\3 \4:\5:\6", line)
    start = _DATE_START.search(line)
    if not start or not (clock := _CLOCK.search(line, start.start())):
        return None
    if "=" in line[: start.start()] and not line.lower().startswith(("date=", "time=", "timestamp=")):
        return None
    zone = _ZONE.match(line, clock.end())
    if zone and zone[4] and not is_abbreviation(zone[4]):
        return None
    text = line[start.start() : clock.end()] + line[zone.end() if zone else clock.end() :]
    try:
        wall = parser.parse(
            text.replace("_", " "), default=_UNSET, ignoretz=True, dayfirst=start["mark"] == "."
        )
        if not 1971 <= wall.year < 9000:
            return None
        if start["mark"] in ("/", "-") and wall.day <= 12 and wall.day != wall.month:
            return Stamp(None, doubt=f"{text!r} could be day or month first; print dates with `date -Is`")
        if zone and zone[1]:
            east = int(zone[2]) * 3600 + int(zone[3] or 0) * 60
            return Stamp(*offset_reading(wall, -east if zone[1] == "-" else east))
    except (ValueError, OverflowError, ArithmeticError):
        return None
    if zone:
        return _in_abbreviated_zone(wall, zone[4], setting, machine)
    first, second = (setting or machine).readings(wall)
    # When summer time ends, an hour repeats. Take the reading that keeps the date lines in order.
    return Stamp(second if previous is not None and first < previous else first)


def _in_abbreviated_zone(wall: datetime, abbreviation: str, setting: Zone | None, machine: Zone) -> Stamp:
    for zone in filter(None, (setting, machine)):
        if (instant := zone.reading_called(wall, abbreviation)) is not None:
            return Stamp(instant, zone)
    if reading := abbreviation_reading(wall, abbreviation):
        return Stamp(*reading)
    if setting:
        return Stamp(setting.readings(wall)[0])
    return Stamp(
        None,
        doubt=f"the date line's zone, {abbreviation}, is ambiguous or unknown; set `timezone` on the "
        "source or pass --timezone, for example America/Chicago or Asia/Kolkata",
        needs_zone=True,
    )
