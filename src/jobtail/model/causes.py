"""Why an attempt ended, with the evidence for it.

The attempt's state is asked first, because Slurm gives one exit code, such as 0:15, for many kinds of end.
Its steps come next, and the exit code last. Where none of them says anything, the cause is unknown.

Before 25.11, sacct prints an exit status of 128 or more with 128 taken off. Such a status has two readings,
so it shows only that the job exited with an error.
"""

from collections.abc import Sequence
from typing import NamedTuple

from jobtail.model.attempts import Step
from jobtail.model.records import Job
from jobtail.model.states import REJECTED, signal_name

_CLEAN_EXIT = "0:0"
_CANNOT_OPEN_OUTPUT = 53  # the low bits of Slurm's I/O error number, printed where a signal would be
_OUT_OF_MEMORY = "0:125"
AFTER_LACK_OF_MEMORY = ", after a step had run out of memory"
_TERMINATED, _KILLED = "0:15", "0:9"
_SHELL_SIGNAL_BASE, _HIGHEST_SIGNAL = 128, 64
# Those that end a process by default. Higher numbers are programs' own statuses, as Intel Fortran's 174 is.
_FATAL_SIGNALS = frozenset({*range(1, 17), 24, 25, 26, 27, 29, 30, 31})
_BY_STATE = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "deadline",
    "OUT_OF_MEMORY": "out_of_memory",
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "PREEMPTED": "preempted",
}
_BY_EXIT_STATUS = {126: "not_executable", 127: "command_not_found"}


class Cause(NamedTuple):
    cause: str | None = None
    evidence: str | None = None


NO_CAUSE = Cause()


def find_cause(job: Job, steps: Sequence[Step] = ()) -> Cause:
    """The cause of an attempt's end, or of a wait that can never end."""
    if job.state == "TIMEOUT" and (found := _lack_of_memory(job, steps)):
        return found  # the other processes wait for the one that was killed
    if job.state in _BY_STATE:
        return Cause(_BY_STATE[job.state], f"Slurm ended it as {job.state}")
    if job.state == "CANCELLED":
        found, before = _cancellation(job), _lack_of_memory(job, steps)
        return Cause(found.cause, f"{found.evidence}{AFTER_LACK_OF_MEMORY}") if before else found
    if job.state == "REQUEUED":
        return _requeue(job, steps)
    if job.state == "FAILED":
        return _failure(job, steps)
    if job.state == "COMPLETED":
        return _failed_step(job, steps)
    return _dependency(job) if job.reason == "DependencyNeverSatisfied" else NO_CAUSE


def has_succeeded(job: Job) -> bool:
    """Slurm requeues a scrontab job after every run, so a good run ends as REQUEUED."""
    is_good_run = job.is_cron and job.state == "REQUEUED" and job.exit_code == _CLEAN_EXIT
    return job.state == "COMPLETED" or (is_good_run and job.cause != "requeued")


def is_launch_failure(reason: str | None) -> bool:
    """Does a waiting job's reason say that its last attempt could not be launched?"""
    return reason is not None and reason.lower().startswith(("launch_fail", "prolog_fail"))


def exit_status(job: Job) -> int:
    return int((job.exit_code or "0").partition(":")[0])


def other_reading(job: Job) -> int | None:
    """The higher status that the job's may stand for."""
    status = exit_status(job)
    return status + _SHELL_SIGNAL_BASE if job.exit_may_be_cut and 0 < status < _SHELL_SIGNAL_BASE else None


def whole_exit_code(printed: str | None, whole: str | None) -> str | None:
    """`whole`, if sacct would print it as `printed`. Otherwise `printed`."""
    status, _, signal = (printed or "").partition(":")
    return whole if signal == "0" and whole == f"{int(status) + _SHELL_SIGNAL_BASE}:0" else printed


def complete_exit_code(job: Job, whole: str | None) -> None:
    """Replace a status that sacct may have cut with `whole`, if the two agree."""
    if job.exit_may_be_cut and whole and whole_exit_code(job.exit_code, whole) == whole:
        job.exit_code, job.exit_may_be_cut = whole, False


def shell_signal(status: int) -> int | None:
    """A shell, like srun, exits with 128 + N when signal N has killed its command."""
    return status - _SHELL_SIGNAL_BASE if status - _SHELL_SIGNAL_BASE in _FATAL_SIGNALS else None


def _dependency(job: Job) -> Cause:
    return Cause("dependency_failed", f"its dependency {job.dependency or 'on another job'} can never be met")


def _cancellation(job: Job) -> Cause:
    if job.cancelled_by is None:
        if job.reason == "DependencyNeverSatisfied":
            return _dependency(job)
        return Cause("cancelled", "Slurm ended it as CANCELLED, and does not say by whom")
    who = "root" if job.cancelled_by == "0" else job.cancelled_by
    evidence = f"accounting says that {f'uid {who}' if who.isdecimal() else who} cancelled it"
    if job.user is None or job.canceller_may_be_owner:
        return Cause("cancelled", evidence)
    return Cause("cancelled_by_owner" if job.cancelled_by == job.user else "cancelled_by_other", evidence)


def _requeue(job: Job, steps: Sequence[Step]) -> Cause:
    if is_launch_failure(job.reason):
        return Cause("launch_failed", f"Slurm requeued it with the reason {job.reason}")
    if job.is_cron and job.exit_code not in (None, _CLEAN_EXIT):
        return _failure(job, steps)
    was_interrupted = any(step.name == "batch" and step.state == "CANCELLED" for step in steps)
    if job.is_cron and not was_interrupted:
        return _failed_step(job, steps)
    if job.exit_code in (None, _CLEAN_EXIT):
        return Cause("requeued", "accounting has the attempt as REQUEUED")
    return Cause("requeued", f"it was requeued after it ended with exit code {job.exit_code}")


def _failure(job: Job, steps: Sequence[Step]) -> Cause:
    if job.reason == "BadConstraints" and not (job.has_run or steps):
        return Cause(REJECTED, "Slurm ended it at once, and never gave it a node")
    if found := _step_at_limit(job, steps):
        return found
    if job.exit_code is None:
        return NO_CAUSE
    status, signal = map(int, job.exit_code.split(":"))
    if signal == _CANNOT_OPEN_OUTPUT:
        return Cause("launch_failed", "exit code 0:53 means that its output file could not be opened")
    if 0 < signal <= _HIGHEST_SIGNAL:
        return Cause("signal", f"it was killed by {_spell_signal(signal)}")
    if other_reading(job):
        return Cause("exit_status", f"it exited with status {status} or {other_reading(job)}")
    if status in _BY_EXIT_STATUS:
        return Cause(_BY_EXIT_STATUS[status], f"it exited with status {status}")
    if killer := shell_signal(status):
        return _stopped_tasks(job, steps, killer) or Cause(
            "signal", f"exit status {status} is how a shell says: killed by {_spell_signal(killer)}"
        )
    if job.reason == "JobLaunchFailure":
        return Cause("launch_failed", "Slurm gives the reason JobLaunchFailure")
    if status:
        return Cause("exit_status", f"it exited with status {status}")
    return _failed_step(job, steps)


def _stopped_tasks(job: Job, steps: Sequence[Step], signal: int) -> Cause | None:
    """When one task of a step fails, srun stops the others, and reports the signal that it sent."""
    code = f"0:{signal}"
    if steps:
        names = [step.name for step in _srun_steps(steps) if step.exit_code == code and step.tasks != 1]
        which = f"its step {names[-1]}" if names and code in (_TERMINATED, _KILLED) else None
    else:
        which = "a step" if job.derived_exit_code == code == _TERMINATED else None
    if which is None or job.cpus == 1:
        return None
    return Cause("step_failed", f"the tasks of {which} were stopped with {_spell_signal(signal)}")


def _lack_of_memory(job: Job, steps: Sequence[Step]) -> Cause | None:
    for step in steps:
        if step.state == "OUT_OF_MEMORY" or step.exit_code == _OUT_OF_MEMORY:
            return Cause("out_of_memory", f"its step {step.name} ran out of memory")
    if _OUT_OF_MEMORY in (job.exit_code, job.derived_exit_code):
        return Cause("out_of_memory", "exit code 0:125 is Slurm's mark for running out of memory")
    return None


def _step_at_limit(job: Job, steps: Sequence[Step]) -> Cause | None:
    for step in steps:
        if step.state in ("OUT_OF_MEMORY", "TIMEOUT", "NODE_FAIL"):
            return Cause(_BY_STATE[step.state], f"Slurm ended its step {step.name} as {step.state}")
    return _lack_of_memory(job, steps)


def _failed_step(job: Job, steps: Sequence[Step]) -> Cause:
    if found := _step_at_limit(job, steps):
        return found
    # A step that was still running at the job's end leaves a code in the derived one, but did not fail.
    harmless, doubt = {None, _CLEAN_EXIT, _TERMINATED}, None
    for step in _srun_steps(steps):
        if _ended_with_job(job, step):
            harmless.add(step.exit_code)
            if step.tasks != 1 and job.derived_exit_code != _CLEAN_EXIT:
                doubt = f"its step {step.name} was stopped: it ran in the background, or a task of it failed"
        elif step.exit_code not in (None, _CLEAN_EXIT):
            return Cause("step_failed", f"its step {step.name} ended with exit code {step.exit_code}")
        elif step.state == "FAILED":
            return Cause("step_failed", f"its step {step.name} ended as FAILED")
    if job.derived_exit_code not in harmless:
        return Cause("step_failed", f"one of its steps ended with exit code {job.derived_exit_code}")
    return Cause(None, doubt)


def _srun_steps(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.name not in ("batch", "extern", "interactive")]


def _ended_with_job(job: Job, step: Step) -> bool:
    """Slurm cancels a step in the background (`srun helper &`) when the script ends.

    A step of several tasks looks the same if one of them failed in the script's last second.
    """
    is_earlier = step.end_time and job.end_time and step.end_time < job.end_time - 1
    is_plain = step.exit_code == _TERMINATED or step.tasks == 1 or job.derived_exit_code == _CLEAN_EXIT
    return step.state == "CANCELLED" and not is_earlier and is_plain


def _spell_signal(number: int) -> str:
    name = signal_name(f"0:{number}")
    return f"signal {number} ({name})" if name else f"signal {number}"
