"""The words for each cause of a job's end: one row for each cause, and one for each signal.

Advice that needs figures from other jobs, as on time and memory, is in api/why/resources.py.
"""

from typing import Final, NamedTuple

from jobtail.model.causes import exit_status, other_reading, shell_signal
from jobtail.model.records import Job
from jobtail.model.states import signal_name
from jobtail.words.labels import job_label


class _Words(NamedTuple):
    name: str  # for an event's line, a table or a link
    outcome: str  # follows "Job 7" or "3 tasks"; {was} and {its} agree with either
    meaning: str | None = None  # one more sentence, where the outcome needs one
    advice: str | None = None


_CAUSES: Final = {
    "cancelled_by_owner": _Words(
        "cancelled by its owner",
        "{was} cancelled by {its} owner",
        advice="If that was not meant, submit it again.",
    ),
    "cancelled_by_other": _Words("cancelled by someone else", "{was} cancelled by someone else"),
    "cancelled": _Words(
        "cancelled",
        "{was} cancelled",
        advice="If that was not meant, ask the cluster's administrators who cancelled it.",
    ),
    "dependency_failed": _Words("a dependency failed", "never ran, because of a dependency"),
    "time_limit": _Words("out of time", "ran out of time"),
    "deadline": _Words(
        "missed its deadline",
        "could not meet the deadline",
        advice="Submit it with a later --deadline, or a shorter --time.",
    ),
    "out_of_memory": _Words("out of memory", "ran out of memory"),
    "node_failure": _Words(
        "a node failed",
        "stopped because a node failed",
        advice="Submit it again as it is. With --requeue, Slurm does that by itself.",
    ),
    "preempted": _Words(
        "preempted",
        "had to make way for a more urgent job",
        "Slurm calls this preemption. It is no fault of the job.",
        "Submit it again. Save progress as it runs, so that the next attempt can go on from there.",
    ),
    "launch_failed": _Words(
        "could not be launched",
        "could not be started",
        "Its script never ran.",
        "Submit it again. If that fails too, tell the cluster's administrators.",
    ),
    "command_not_found": _Words(
        "command not found",
        "failed with exit code 127 (command not found)",
        "A shell ends with that code when it cannot find a command.",
        "Check the command's spelling, and that the script loads its module or environment.",
    ),
    "not_executable": _Words(
        "command not executable",
        "failed with exit code 126 (cannot run a file)",
        "A shell ends with that code when it finds a file but may not run it.",
        "Make the file executable with `chmod +x FILE`, and check that it is not a folder.",
    ),
    "signal": _Words(
        "killed by a signal", "{was} killed by {signal}", advice="Look in its log for what sent the signal."
    ),
    "step_failed": _Words(
        "a step failed",
        "finished, but with a failed step",
        "The script ended without an error, but a step (a command run with srun) did not.",
        "Check its results. Put `set -e` at the top of the script, so that it stops at an error.",
    ),
    "exit_status": _Words(
        "exited with an error",
        "failed with exit code {status}",
        "Any exit code but 0 is a program's way to report an error.",
        "Read the end of its log for the program's own message, fix that, and submit it again.",
    ),
    "requeued": _Words("requeued on request", "went back into the queue"),
    "rejected": _Words(
        "refused at submission",
        "{was} refused by Slurm at submission",
        "Nothing ran, so it has no log. sbatch, srun or salloc printed Slurm's reason at the time.",
        "Compare what it asks for with `sinfo -o '%P %l %c %m %G %f'`, and try it with `sbatch --test-only`.",
    ),
}
_STEP_LIMIT = (
    "The limit was that of a step (a command run with srun), and not the job's.",
    "Raise or remove the time limit on that srun line in the script. More time for the job will not help.",
)
# Where a step's end is the cause, the job's own state changes the words.
_IN_STATE: Final = {
    ("out_of_memory", "COMPLETED"): _Words("", "finished, but with a step that ran out of memory"),
    ("out_of_memory", "TIMEOUT"): _Words(
        "",
        "ran out of memory, and later out of time",
        "When one process is killed for memory, the others often wait for it until the time is up.",
    ),
    ("time_limit", "COMPLETED"): _Words("", "finished, but with a step that ran out of time", *_STEP_LIMIT),
    ("time_limit", "FAILED"): _Words("", "failed, because a step ran out of time", *_STEP_LIMIT),
    ("step_failed", "FAILED"): _Words(
        "",
        "failed in a step (a command run with srun)",
        "When one task (MPI rank) of a step fails, srun stops the others, and reports only that signal.",
        "Look in its log for the first task that failed, before the others were terminated.",
    ),
}
_SHELL_STATUSES = {126: "cannot run a file", 127: "command not found"}
# A batch job has no terminal to send these signals, while exit codes 1 to 3 are the commonest of all.
_RARE_STATUSES = (129, 130, 131)
NO_OUTPUT_FILE: Final = "0:53"  # the exit code of a job whose log Slurm could not open
_BUG = "Run it on a small input under a debugger (gdb or valgrind) to find the place."
# What each signal means, and what to do.
_SIGNALS = {
    "SIGSEGV": ("the program touched memory that is not its own (a segmentation fault)", _BUG),
    "SIGBUS": ("the program could not reach some memory or a mapped file", "Check for a full disk. " + _BUG),
    "SIGFPE": ("the program made an arithmetic error, such as dividing by zero", _BUG),
    "SIGABRT": ("the program stopped itself, usually after a failed check", "Read its last message."),
    "SIGILL": (
        "the program used an instruction that this node's CPU does not have",
        "Compile it again on that kind of node, or without -march=native.",
    ),
    "SIGKILL": (
        "something ended it by force. Slurm did not report that it ran out of memory",
        "Lack of memory is one possible reason, and a `kill -9` is another. Look in its log for a sign.",
    ),
    "SIGTERM": (
        "something asked it to stop",
        "Look for `kill`, `timeout` or `scancel --signal` in its script.",
    ),
    "SIGPIPE": ("it wrote to a program that had already ended", "Check the pipes (|) in its script."),
    "SIGXCPU": ("it passed a limit on CPU time", "Check `ulimit -t` inside the job."),
    "SIGXFSZ": ("it passed a limit on file size", "Check `ulimit -f` inside the job."),
}
# For the tasks of a Work Queue or TaskVine manager.
TASK_ADVICE: Final = {
    "input_missing": "Check that each input exists where the manager runs, before its task is submitted.",
    "output_missing": "Check that the command writes each declared output, under the declared name.",
    "out_of_memory": "Give the tasks that ran out of memory a higher limit.",
    "out_of_disk": "Give the tasks that ran out of disk space a higher limit.",
    "time_limit": "Give the tasks that ran out of time a higher limit.",
    "command_not_found": "Send the program with the task as an input, or install it where the workers run.",
    "not_executable": "Make the program executable (chmod +x) before it is sent.",
    "exit_status": "Print a failed task's `std_output` in the manager's program. It has the command's error, "
    "or the traceback of a PythonTask that raised.",
    "library_exit": "Tune `watch-library-logfiles` to 1, and read the library's output in library-logs/.",
    "worker_lost": "If workers end at their job's time limit, give them one that outlasts a task.",
}


def cause_name(cause: str | None) -> str:
    if cause is None:
        return "cause not known"
    return _CAUSES[cause].name if cause in _CAUSES else cause.replace("_", " ")


def _cause_of(job: Job) -> _Words | None:
    return _IN_STATE.get((job.cause or "", job.state)) or _CAUSES.get(job.cause or "")


def outcome(job: Job, of_tasks: bool = False) -> str:
    """How an attempt ended, to follow its label; or with `of_tasks`, to follow a count of several tasks."""
    was, its = ("were", "their") if of_tasks else ("was", "its")
    if job.state == "CANCELLED" and job.cancelled_by and job.cause != "dependency_failed":
        return f"{was} cancelled by {_canceller(job)}"
    if (cause := _cause_of(job)) is None:
        return "completed" if job.state == "COMPLETED" else f"ended as {job.state}"
    number, name = _signal(job)
    signal = f"signal {number} ({name})" if name else "a signal"
    status = " or ".join(str(code) for code in (exit_status(job), other_exit_status(job)) if code is not None)
    return cause.outcome.format(was=was, its=its, status=status, signal=signal)


def meaning(job: Job) -> str | None:
    if job.cause == "signal" and (signal := _signal(job)[1]) in _SIGNALS:
        return f"That signal means that {_SIGNALS[signal][0]}."
    if job.cause == "cancelled_by_other" and _canceller(job) == "root":
        return "That is an administrator, or Slurm itself, as when a node's set-up script fails."
    if job.cause is None and job.state != "COMPLETED":
        return "Nothing that jobtail has seen says why."
    return (cause := _cause_of(job)) and cause.meaning


def advice(job: Job) -> str | None:
    if job.cause == "signal" and (signal := _signal(job)[1]) in _SIGNALS:
        return _SIGNALS[signal][1]
    if job.cause == "cancelled" and job.cancelled_by:
        return f"If that was not you, ask {_canceller(job)} why."
    if job.cause == "cancelled_by_other":
        who = _canceller(job) if _canceller(job) not in (None, "root") else "the cluster's administrators"
        return f"Ask {who} why job {job_label(job)} was cancelled, before you submit it again."
    if job.cause == "launch_failed" and job.exit_code == NO_OUTPUT_FILE:
        return "Check that its log's folder exists (make it with mkdir), and that you may write there."
    return (cause := _cause_of(job)) and cause.advice


def other_exit_status(job: Job) -> int | None:
    """The second reading of its exit status, where that is worth a word."""
    other = other_reading(job)
    return other if job.cause == "exit_status" and other not in _RARE_STATUSES else None


def readings(job: Job) -> tuple[str, dict[str, str]] | None:
    """For an exit status that sacct may have cut to seven bits: what to say, and what a log would change.

    The sentence gives both readings. The table has the sentence that replaces it for each finding in the log,
    with "" for any other finding.
    """
    if (other := other_exit_status(job)) is None:
        return None
    status, name = exit_status(job), signal_name(f"0:{shell_signal(other)}")
    low, high = _SHELL_STATUSES.get(status), name and f"killed by signal {status}, {name}"
    both = (
        f"It exited with {status}{f' ({low})' if low else ''} or with {other}{f' ({high})' if high else ''}"
    )
    settled = {}
    if low:
        settled[""] = f"So its exit code was probably {other}, which sacct prints as {status}."
        for finding in ("command_not_found", "missing_library", "missing_file", "permission_denied"):
            settled[finding] = f"So its exit code was probably {status}."
    elif high:
        settled[""] = f"Its exit code was {status} or {other}, which sacct prints alike."
        for finding in ("out_of_memory", "cancelled") if name in ("SIGKILL", "SIGTERM") else ("crash",):
            settled[finding] = f"So it was {high} (exit code {other}, which sacct prints as {status})."
    return f"{both}. Only accounting reported it, and this Slurm's sacct prints both as {status}.", settled


def _signal(job: Job) -> tuple[int, str]:
    """The signal that ended it, or that the shell reported as 128 + N. Its name is empty if there is none."""
    for number in ((job.exit_code or "").partition(":")[2], shell_signal(exit_status(job))):
        if number and (name := signal_name(f"0:{number}")):
            return int(number), name
    return 0, ""


def _canceller(job: Job) -> str | None:
    """Accounting gives a uid, for which a capture may have no name."""
    who = "root" if job.cancelled_by == "0" else job.cancelled_by
    return f"the user with id {who}" if who and who.isdecimal() else who
