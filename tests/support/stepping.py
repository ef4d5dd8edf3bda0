"""One real source on a real store, stepped a poll at a time, so that no test sleeps."""

from unittest.mock import patch

from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.metrics_page import MetricsPage
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.scheduler import Runner, assignments, configure
from jobtail.model.filter import Filter
from jobtail.model.policy import MetricSettings, StallLimits
from jobtail.store import Store
from jobtail.threads import SerialExecutor


class Stepper:
    """The main collector runs at each step. Another runs at its first step, when woken, or when due."""

    def __init__(self, state_dir, settings, **limits):
        self._state_dir, self._settings, self._limits = state_dir, settings, StallLimits(**limits)
        self._told, self._seconds = 0, 0.0
        self._start()

    def _start(self):
        self.pipeline = Pipeline(Store.open(self._state_dir), self._limits)
        self._thread = SerialExecutor("test")
        gate, wanted = Gate(self.pipeline, self._thread), assignments(self._settings, self._limits)
        configure(self.pipeline, wanted, self._limits)
        self.runners = {one.collector.name: Runner(*one, gate, Watcher(), self._wake) for one in wanted}
        self._main = wanted[0].collector.name
        self._woken, self._due_at = {}, {}
        self.pause = None  # that the main collector last asked for

    def _wake(self, name, is_due):
        self._woken[name] = is_due or self._woken.get(name, False)

    @property
    def error(self):
        error = self.runners[self._main].error
        return error and str(error)

    async def close(self):
        for runner in self.runners.values():
            runner.close()
        await self._thread.run(self.pipeline.store.close)
        self._thread.shutdown()

    async def restart(self, settings=None):
        """As after kill -9: nothing is written on the way out."""
        await self.close()
        self._settings = settings or self._settings
        self._start()

    async def step(self, seconds=0.0):
        """Let time pass, poll once, and give the new events."""
        self._seconds += seconds
        with patch("jobtail.intake.files.collector.monotonic", lambda: self._seconds):
            self.pause = await self.runners[self._main].collect_once()
        for name, runner in self.runners.items():
            is_due = self._woken.get(name) or self._seconds >= self._due_at.get(name, 0)
            if name != self._main and (is_due or name in self._woken):
                self._woken.pop(name, None)
                pause = await runner.collect_once(is_due)
                self._due_at[name] = self._seconds + pause if is_due else self._due_at[name]
        events = list(self.pipeline.store.events(Filter(), self._told))
        self._told = events[-1]["id"] if events else self._told
        return events

    async def settle(self):
        """Poll, and again after a long silence."""
        return [*await self.step(), *await self.step(10)]

    def metrics(self):
        page = MetricsPage(MetricSettings())
        page.render(self.pipeline.tracker)
        return page.body.decode()
