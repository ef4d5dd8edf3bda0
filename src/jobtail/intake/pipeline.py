"""The tracker and its store, kept in step."""

import time
from collections.abc import Callable

from jobtail.formats.items import Problem
from jobtail.model.changes import Changes
from jobtail.model.errors import StoreError
from jobtail.model.metrics import counter
from jobtail.model.policy import Origin, StallLimits
from jobtail.store import Store
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

# Bounds the memory that a first poll or a long history takes on its way to the store.
_BATCH = 2000
_LONGEST_UNCOMMITTED = 1.0

RECORDS_REJECTED = counter(
    "records_rejected_total", "source reason", "Records unreadable, forged or too large."
)


def _give_up(error: StoreError) -> None:
    raise error


class Pipeline:
    """Its three callables run on the tracking thread.

    `on_commit(changes, ends_collection)` follows every commit. `ends_collection` is false for a batch in
    the middle of a long poll or file.
    `on_problem(origin, place, problem)` is told of each record that was left out or doubted.
    `on_write_failure(error)` returns when the write is to be tried again, or raises to give up.
    """

    def __init__(
        self,
        store: Store,
        limits: StallLimits,
        clock: Callable[[], float] = time.time,
        keep_events: bool = True,
        on_commit: Callable[[Changes, bool], None] = lambda changes, ends_collection: None,
        on_problem: Callable[[Origin, str, Problem], None] = lambda origin, place, problem: None,
        on_write_failure: Callable[[StoreError], None] = _give_up,
    ) -> None:
        self.store, self.clock = store, clock
        self.tracker = Tracker(store, limits, clock())
        self._on_commit, self._on_problem, self._on_write_failure = on_commit, on_problem, on_write_failure
        self._keep_events = keep_events
        self.runs_once = False  # then the time since the last run is no outage, and counts toward stalls
        self._committed_at = time.monotonic()

    def tick(self) -> int:
        self.tracker.work.now = self.clock()
        return int(self.tracker.work.now)

    def snapshot(self, origin: Origin) -> Snapshot:
        """Begin a snapshot of a live source, at the present time."""
        return Snapshot(origin, origin.name, self.tick())

    def reject(self, origin: Origin, place: str, problem: Problem) -> None:
        if problem.fault != "doubtful":
            self.tracker.work.counters.add(RECORDS_REJECTED, (origin.cluster, origin.name, problem.fault))
        self._on_problem(origin, place, problem)

    def checkpoint(self) -> None:
        """Commit in the middle of a collection, if much is waiting or it has waited long."""
        overdue = time.monotonic() - self._committed_at > _LONGEST_UNCOMMITTED
        if overdue or self.tracker.work.pending >= _BATCH:
            self.commit(ends_collection=False)

    def commit(self, ends_collection: bool = True) -> None:
        """Memory is ahead of the store until this returns, so nothing else may run meanwhile."""
        changes = self.tracker.drain(ends_collection)
        while changes:
            try:
                self.store.commit(changes, self._keep_events)
                break
            except StoreError as error:
                self._on_write_failure(error)
        self._committed_at = time.monotonic()
        self._on_commit(changes, ends_collection)

    def succeeded(
        self, origin: Origin, duration: float, has_data: bool, data_time: int | None = None
    ) -> None:
        now = self.tick()
        health = self.tracker.health.edit(origin)
        health.duration = duration
        if has_data:
            health.last_data = min(data_time or now, now)
        self.tracker.health.succeeded(origin, now)
        self.commit()

    def failed(self, origin: Origin, duration: float, error: str) -> None:
        self.tracker.health.edit(origin).duration = duration
        self.tracker.health.failed(origin, error, self.tick())
        self.commit()

    def query_answered(self, origin: Origin, query: str, worked: bool, why_off: str | None = None) -> None:
        """Records the result of a collector other than the source's main one."""
        self.tick()
        self.tracker.health.note_query(origin, query, worked, why_off)
        self.commit()

    def blind_seconds(self, origin: Origin, now: int, follows_gap: bool, clock_step: int) -> int:
        """How long a live source was just out of sight, because its polls failed or the daemon was down."""
        health = self.tracker.health.of(origin)
        if health.last_success is None or not ((follows_gap and not self.runs_once) or health.failures):
            return 0
        return max(0, now - health.last_success - clock_step)
