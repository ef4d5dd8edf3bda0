"""What follows each commit, on the tracking thread: the log's lines and a new metrics page.

The event loop never reads the publisher's state. It is handed immutable values through Callbacks.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import structlog
from msgspec import Struct

from jobtail.config import Config
from jobtail.host import systemd
from jobtail.intake.event_log import EventLog
from jobtail.intake.metrics_page import MetricsPage
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.pruning import Pruner
from jobtail.model.changes import Changes
from jobtail.model.errors import StoreError
from jobtail.model.events import Event
from jobtail.model.policy import MetricSettings
from jobtail.model.privacy import PRIVACY_SPACE, SlurmPrivacy
from jobtail.model.stored import SOURCE_SPACE
from jobtail.model.times import HOUR
from jobtail.store import Store

_RENDER_GAP = 1.0  # between pages, in the middle of a long poll or file
_RETRY_SECONDS = 1.0
# A change to these alone needs no whole new page.
_SPACES_WITHOUT_GAUGES = (SOURCE_SPACE, "file/", "job_use/", "outbox", PRIVACY_SPACE)
log = structlog.get_logger()


class Callbacks(Struct, frozen=True):
    """Each is called on the tracking thread, and must return at once."""

    on_metrics: Callable[[bytes], object]
    on_events: Callable[[list[Event]], object]
    on_privacy: Callable[[Mapping[str, SlurmPrivacy]], object]  # by source
    on_write: Callable[[str | None], object]  # the error of each failed write, then None when one succeeds


def _announce_upgrade() -> None:
    log.info("store_upgrading", note="a large store takes minutes; it is safe to stop")
    systemd.notify(f"EXTEND_TIMEOUT_USEC={HOUR * 10**6}\nSTATUS=Upgrading the store")


class Publisher:
    """Opens the store and builds the pipeline. Once `stopping` is set, a failed write is not tried again."""

    def __init__(self, config: Config, callbacks: Callbacks, stopping: threading.Event) -> None:
        self._callbacks, self._stopping = callbacks, stopping
        self._page = MetricsPage(config.metrics)
        self._rendered_at, self._is_stale = 0.0, True
        self._answering: Sequence[object] = ()
        self._is_paused = False
        self.pipeline = Pipeline(
            Store.open(config.state_dir, on_upgrade=_announce_upgrade),
            config.stall,
            on_commit=self._committed,
            on_problem=lambda origin, place, problem: self._log.problem(origin, place, problem),
            on_write_failure=self._wait_to_retry,
        )
        self._pruner = Pruner(self.pipeline)
        sources = self.pipeline.tracker.health.table.live
        self._log: EventLog = EventLog({name for name, health in sources.items() if health.last_data})
        self._privacy = self.pipeline.tracker.work.table(PRIVACY_SPACE, SlurmPrivacy)
        callbacks.on_privacy(dict(self._privacy.live))
        self._render()

    def set_metrics(self, settings: MetricSettings) -> None:
        self._page.settings, self._is_stale = settings, True
        self._render()

    def prune(self, max_age: float, max_size: int, keep_after: int | None) -> tuple[bool, int | None]:
        """Delete a little of what is too old. Gives whether there is more, and the store's size."""
        pipeline = self.pipeline
        pipeline.tick()
        pipeline.tracker.expire()
        if pipeline.tracker.work.pending:
            pipeline.commit(ends_collection=False)
        with suppress(StoreError):  # a full disk is reported by the next commit
            return self._pruner.step(max_age, max_size, keep_after), pipeline.store.size
        return False, None

    def _committed(self, changes: Changes, ends_collection: bool) -> None:
        if self._is_paused:
            self._is_paused = False
            log.info("store_resumed")
            self._callbacks.on_write(None)
        self._is_stale |= bool(changes.deleted or changes.jobs) or any(
            not row[0].startswith(_SPACES_WITHOUT_GAUGES) for row in changes.rows
        )
        if ends_collection or time.monotonic() - self._rendered_at > _RENDER_GAP:
            self._render()
        self._log.committed(changes, ends_collection)
        if any(row[0] == PRIVACY_SPACE for row in (*changes.rows, *changes.deleted)):
            self._callbacks.on_privacy(dict(self._privacy.live))
        if changes.events:
            self._callbacks.on_events(changes.events)

    def _render(self) -> None:
        tracker = self.pipeline.tracker
        # Gauges from a source or a query that is failing are left out, so a change in those needs a new page.
        answering = [(health.is_up, *health.queries.items()) for health in tracker.health.table.live.values()]
        self._page.render(tracker, only_health=not self._is_stale and answering == self._answering)
        self._rendered_at, self._is_stale, self._answering = time.monotonic(), False, answering
        self._callbacks.on_metrics(self._page.body)

    def _wait_to_retry(self, error: StoreError) -> None:
        if not self._is_paused:
            log.error("store_paused", error=str(error), effect="intake resumes when a write succeeds")
        self._is_paused = True
        self._callbacks.on_write(str(error))
        if self._stopping.wait(_RETRY_SECONDS):
            raise error
