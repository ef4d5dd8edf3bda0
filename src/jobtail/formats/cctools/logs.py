"""The two logs that a manager writes: transactions and performance.

Both are read a line at a time. Neither names its manager, and a line means little without the time at which
the manager started, or the performance log's header. A LogContext carries those from line to line, and is
stored with the file's position.

The performance log has a row of counters whenever they change. A row holds nearly what a catalog record
holds, so it is read as one, of a manager with no name. Its columns differ between versions.

The transaction log has a line for each step of each task, worker and the manager itself:

    Work Queue  TIME PID TASK 7 WAITING render FIRST_RESOURCES {...}
                TIME PID TASK 7 RUNNING 192.0.2.7:40112  FIRST_RESOURCES {...}
                TIME PID TASK 7 DONE OUTPUT_MISS  0  {limits broken} {measured}
                TIME PID WORKER worker-1f 192.0.2.7:40112  DISCONNECTION FAILURE
    TaskVine    TIME PID TASK 7 READY render FIRST_RESOURCES 1 {...}
                TIME PID TASK 7 RUNNING worker-1f  FIRST_RESOURCES {...}
                TIME PID TASK 7 RETRIEVED OUTPUT_MISSING  0  {limits broken} {measured}
                TIME PID TASK 7 DONE OUTPUT_MISSING  0
                TIME PID WORKER worker-1f CONNECTION 192.0.2.7:40112

The comments at the top of a log do not describe its lines correctly, so they are not used. Work Queue
before version 7.1 says MASTER for MANAGER, and logs no exit code.
"""

import re

from msgspec import Struct, structs

from jobtail.formats.cctools.status import read_figures
from jobtail.formats.items import Problem
from jobtail.model.records import Manager, TaskExit, Transaction

_MANAGERS_PER_FILE = 64  # that write to it at the same time

Found = Manager | TaskExit | Transaction | Problem | None

_HEADER = re.compile(r"(?:# ?)?(timestamp(?:[ \t]+\w{1,60}){8,200})", re.ASCII)
_ROW = re.compile(r"\d{16}(?:[ \t]+-?\d{1,20}){8}", re.ASCII)
# Columns that a catalog record has under another key.
_COLUMN_KEYS = {
    **{f"time_execute{part}": f"time_workers_execute{part}" for part in ("", "_good", "_exhaustion")},
    **{
        f"{column}_{resource}": f"{resource}_{key}"
        for column, key in (("total", "total"), ("committed", "inuse"), ("max", "largest"))
        for resource in ("cores", "memory", "disk")
    },
    "workers_blocked": "",  # a count here, and a list of hosts there
    "total_workers_connected": "workers_connected",
    "total_tasks_complete": "tasks_done",
}

_TRANSACTION = re.compile(r"\d{16} +\d+ +[A-Z]+ |(?:# ?)?time ma[a-z]{4,5}[-_]pid ", re.ASCII)
_HEAD = re.compile(
    r"(\d{16}) +(\d{1,9}) +(?:TASK +(\d{1,18}) +([A-Z_]{1,20})\b|(WORKER|MANAGER|MASTER|LIBRARY) ) *",
    re.ASCII,
)
_OUTCOME = re.compile(r"([A-Z_]{1,40})(?: +(-?\d{1,10})\b)?(?: +\{([^{}]{1,1000})\})?", re.ASCII)
_LIMIT = re.compile(r'"(\w{1,40})": ?\[? ?(\d[\d.e+]{0,20})(?:, ?"(\w{1,10})")?', re.ASCII)
# A category's name is the user's, and may hold spaces.
_WAITING = re.compile(r"(.{0,1000}?) (?:FIRST|MAX)_RESOURCES(?: +(\d{1,9})\b)?", re.ASCII)
_WORKER = re.compile(r"(\S{1,200}) +(?:(\S{1,200}) +)?(CONNECTION|DISCONNECTION)(?: +(\S{1,200}))?")
_MANAGER = re.compile(r"(\d{1,9} +)?(START|END)\b", re.ASCII)
_LIBRARY = re.compile(r"(\d{1,18}) +SENT\b", re.ASCII)
# A line that ends so cannot read differently once its newline has been written.
_ENDS_WHOLE = re.compile(r"(?:\}|(?:MANAGER|MASTER) (?:\d{1,9} )?END(?: \d+)?)$")
_LONGEST_NAME = 256


class LogContext(Struct, array_like=True, frozen=True):
    """What earlier lines have said. It is stored by position: add a field at the end."""

    starts: dict[int, int] = {}  # for each process id, the microseconds of its latest START line
    columns: tuple[str, ...] = ()  # of the performance log
    first_row: int | None = None  # the microseconds of the first row under that header


def read_line(
    line: str, context: LogContext | None, unterminated: bool = False
) -> tuple[LogContext, Found] | None:
    """Read a line, or give None if it belongs to neither log. An `unterminated` one may be half written."""
    if not line[:16].isdecimal() and not line.startswith(("#", "time")):
        return None
    context = context or LogContext()
    if _TRANSACTION.match(line):
        return _read_transaction(line, context, unterminated)
    if columns := _header_columns(line):
        return structs.replace(context, columns=columns, first_row=None), None
    if not _ROW.match(line):
        return None
    if not context.columns:
        return context, Problem(
            "unreadable", "a row of a performance log has no header above it; keep line 1"
        )
    try:
        manager = _read_row(line, context.columns, context.first_row)
    except ValueError as error:
        return context, None if unterminated else Problem.of(error)
    if context.first_row is None:
        context = structs.replace(context, first_row=manager.start_microseconds)
    return context, manager


def _read_transaction(line: str, context: LogContext, unterminated: bool) -> tuple[LogContext, Found]:
    if unterminated and not _ENDS_WHOLE.search(line[-60:]):
        cut = Problem("unreadable", "the last line has no line end, so its task's result may be cut")
        return context, cut if " DONE " in line else None
    record = _parse_transaction(line)
    if record is None:
        return context, None
    if isinstance(record, Transaction) and record.step == "start":
        others = [start for start in context.starts.items() if start[0] != record.manager_pid]
        starts = dict([*others[1 - _MANAGERS_PER_FILE :], (record.manager_pid, record.microseconds)])
        context = structs.replace(context, starts=starts)
    record.log_start = context.starts.get(record.manager_pid)
    return context, record


def _header_columns(line: str) -> tuple[str, ...]:
    """The columns of a performance log's header, or none if the line is not one."""
    match = _HEADER.fullmatch(line)
    columns = match[1].split() if match else []
    return tuple(_COLUMN_KEYS.get(name, name) for name in columns) if "tasks_waiting" in columns else ()


def _read_row(line: str, columns: tuple[str, ...], first_row: int | None) -> Manager:
    """The first row is written as the manager starts, so its time stands for the manager's start."""
    cells = line.split(None, len(columns))
    if len(cells) != len(columns):
        amount = "more" if len(cells) > len(columns) else "fewer"
        raise ValueError(f"a row of a performance log has {amount} cells than its header's {len(columns)}")
    microseconds = int(cells[0])
    manager = Manager.anonymous(
        "taskvine" if "workers_slow" in columns else "work_queue", first_row or microseconds
    )
    manager.own_clock, manager.captured_at = microseconds / 1e6, microseconds // 10**6
    manager.figures = read_figures(dict(zip(columns, cells, strict=True)))
    return manager


def _parse_transaction(line: str) -> TaskExit | Transaction | None:
    """None for the lines that say nothing of a task's fate, such as transfers."""
    head = _HEAD.match(line)
    if not head:
        return None
    microseconds, rest = int(head[1]), line[head.end() :]
    record = Transaction("start", int(head[2]), microseconds, microseconds // 10**6)
    if head[3]:
        record.task_id = int(head[3])
        return _task_line(record, head[4], rest)
    if head[5] == "WORKER":
        return _worker_line(record, rest)
    if head[5] == "LIBRARY":
        if not (library := _LIBRARY.match(rest)):
            return None
        record.step, record.task_id = "library", int(library[1])
        return record
    if not (manager := _MANAGER.match(rest)):
        return None
    record.step = "start" if manager[2] == "START" else "end"
    record.result = "taskvine" if manager[1] else "work_queue"
    return record


def _task_line(record: Transaction, state: str, rest: str) -> TaskExit | Transaction | None:
    if state in ("WAITING", "READY"):
        record.step = "waiting"
        if waiting := _WAITING.match(rest):
            record.category = waiting[1][:_LONGEST_NAME] or None
            record.attempt = int(waiting[2]) if waiting[2] else None
    elif state == "RUNNING":
        record.step, record.worker = "running", rest[:_LONGEST_NAME].partition(" ")[0] or None
    elif state in ("CANCELED", "CANCELLED"):
        record.step = "cancelled"
    elif state in ("RETRIEVED", "DONE") and (outcome := _OUTCOME.match(rest)):
        exceeded = _limits(outcome[3]) if outcome[3] and outcome[1] == "RESOURCE_EXHAUSTION" else None
        if state == "DONE":
            return TaskExit(
                manager_pid=record.manager_pid,
                task_id=record.task_id,
                result=outcome[1],
                exit_status=int(outcome[2]) if outcome[2] else None,
                microseconds=record.microseconds,
                captured_at=record.captured_at,
                exceeded=exceeded,
            )
        if outcome[1] == "SUCCESS":
            return None  # its DONE line follows, and says the same
        record.step, record.result, record.exceeded = "retrieved", outcome[1], exceeded
    else:
        return None
    return record


def _limits(text: str) -> str | None:
    return ", ".join(" ".join(filter(None, limit)) for limit in _LIMIT.findall(text)) or None


def _worker_line(record: Transaction, rest: str) -> Transaction | None:
    match = _WORKER.match(rest)
    # A status query and a port check are logged as workers too, but never get an id.
    if not match or match[1] == "(null)" or match[4] == "STATUS_WORKER":
        return None
    record.worker = match[2] or match[1]
    if match[3] == "CONNECTION":
        record.step, record.address = "connected", match[2] or match[4]
    else:
        record.step, record.result = "disconnected", match[4]
    return record
