"""What is remembered about one run of a manager. It is stored, by position: add a field at the end."""

from msgspec import Struct, field

from jobtail.model.records import Manager


class ManagerStallTimer(Struct, array_like=True):
    """A stretch of records in which a stall's condition has held."""

    since: int
    figures: dict[str, int | float]  # as they were at its start
    announced: bool = False
    quiet_since: int = 0  # for churning: when a task was last dispatched


class Run(Struct, array_like=True):
    manager: Manager  # its newest record
    source: str
    record_time: int  # by the manager's own clock
    heard_at: int  # by the snapshots' clock: when its record was last new
    peaks: dict[str, int] = field(default_factory=dict)  # what its counters have been announced up to
    timers: dict[str, ManagerStallTimer] = field(default_factory=dict)
    status: str = "active"  # or silent, exited, gone
    released_all: bool = False  # its last record looks like a clean exit's
    lister: str | None = None  # the catalog listing that holds it
    misses: int = 0
    replaced: bool = False
    first_seen: int = 0

    @property
    def unfinished(self) -> int | None:
        figures = self.manager.figures
        sent = figures.get("tasks_on_workers", figures.get("tasks_running"))
        return (
            None if sent is None or "tasks_waiting" not in figures else int(figures["tasks_waiting"] + sent)
        )
