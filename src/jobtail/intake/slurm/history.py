"""Reads the time before a source's first poll from accounting, once.

What it finds gets rows in the store and nothing else: no event, no notification and no count.
"""

import structlog
from msgspec import Struct

from jobtail.config import SlurmSettings
from jobtail.config.types import DurationOrZero
from jobtail.intake.base import Outcome
from jobtail.intake.gate import Gate
from jobtail.intake.slurm.accounting_round import AccountingRound
from jobtail.intake.slurm.sweep import sweep_states
from jobtail.intake.slurm.windows import WindowCollector
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.times import DAY, iso
from jobtail.tracking.tracker import Tracker

READ_FROM = gauge("source_history_from_timestamp_seconds", "source", "How far back `history` has been read.")
log = structlog.get_logger()


class HistoryOptions(Struct, frozen=True):
    history: DurationOrZero = 0


class HistoryCollector(WindowCollector):
    name = "history"
    options = HistoryOptions
    without_it = "jobs that ended before jobtail first ran will be unknown"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return settings.interval if settings.accounting and settings.option(HistoryOptions).history else None

    async def ask(self, round_: Gate[AccountingRound]) -> Outcome:
        history = int(self.settings.option(HistoryOptions).history)
        while window := await round_.call(AccountingRound.past_window, self.longest, history):
            if await self.read(round_, window):
                await round_.call(AccountingRound.read_past, window)
                if not await round_.call(AccountingRound.past_window, self.longest, history):
                    log.info("history_read", source=self.origin.name, since=iso(window[0]))
                return Outcome(again_in=self.pause())
        return Outcome(asked=False, again_in=DAY)

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            state = sweep_states(tracker, health.cluster).live.get(source)
            if state and health.queries.get(cls.name):
                page.set(READ_FROM, (health.cluster, source), state.history_from)
