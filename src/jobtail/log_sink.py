"""Where the log's lines go. A reader that has stopped reading costs lines, and holds up nothing."""

import threading
from collections.abc import Callable
from contextlib import suppress

from prometheus_client import Counter

from jobtail.model.limits import MIB

_WAITING_BYTES = 16 * MIB  # about 25,000 events

DROPPED_LINES = Counter(
    "jobtail_log_lines_dropped", "Lines left out of the log, as it was not being read.", registry=None
)


class LogSink:
    """Any thread may add a line. One of its own calls `write`, which may block for ever.

    `describe_gap(count)` gives the line that stands in for lines that were dropped.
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
