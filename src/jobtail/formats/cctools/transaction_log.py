"""A manager's transaction log: a line for each step of each task, worker and the manager itself.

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

from jobtail.model.records.managers import TaskExit, Transaction

_LINE = re.compile(r"\d{16} +\d+ +[A-Z]+ |(?:# ?)?time ma[a-z]{4,5}[-_]pid ", re.ASCII)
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
_ENDS_WHOLE = re.compile(r"(?:\}|(?:MANAGER|MASTER) (?:\d{1,9} )?END(?: \d+)?)$")
_LONGEST_NAME = 256


def is_transaction(line: str) -> bool:
    return _LINE.match(line) is not None


def is_complete(line: str) -> bool:
    """Whether a line that has no newline yet could not read differently once it has one."""
    return _ENDS_WHOLE.search(line[-60:]) is not None


def read_transaction(line: str) -> TaskExit | Transaction | None:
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
