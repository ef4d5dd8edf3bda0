"""Why a task failed, from the result and the exit code in a transaction log."""

from typing import NamedTuple

from jobtail.model.causes import shell_signal
from jobtail.model.states import signal_name


class Failure(NamedTuple):
    cause: str | None  # one of TASK_CAUSES
    evidence: str


# Work Queue and TaskVine spell some results differently.
_RESULTS = {
    spelling: Failure(cause, evidence)
    for spellings, cause, evidence in (
        ("INPUT_MISS INPUT_MISSING", "input_missing", "an input file is missing"),
        ("FIXED_LOCATION_MISSING", "input_missing", "no worker holds an input that must stay in place"),
        ("OUTPUT_MISS OUTPUT_MISSING", "output_missing", "an output file is missing"),
        ("STDOUT_MISS STDOUT_MISSING", "output_missing", "its standard output was cut short"),
        ("MAX_WALL_TIME", "time_limit", "it ran past its time limit"),
        ("END_TIME MAX_END_TIME", "deadline", "its deadline passed"),
        ("DISK_FULL DISK_ALLOC_FULL SANDBOX_EXHAUSTION", "out_of_disk", "it ran out of disk space"),
        ("FORSAKEN", "forsaken", "the worker gave it up"),
        ("MAX_RETRIES", "retry_limit", "it used up its retries"),
        ("MONITOR_ERROR RMONITOR_ERROR", "monitor_error", "the resource monitor gave no report"),
        ("OUTPUT_TRANSFER_ERROR", "transfer_error", "an output could not be fetched"),
        ("LIBRARY_EXIT", "library_exit", "the library exited"),
        ("MISSING_LIBRARY", "library_missing", "its library is not installed"),
    )
    for spelling in spellings.split()
}
_RESOURCES = {
    "memory": Failure("out_of_memory", "it ran out of memory"),
    "disk": Failure("out_of_disk", "it ran out of disk space"),
    "wall_time": _RESULTS["MAX_WALL_TIME"],
    "end": _RESULTS["END_TIME"],
}
_SHELL_CODES = {
    126: ("not_executable", "command not executable"),
    127: ("command_not_found", "command not found"),
}
# Crashes, kills and limits. The rest, such as a terminal's hang-up, seldom reach a task.
_LIKELY_SIGNALS = frozenset({4, 6, 7, 8, 9, 11, 13, 15, 24, 25})
_DEPARTURES_ON_REQUEST = ("EXPLICIT", "IDLE_OUT")

LIBRARY_GONE = Failure("library_exit", "its library exited")
UNEXPLAINED = Failure(None, "the log gives no reason")


def of_result(result: str, exit_status: int | None, exceeded: str | None) -> Failure | None:
    """The failure that a task's result shows, or None if it did not fail."""
    if result in ("CANCELLED", "CANCELED"):
        return None
    by_status = _of_exit_status(exit_status) if exit_status and exit_status > 0 else None
    if result == "SUCCESS":
        return by_status
    if result == "SIGNAL":
        return Failure("signal", f"killed by {_signal(exit_status) if by_status else 'a signal'}")
    if result == "RESOURCE_EXHAUSTION":
        return _of_limits(exceeded)
    failure = _RESULTS.get(result, Failure(None, f"its result was {result}"))
    if by_status and failure.cause == "output_missing":  # a command that fails seldom writes its outputs
        return Failure(by_status.cause, f"{by_status.evidence}, and {failure.evidence}")
    return failure


def of_departure(reason: str) -> Failure | None:
    """The failure of a task whose worker left. None if the manager released it, as it does on exit."""
    if reason in _DEPARTURES_ON_REQUEST:
        return None
    return Failure("worker_lost", f"its worker was {'dropped as slow' if reason == 'FAST_ABORT' else 'lost'}")


def _of_exit_status(status: int) -> Failure:
    if status in _SHELL_CODES:
        cause, words = _SHELL_CODES[status]
        return Failure(cause, f"exit {status}, {words}")
    if number := shell_signal(status):
        return Failure("signal", f"exit {status}, which is how a shell reports {_signal(number)}")
    # Today's workers log a signal's number as if it were the exit code.
    doubt = f", or {_signal(status)}" if status in _LIKELY_SIGNALS else ""
    return Failure("exit_status", f"exit {status}{doubt}")


def _of_limits(exceeded: str | None) -> Failure:
    if not exceeded:
        return Failure("resource_exhausted", "it went over a resource limit")
    broken = {limit.partition(" ")[0] for limit in exceeded.split(", ")}
    known = (failure for resource, failure in _RESOURCES.items() if resource in broken)
    cause, words = next(known, Failure("resource_exhausted", "it went over a limit"))
    return Failure(cause, f"{words} (limit: {exceeded})")


def _signal(number: int | None) -> str:
    name = signal_name(f"0:{number}")
    return f"signal {number} ({name})" if name else f"signal {number}"
