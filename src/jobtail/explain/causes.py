"""What each cause means, and what to do about it where that needs no figures."""

from jobtail.explain.words import label
from jobtail.model.records import Job
from jobtail.model.states import signal_name

# Each follows "it" or "3 tasks".
_OUTCOMES = {
    "cancelled_by_owner": "got cancelled by the owner",
    "cancelled_by_other": "got cancelled by someone else",
    "cancelled": "got cancelled",
    "dependency_failed": "never ran, because of a dependency",
    "time_limit": "ran out of time",
    "deadline": "could not meet the deadline",
    "out_of_memory": "ran out of memory",
    "node_failure": "stopped because a node failed",
    "preempted": "had to make way for a more urgent job",
    "launch_failed": "could not be started",
    "command_not_found": "failed with exit code 127 (command not found)",
    "not_executable": "failed with exit code 126 (cannot run a file)",
    "step_failed": "finished, but with a failed step",
    "requeued": "went back into the queue",
}
_BUG = "Run it on a small input under a debugger (gdb or valgrind) to find the place."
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
_ADVICE = {
    "cancelled_by_owner": "If that was not meant, submit it again.",
    "cancelled": "If that was not meant, ask the cluster's administrators who cancelled it.",
    "deadline": "Submit it with a later --deadline, or a shorter --time.",
    "node_failure": "Submit it again as it is. With --requeue, Slurm does that by itself.",
    "preempted": "Submit it again. With --requeue, Slurm does that by itself. Save progress as it runs.",
    "command_not_found": "Check the command's spelling, and that the script loads its module or environment.",
    "not_executable": "Make the file executable with `chmod +x FILE`, and check that it is not a folder.",
    "step_failed": "Check its results. Put `set -e` at the top of the script, so that it stops at an error.",
    "exit_status": "Read the end of its log for the program's own message, mend that, and submit it again.",
}


def _status(job: Job) -> int:
    status = (job.exit_code or "").partition(":")[0]
    return int(status) if status.isdecimal() else 0


def _signal(job: Job) -> tuple[int, str] | None:
    """The signal that ended it, or that the shell reported as 128 + N."""
    for number in ((job.exit_code or "").partition(":")[2], str(_status(job) - 128)):
        if name := signal_name(f"0:{number}"):
            return int(number), name
    return None


def _canceller(job: Job) -> str | None:
    """Accounting gives a uid, for which a capture may have no name."""
    who = "root" if job.cancelled_by == "0" else job.cancelled_by
    return f"the user with id {who}" if who and who.isdecimal() else who


def outcome(job: Job) -> str:
    """How an attempt ended, as a phrase that follows its subject."""
    if job.cause == "exit_status":
        return f"failed with exit code {_status(job)}"
    if job.cause == "signal":
        signal = _signal(job)
        return f"got killed by signal {signal[0]} ({signal[1]})" if signal else "got killed by a signal"
    if job.state == "CANCELLED" and job.cancelled_by and job.cause != "dependency_failed":
        return f"got cancelled by {_canceller(job)}"
    if job.state == "COMPLETED" and job.cause == "out_of_memory":
        return "finished, but with a step that ran out of memory"
    if job.cause:
        return _OUTCOMES.get(job.cause, f"ended as {job.state}")
    return "completed" if job.state == "COMPLETED" else f"ended as {job.state}"


def own_outcome(job: Job) -> str:
    """The same, of a single job."""
    return outcome(job).replace("got ", "was ", 1).replace("the owner", "its owner")


def meaning(job: Job) -> str | None:
    """One more sentence, where the outcome needs one."""
    if job.cause == "signal":
        signal = _signal(job)
        return (
            f"That signal means that {_SIGNALS[signal[1]][0]}." if signal and signal[1] in _SIGNALS else None
        )
    if job.cause == "cancelled_by_other" and _canceller(job) == "root":
        return "That is an administrator, or Slurm itself, as when a node's set-up script fails."
    return {
        "launch_failed": "Its script never ran.",
        "step_failed": "The script ended without an error, but a step (a command run with srun) did not.",
        "exit_status": "Any exit code but 0 is a program's way to report an error.",
        "command_not_found": "A shell ends with that code when it cannot find a command.",
        "not_executable": "A shell ends with that code when it finds a file but may not run it.",
        "preempted": "Slurm calls this preemption. It is no fault of the job.",
        None: None if job.state == "COMPLETED" else "Nothing that jobtail has seen says why.",
    }.get(job.cause)


def plain_advice(job: Job) -> str | None:
    if job.cause == "signal":
        signal = _signal(job)
        return _SIGNALS.get(signal[1] if signal else "", ("", "Look in its log for what sent the signal."))[1]
    if job.cause == "cancelled" and job.cancelled_by:
        return f"If that was not you, ask {_canceller(job)} why."
    if job.cause == "cancelled_by_other":
        who = _canceller(job) if _canceller(job) not in (None, "root") else "the cluster's administrators"
        return f"Ask {who} why job {label(job)} was cancelled, before you submit it again."
    if job.cause == "launch_failed":
        if job.exit_code == "0:53":
            return "Check that its log's folder exists (make it with mkdir), and that you may write there."
        return "Submit it again. If that fails too, tell the cluster's administrators."
    return _ADVICE.get(job.cause or "")
