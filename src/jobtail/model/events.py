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

# An event read back from the store, which may have been written by another version.
StoredEvent: TypeAlias = dict[str, Any]


class Event(Struct, omit_defaults=True, gc=False):
    id: int
    kind: str
    source: str
    cluster: str
    count: int
    time: str
    observed_at: str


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


class NodeEvent(Event):
    name: str
    previous: str | None = field(name="from")
    to: str
    reason: str | None


class SuspectEvent(Event):
    """A node on which attempts fail far more often than the same users' attempts do elsewhere."""

    name: str
    attempts: int
    failures: int
    users: int  # those with a failure there
    attempts_elsewhere: int
    failures_elsewhere: int
    p_value: float


class ManagerEvent(Event):
    project: str | None
    owner: str | None
    host: str | None
    port: int
    tasks_waiting: int | None
    tasks_running: int | None
    workers_connected: int | None
    reason: str | None = None
    since: str | None = None
    hint: str | None = None
    tasks_left: int | None = None


class TaskEvent(Event):
    manager_pid: int
    task_id: int
    result: str
    exit_code: str | None
    signal: str | None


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


class SourceEvent(Event):
    reason: str | None
