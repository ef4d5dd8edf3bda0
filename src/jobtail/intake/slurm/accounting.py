"""Asks accounting for the ends that the queue did not show, and for what it could not say of those it did.

The queue's collector wakes this one when a job waits for accounting, and it asks about those jobs by id. At
its own interval it also sweeps a window of time, for jobs that came and went between two polls.
"""

import structlog

from jobtail.config import SlurmSettings
from jobtail.intake.base import Outcome
from jobtail.intake.gate import Gate
from jobtail.intake.slurm.accounting_round import AccountingRound
from jobtail.intake.slurm.sweep import sweep_states
from jobtail.intake.slurm.windows import WindowCollector
from jobtail.model.errors import SourceError
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.stored import seconds_behind
from jobtail.model.times import HOUR
from jobtail.tracking.tracker import Tracker

_POLLS_BETWEEN_SWEEPS = 10

BEHIND = gauge(
    "source_accounting_behind_seconds", "source", "Time that has yet to be searched for unseen ends."
)
log = structlog.get_logger()


class AccountingCollector(WindowCollector):
    name = "sacct"
    without_it = "a job that ends unseen will be job_vanished"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        pace = settings.accounting_interval or _POLLS_BETWEEN_SWEEPS * settings.interval
        return pace if settings.accounting else None

    async def ask(self, round_: Gate[AccountingRound]) -> Outcome:
        try:
            if question := await round_.call(AccountingRound.open_question):
                await self.answer(round_, question)
                await round_.call(AccountingRound.close_question)
            return await self._sweep(round_) if self.tools.is_due else Outcome(asked=bool(question))
        except SourceError as error:
            await round_.call(AccountingRound.unanswered, self.is_absent(error))
            raise

    async def _sweep(self, round_: Gate[AccountingRound]) -> Outcome:
        window = None
        while window is None:
            window = await self.read(round_, await round_.call(AccountingRound.next_window, self.longest))
        left = await round_.call(AccountingRound.swept, window, self.tools.follows_gap)
        if left > HOUR and self.tools.follows_gap:
            log.info("accounting_catching_up", source=self.origin.name, behind_seconds=left)
        return Outcome(again_in=self.pause() if left else None)

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            state = sweep_states(tracker, health.cluster).live.get(source)
            if (behind := seconds_behind(state, health)) is not None:
                page.set(BEHIND, (health.cluster, source), behind)
