"""What is remembered about managers. These are stored by position: add a field at the end."""

from typing import ClassVar, Final

from msgspec import Struct, field

from jobtail.model.limits import CATEGORIES_PER_MANAGER
from jobtail.model.records import Category, Factory, Manager
from jobtail.model.times import MINUTE

# Each of these, with a cluster's name after it, is a space in the store.
RUN_SPACE: Final = "manager/"  # a Run for each key
HISTORY_SPACE: Final = "manager_history/"  # a list of Counts for each run's id
FACTORY_SPACE: Final = "factory/"  # a TrackedFactory for each key

HISTORY_POINTS = 240  # a longer history is thinned to this many
FACTORY_SILENT_AFTER = 5 * MINUTE
OTHER_CATEGORIES = "(other)"
NO_CATEGORY = "(unknown)"


class FailureGroup(Struct, array_like=True):
    """The failures of one category that had one cause, with the last of them as an example."""

    category: str
    cause: str | None
    tasks: int = 0  # that failed in this way
    retried: int = 0  # attempts after which the task was queued again
    task_id: int = 0
    evidence: str = ""
    worker: str | None = None


class Tally(Struct, array_like=True):
    """Attempts whose outcome a worker could have decided."""

    succeeded: int = 0
    failed: int = 0


class LoopingTask(Struct, array_like=True):
    category: str | None
    attempts: int
    evidence: str


class FailingWorker(Struct, array_like=True):
    """A worker on which tasks have failed, and none has succeeded."""

    address: str | None
    failures: dict[str, int] = field(default_factory=dict)  # by category
    cause: str | None = None  # of the last
    evidence: str = ""
    is_suspect: bool = False
    has_left: bool = False


class LogSummary(Struct, array_like=True):
    pid: int
    is_whole: bool = False  # it has been read from its START line, so its counts are the manager's
    microseconds: int = 0  # of the last line
    waiting: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    workers: int = 0
    categories: dict[str, Tally] = field(default_factory=dict)
    failures: dict[str, FailureGroup] = field(default_factory=dict)
    looping: dict[int, LoopingTask] = field(default_factory=dict)  # some of them
    looping_count: int = 0
    failing_workers: dict[str, FailingWorker] = field(default_factory=dict)
    source: str = ""  # the source that reads the log
    id: str = ""  # its tasks and workers are stored under this
    newest_worker: str | None = None  # the address of the last that connected

    @property
    def time(self) -> int:
        return self.microseconds // 10**6

    def category(self, name: str | None) -> str:
        """The name under which a task of this category is counted."""
        name = name or NO_CATEGORY
        if name not in self.categories:
            name = name if len(self.categories) < CATEGORIES_PER_MANAGER else OTHER_CATEGORIES
            self.categories.setdefault(name, Tally())
        return name

    def failure_group(self, category: str | None, cause: str | None) -> FailureGroup:
        name = self.category(category)
        return self.failures.setdefault(f"{cause} {name}", FailureGroup(name, cause))


def run_id(key: str) -> str:
    from hashlib import blake2s

    return blake2s(key.encode(errors="replace"), digest_size=5).hexdigest()


def name_of_manager(project: str | None, port: int | None, source: str, pid: int | None) -> str:
    """A manager's logs hold no project or port, so one that is known only from them goes by its source."""
    if project or port:
        return project or f"port {port}"
    return f"{source} (pid {pid})" if pid else source


class Counts(Struct, array_like=True, frozen=True):
    """A run's tasks and workers at one time."""

    time: int
    waiting: int | None
    running: int | None  # on a worker
    done: int | None  # whatever the result
    failed: int | None
    workers: int | None

    @property
    def unfinished(self) -> int | None:
        return None if self.waiting is None or self.running is None else self.waiting + self.running


class ManagerStallTimer(Struct, array_like=True):
    """Runs while a stall's condition holds."""

    since: int
    figures: dict[str, int | float]  # as they were at its start
    announced: bool = False
    quiet_since: int = 0  # for churning: when a task was last dispatched


class Worker(Struct):
    """One entry in a manager's list of its workers."""

    id: str  # its address and the time at which it connected, with a space between them
    tasks: int
    resources: dict[str, int]


class SafeReply(Struct):
    """What a manager says to the status queries that cannot crash it."""

    RESOURCES: ClassVar = (
        *("cores_total", "cores_inuse", "gpus_total", "gpus_inuse"),
        *("memory_total_bytes", "memory_inuse_bytes", "disk_total_bytes", "disk_inuse_bytes"),
    )

    asked_at: float
    categories: list[Category]
    workers: list[Worker] | None  # None if their list could not be read


class Listener(Struct, array_like=True):
    """A polled manager's address. The fields with defaults are known only of one on this machine."""

    host: str
    port: int
    names: tuple[str, ...]  # that a catalog may have for its host
    socket: int | None = None  # the inode
    owner: str | None = None
    pid: int | None = None
    process_start: int = 0


class Poll(Struct, array_like=True):
    """What a run's safe replies add up to."""

    system: str
    listener: Listener
    time: float  # of the last one
    started_after: int = 0  # when an earlier run last answered at this address
    figures: dict[str, int | float] = field(default_factory=dict)
    categories: dict[str, Category] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)  # the tasks that each holds
    tasks_requeued: int = 0  # because their workers were lost
    busy_seconds: float = 0  # that tasks have spent on workers since the first reply
    tasks_timed: int = 0  # that have ended since then
    mean_task_seconds: float | None = None
    is_listed: bool = False  # a catalog has had a fresh record of this run


class Run(Struct, array_like=True):
    manager: Manager  # its newest record
    source: str
    record_time: int  # by the manager's own clock
    heard_at: int  # by the snapshots' clock: when its record was last new
    peaks: dict[str, int] = field(default_factory=dict)  # the highest counts that events have reported
    timers: dict[str, ManagerStallTimer] = field(default_factory=dict)
    status: str = "active"  # or silent, exited, gone
    released_all: bool = False  # its last record looks like a clean exit's
    lister: str | None = None  # the catalog listing that holds it
    misses: int = 0
    replaced: bool = False
    first_seen: int = 0
    id: str = ""
    joined: dict[str, str] = field(default_factory=dict)  # the identities of its records and its two logs
    log: LogSummary | None = None
    ended_at: int | None = None  # when its log ended, or its port closed
    awaits_name: bool = False  # its start is announced when a poll has named it
    sampled_at: int = 0
    refusals: int = 0  # direct polls in a row that found its port closed
    end_is_unseen: bool = False  # it exited between two polls, and may have finished its last tasks
    has_exited: bool = False  # it exited before its status became "gone"
    process_table: str = ""  # where its process was seen with its log open
    alive_at: int = 0  # when it was last seen there, to the minute
    poll: Poll | None = None

    @property
    def name(self) -> str:
        pid = self.log.pid if self.log else None
        return name_of_manager(self.manager.project, self.manager.port, self.source, pid)

    @property
    def counts(self) -> Counts:
        """From its newest record, or from its transaction log if that is whole and no older."""
        log, figures = self.log, self.manager.figures
        if log and log.is_whole and (log.time >= self.record_time or self.ended_at or not figures):
            return Counts(log.time, log.waiting, log.running, log.done, log.failed, log.workers)
        waiting, done, failed, workers = (
            int(figures[name]) if name in figures else None
            for name in ("tasks_waiting", "tasks_done", "tasks_failed", "workers_connected")
        )
        # A record's counts leave out tasks that exit with an error, or that never start.
        if log and log.is_whole:
            done, failed = max(done or 0, log.done), log.failed
        elif log:
            failed = max(failed or 0, log.failed)
        return Counts(self.record_time, waiting, self.manager.tasks_sent, done, failed, workers)

    @property
    def mean_task_seconds(self) -> float | None:
        figures = self.manager.figures
        if figures.get("tasks_done") and "time_workers_execute_seconds" in figures:
            return figures["time_workers_execute_seconds"] / figures["tasks_done"]
        return self.poll.mean_task_seconds if self.poll else None

    @property
    def news_time(self) -> int:
        """When its counts were last known to hold."""
        return max(self.counts.time, self.record_time, self.alive_at if self.manager.is_anonymous else 0)

    @property
    def unfinished(self) -> int | None:
        return self.counts.unfinished


class TrackedFactory(Struct, array_like=True):
    factory: Factory
    source: str
    heard_at: int
