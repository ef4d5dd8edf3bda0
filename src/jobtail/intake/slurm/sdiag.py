"""Asks sdiag how the controller is doing. The tracker keeps the figures, as captures give them too."""

import os

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.sdiag import parse_sdiag
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult, Tools
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.records import SchedulerStats
from jobtail.tracking.tracker import Tracker


class SdiagCollector(Collector[SlurmSettings]):
    name = "scheduler"
    kinds = SLURM_KINDS
    without_it = "there will be no scheduler metrics"

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._own_uid = None if settings.command_prefix else os.geteuid()
        self._must_ask_uid = bool(settings.command_prefix)

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.scheduler_interval or 2 * settings.interval) if settings.scheduler else None

    async def collect(self) -> CollectorResult:
        stats = await ask_and_read(self.tools, _parse, "sdiag")
        if self._must_ask_uid:
            self._own_uid, self._must_ask_uid = await self._uid_behind_prefix(), False
        await self.tools.gate.call(self._apply, stats)
        return CollectorResult()

    async def _uid_behind_prefix(self) -> int | None:
        """The prefix may lead to another user. One that allows only Slurm's clients leaves that unknown."""
        try:
            return await ask_and_read(self.tools, int, "id", "-u")
        except SourceError:
            return None

    def _apply(self, pipeline: Pipeline, stats: SchedulerStats) -> None:
        snapshot = pipeline.snapshot(self.origin)
        pipeline.tracker.cluster(self.origin.cluster).scheduler.observe(stats, snapshot, self._own_uid)

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).scheduler.forget(origin.name)


def _parse(reply: bytes) -> SchedulerStats:
    return parse_sdiag(reply.decode(errors="replace"), None)
