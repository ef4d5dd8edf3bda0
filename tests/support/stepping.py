"""One real source on a real store, stepped a poll at a time, so that no test sleeps."""

from jobtail.config import MetricSettings
from jobtail.model.policy import StallLimits
from jobtail.outputs.metrics import MetricsPage
from jobtail.pipeline.core import Pipeline
from jobtail.pipeline.intake import Intake
from jobtail.sources.factory import build_source
from jobtail.sources.watcher import Watcher
from jobtail.store import EventFilter, Store
from jobtail.threads import SerialExecutor


class Stepper:
    def __init__(self, state_dir, settings, **limits):
        self._state_dir, self._settings, self._limits = state_dir, settings, StallLimits(**limits)
        self._told, self._seconds = 0, 0.0
        self._start()

    def _start(self):
        self.pipeline = Pipeline(Store.open(self._state_dir), self._limits)
        self.pipeline.tracker.configure([self._settings.origin], self._limits)
        self.intake = Intake(self.pipeline, SerialExecutor("test"))
        self.source = build_source(self._settings, self.intake, Watcher())
        self.source.monotonic = lambda: self._seconds

    async def close(self):
        self.source.close()
        await self.intake.close()

    async def restart(self):
        """As after kill -9: nothing is written on the way out."""
        await self.close()
        self._start()

    async def step(self, seconds=0.0):
        """Let time pass, poll once, and give the new events."""
        self._seconds += seconds
        await self.source.turn()
        events = list(self.pipeline.store.events(EventFilter(), self._told))
        self._told = events[-1]["id"] if events else self._told
        return events

    async def settle(self):
        """Poll, and again after a long silence."""
        return [*await self.step(), *await self.step(10)]

    def metrics(self):
        page = MetricsPage(MetricSettings())
        page.render(self.pipeline.tracker)
        return page.body.decode()
