"""An attempt is one try at a job. A job that is requeued has several, and each has its own end."""

from typing import Final, TypeAlias

from msgspec import Struct

from jobtail.model.records import Job

# A closed list, so it is safe as a label. A clean completion has no cause, and nor has an unknown end.
CAUSES: Final = (
    "cancelled_by_owner",
    "cancelled_by_other",
    "cancelled",
    "dependency_failed",
    "time_limit",
    "deadline",
    "out_of_memory",
    "node_failure",
    "preempted",
    "launch_failed",
    "command_not_found",
    "not_executable",
    "signal",
    "step_failed",
    "exit_status",
    "requeued",
    "rejected",
)


class Attempt(Struct, gc=False):
    """An attempt that has ended. Its first four fields are its key."""

    cluster: str
    key: str  # its TrackedJob's
    incarnation: int
    number: int  # from 1
    # As it was at that end. Its state is the attempt's own, such as NODE_FAIL for one that was run again.
    # An array part with several tasks stands for one attempt of each.
    job: Job
    succeeded: bool  # it COMPLETED, or it is a good run of a scrontab job, which ends as REQUEUED


class Step(Struct, frozen=True, gc=False):
    """One step of an attempt, as accounting has it."""

    name: str  # "batch", "extern", or srun's number
    state: str
    exit_code: str | None = None
    cpu_seconds: float | None = None
    memory_bytes: int | None = None
    tasks: int | None = None
    end_time: int | None = None
    gpu_peak: int | None = None  # in percent, summed over its tasks


class AccountingRow(Struct, gc=False):
    """One attempt as accounting has it. It may still be waiting or running."""

    job: Job
    steps: list[Step] = []
    # A short job's end reaches slurmdbd seconds before its start. Until then its row has no name, owner or
    # array, and would pass for another job.
    is_stub: bool = False
    is_superseded: bool = False  # it is its job's last row, and the id has since been reused


# The rows of one job, oldest first. The first has `restarts` of 0 if it is known to be the first attempt.
JobRows: TypeAlias = list[AccountingRow]


def differ(one: str | None, other: str | None) -> bool:
    """Whether both are known, and are not the same."""
    return one is not None and other is not None and one != other


class AccountingQuery(Struct):
    """The jobs that accounting is to be asked about."""

    jobs: set[str] = set()  # as sacct takes them: "12", or "12_7" for the task that has its array's id
    arrays: set[str] = set()  # whose waiting tasks have no ids of their own
    cron_jobs: dict[str, int] = {}  # each with the time from which its runs are wanted
    known_exits: set[str] = set()  # the raw ids of those whose whole exit status a queue has shown

    def __len__(self) -> int:
        return len(self.jobs) + len(self.arrays) + len(self.cron_jobs)


class Accounting(Struct):
    """What Slurm's accounting has just said. It has no rows if accounting is kept but gave no answer."""

    rows: dict[str, JobRows] = {}  # by raw job id
    news_since: int = 0  # an attempt that ended earlier is recorded, but gets no event and moves no counter
    may_be_late: bool = False  # it has shown ends before or is down, so a row that it lacks may yet come
