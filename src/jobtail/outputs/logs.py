"""The daemon's log: readable on a terminal, JSON otherwise, and with priorities under journald."""

import logging
import os
import sys
from collections import Counter, defaultdict

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from jobtail.formats.items import Problem
from jobtail.model.changes import Changes
from jobtail.model.events import Event, JobEvent, NodeEvent
from jobtail.model.policy import Origin
from jobtail.model.text import printable
from jobtail.outputs import wording

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "exception": 3, "critical": 2}
_LARGE_QUEUE = 100
_PROBLEMS_REMEMBERED = 10_000
log = structlog.get_logger()


def _is_journal() -> bool:
    try:
        stream = os.fstat(sys.stderr.fileno())
    except (OSError, ValueError):
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"


def _for_people(_: WrappedLogger, __: str, entry: EventDict) -> EventDict:
    if "kind" in entry and "observed_at" in entry:
        return {
            "event": wording.headline(dict(entry)),
            "level": entry["level"],
            "timestamp": entry["timestamp"],
        }
    return {key: value if key == "exception" else printable(value) for key, value in entry.items()}


def configure(readable: bool | None = None) -> None:
    readable = sys.stderr.isatty() if readable is None else readable
    processors: list[Processor] = [structlog.processors.add_log_level, structlog.processors.format_exc_info]
    if readable:
        console = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty() and "NO_COLOR" not in os.environ,
            pad_level=False,
            exception_formatter=structlog.dev.plain_traceback,
        )
        processors += [structlog.processors.TimeStamper("%H:%M:%S", utc=False), _for_people, console]
    else:
        prefixes = (
            {level: f"<{priority}>" for level, priority in _PRIORITIES.items()} if _is_journal() else {}
        )
        processors.append(structlog.processors.TimeStamper("iso"))
        processors.append(lambda _, level, entry: prefixes.get(level, "") + wording.json_line(entry))
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    # Libraries would log bad requests at length, and addresses with the secrets in them.
    logging.disable(logging.CRITICAL)


class EventLog:
    """One line for each event, but one in all for the first sight of a large queue."""

    def __init__(self, known_sources: set[str]) -> None:
        self._past_first_turn = known_sources
        self._first_sights: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._problems: dict[tuple[str, str, str], None] = {}

    def committed(self, changes: Changes, is_last: bool) -> None:
        first_sights = Counter(event.source for event in changes.events if self._is_first_sight(event))
        logger = log.bind()
        for event in changes.events:
            is_large = first_sights[event.source] > _LARGE_QUEUE or event.source in self._first_sights
            if is_large and self._is_first_sight(event):
                state = str(event.to) if isinstance(event, JobEvent) else "nodes"
                self._first_sights[event.source][state] += event.count
            else:
                fields = wording.as_stored(event)
                (logger.warning if wording.is_trouble(fields) else logger.info)(event.kind, **fields)
        if is_last:
            sources = {event.source for event in changes.events if isinstance(event, JobEvent | NodeEvent)}
            for source in self._first_sights.keys() & (sources or self._first_sights.keys()):
                states = self._first_sights.pop(source)
                nodes = states.pop("nodes", 0)
                log.info(
                    "first_snapshot", source=source, jobs=states.total(), nodes=nodes, states=dict(states)
                )
            self._past_first_turn |= {event.source for event in changes.events if isinstance(event, JobEvent)}

    def _is_first_sight(self, event: Event) -> bool:
        if isinstance(event, NodeEvent):
            return event.previous is None
        is_new = isinstance(event, JobEvent) and event.kind == "job_state_changed" and event.previous is None
        return is_new and event.source not in self._past_first_turn

    def problem(self, origin: Origin, place: str, problem: Problem) -> None:
        """A bad record comes again in every dump. It is counted each time, and logged the first."""
        key = (origin.name, place.rpartition(":")[0], problem.message)
        if key not in self._problems:
            if len(self._problems) >= _PROBLEMS_REMEMBERED:
                del self._problems[next(iter(self._problems))]
            self._problems[key] = None
            log.warning(f"record_{problem.fault}", source=origin.name, place=place, cause=problem.message)
