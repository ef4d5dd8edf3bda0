"""The two logs that a manager writes: transactions and performance.

Both are read a line at a time. Neither names its manager, and a line means little without what came
before it: the time at which the manager started, and the performance log's header. A LogPlace carries
those from line to line, and is stored with the file's position.
"""

from msgspec import Struct, structs

from jobtail.formats.cctools import performance_log, transaction_log
from jobtail.formats.items import Problem
from jobtail.model.records.managers import Manager, TaskExit, Transaction

_MANAGERS_PER_FILE = 64  # that write to it at the same time

Found = Manager | TaskExit | Transaction | Problem | None


class LogPlace(Struct, array_like=True, frozen=True):
    """It is stored by position: add a field at the end."""

    starts: dict[int, int] = {}  # for each process id, the microseconds of its latest START line
    columns: tuple[str, ...] = ()  # of the performance log
    first_row: int | None = None  # the microseconds of the first row under that header


def read_line(line: str, place: LogPlace | None, unterminated: bool = False) -> tuple[LogPlace, Found] | None:
    """None if the line belongs to neither log. `unterminated`: it may be half written."""
    if not line[:16].isdecimal() and not line.startswith(("#", "time")):
        return None
    place = place or LogPlace()
    if transaction_log.is_transaction(line):
        return _read_transaction(line, place, unterminated)
    if columns := performance_log.header_columns(line):
        return structs.replace(place, columns=columns, first_row=None), None
    if not performance_log.is_row(line):
        return None
    if not place.columns:
        return place, Problem("unreadable", "a row of a performance log has no header above it; keep line 1")
    try:
        manager = performance_log.read_row(line, place.columns, place.first_row)
    except ValueError as error:
        return place, None if unterminated else Problem.of(error)
    if place.first_row is None:
        place = structs.replace(place, first_row=manager.start_microseconds)
    return place, manager


def _read_transaction(line: str, place: LogPlace, unterminated: bool) -> tuple[LogPlace, Found]:
    if unterminated and not transaction_log.is_complete(line):
        cut = Problem("unreadable", "the last line has no line end, so its task's result may be cut")
        return place, cut if " DONE " in line else None
    record = transaction_log.read_transaction(line)
    if record is None:
        return place, None
    if isinstance(record, Transaction) and record.step == "start":
        others = [start for start in place.starts.items() if start[0] != record.manager_pid]
        starts = dict([*others[1 - _MANAGERS_PER_FILE :], (record.manager_pid, record.microseconds)])
        place = structs.replace(place, starts=starts)
    record.log_start = place.starts.get(record.manager_pid)
    return place, record
