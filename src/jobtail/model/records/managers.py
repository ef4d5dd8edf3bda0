"""Work Queue's records. They are stored by position: add a field at the end, with a default."""

from typing import Literal, Self, TypeAlias

from msgspec import Struct

Step: TypeAlias = Literal[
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
        """Those on workers. The plain table has only the ones that run."""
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

    step: Step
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
