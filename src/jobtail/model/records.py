"""A record is what one snapshot says about one thing. None is unknown, never zero.

Records are stored by position: add a field at the end, with a default.
"""

from typing import Literal, Self, TypeAlias

from msgspec import Struct

from jobtail.model.ratios import ratio

# Slurm's jobs


class ArrayPart(Struct, array_like=True, frozen=True, gc=False):
    """The tasks of a job array that one record stands for."""

    job_id: str
    tasks: str
    count: int = 1
    throttled: bool = False
    cut: bool = False  # Slurm ended the list with "...", so there are more


class Usage(Struct, array_like=True, frozen=True, gc=False):
    max_rss_bytes: int | None = None
    max_vm_bytes: int | None = None
    cpu_frequency_hertz: int | None = None
    disk_read_bytes: int | None = None
    disk_written_bytes: int | None = None


class Job(Struct, array_like=True, gc=False):
    job_id: str
    state: str
    name: str | None = None
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    reason: str | None = None
    exit_code: str | None = None
    restarts: int | None = None
    cpus: int | None = None
    gpus: int | None = None
    memory_bytes: int | None = None
    time_limit_seconds: int | None = None
    run_time_seconds: int | None = None
    submit_time: int | None = None
    eligible_time: int | None = None
    start_time: int | None = None
    end_time: int | None = None
    suspend_time: int | None = None
    node_list: str | None = None
    array: ArrayPart | None = None
    het_job_id: str | None = None
    stdout_path: str | None = None
    captured_at: int | None = None
    usage: Usage | None = None
    cancelled_by: str | None = None
    qos: str | None = None
    dependency: str | None = None  # as Slurm prints it; the last one seen, as accounting keeps none
    licenses: str | None = None
    work_dir: str | None = None
    stderr_path: str | None = None  # like stdout_path, it may be relative, and may hold patterns such as %j
    derived_exit_code: str | None = None  # the worst of its steps'
    is_cron: bool = False
    cpu_seconds_used: float | None = None
    max_rss_bytes: int | None = None  # of the largest step, as seff counts it
    cause: str | None = None  # one of CAUSES; tracking sets it once the job has ended
    evidence: str | None = None  # for the cause, in a few plain words
    canceller_may_be_owner: bool = False  # `cancelled_by` is a uid, and the owner's uid is not known
    comment: str | None = None
    script_path: str | None = None  # from accounting, where the script alone may name the log
    exit_may_be_cut: bool = False  # only sacct's text gave the status, and that takes 128 off a high one
    nodes: int | None = None
    memory_is_per: str | None = None  # "node", "cpu" or "gpu": which of sbatch's options asked for it
    array_throttle: int | None = None  # the number after % in --array
    is_interactive: bool | None = None  # True if it has no batch script; never False
    gpu_efficiency: float | None = None  # this attempt's mean use of its GPUs; 1 is full use

    @property
    def public_id(self) -> str:
        """The id that people know it by: an array's own, for any of its tasks."""
        return self.array.job_id if self.array else self.job_id

    @property
    def task_count(self) -> int:
        return self.array.count if self.array else 1

    @property
    def attempt_number(self) -> int:
        return (self.restarts or 0) + 1

    @property
    def partitions(self) -> list[str]:
        """A waiting job may name several, as in "short,long"."""
        return self.partition.split(",") if self.partition else []

    @property
    def has_run(self) -> bool:
        """A start time does not show it: Slurm gives one even to a job that was cancelled while it waited."""
        return bool(self.node_list or self.run_time_seconds)

    @property
    def cpu_efficiency(self) -> float | None:
        return ratio(self.cpu_seconds_used, (self.cpus or 0) * (self.run_time_seconds or 0))


# Slurm's nodes


class GpuGroup(Struct, array_like=True, frozen=True, gc=False):
    """A node's GPUs of one type. Each MIG profile, such as "1g.5gb", is a type."""

    type: str | None
    total: int
    allocated: int | None


class Node(Struct, array_like=True, gc=False):
    name: str
    state: str  # as scontrol prints it, with its flags
    reason: str | None = None
    cpus: int | None = None
    cpus_allocated: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None
    memory_bytes: int | None = None
    memory_allocated_bytes: int | None = None
    captured_at: int | None = None
    reason_by: str | None = None
    reason_time: int | None = None
    partitions: tuple[str, ...] | None = None
    gpu_groups: tuple[GpuGroup, ...] = ()
    cpus_effective: int | None = None  # those that jobs can have: all but the specialised cores


# What Slurm says of itself, and of what jobs compete for besides nodes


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
    ends_kept_seconds: int | None = None  # MinJobAge: how long the queue keeps a job that has ended


class WaitingJob(Struct, array_like=True, frozen=True, gc=False):
    """A job, or the waiting tasks of an array, in a partition's line."""

    public_id: int
    count: int
    cpus: int  # for each
    gpus: int


# Work Queue and TaskVine

TransactionStep: TypeAlias = Literal[
    "start", "end", "connected", "disconnected", "waiting", "running", "retrieved", "cancelled", "library"
]


class Category(Struct, array_like=True, frozen=True):
    name: str
    tasks_waiting: int | None = None
    tasks_running: int | None = None
    tasks_on_workers: int | None = None
    tasks_succeeded: int | None = None
    tasks_failed: int | None = None


class Manager(Struct, array_like=True):
    """A Work Queue or TaskVine manager. `figures` holds its numbers, by the names in MANAGER_FIGURES."""

    system: str
    project: str | None
    owner: str | None
    host: str | None
    address: str | None
    port: int
    version: str | None
    start_time: int | None
    last_heard_time: int | None
    own_clock: float | None  # its start plus all its timers: right even where last_heard_time is frozen
    figures: dict[str, int | float]
    categories: tuple[Category, ...] = ()
    captured_at: int | None = None
    start_microseconds: int | None = None  # ties a manager to its logs, which do not name it

    @classmethod
    def anonymous(cls, system: str, start_microseconds: int | None) -> Self:
        return cls(
            system=system,
            project=None,
            owner=None,
            host=None,
            address=None,
            port=0,
            version=None,
            start_time=start_microseconds and start_microseconds // 10**6,
            last_heard_time=None,
            own_clock=None,
            figures={},
            start_microseconds=start_microseconds,
        )

    @property
    def is_anonymous(self) -> bool:
        """Whether it is known only from its logs, which hold no project, owner or port."""
        return self.port == 0

    @property
    def tasks_sent(self) -> int | None:
        """The tasks that are on workers. The plain status table counts only those that run."""
        sent = self.figures.get("tasks_on_workers", self.figures.get("tasks_running"))
        return None if sent is None else int(sent)

    @property
    def unfinished(self) -> int | None:
        waiting, sent = self.figures.get("tasks_waiting"), self.tasks_sent
        return None if waiting is None or sent is None else int(waiting) + sent


class Factory(Struct, array_like=True):
    """A process that starts workers for the managers whose project matches a pattern."""

    project: str | None
    owner: str | None
    host: str | None
    pid: int
    workers: dict[str, int]
    captured_at: int | None = None


class TaskExit(Struct, array_like=True):
    """A DONE line of a manager's transaction log."""

    manager_pid: int
    task_id: int
    result: str
    exit_status: int | None  # older logs have none
    microseconds: int
    captured_at: int | None = None
    log_start: int | None = None  # the microseconds of the log's START line
    exceeded: str | None = None  # the limits that it broke, as "memory 50 MB"


class Transaction(Struct, array_like=True, gc=False):
    """Any other line of that log that bears on a task's fate."""

    step: TransactionStep
    manager_pid: int
    microseconds: int
    captured_at: int
    log_start: int | None = None
    task_id: int = 0
    category: str | None = None
    attempt: int | None = None  # only TaskVine counts them
    worker: str | None = None  # as the log's task lines name it: an address, or TaskVine's id
    address: str | None = None  # of a worker that connects
    result: str | None = None  # of an attempt; or why a worker left; or the system of a manager that starts
    exceeded: str | None = None


_MANAGER_FIGURES = """
    tasks_waiting tasks_running tasks_on_workers tasks_with_results tasks_left tasks_recovery
    tasks_submitted tasks_dispatched tasks_done tasks_failed tasks_cancelled tasks_exhausted_attempts
    workers_connected workers_busy workers_idle workers_able workers_blocked workers_joined workers_removed
    workers_released workers_idled_out workers_fast_aborted workers_lost connection_failures
    cores_total cores_inuse cores_largest gpus_total gpus_inuse gpus_largest
    memory_total_bytes memory_inuse_bytes memory_largest_bytes
    disk_total_bytes disk_inuse_bytes disk_largest_bytes cache_inuse_bytes
    tasks_total_cores tasks_total_gpus tasks_total_memory_bytes tasks_total_disk_bytes
    capacity_tasks capacity_cores capacity_gpus capacity_memory_bytes capacity_disk_bytes
    time_send_seconds time_receive_seconds time_status_msgs_seconds time_internal_seconds
    time_polling_seconds time_application_seconds time_scheduling_seconds time_receive_good_seconds
    time_workers_execute_seconds time_workers_execute_good_seconds time_workers_execute_exhaustion_seconds
    bytes_sent bytes_received priority
"""
MANAGER_FIGURES = tuple(_MANAGER_FIGURES.split())


# MAQAO


class Process(Struct, array_like=True):
    host: str
    pid: int
    threads: int
    seconds: float
    thread_seconds_min: float
    thread_seconds_max: float
    thread_seconds_mean: float
    captured_at: int | None = None


class Profile(Struct, array_like=True):
    """One MAQAO run."""

    command: str | None
    mpi_command: str | None
    run_directory: str | None
    header_processes: int | None
    header_nodes: int | None
    processes: tuple[Process, ...]
    captured_at: int | None = None


Record: TypeAlias = Job | Node | Manager | Factory | TaskExit | Transaction | Profile | SchedulerStats
