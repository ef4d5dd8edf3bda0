"""What each stall means, and what to do about it."""

from jobtail.explain.explanation import Explanation
from jobtail.explain.words import command_id, when
from jobtail.model.records import Job

_TELL = "Tell the cluster's administrators, and give them the job's id."
_LOOK = "Read its log. If it has hung, `scancel {id}` stops it from using up your allocation."
WHEN_SUSPENDED = "If a more urgent job paused it, it goes on by itself. Otherwise ask the administrators."
# A waiting job's own reason says what to do, so its stalls have no advice.
_STALLS = {
    "dependency_never_satisfied": ("it waits for something that cannot happen", None),
    "pending_too_long": ("it has been ready to start for a long time", None),
    "held_after_failure": (
        "Slurm put it on hold after an attempt that went wrong",
        "Mend what went wrong. Then `scontrol release {id}` lets it run again.",
    ),
    "stuck_completing": ("it has ended, but Slurm cannot finish clearing up on its nodes", _TELL),
    "stuck_configuring": ("it has its nodes, but they have not finished starting up", _TELL),
    "stuck_in_prolog": (
        "the cluster's set-up script (the prolog) has not finished, so it has not begun",
        _TELL,
    ),
    "suspended": ("it is paused, and does no work", WHEN_SUSPENDED),
    "over_time_limit": ("it is past its time limit, and Slurm has not stopped it", _TELL),
    "node_not_responding": (
        "a node that it runs on does not answer Slurm",
        "If the node stays silent, Slurm ends the job or runs it again. " + _TELL,
    ),
    "requeue_loop": (
        "it keeps going back into the queue",
        "`scontrol hold {id}` stops the loop while you look at how its attempts ended.",
    ),
    "no_progress": ("it uses no CPU time, and reads and writes next to nothing", _LOOK),
    "no_io": ("it reads and writes nothing", _LOOK),
    "no_output": ("its log does not grow", _LOOK),
}


def say_stall(told: Explanation, job: Job, reason: str, since: int, now: int, subject: str = "It") -> None:
    what, advice = _STALLS.get(reason, (reason.replace("_", " "), None))
    told.say(f"{subject} has been stalled since {when(since, now).removeprefix('on ')}: {what}.")
    told.advise(advice and advice.format(id=command_id(job)))
