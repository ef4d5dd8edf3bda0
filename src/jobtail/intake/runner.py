"""Runs one collector of one source: collect, record its health, commit, and pause.

Each runner is a task with a thread of its own, so one that is slow or failing delays no other.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import structlog

from jobtail.config import SourceSettings
from jobtail.intake.base import BusyError, Collector, Outcome, UnavailableError
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.tools import Tools
from jobtail.model.errors import SourceError, StoreError
from jobtail.model.times import HOUR

_LONGEST_BACKOFF = 120  # well under Slurm's default MinJobAge
_LONGEST_BUSY_BACKOFF = 6 * HOUR
_QUIET_REPORT_SECONDS = 15  # success with no data is not worth a write each time
log = structlog.get_logger()


class Runner:
    def __init__(
        self,
        collector: type[Collector[Any]],
        settings: SourceSettings,
        interval: float,
        gate: Gate[Pipeline],
        watcher: Watcher,
        wake: Callable[[str, bool], None],
    ) -> None:
        self.origin, self.interval, self._gate = settings.origin, interval, gate
        self._tools = Tools(collector.name, settings, gate, watcher, wake, self._report_hang)
        self.collector = collector(settings, self._tools)
        self.error: SourceError | None = None
        self.tried = asyncio.Event()  # its first collection has ended, or hangs
        self._failures = 0  # in a row
        self._busy_failures = 0
        self._woken = asyncio.Event()
        self._due_at = self._rests_until = 0.0
        self._is_made_due = False
        self._reported_at = float("-inf")

    def wake(self, is_due: bool) -> None:
        if not isinstance(self.error, UnavailableError):
            self._is_made_due |= is_due
            self._woken.set()

    async def run(self) -> None:
        while True:
            is_due, self._is_made_due = self._is_made_due or time.monotonic() >= self._due_at, False
            self._woken.clear()
            pause = await self.collect_once(is_due)
            due_at = time.monotonic() + pause
            self._due_at = due_at if is_due else min(due_at, self._due_at)
            if (rest := self._rests_until - time.monotonic()) > 0:
                await asyncio.sleep(rest)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._due_at - time.monotonic()):
                    await self._woken.wait()

    def close(self) -> None:
        self.collector.close()
        self._tools.thread.shutdown()

    async def collect_once(self, is_due: bool = True) -> float:
        """Gives the pause before the next collection."""
        started, self._tools.is_due = time.monotonic(), is_due
        try:
            outcome = await self.collector.collect()
        except StoreError:
            raise
        except Exception as error:  # a fault of jobtail's own must not take the other collectors with it
            is_expected = isinstance(error, SourceError)
            failure = error if isinstance(error, SourceError) else SourceError(repr(error))
            if not is_expected and str(failure) != str(self.error):
                log.exception("source_crashed", source=self.origin.name, query=self.collector.name)
            await self._failed(failure, time.monotonic() - started)
            return self._backoff()
        duration = time.monotonic() - started
        if outcome.asked:
            await self._succeeded(outcome, duration)
        self.tried.set()
        self._rests_until = time.monotonic() + outcome.rest
        # A slow scheduler is never asked again at once.
        usual = max(self.interval - duration, self.interval / 2)
        return usual if outcome.again_in is None else outcome.again_in

    def _backoff(self) -> float:
        if isinstance(self.error, UnavailableError):
            pause = float(HOUR)
        elif self._busy_failures:
            pause = min(10 * self.interval * 3.0 ** min(self._busy_failures - 1, 12), _LONGEST_BUSY_BACKOFF)
        else:
            pause = min(self.interval * 2.0 ** min(self._failures - 1, 3), _LONGEST_BACKOFF)
        return max(pause, self.interval)

    async def _succeeded(self, outcome: Outcome, duration: float) -> None:
        name, now = self.collector.name, time.monotonic()
        if not self.collector.is_main:
            if self.error:
                log.info("query_recovered", source=self.origin.name, query=name)
            await self._gate.call(Pipeline.query_answered, self.origin, name, True)
        elif outcome.has_data or self.error or now - self._reported_at >= _QUIET_REPORT_SECONDS:
            if self.error:
                log.info("source_recovered", source=self.origin.name)
            self._reported_at = now
            await self._gate.call(
                Pipeline.succeeded, self.origin, duration, outcome.has_data, outcome.data_time
            )
        self._failures, self._busy_failures, self.error = 0, 0, None
        self._tools.follows_gap = False

    async def _report_hang(self, error: str) -> None:
        await self._failed(SourceError(error), self.collector.settings.timeout)

    async def _failed(self, error: SourceError, duration: float) -> None:
        collector, is_news = self.collector, str(error) != str(self.error)
        self._failures, self.error = self._failures + 1, error
        self._busy_failures = self._busy_failures + 1 if isinstance(error, BusyError) else 0
        self._tools.follows_gap = True
        facts = {"source": self.origin.name, "error": str(error)}
        if collector.is_main:
            if is_news:
                log.warning("source_failed", **facts)
            await self._gate.call(Pipeline.failed, self.origin, duration, str(error))
        elif isinstance(error, UnavailableError):
            if is_news:
                log.info("query_turned_off", **facts, query=collector.name, effect=collector.without_it)
            await self._gate.call(self._turn_off, str(error))
        else:
            if is_news:
                log.warning("query_failed", **facts, query=collector.name)
            await self._gate.call(Pipeline.query_answered, self.origin, collector.name, False)
        self.tried.set()

    def _turn_off(self, pipeline: Pipeline, why: str) -> None:
        self.collector.forget(pipeline.tracker, self.origin)
        pipeline.query_answered(self.origin, self.collector.name, False, why)
