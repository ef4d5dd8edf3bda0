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
)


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
