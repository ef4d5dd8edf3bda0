"""Events of Work Queue and TaskVine."""

from typing import Final

from jobtail.model.events.base import Event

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
