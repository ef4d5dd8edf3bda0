"""Polls the job queue: one query a poll, through squeue or scontrol."""

import asyncio
import secrets

import structlog

from jobtail.config import SlurmSettings
from jobtail.formats.items import ForgedError, Problem
from jobtail.intake.base import SLURM_KINDS, Collector, Outcome
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.poll import SlurmPoll
from jobtail.intake.slurm.sacct import Sacct
from jobtail.intake.slurm.selection import UserSelection, other_cluster
from jobtail.intake.slurm.sweep import sweep_states
from jobtail.intake.tools import Tools
from jobtail.model.attempts import Question
from jobtail.model.errors import SourceError
from jobtail.model.limits import QUEUE_REPLY_BYTES
from jobtail.model.policy import Origin
from jobtail.tracking.tracker import Tracker

# One job with an odd name must not be able to double the load on the controller.
_POLLS_ON_SQUEUE = 100
# An end waits this long for accounting to give its cause, and not at all while accounting fails.
_ACCOUNTING_SECONDS = 2
# Only accounting says why a job was requeued, and its row can come a moment after the queue's.
_PAUSES_FOR_A_REQUEUE = (0.3, 1.2)
# An empty queue prints nothing, so an error with exit 0 must not pass for one.
_ERRORS_WITH_EXIT_0 = ("slurm_load_jobs error", "Invalid user", "Unable to contact")
log = structlog.get_logger()


class QueueCollector(Collector[SlurmSettings]):
    name = "queue"
    kinds = SLURM_KINDS
    is_main = True

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._sacct = Sacct(settings, tools)
        self._selection = UserSelection(settings)
        self._lasting_secret = secrets.token_hex(8)
        self._polls_on_squeue = 0
        self._warned_of_wrapper = False

    async def collect(self) -> Outcome:
        other_cluster(self.settings)  # raises if it names several
        poll = await self._read_queue()
        question = await poll.call(SlurmPoll.accept, self.tools.follows_gap, self.tools.clock.step())
        self.tools.clock.settle()
        if not self._warned_of_wrapper and await poll.call(SlurmPoll.is_unauthenticated):
            self._warned_of_wrapper = True
            mend = "scontrol ignores SLURM_TIME_FORMAT; put Slurm's own on PATH, ahead of any wrapper"
            log.warning("records_not_authenticated", source=self.origin.name, mend=mend)
        await self._ask_for_causes(poll, question)
        while await poll.call(SlurmPoll.apply_some):
            pass
        if await poll.call(SlurmPoll.close) or self.tools.follows_gap:
            self.tools.wake("sacct", self.tools.follows_gap)
        if self.tools.follows_gap:
            self.tools.wake("history", True)
        return Outcome()

    def close(self) -> None:
        self._sacct.close()

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).jobs.departures.forget(origin.name)
        sweep_states(tracker, origin.cluster).delete(origin.name)

    async def _ask_for_causes(self, poll: Gate[SlurmPoll], question: Question) -> None:
        try:
            for pause in (0, *_PAUSES_FOR_A_REQUEUE):
                if not question:
                    return
                await asyncio.sleep(pause)
                for ask in (self._sacct.of_arrays, self._sacct.of_jobs):
                    async for reply in ask(question, _ACCOUNTING_SECONDS):
                        await poll.call(SlurmPoll.take_accounts, reply)
                question = await poll.call(SlurmPoll.unexplained_requeues)
        except SourceError:
            await self.tools.gate.call(Pipeline.query_answered, self.origin, "sacct", False)
            self.tools.wake("sacct", True)

    async def _read_queue(self) -> Gate[SlurmPoll]:
        if self.settings.kind == "scontrol" and not self._polls_on_squeue:
            try:
                return await self._read_with("scontrol")
            except ForgedError as error:
                self._polls_on_squeue = _POLLS_ON_SQUEUE
                problem = Problem("forged", f"{error}; asking squeue for the next {_POLLS_ON_SQUEUE} polls")
                await self.tools.gate.call(Pipeline.reject, self.origin, "scontrol", problem)
        # If squeue fails, the next poll tries scontrol again.
        polls_left, self._polls_on_squeue = max(0, self._polls_on_squeue - 1), 0
        poll = await self._read_with("squeue")
        self._polls_on_squeue = polls_left
        return poll

    async def _read_with(self, program: str) -> Gate[SlurmPoll]:
        # Behind a prefix the secret is among the arguments, which anyone on the node can read.
        is_fresh = program == "squeue" or bool(self.settings.command_prefix)
        secret = secrets.token_hex(8) if is_fresh else self._lasting_secret
        poll = await self.tools.gate.create(
            SlurmPoll,
            self.origin,
            program,
            secret,
            is_fresh=is_fresh,
            users=self._selection.users,
            has_accounting=self.settings.accounting,
        )
        command, environment = await poll.call(SlurmPoll.question)
        try:
            complaints = await self.tools.commands.stream(
                command, environment, lambda chunk: poll.call(SlurmPoll.feed, chunk), QUEUE_REPLY_BYTES
            )
        except SourceError as error:
            if not self._selection.is_refused(str(error)):
                raise
            return await self._read_with(program)
        if self._selection.is_refused(complaints):
            return await self._read_with(program)
        for sign in _ERRORS_WITH_EXIT_0:
            if sign in complaints:
                raise SourceError(f"{program} exited 0, but said: {sign}")
        await poll.call(SlurmPoll.finish)
        return poll
