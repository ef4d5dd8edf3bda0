"""What a run's transaction log adds up to. It is stored, by position: add a field at the end."""

from msgspec import Struct, field

from jobtail.model.limits import CATEGORIES_PER_MANAGER

OTHER_CATEGORIES = "(other)"
NO_CATEGORY = "(unknown)"


class FailureGroup(Struct, array_like=True):
    """The failures of one category that had one cause, with the last of them as an example."""

    category: str
    cause: str | None
    tasks: int = 0  # that ended so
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
    source: str = ""  # that reads it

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
