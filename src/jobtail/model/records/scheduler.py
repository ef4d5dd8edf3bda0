"""What Slurm says of itself, and of what jobs compete for besides nodes.

These are stored by position: add a field at the end, with a default.
"""

from msgspec import Struct


class CallLoad(Struct, array_like=True, frozen=True, gc=False):
    """The calls to the controller of one type, or by one user, since it started."""

    name: str
    id: int  # the type's number, or the uid
    count: int
    microseconds: int


class SchedulerStats(Struct, array_like=True):
    """One report of sdiag."""

    captured_at: int | None
    reset_at: int | None  # the job and cycle counts start from here
    figures: dict[str, int]  # those that it printed, under the names in formats/slurm/sdiag.py
    calls: tuple[CallLoad, ...] = ()
    users: tuple[CallLoad, ...] = ()


class Share(Struct, array_like=True, frozen=True, gc=False):
    """The fair share of an account or, with `user`, of one user in it."""

    account: str
    user: str | None
    partition: str | None
    shares_ratio: float | None  # NormShares
    usage_ratio: float | None  # EffectvUsage
    factor: float | None  # FairShare, from 0 (last in line) to 1; an account has none under Fair Tree
    raw_usage: int | None


class License(Struct, array_like=True, frozen=True, gc=False):
    name: str
    total: int
    used: int
    free: int  # Slurm's own figure, which includes those that are reserved
    reserved: int | None


class Reservation(Struct, array_like=True, frozen=True, gc=False):
    name: str
    start_time: int | None
    end_time: int | None
    node_list: str | None
    nodes: int | None
    partition: str | None
    flags: tuple[str, ...]  # such as MAINT
    users: tuple[str, ...]
    accounts: tuple[str, ...]
    licenses: str | None
    is_active: bool


class Partition(Struct, array_like=True, frozen=True, gc=False):
    """What a partition allows. None is no limit."""

    max_time_seconds: int | None = None
    max_memory_bytes: int | None = None  # on each node
    qos: str | None = None  # its limits hold for every job there, beside those of the job's own QOS
    requeues_preempted: bool = False


class Policies(Struct, array_like=True, frozen=True):
    """The site's settings that decide which advice can be followed."""

    partitions: dict[str, Partition] = {}
    memory_includes_cache: bool = False  # a job that reads much then seems to fill its memory
    hides_jobs: bool = False  # from all but their owners and operators
    node_timeout_seconds: int = 0  # SlurmdTimeout, which is also how often a node's load is refreshed


class WaitingJob(Struct, array_like=True, frozen=True, gc=False):
    """A job, or the waiting tasks of an array, in a partition's line."""

    public_id: int
    count: int
    cpus: int  # for each
    gpus: int
