"""What one snapshot says about one thing. None is unknown, never zero.

Records are stored by position: add a field at the end, with a default.
"""

from typing import Any, TypeAlias

from msgspec import Struct, structs

from jobtail.model.times import iso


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


class Node(Struct, array_like=True, gc=False):
    name: str
    state: str
    reason: str | None = None
    cpus: int | None = None
    cpus_allocated: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None
    memory_bytes: int | None = None
    memory_allocated_bytes: int | None = None
    captured_at: int | None = None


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
    exit_status: int
    microseconds: int
    captured_at: int | None = None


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


Record: TypeAlias = Job | Node | Manager | Factory | TaskExit | Profile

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


def describe(record: Record | Process) -> list[dict[str, Any]]:
    """The flat objects that `jobtail parse` prints for a record."""
    if isinstance(record, Profile):
        return [
            {**describe(process)[0], "captured_at": _text(record.captured_at), "command": record.command}
            for process in record.processes
        ]
    fields = structs.asdict(record)
    if isinstance(record, Job):
        array = fields.pop("array")
        fields |= {"array_job_id": array and array.job_id, "array_tasks": array and array.tasks}
        fields |= structs.asdict(fields.pop("usage") or Usage())
    elif isinstance(record, Manager):
        del fields["figures"], fields["own_clock"]
        fields |= {name: record.figures.get(name) for name in MANAGER_FIGURES}
        fields["categories"] = [structs.asdict(category) for category in record.categories]
    times = {key: _text(value) for key, value in fields.items() if key.endswith(("_time", "_at"))}
    kind = "task_exit" if isinstance(record, TaskExit) else type(record).__name__.lower()
    return [{"type": kind, **fields, **times}]


def _text(seconds: int | None) -> str | None:
    return None if seconds is None else iso(seconds)
