"""Writes committed events, and records that could not be read, to the daemon's log."""

from collections import Counter, defaultdict

import structlog

from jobtail.formats.items import Problem
from jobtail.model.changes import Changes
from jobtail.model.events import Event, JobEvent, NodeEvent
from jobtail.model.policy import Origin
from jobtail.words import events as wording

_LARGE_QUEUE = 100
_PROBLEMS_REMEMBERED = 10_000

log = structlog.get_logger()


class EventLog:
    """Each event gets a line, except that the first snapshot of a large queue gets one line in all."""

    def __init__(self, known_sources: set[str]) -> None:
        self._known_sources = known_sources
        self._first_sights: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._problems: dict[tuple[str, str, str], None] = {}

    def committed(self, changes: Changes, ends_collection: bool) -> None:
        if changes.events:
            self._write(changes.events)
        if ends_collection:
            sources = {event.source for event in changes.events if isinstance(event, JobEvent | NodeEvent)}
            for source in self._first_sights.keys() & (sources or self._first_sights.keys()):
                states = self._first_sights.pop(source)
                nodes = states.pop("nodes", 0)
                log.info(
                    "first_snapshot", source=source, jobs=states.total(), nodes=nodes, states=dict(states)
                )
            self._known_sources |= {event.source for event in changes.events if isinstance(event, JobEvent)}

    def _write(self, events: list[Event]) -> None:
        known = self._known_sources
        first_sights: list[JobEvent | NodeEvent] = [
            event
            for event in events
            if isinstance(event, JobEvent | NodeEvent) and event.previous is None and event.to
            if event.source not in known or isinstance(event, NodeEvent)
        ]
        if len(first_sights) > _LARGE_QUEUE or self._first_sights:
            for event in first_sights:
                state = str(event.to) if isinstance(event, JobEvent) else "nodes"
                self._first_sights[event.source][state] += event.count
            summarised = set(map(id, first_sights))
            events = [event for event in events if id(event) not in summarised]
        logger = log.bind()
        for fields in map(wording.as_stored, events):
            (logger.warning if wording.is_trouble(fields) else logger.info)(fields["kind"], **fields)

    def problem(self, origin: Origin, place: str, problem: Problem) -> None:
        """A bad record is repeated in every dump, so it is logged only the first time."""
        key = (origin.name, place.rpartition(":")[0], problem.message)
        if key not in self._problems:
            if len(self._problems) >= _PROBLEMS_REMEMBERED:
                del self._problems[next(iter(self._problems))]
            self._problems[key] = None
            log.warning(f"record_{problem.fault}", source=origin.name, place=place, cause=problem.message)
