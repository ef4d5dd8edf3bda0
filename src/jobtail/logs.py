"""The daemon's log: readable on a terminal, JSON otherwise, and with priorities under journald."""

import atexit
import logging
import os
import sys
import time
from collections import Counter, defaultdict

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from jobtail.formats.items import Problem
from jobtail.log_sink import LogSink
from jobtail.model.changes import Changes
from jobtail.model.events import Event, JobEvent, NodeEvent
from jobtail.model.policy import Origin
from jobtail.model.text import printable
from jobtail.model.times import iso
from jobtail.words import events as wording
from jobtail.words.json_lines import json_line

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "exception": 3, "critical": 2}
_LAST_LINES_SECONDS = 1.0  # how long the exit waits for the log to be read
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


def _write_to_stderr(lines: bytearray) -> None:
    """Not through sys.stderr, whose lock a blocked write would hold while Python exits."""
    with open(sys.stderr.fileno(), "wb", closefd=False) as stream:
        stream.write(lines)


def _as_json(prefixes: dict[str, str]) -> Processor:
    def render(_: WrappedLogger, level: str, entry: EventDict) -> str:
        entry["level"], entry["timestamp"] = "error" if level == "exception" else level, iso(int(time.time()))
        return prefixes.get(level, "") + json_line(entry)

    return render


def configure(readable: bool | None = None) -> None:
    readable = sys.stderr.isatty() if readable is None else readable
    processors: list[Processor] = [structlog.processors.format_exc_info]
    if readable:
        console = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty() and "NO_COLOR" not in os.environ,
            pad_level=False,
            exception_formatter=structlog.dev.plain_traceback,
        )
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
        processors += [structlog.processors.add_log_level, stamp, _for_people, console]
    else:
        priorities = _PRIORITIES if _is_journal() else {}
        processors.append(_as_json({level: f"<{priority}>" for level, priority in priorities.items()}))
    unwritten = structlog.wrap_logger(structlog.ReturnLogger(), processors)
    sink = LogSink(_write_to_stderr, lambda count: str(unwritten.warning("log_lines_dropped", count=count)))
    atexit.register(sink.flush, _LAST_LINES_SECONDS)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=lambda: sink,
    )
    # Libraries would log bad requests at length, and addresses with the secrets in them.
    logging.basicConfig(handlers=[logging.NullHandler()], level=logging.CRITICAL, force=True)


class EventLog:
    """One line for each event, but one in all for the first sight of a large queue."""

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
        """A bad record comes again in every dump. It is counted each time, and logged the first."""
        key = (origin.name, place.rpartition(":")[0], problem.message)
        if key not in self._problems:
            if len(self._problems) >= _PROBLEMS_REMEMBERED:
                del self._problems[next(iter(self._problems))]
            self._problems[key] = None
            log.warning(f"record_{problem.fault}", source=origin.name, place=place, cause=problem.message)
