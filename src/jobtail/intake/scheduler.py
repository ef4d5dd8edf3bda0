"""Runs each collector that the configuration turns on: collect, record its health, commit, and pause.

Each runner is a task with a thread of its own, so one that is slow or failing delays no other. A new
configuration starts and stops only the runners that differ, so a reload costs Slurm nothing. `configure` is
the one place where a removed source, or a collector that is turned off, is forgotten.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import structlog

from jobtail.config import FileSettings, SourceSettings
from jobtail.intake.base import BusyError, Collector, CollectorResult, Tools, UnavailableError
from jobtail.intake.cluster_names import ClusterNameCollector, label_sources
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.registry import COLLECTORS, collectors_for
from jobtail.model.errors import SourceError, StoreError
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.times import HOUR
from jobtail.threads import Tasks

_LONGEST_BACKOFF = 120  # well under Slurm's default MinJobAge
_LONGEST_BUSY_BACKOFF = 6 * HOUR
_QUIET_REPORT_SECONDS = 15  # success with no data is not worth a write each time
# On a first start, the longest that other sources wait to learn the name of Slurm's cluster.
_NAMING_SECONDS = 5
_LONGEST_SINGLE_RUN = 180
_FILES_FIRST_SECONDS = 10  # the longest that a first poll waits for its cluster's files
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
        self._has_more = False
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

    async def collect_all(self, deadline: float) -> None:
        """Collect, and go on for as long as work is left and the monotonic clock is before `deadline`."""
        while True:
            self.tried.clear()
            # A collection on a hung mount never ends, so wait only until it has been tried.
            collecting = asyncio.create_task(self.collect_once())
            tried = asyncio.create_task(self.tried.wait())
            _, pending = await asyncio.wait((collecting, tried), return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            if collecting in pending:
                return
            pause = collecting.result()
            if self.error or not self._has_more or time.monotonic() + pause > deadline:
                return
            await asyncio.sleep(pause)

    def close(self) -> None:
        self.collector.close()
        self._tools.thread.shutdown()

    async def collect_once(self, is_due: bool = True) -> float:
        """Gives the pause before the next collection."""
        started, self._tools.is_due = time.monotonic(), is_due
        try:
            result = await self.collector.collect()
        except StoreError:
            raise
        except Exception as error:  # a bug in one collector must not stop the others
            is_expected = isinstance(error, SourceError)
            failure = error if isinstance(error, SourceError) else SourceError(repr(error))
            if not is_expected and str(failure) != str(self.error):
                log.exception("source_crashed", source=self.origin.name, query=self.collector.name)
            await self._failed(failure, time.monotonic() - started)
            return self._backoff()
        duration = time.monotonic() - started
        if result.asked:
            await self._succeeded(result, duration)
        self.tried.set()
        self._has_more = result.has_more
        self._rests_until = time.monotonic() + result.rest
        # A slow scheduler is never asked again at once.
        usual = max(self.interval - duration, self.interval / 2)
        return usual if result.again_in is None else result.again_in

    def _backoff(self) -> float:
        if isinstance(self.error, UnavailableError):
            pause = float(HOUR)
        elif self._busy_failures:
            pause = min(10 * self.interval * 3.0 ** min(self._busy_failures - 1, 12), _LONGEST_BUSY_BACKOFF)
        else:
            pause = min(self.interval * 2.0 ** min(self._failures - 1, 3), _LONGEST_BACKOFF)
        return max(pause, self.interval)

    async def _succeeded(self, result: CollectorResult, duration: float) -> None:
        name, now = self.collector.name, time.monotonic()
        if not self.collector.is_main:
            if self.error:
                log.info("query_recovered", source=self.origin.name, query=name)
            await self._gate.call(Pipeline.query_answered, self.origin, name, True)
        elif result.has_data or self.error or now - self._reported_at >= _QUIET_REPORT_SECONDS:
            if self.error:
                log.info("source_recovered", source=self.origin.name)
            self._reported_at = now
            await self._gate.call(
                Pipeline.succeeded, self.origin, duration, result.has_data, result.data_time
            )
        self._failures, self._busy_failures, self.error = 0, 0, None
        self._tools.follows_gap = False

    async def _report_hang(self, error: str) -> None:
        await self._failed(SourceError(error), self.collector.settings.timeout)

    async def _failed(self, error: SourceError, duration: float) -> None:
        collector, is_new_error = self.collector, str(error) != str(self.error)
        self._failures, self.error = self._failures + 1, error
        self._busy_failures = self._busy_failures + 1 if isinstance(error, BusyError) else 0
        self._tools.follows_gap = True
        facts = {"source": self.origin.name, "error": str(error)}
        if collector.is_main:
            if is_new_error:
                log.warning("source_failed", **facts)
            await self._gate.call(Pipeline.failed, self.origin, duration, str(error))
        elif isinstance(error, UnavailableError):
            if is_new_error:
                log.info("query_turned_off", **facts, query=collector.name, effect=collector.without_it)
            await self._gate.call(self._turn_off, str(error))
        else:
            if is_new_error:
                log.warning("query_failed", **facts, query=collector.name)
            await self._gate.call(Pipeline.query_answered, self.origin, collector.name, False)
        self.tried.set()

    def _turn_off(self, pipeline: Pipeline, why: str) -> None:
        self.collector.forget(pipeline.tracker, self.origin)
        pipeline.query_answered(self.origin, self.collector.name, False, why)


class Assignment(NamedTuple):
    collector: type[Collector[Any]]
    settings: SourceSettings
    interval: float


def assignments(settings: SourceSettings, limits: StallLimits) -> list[Assignment]:
    """The collectors that are on for a source, the main one first."""
    kind = "file" if isinstance(settings, FileSettings) else settings.kind
    collectors = sorted(collectors_for(kind), key=lambda collector: not collector.is_main)
    paced = ((collector, collector.interval(settings, limits)) for collector in collectors)
    return [Assignment(collector, settings, interval) for collector, interval in paced if interval]


class Scheduler:
    """`on_crash` gets any error that a runner cannot recover from, such as a damaged store.

    With `runs_once`, only `collect_once` collects.
    """

    def __init__(
        self, gate: Gate[Pipeline], on_crash: Callable[[BaseException], None], runs_once: bool = False
    ) -> None:
        self._runs_once = runs_once
        self.runners: dict[Assignment, Runner] = {}
        self._gate, self._tasks, self._watcher = gate, Tasks(on_crash), Watcher()
        self._sources: Sequence[SourceSettings] | None = None
        self._limits = StallLimits()
        self._changing = asyncio.Lock()
        if not runs_once:
            self._tasks.start("watcher", self._watcher.run())

    @property
    def has_tried(self) -> bool:
        """Whether any source has been tried, if there is one."""
        mains = [runner for runner in self.runners.values() if runner.collector.is_main]
        return self._sources == () or any(
            runner.error or (runner.tried.is_set() and not isinstance(runner.collector, ClusterNameCollector))
            for runner in mains
        )

    async def apply(self, sources: Sequence[SourceSettings], limits: StallLimits) -> None:
        await self._tasks.cancel(["naming"])
        self._sources, self._limits = tuple(sources), limits
        if await self._reconcile(may_wait=True) and not self._runs_once:
            self._tasks.start("naming", self._follow_naming())

    async def collect_once(self) -> None:
        """Work that does not fit in the time limit, such as a year of history, is left to the next run."""
        deadline = time.monotonic() + _LONGEST_SINGLE_RUN

        async def collect(is_chosen: Callable[[Collector[Any]], bool]) -> None:
            chosen = [runner for runner in self.runners.values() if is_chosen(runner.collector)]
            await asyncio.gather(*(runner.collect_all(deadline) for runner in chosen))

        await self._gate.call(setattr, "runs_once", True)
        await collect(lambda collector: collector.name == "cluster_name")
        await self._reconcile(may_wait=False)
        await collect(lambda collector: collector.name == "files")  # first, for the reason that `_run` gives
        await collect(lambda collector: collector.is_main and collector.name not in ("files", "cluster_name"))
        await collect(lambda collector: not collector.is_main)

    async def close(self) -> None:
        await self._tasks.cancel_all()
        for runner in self.runners.values():
            runner.close()

    async def _follow_naming(self) -> None:
        """Start each source as soon as its cluster has a label."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + _NAMING_SECONDS
        while True:
            collectors = {runner.collector: runner for runner in self.runners.values()}
            namers = {c: runner for c, runner in collectors.items() if isinstance(c, ClusterNameCollector)}
            is_waiting = clock() < deadline and not all(runner.tried.is_set() for runner in namers.values())
            if not is_waiting and (deadline or any(namer.has_answer for namer in namers)):
                deadline = 0
                if not await self._reconcile(may_wait=False):
                    return
            await asyncio.sleep(0.02 if is_waiting else 0.5)

    async def _reconcile(self, may_wait: bool) -> bool:
        """Make the runners match the configuration. Gives whether a cluster's name is still awaited."""
        async with self._changing:
            labelled, unnamed = await self._gate.call(label_sources, self._sources or (), may_wait)
            wanted = [assigned for settings in labelled for assigned in assignments(settings, self._limits)]
            wanted += [Assignment(ClusterNameCollector, settings, settings.interval) for settings in unnamed]
            stopped = [assigned for assigned in self.runners if assigned not in wanted]
            await self._tasks.cancel(stopped)
            for assigned in stopped:
                self.runners.pop(assigned).close()
            await self._gate.call(configure, wanted, self._limits)
            for assigned in wanted:
                if assigned not in self.runners:
                    wake = partial(self._wake, assigned.settings)
                    runner = self.runners[assigned] = Runner(*assigned, self._gate, self._watcher, wake)
                    if not self._runs_once:
                        self._tasks.start(assigned, self._run(runner))
            return bool(unnamed)

    async def _run(self, runner: Runner) -> None:
        """With no accounting, files are read first: they may hold the ends of jobs that left meanwhile."""
        files = [
            other
            for other in self.runners.values()
            if isinstance(other.collector.settings, FileSettings)
            and other.origin.cluster == runner.origin.cluster
        ]
        if len(files) > 0 and await self._gate.call(_is_polled_without_accounting, runner.origin):
            with suppress(TimeoutError):
                async with asyncio.timeout(_FILES_FIRST_SECONDS):
                    await asyncio.gather(*(other.tried.wait() for other in files))
        await runner.run()

    def _wake(self, settings: SourceSettings, name: str, is_due: bool) -> None:
        for assigned, runner in self.runners.items():
            if assigned.collector.name == name and assigned.settings.origin.name == settings.origin.name:
                runner.wake(is_due)


def _is_polled_without_accounting(pipeline: Pipeline, origin: Origin) -> bool:
    health = pipeline.tracker.health.table.live.get(origin.name)
    return bool(health and health.polled_at and not health.accounting_works)


def configure(pipeline: Pipeline, wanted: Sequence[Assignment], limits: StallLimits) -> None:
    """Drop the series, health and stalls of whatever is no longer collected. None of it is an event."""
    tracker = pipeline.tracker
    pipeline.tick()
    running = {
        (settings.origin.name, settings.origin.cluster, collector) for collector, settings, _ in wanted
    }
    # A source that waits for its cluster's name keeps all that it knew until then.
    waiting = {settings.origin.name for collector, settings, _ in wanted if collector is ClusterNameCollector}
    for name, health in list(tracker.health.table.live.items()):
        for collector in COLLECTORS if name not in waiting else ():
            has_run = collector.name in health.queries or collector.name == health.main_collector
            if has_run and (name, health.cluster, collector) not in running:
                origin = Origin(name, health.cluster)
                collector.forget(tracker, origin)
                tracker.health.forget_query(origin, collector.name)
    # A new source gets no series until its label is known, or it has failed.
    unlabelled = waiting - tracker.health.table.live.keys()
    origins = {settings.origin for _, settings, _ in wanted if settings.origin.name not in unlabelled}
    tracker.configure(origins, limits)
    for collector, settings, interval in wanted:
        if collector.is_main and collector is not ClusterNameCollector:
            health = tracker.health.edit(settings.origin)
            health.interval, health.main_collector = interval, collector.name
    pipeline.commit()
