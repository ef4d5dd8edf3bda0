"""Event filters as people type them, on the command line or in an address."""

from collections.abc import Iterable
from datetime import UTC, datetime

from jobtail.config.section import suggest
from jobtail.model.events import KINDS
from jobtail.model.times import iso, parse_duration
from jobtail.store import EventFilter


def event_filter(
    job: str | None, user: str | None, kinds: Iterable[str], since: str | None, now: float
) -> EventFilter:
    """Raises ValueError with the mend."""
    named = tuple(kind.strip() for text in kinds for kind in text.split(","))
    for kind in named:
        if kind not in KINDS:
            raise ValueError(f"{kind!r} is not a kind of event; {suggest(kind, KINDS)}")
    return EventFilter(job or None, user or None, named, iso(max(0, _moment(since, now))) if since else None)


def _moment(text: str, now: float) -> int:
    try:
        if text.isdecimal() and len(text) == 10:
            return int(text)
        if text[-1] in "smhdw":
            return int(now - parse_duration(text))
        moment = datetime.fromisoformat(text)
        return int((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
    except (ValueError, OverflowError):
        raise ValueError(
            f"{text!r} is not a time; write an age such as 2h, or UTC such as 2025-03-11T12:00"
        ) from None
