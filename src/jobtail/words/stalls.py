"""What each stall of a job or a manager means, and what to do about it."""

from typing import Final, NamedTuple


class StallWords(NamedTuple):
    meaning: str
    advice: str | None = None  # {id} stands for the job's


_TELL = "Tell the cluster's administrators, and give them the job's id."
_LOOK = "Read its log. If it has hung, `scancel {id}` stops it from using up your allocation."
WHEN_SUSPENDED = "If a more urgent job paused it, it goes on by itself. Otherwise ask the administrators."
# A waiting job's own reason says what to do, so its stalls have no advice.
_STALLS: Final = {
    "dependency_never_satisfied": StallWords("it waits for something that cannot happen"),
    "pending_too_long": StallWords("it has been ready to start for a long time"),
    "held_after_failure": StallWords("Slurm put it on hold after an attempt that went wrong"),
    "stuck_completing": StallWords("it has ended, but Slurm cannot finish clearing up on its nodes", _TELL),
    "stuck_configuring": StallWords("it has its nodes, but they have not finished starting up", _TELL),
    "stuck_in_prolog": StallWords(
        "the cluster's set-up script (the prolog) has not finished, so it has not begun",
        _TELL,
    ),
    "suspended": StallWords("it is paused, and does no work", WHEN_SUSPENDED),
    "over_time_limit": StallWords("it is past its time limit, and Slurm has not stopped it", _TELL),
    "node_not_responding": StallWords(
        "a node that it runs on does not answer Slurm",
        "If the node stays silent, Slurm ends the job or runs it again. " + _TELL,
    ),
    "requeue_loop": StallWords(
        "it keeps going back into the queue",
        "`scontrol hold {id}` stops the loop while you look at how its attempts ended.",
    ),
    "no_progress": StallWords("it uses next to no CPU time", _LOOK),
    "idle_gpus": StallWords(
        "it holds GPUs, and uses none of them",
        "Read its log, and check that the program finds its GPUs. If it has hung or does not need them, "
        "`scancel {id}` frees them.",
    ),
    "no_io": StallWords("it reads and writes nothing", _LOOK),
    "no_output": StallWords("its log does not grow", _LOOK),
    # Of managers.
    "no_workers": StallWords("tasks wait, and no worker is connected"),
    "not_dispatching": StallWords(
        "tasks wait, but none is sent to its idle workers",
        "Compare the cores, memory, disk and features that tasks ask for with a worker's.",
    ),
    "churning": StallWords(
        "tasks are sent out again and again, and none finishes",
        "Check that workers outlive a task, and that no task brings its worker down.",
    ),
    "no_completions": StallWords(
        "tasks are on its workers, but none has finished",
        "Look at a running task on its worker; `work_queue_status -T HOST PORT` lists them.",
    ),
}


_END_SESSION = "If you have finished with it, leave its shell or run `scancel {id}`, so that others can run."
_OF_SESSIONS: Final = {
    "no_progress": StallWords("it is an interactive session in which nothing runs", _END_SESSION),
    "idle_gpus": StallWords(
        "it is an interactive session that holds GPUs, and uses none of them", _END_SESSION
    ),
}


def stall_words(reason: str, is_interactive: bool | None = None) -> StallWords:
    if is_interactive and reason in _OF_SESSIONS:
        return _OF_SESSIONS[reason]
    return _STALLS.get(reason) or StallWords(reason.replace("_", " "))
