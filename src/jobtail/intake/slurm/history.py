"""Reads the time before a source's first poll from accounting, once.

What it finds gets rows in the store and nothing else: no event, no notification and no count.
"""

import structlog

from jobtail.config import SlurmSettings
from jobtail.intake.base import CollectorResult
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import AccountingRound, Window, WindowCollector
from jobtail.intake.slurm.sweep import Sweep, sweep_states
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.times import DAY, iso
from jobtail.tracking.tracker import Tracker

READ_FROM = gauge("source_history_from_timestamp_seconds", "source", "How far back `history` has been read.")
log = structlog.get_logger()


class HistoryCollector(WindowCollector):
    name = "history"
    without_it = "jobs that ended before jobtail first ran will be unknown"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return settings.interval if settings.accounting and settings.history else None

    async def ask(self, round_: Gate[AccountingRound]) -> CollectorResult:
        history = int(self.settings.history)
        earliest, until = await self.tools.gate.call(self._unread, history)
        while until > earliest:
            since = max(earliest, until - self.longest)  # the newest first, as people ask about that first
            if await self.read(round_, (since, until)):
                await self.tools.gate.call(self._note_read, since)
                if since == earliest:
                    log.info("history_read", source=self.origin.name, since=iso(since))
                return CollectorResult(has_more=since > earliest, again_in=self.pause())
        return CollectorResult(asked=False, again_in=DAY)

    def _unread(self, pipeline: Pipeline, history: int) -> Window:
        state = Sweep(pipeline.tracker, self.origin, pipeline.tick()).state
        return state.news_since - history, state.history_from

    def _note_read(self, pipeline: Pipeline, since: int) -> None:
        sweep = Sweep(pipeline.tracker, self.origin, pipeline.tick())
        sweep.state.history_from = since
        sweep.save()

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            state = sweep_states(tracker, health.cluster).live.get(source)
            if state and health.queries.get(cls.name):
                page.set(READ_FROM, (health.cluster, source), state.history_from)
