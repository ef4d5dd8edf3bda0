"""Whether each source is answering."""

from jobtail.model.events import SourceEvent
from jobtail.model.metrics import (
    Samples,
    counter,
    gauge,
)
from jobtail.model.policy import Origin
from jobtail.model.stored import FAILURES_BEFORE_DOWN, SOURCE_SPACE, Health
from jobtail.model.times import iso
from jobtail.tracking.unit_of_work import UnitOfWork

SOURCE_UP = gauge("source_up", "source", "1 if the last poll or scan succeeded.")
SOURCE_SUCCESS = gauge("source_last_success_timestamp_seconds", "source", "The last good poll or scan.")
SOURCE_DATA = gauge(
    "source_last_data_timestamp_seconds",
    "source",
    "When the source last gave data; for files, their last write.",
)
SOURCE_FAILURES = counter("source_failures_total", "source", "Failed polls and scans.")
SOURCE_DURATION = gauge("source_poll_duration_seconds", "source", "How long the last poll or scan took.")
SOURCE_INTERVAL = gauge("source_interval_seconds", "source", "The configured time between polls.")
SOURCE_FILES = gauge("source_files", "source", "Files that a file source's path matches.")
QUERY_UP = gauge("source_query_up", "source query", "1 if the last query of this kind worked.")
QUERY_OFF = gauge("source_query_off", "source query", "1 for a query that the site lacks or forbids.")


class SourceHealth:
    def __init__(self, work: UnitOfWork) -> None:
        self._work = work
        self.table = work.table(SOURCE_SPACE, Health)

    def of(self, origin: Origin) -> Health:
        health = self.table.live.get(origin.name)
        if health is None or health.cluster != origin.cluster:
            health = Health(origin.cluster)
            self.table.put(origin.name, health)
            self._work.counters.add(SOURCE_FAILURES, (origin.cluster, origin.name), 0)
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
        self._work.counters.add(SOURCE_FAILURES, (origin.cluster, origin.name))
        if health.failures >= FAILURES_BEFORE_DOWN:
            self._announce(origin, health, True, now)

    def note_query(self, origin: Origin, query: str, worked: bool, why_off: str | None) -> None:
        health = self.of(origin)
        if (health.queries.get(query), health.turned_off.get(query)) != (worked, why_off):
            self.forget_query(origin, query)
            health.queries[query] = worked
            if why_off:
                health.turned_off[query] = why_off

    def forget_query(self, origin: Origin, query: str) -> None:
        health = self.edit(origin)
        health.queries.pop(query, None)
        health.turned_off.pop(query, None)

    def _announce(self, origin: Origin, health: Health, is_down: bool, now: int) -> None:
        if is_down != health.announced_down:
            health.announced_down = is_down
            kind = "source_down" if is_down else "source_up"
            self._work.emit(
                SourceEvent(0, kind, origin.name, origin.cluster, 1, iso(now), iso(now), health.error)
            )

    def fill(self, page: Samples) -> None:
        for name, health in self.table.live.items():
            labels = (health.cluster, name)
            page.set(SOURCE_UP, labels, int(health.is_up))
            page.set(SOURCE_SUCCESS, labels, health.last_success)
            page.set(SOURCE_DATA, labels, health.last_data)
            page.set(SOURCE_DURATION, labels, round(health.duration, 4))
            page.set(SOURCE_INTERVAL, labels, health.interval or None)
            page.set(SOURCE_FILES, labels, health.files)
            for query, works in health.queries.items():
                page.set(QUERY_UP, (*labels, query), int(works))
            for query in health.turned_off:
                page.set(QUERY_OFF, (*labels, query), 1)
