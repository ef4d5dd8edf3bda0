"""Time zones, for the times that Slurm prints without one."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache

from jobtail.model.times import DAY, LATEST, MINUTE

# A capture's date line is written just before the command runs.
_DATE_LINE_LEAD = MINUTE
_CACHED_HOURS = 4096
_QUARTER = 15 * MINUTE  # clocks change only at the start of one

# Each abbreviation's hours east of UTC, and a place whose daylight-saving rules go with it.
# CST and IST are absent: each names several zones.
_ABBREVIATIONS: dict[str, tuple[float, str]] = {
    name: (hours + daylight, place)
    for place, hours, names in (
        ("UTC", 0, ["UTC"]),
        ("UTC", 0, ["UT"]),
        ("UTC", 0, ["Z"]),
        ("Europe/London", 0, ["GMT", "BST"]),
        ("Europe/Lisbon", 0, ["WET", "WEST"]),
        ("Europe/Paris", 1, ["CET", "CEST"]),
        ("Europe/Paris", 1, ["MET", "MEST"]),
        ("Europe/Athens", 2, ["EET", "EEST"]),
        ("Europe/Moscow", 3, ["MSK"]),
        ("Africa/Lagos", 1, ["WAT"]),
        ("Africa/Maputo", 2, ["CAT"]),
        ("Africa/Johannesburg", 2, ["SAST"]),
        ("Africa/Nairobi", 3, ["EAT"]),
        ("Asia/Jerusalem", 3, ["IDT"]),
        ("Asia/Karachi", 5, ["PKT"]),
        ("Asia/Jakarta", 7, ["WIB"]),
        ("Asia/Hong_Kong", 8, ["HKT"]),
        ("Asia/Singapore", 8, ["SGT"]),
        ("Asia/Tokyo", 9, ["JST"]),
        ("Asia/Seoul", 9, ["KST"]),
        ("Australia/Perth", 8, ["AWST"]),
        ("Australia/Adelaide", 9.5, ["ACST", "ACDT"]),
        ("Australia/Sydney", 10, ["AEST", "AEDT"]),
        ("Pacific/Auckland", 12, ["NZST", "NZDT"]),
        ("America/Sao_Paulo", -3, ["BRT"]),
        ("America/St_Johns", -3.5, ["NST", "NDT"]),
        ("America/Halifax", -4, ["AST", "ADT"]),
        ("America/New_York", -5, ["EST", "EDT"]),
        ("America/Chicago", -5, ["CDT"]),
        ("America/Denver", -7, ["MST", "MDT"]),
        ("America/Los_Angeles", -8, ["PST", "PDT"]),
        ("America/Anchorage", -9, ["AKST", "AKDT"]),
        ("Pacific/Honolulu", -10, ["HST"]),
    )
    for daylight, name in enumerate(names)
}


class Zone:
    """Turns wall-clock times into Unix seconds. `name` is "" for the machine's own zone."""

    def __init__(self, rules: tzinfo, name: str = "") -> None:
        self.rules = rules
        self.name = name
        self._hours: dict[str, tuple[int, int]] = {}
        self._steps: dict[int, int] = {}  # by quarter of an hour: how far back its first pass was, or 0

    def readings(self, wall: datetime) -> tuple[int, int]:
        """The two instants that a wall time can mean. They differ only as the clocks change."""
        first, second = (int(wall.replace(tzinfo=self.rules, fold=fold).timestamp()) for fold in (0, 1))
        return first, max(first, second)

    def reading_called(self, wall: datetime, abbreviation: str) -> int | None:
        """The instant at which this zone's clocks show `wall` under that abbreviation, if they do."""
        for fold in (0, 1):
            moment = wall.replace(tzinfo=self.rules, fold=fold)
            if moment.tzname() == abbreviation:
                return int(moment.timestamp())
        return None

    def seconds(self, text: str, now: int | None) -> int:
        """Read "2025-03-11T14:56:28". In a repeated hour, take the latest reading that has passed."""
        hour = self._hours.get(text[:13])
        if hour is None:
            if len(self._hours) > _CACHED_HOURS:
                self._hours.clear()
            hour = self.readings(datetime.fromisoformat(text[:13]))
            if not 0 <= hour[0] < LATEST - 7200:
                raise ValueError(f"{text!r} is not a time that Slurm prints")
            self._hours[text[:13]] = hour
        into = int(text[14:16]) * 60 + int(text[17:19])
        return into + (hour[1] if now and hour[1] + into <= now + _DATE_LINE_LEAD else hour[0])

    def earlier_reading(self, instant: int) -> int | None:
        """For an instant in the second pass of a repeated hour, the same wall time in the first."""
        step = self._steps.get(quarter := instant // _QUARTER)
        if step is None:
            if len(self._steps) > _CACHED_HOURS:
                self._steps.clear()
            moment = datetime.fromtimestamp(min(instant, LATEST - DAY), self.rules)
            step = self._steps[quarter] = int(moment.timestamp() - moment.replace(fold=0).timestamp())
        return instant - step if step else None


@lru_cache(maxsize=64)
def named_zone(name: str) -> Zone:
    """A zone from an IANA name, or from its distance east of UTC in seconds, as "+7200"."""
    if name[:1] in ("+", "-"):
        return Zone(timezone(timedelta(seconds=int(name))), name)
    from zoneinfo import ZoneInfo

    return Zone(UTC if name == "UTC" else ZoneInfo(name), name)


def offset_reading(wall: datetime, east: int) -> tuple[int, Zone]:
    zone = named_zone(f"{east:+}")
    return zone.readings(wall)[0], zone


def is_abbreviation(word: str) -> bool:
    return word in _ABBREVIATIONS or (3 <= len(word) <= 5 and word.isupper() and word.endswith("T"))


def abbreviation_reading(wall: datetime, abbreviation: str) -> tuple[int, Zone] | None:
    """The instant and the zone that an abbreviation names, or None if it is ambiguous or unknown."""
    if abbreviation not in _ABBREVIATIONS:
        return None
    hours, place = _ABBREVIATIONS[abbreviation]
    instant, fixed = offset_reading(wall, int(hours * 3600))
    return instant, named_zone(place) if instant in named_zone(place).readings(wall) else fixed
