"""Whether each source is answering."""

from msgspec import Struct, field

from jobtail.model import metrics
from jobtail.model.events import SourceEvent
from jobtail.model.policy import Origin
from jobtail.model.times import iso
from jobtail.tracking.unit_of_work import UnitOfWork

FAILURES_BEFORE_DOWN = 3


class Health(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    cluster: str
    failures: int = 0  # in a row
    error: str | None = None
    announced_down: bool = False
    last_success: int | None = None
    last_data: int | None = None
    # In captures: the time of the last good dump, and whether errors have stood in for dumps since.
    last_dump: int | None = None
    dump_failed: bool = False
    accounting_works: bool = False
    accounted_until: int | None = None
    interval: float = 0.0
    duration: float = 0.0
    files: int | None = None
    queries: dict[str, bool] = field(default_factory=dict)
    frozen: bool = False  # it answers, but only with old records

    @property
    def is_up(self) -> bool:
        return self.last_success is not None and not self.failures and not self.frozen


class SourceHealth:
    def __init__(self, work: UnitOfWork) -> None:
        self._work = work
        self.table = work.table("source", Health)

    def of(self, origin: Origin) -> Health:
        health = self.table.live.get(origin.name)
        if health is None or health.cluster != origin.cluster:
            health = Health(origin.cluster)
            self.table.put(origin.name, health)
            self._work.counters.add(metrics.SOURCE_FAILURES, (origin.cluster, origin.name), 0)
        return health

    def edit(self, origin: Origin) -> Health:
        """The source's health, marked for the next commit."""
        health = self.of(origin)
        self.table.put(origin.name, health)
        return health

    def succeeded(self, origin: Origin, now: int) -> None:
        health = self.edit(origin)
        health.failures, health.last_success = 0, now
        health.error = "the catalog answers, but no manager's record is new" if health.frozen else None
        self._announce(origin, health, health.frozen, now)

    def failed(self, origin: Origin, error: str, now: int) -> None:
        health = self.edit(origin)
        health.failures, health.error = health.failures + 1, error
        self._work.counters.add(metrics.SOURCE_FAILURES, (origin.cluster, origin.name))
        if health.failures >= FAILURES_BEFORE_DOWN:
            self._announce(origin, health, True, now)

    def _announce(self, origin: Origin, health: Health, is_down: bool, now: int) -> None:
        if is_down != health.announced_down:
            health.announced_down = is_down
            kind = "source_down" if is_down else "source_up"
            self._work.emit(
                SourceEvent(0, kind, origin.name, origin.cluster, 1, iso(now), iso(now), health.error)
            )
