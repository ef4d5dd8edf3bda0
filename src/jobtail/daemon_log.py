"""The daemon's log: readable on a terminal, JSON otherwise, and with priorities under journald."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog
from prometheus_client import Counter
from structlog.typing import EventDict, Processor, WrappedLogger

from jobtail.model.limits import MIB
from jobtail.model.text import printable
from jobtail.model.times import iso
from jobtail.words import events as wording
from jobtail.words.rows import json_line

_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "exception": 3, "critical": 2}
_LAST_LINES_SECONDS = 1.0  # how long the exit waits for the log to be read
_WAITING_BYTES = 16 * MIB  # about 25,000 events

DROPPED_LINES = Counter(
    "jobtail_log_lines_dropped", "Lines left out of the log, as it was not being read.", registry=None
)


class LogSink:
    """Queues lines for a thread of its own to `write`, so that a blocked reader holds up nothing else.

    When the queue is full, lines are dropped. `describe_gap(count)` gives the line that says so.
    """

    def __init__(self, write: Callable[[bytearray], object], describe_gap: Callable[[int], str]) -> None:
        self._write, self._describe_gap = write, describe_gap
        self._changed = threading.Condition()
        self._waiting = bytearray()
        self._dropped = 0
        self._is_writing = False
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()

    def msg(self, line: str) -> None:
        with self._changed:
            if len(self._waiting) >= _WAITING_BYTES:
                self._dropped += 1
                DROPPED_LINES.inc()
            else:
                self._waiting += f"{line}\n".encode(errors="backslashreplace")
                self._changed.notify_all()

    info = warning = error = exception = msg

    def flush(self, seconds: float) -> None:
        """Wait, for so long at most, until every line is written."""
        with self._changed:
            self._changed.wait_for(lambda: not (self._waiting or self._is_writing), seconds)

    def _keep_writing(self) -> None:
        while True:
            with self._changed:
                self._is_writing = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._waiting)
                lines, dropped = self._waiting, self._dropped
                self._waiting, self._dropped, self._is_writing = bytearray(), 0, True
            if dropped:
                lines += f"{self._describe_gap(dropped)}\n".encode()
            with suppress(OSError):  # a closed terminal is no reason to stop
                self._write(lines)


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
