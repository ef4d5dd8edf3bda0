"""Asks accounting for the ends that the queue did not show.

The queue's collector wakes this one when a job has left with no end, and it asks about those jobs by id.
At its own interval it also sweeps a window of time, for jobs that came and went between two polls.
"""

from jobtail.collectors.base import SLURM_KINDS, Collector, Outcome, UnavailableError
from jobtail.collectors.slurm.sacct import Sacct
from jobtail.collectors.tools import Tools
from jobtail.config import SlurmSettings
from jobtail.model.errors import SourceError
from jobtail.model.policy import StallLimits
from jobtail.model.times import HOUR, MINUTE
from jobtail.pipeline.slurm_accounting import AccountingRound

_POLLS_BETWEEN_SWEEPS = 10
_LONGEST_SWEEP = 6 * HOUR
_ACCOUNTING_LAG = 2 * MINUTE


class AccountingCollector(Collector[SlurmSettings]):
    name = "sacct"
    kinds = SLURM_KINDS
    without_it = "a job that ends unseen will be job_vanished"

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._sacct = Sacct(tools.commands, settings, tools.thread)

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        pace = settings.accounting_interval or _POLLS_BETWEEN_SWEEPS * settings.interval
        return pace if settings.accounting else None

    async def collect(self) -> Outcome:
        round_ = await self.tools.gate.create(AccountingRound, self.origin)
        missing, unswept = await round_.call(AccountingRound.questions)
        if unswept is None or not (missing or self.tools.is_due):
            return Outcome(asked=False)
        since, polled_at = unswept
        until = min(since + _LONGEST_SWEEP, polled_at)
        try:
            window = await self._sacct.ended_in(since, until) if self.tools.is_due else []
            swept, doubtful = await round_.call(AccountingRound.unheard_of, window)
            asked = await self._sacct.by_id([*missing, *doubtful])
        except SourceError as error:
            is_absent = "disabled" in str(error) or "cannot run" in str(error)
            await round_.call(AccountingRound.unanswered, is_absent)
            if is_absent:
                raise UnavailableError(str(error)) from None
            raise
        reached = max(since, until - _ACCOUNTING_LAG) if self.tools.is_due else None
        await round_.call(AccountingRound.settle, [*swept, *asked], reached)
        # A long absence is made up a piece at each poll.
        return Outcome(again_in=self.settings.interval if until < polled_at else None)
