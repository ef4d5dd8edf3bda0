"""The one scheduler. It keeps a runner going for each collector that the configuration turns on.

A new configuration starts and stops only the runners that differ, so a reload costs Slurm nothing.
`configure` is the one place where a removed source, or a collector that is turned off, is forgotten.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from jobtail.config import FileSettings, SourceSettings
from jobtail.intake.base import Collector
from jobtail.intake.cluster_names import ClusterNameCollector, label_sources
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.registry import COLLECTORS, collectors_for
from jobtail.intake.runner import Runner
from jobtail.model.policy import Origin, StallLimits
from jobtail.threads import Tasks

# On a first start, the longest that other sources wait to learn the name of Slurm's cluster.
_NAMING_SECONDS = 5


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
    """`on_crash` is given the error that no runner can go on from, such as a damaged store."""

    def __init__(self, gate: Gate[Pipeline], on_crash: Callable[[BaseException], None]) -> None:
        self.runners: dict[Assignment, Runner] = {}
        self._gate, self._tasks, self._watcher = gate, Tasks(on_crash), Watcher()
        self._sources: Sequence[SourceSettings] | None = None
        self._limits = StallLimits()
        self._changing = asyncio.Lock()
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
        if await self._reconcile(may_wait=True):
            self._tasks.start("naming", self._follow_naming())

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
            is_patient = clock() < deadline and not all(runner.tried.is_set() for runner in namers.values())
            if not is_patient and (deadline or any(namer.has_answer for namer in namers)):
                deadline = 0
                if not await self._reconcile(may_wait=False):
                    return
            await asyncio.sleep(0.02 if is_patient else 0.5)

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
                    self._tasks.start(assigned, runner.run())
            return bool(unnamed)

    def _wake(self, settings: SourceSettings, name: str, is_due: bool) -> None:
        for assigned, runner in self.runners.items():
            if assigned.collector.name == name and assigned.settings.origin.name == settings.origin.name:
                runner.wake(is_due)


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
