"""What the collectors that read accounting by time have in common.

No one size of window suits every site: a busy one passes the limit on a reply or the timeout, and another
sets MaxQueryTimeRange. So a window shrinks when it fails, and grows again while it works.
"""

import time
from abc import abstractmethod

from jobtail.config import SlurmSettings
from jobtail.intake.base import SLURM_KINDS, Collector, Outcome, UnavailableError
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.gate import Gate
from jobtail.intake.slurm.accounting_round import AccountingRound, Window, has_been_polled
from jobtail.intake.slurm.sacct import Sacct, TooMuchError
from jobtail.intake.tools import Tools
from jobtail.model.attempts import Question
from jobtail.model.errors import SourceError
from jobtail.model.times import DAY, HOUR

_SHORTEST, _FIRST, _LONGEST = 10, 6 * HOUR, 7 * DAY
_FEW_JOBS, _MANY_JOBS = 1000, 20_000  # in one window
_WINDOWS_BEFORE_GROWING_AGAIN = 20
_REST_FOR_EACH_SECOND = 4  # so that catching up keeps the database busy a fifth of the time
_LEAST_PAUSE = 0.2


class WindowCollector(Collector[SlurmSettings]):
    kinds = SLURM_KINDS

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self.longest = _FIRST  # the seconds that the next window may cover
        self._sacct = Sacct(settings, tools)
        self._holds_for = 0  # windows
        self._began = 0.0

    def close(self) -> None:
        self._sacct.close()

    @abstractmethod
    async def ask(self, round_: Gate[AccountingRound]) -> Outcome: ...

    @staticmethod
    def is_absent(error: SourceError) -> bool:
        return "disabled" in str(error) or "cannot run" in str(error)

    async def collect(self) -> Outcome:
        if not await self.tools.gate.call(has_been_polled, self.origin):
            return Outcome(asked=False)
        self._began = time.monotonic()
        try:
            return await self.ask(await self.tools.gate.create(AccountingRound, self.origin))
        except SourceError as error:
            if self.is_absent(error):
                raise UnavailableError(str(error)) from None
            raise

    def pause(self) -> float:
        """Before the next window, when there is one to read."""
        rest = max(_REST_FOR_EACH_SECOND * (time.monotonic() - self._began), _LEAST_PAUSE)
        return min(rest, self.settings.interval)

    async def answer(self, round_: Gate[AccountingRound], question: Question) -> None:
        async for reply in self._sacct.of_arrays(question):
            question.jobs |= (await round_.call(AccountingRound.sift, reply, True)).jobs
        async for reply in self._sacct.of_jobs(question):
            await round_.call(AccountingRound.take, reply)
        await round_.call(AccountingRound.take_shared)

    async def read(self, round_: Gate[AccountingRound], window: Window) -> Window | None:
        """Take every end in the window. Gives None if it was too long, and a shorter one is to be tried."""
        length, began = window[1] - window[0], time.monotonic()
        try:
            reply = await self._sacct.ended_in(*window)
        except (TooMuchError, CommandTimeoutError) as error:
            if length <= _SHORTEST:
                raise
            self.longest, self._holds_for = max(length // 4, _SHORTEST), _WINDOWS_BEFORE_GROWING_AGAIN
            if isinstance(error, TooMuchError):
                return None
            self.tools.wake(self.name, True)
            raise
        # A database that is slow to give a few jobs is no faster for a shorter window.
        was_slow = time.monotonic() - began > self.settings.timeout / 4
        was_heavy = len(reply.jobs) > (_FEW_JOBS if was_slow else _MANY_JOBS)
        self._holds_for -= 1
        if was_heavy:
            self.longest = max(length // 2, _SHORTEST)
        elif length == self.longest and self._holds_for < 0:
            self.longest = min(length * 2, _LONGEST)
        await self.answer(round_, await round_.call(AccountingRound.sift, reply, False))
        return window
