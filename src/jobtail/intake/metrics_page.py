"""Rendered when something changes, so that a scrape only copies bytes."""

from jobtail.intake.registry import COLLECTORS
from jobtail.metrics.exposition import Exposition
from jobtail.model.metrics import Samples
from jobtail.model.policy import MetricSettings
from jobtail.tracking.tracker import Tracker


class MetricsPage:
    def __init__(self, settings: MetricSettings) -> None:
        self.settings = settings
        self.body = b""
        self._tracked_size = 0  # of the part of the body that comes before the sources' health
        self._tracked_text, self._health_text = Exposition(), Exposition()

    def render(self, tracker: Tracker, only_health: bool = False) -> None:
        text: bytes | memoryview = memoryview(self.body)[: self._tracked_size]
        if not only_health:
            tracked = Samples()
            tracker.fill(tracked, self.settings)
            for collector in COLLECTORS:
                collector.fill(tracker, tracked)
            text = self._tracked_text.write(tracked)
            self._tracked_size = len(text)
        health = Samples()
        tracker.health.fill(health)
        self.body = b"".join((text, self._health_text.write(health)))
