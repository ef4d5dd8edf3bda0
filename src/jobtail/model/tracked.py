"""What is remembered about a job. It is stored, by position: add a field at the end."""

from typing import Final

from msgspec import Struct

from jobtail.model.records import Job

NEVER = 2**62
IDLE_STALLS: Final = ("idle_gpus", "no_progress")


class StallTimer(Struct, array_like=True, gc=False):
    """A condition that is a stall, or will be if it lasts."""

    reason: str
    since: int
    announced: bool = False
    readings: tuple[int, ...] = ()  # the counters that have stayed flat
    witness: str | None = None  # what else has seen the job idle: "usage", "sstat" or "load"
    seen_at: int = 0  # when it last did

    @property
    def is_measured(self) -> bool:
        """Such a timer is started and ended by measurements, and not by the job's record."""
        return bool(self.readings or self.witness)


class OpenEnd(Struct, array_like=True, gc=False):
    """A requeue that has had its event, and is not counted until accounting says how the attempt ended."""

    number: int
    job: Job  # the little that the queue showed of the attempt


class TrackedJob(Struct, array_like=True, gc=False):
    """A job, one array task, or a range of tasks that have so far shared every state."""

    key: str
    job: Job  # its last record outside a phase
    state: str | None  # the last one announced; None if it has been seen only in a phase
    observed_at: int
    listers: tuple[str, ...] = ()  # empty once it has left every queue
    state_lister: str = ""  # the lister that gave `state`
    phase: str | None = None
    due: int = NEVER  # from this time, even an unchanged record could mean a stall
    timers: tuple[StallTimer, ...] = ()
    requeues: tuple[int, ...] = ()
    waiting_since: int = 0  # its wait counts from here at the earliest, whatever EligibleTime says
    clock_steps: int = 0  # seconds by which the clock has jumped ahead in its lifetime
    vanished: bool = False
    missing_since: int | None = None  # it has left the queue, and accounting has yet to answer
    # Slurm recycles ids, so this tells the jobs of one id apart. It is the submit time with which the job,
    # or its array, was first seen: the same for all tasks of an array, and kept through requeues.
    incarnation: int = 0
    open_ends: tuple[OpenEnd, ...] = ()
    # The last attempt that accounting has fully reported, and its submit time, which is its key there.
    accounted_number: int = 0
    accounted_submit_time: int = 0
    is_end_presumed: bool = False  # its end was inferred, so a row of its own overrules it
    # The end of a record that has lost its task list. It is this job's, unless one of its own turns up.
    presumed_end: Job | None = None
    near_limits: tuple[str, ...] = ()  # those announced in this attempt: "time", "memory"

    def timer(self, reason: str) -> StallTimer | None:
        return next((timer for timer in self.timers if timer.reason == reason), None)

    @property
    def attempt_number(self) -> int:
        return self.job.attempt_number

    @property
    def count(self) -> int:
        return self.job.task_count

    @property
    def public_id(self) -> str:
        return self.job.public_id

    @property
    def idle_stalls(self) -> list[StallTimer]:
        """Its announced stalls for idleness, the one about its GPUs first."""
        timers = map(self.timer, IDLE_STALLS)
        return [timer for timer in timers if timer and timer.announced]
