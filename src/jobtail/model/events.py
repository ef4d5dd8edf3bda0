"""Events, as they are stored and shown. A field with a default is left out while it holds that default."""

from typing import Any, Final, TypeAlias

from msgspec import Struct, field

JOB_KINDS: Final = (
    "job_state_changed",
    "job_requeued",
    "job_vanished",
    "job_stalled",
    "job_recovered",
    "job_near_limit",
)
MANAGER_KINDS: Final = (
    "manager_started",
    "manager_restarted",
    "manager_silent",
    "manager_resumed",
    "manager_exited",
    "manager_gone",
    "manager_stalled",
    "manager_recovered",
    "workers_joined",
    "workers_left",
    "workers_lost",
    "tasks_failed",
    "tasks_cancelled",
    "tasks_exhausted",
    "queue_drained",
    "task_retried",
    "task_looping",
    "worker_suspect",
)
KINDS: Final = (
    *JOB_KINDS,
    *MANAGER_KINDS,
    "task_exited",
    "node_state_changed",
    "node_suspect",
    "node_cleared",
    "profile_recorded",
    "source_down",
    "source_up",
)
# Why a task or one of its attempts failed. It is a closed list, so it is safe as a label.
TASK_CAUSES: Final = (
    "input_missing",
    "output_missing",
    "out_of_memory",
    "out_of_disk",
    "time_limit",
    "deadline",
    "resource_exhausted",
    "signal",
    "worker_lost",
    "forsaken",
    "library_exit",
    "library_missing",
    "retry_limit",
    "monitor_error",
    "transfer_error",
    "command_not_found",
    "not_executable",
    "exit_status",
)

# An event read back from the store, which may have been written by another version.
StoredEvent: TypeAlias = dict[str, Any]


class Event(Struct, omit_defaults=True, gc=False):
    """The fields that every event has."""

    id: int
    kind: str
    source: str
    cluster: str
    count: int
    time: str
    observed_at: str


class SourceEvent(Event):
    reason: str | None


class ProfileEvent(Event):
    run: str
    command: str | None
    mpi_command: str | None
    nodes: int
    processes: int
    threads: int
    seconds: float
    imbalance: float | None
    process_imbalance: float | None
    header_mismatch: str | None
    previous_seconds: float | None
    change_seconds: float | None
    change_ratio: float | None


class JobEvent(Event):
    job_id: str
    name: str | None
    user: str | None
    account: str | None
    partition: str | None
    previous: str | None = field(name="from")
    to: str | None
    reason: str | None
    exit_code: str | None
    signal: str | None
    run_time_seconds: int | None
    cpus: int | None
    gpus: int | None
    array_job_id: str | None = None
    array_tasks: str | None = None
    het_job_id: str | None = None
    node_list: str | None = None
    restarts: int | None = None
    cancelled_by: str | None = None
    state: str | None = None
    since: str | None = None
    via: str | None = None
    cause: str | None = None
    attempt_state: str | None = None
    time_limit_seconds: int | None = None
    memory_bytes: int | None = None
    max_rss_bytes: int | None = None
    workflow: str | None = None
    workflow_step: str | None = None
    # Of a job that is stalled because it is idle:
    evidence: str | None = None
    gpu_hours: float | None = None  # held since it fell idle
    interactive: bool | None = None  # an end has it too
    waiting_jobs: int | None = None  # of other users, for GPUs where it runs
    after: str | None = None  # its other stall for idleness, if that was told before


class NodeEvent(Event):
    name: str
    previous: str | None = field(name="from")
    to: str
    reason: str | None
    reason_by: str | None = None


class SuspectEvent(Event):
    """A node on which attempts fail far more often than the same users' attempts do elsewhere."""

    name: str
    attempts: int
    failures: int
    users: int  # those with a failure there
    attempts_elsewhere: int
    failures_elsewhere: int
    p_value: float  # at most this chance that a healthy node would do so badly; 1 once it is cleared
    since: str  # the end of the first attempt that is counted
    failed_jobs: tuple[str, ...] = ()  # the latest few
    reason: str | None = None  # of node_cleared: "recovered", or "no_recent_failures"


class ManagerEvent(Event):
    project: str | None
    owner: str | None
    host: str | None
    port: int | None  # None for a manager that is known only from its logs
    tasks_waiting: int | None
    tasks_running: int | None
    workers_connected: int | None
    reason: str | None = None
    since: str | None = None
    hint: str | None = None
    tasks_left: int | None = None
    manager_run: str | None = None  # the same on every event of one run of a manager
    manager_pid: int | None = None
    after: str | None = None  # for manager_gone: "silent" or "exited", if that was told before
    tasks_failed: int | None = None  # in the whole run, once it has stopped


class TaskEvent(Event):
    manager_pid: int
    task_id: int
    result: str | None  # None for an attempt that came back with no result
    exit_code: str | None
    signal: str | None
    cause: str | None = None
    evidence: str | None = None  # what the log says, in words
    category: str | None = None
    worker: str | None = None  # as the log names it
    worker_address: str | None = None
    attempt: int | None = None
    project: str | None = None
    owner: str | None = None
    manager_run: str | None = None


class WorkerEvent(Event):
    """A worker that fails every task that it is given."""

    manager_pid: int
    worker: str
    worker_address: str | None
    failures: int
    cause: str | None
    evidence: str | None
    project: str | None = None
    owner: str | None = None
    manager_run: str | None = None


def owner_of(event: StoredEvent) -> str | None:
    return event.get("user") or event.get("owner") or None
