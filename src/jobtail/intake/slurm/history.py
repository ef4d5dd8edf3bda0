"""Reads the time before a source's first poll from accounting, once.

That is the period that `history` names, and always the earlier tasks of the arrays that the poll found, as
an array is judged by all its tasks. What it finds gets rows in the store and nothing else: no event, no
notification and no count.
"""

import structlog

from jobtail.intake.base import CollectorResult
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import AccountingRound, Window, WindowCollector
from jobtail.intake.slurm.sweep import Sweep, sweep_states
from jobtail.model.attempts import AccountingQuery
from jobtail.model.metrics import Samples, gauge
from jobtail.model.times import DAY, iso
from jobtail.tracking.tracker import Tracker

READ_FROM = gauge("source_history_from_timestamp_seconds", "source", "How far back `history` has been read.")
log = structlog.get_logger()


class HistoryCollector(WindowCollector):
    name = "history"
    without_it = "jobs that ended before jobtail first ran will be unknown"

    async def ask(self, round_: Gate[AccountingRound]) -> CollectorResult:
        arrays = await self.tools.gate.call(self._unread_arrays)
        if not (self.settings.accounting and (await self._read_window(round_) or arrays)):
            await self.tools.gate.call(self._forget_failure)
            return CollectorResult(asked=False, again_in=DAY)
        if arrays:
            await self.answer(round_, AccountingQuery(arrays={arrays[0]}))
            await self.tools.gate.call(self._note_array_read)
        return CollectorResult(has_more=True, again_in=self.pause())

    async def _read_window(self, round_: Gate[AccountingRound]) -> bool:
        """Gives whether any of the period was left to read."""
        earliest, until = await self.tools.gate.call(self._unread, int(self.settings.history))
        while until > earliest:
            since = max(earliest, until - self.longest)  # the newest first, as people ask about that first
            if await self.read(round_, (since, until)):
                await self.tools.gate.call(self._note_read, since)
                if since == earliest:
                    log.info("history_read", source=self.origin.name, since=iso(since))
                return True
        return False

    def _sweep(self, pipeline: Pipeline) -> Sweep:
        return Sweep(pipeline.tracker, self.origin, pipeline.tick())

    def _unread_arrays(self, pipeline: Pipeline) -> list[str]:
        """Each call starts with another, so that one that is too large to read holds up no other."""
        sweep = self._sweep(pipeline)
        state = sweep.state
        if state.unread_arrays is None:
            entries = pipeline.tracker.cluster(self.origin.cluster).jobs.index.entries.live.peek_all()
            older = (one for one in entries if one.job.array and one.incarnation <= state.news_since)
            state.unread_arrays = sorted({one.public_id for one in older if self.origin.name in one.listers})
        else:
            state.unread_arrays = state.unread_arrays[1:] + state.unread_arrays[:1]
        sweep.save()
        return state.unread_arrays

    def _note_array_read(self, pipeline: Pipeline) -> None:
        sweep = self._sweep(pipeline)
        sweep.state.unread_arrays = (sweep.state.unread_arrays or [])[1:]
        sweep.save()

    def _forget_failure(self, pipeline: Pipeline) -> None:
        """The settings may no longer ask for what failed."""
        if pipeline.tracker.health.of(self.origin).queries.get(self.name) is False:
            pipeline.tracker.health.forget_query(self.origin, self.name)

    def _unread(self, pipeline: Pipeline, history: int) -> Window:
        state = self._sweep(pipeline).state
        return state.news_since - history, state.history_from

    def _note_read(self, pipeline: Pipeline, since: int) -> None:
        sweep = self._sweep(pipeline)
        sweep.state.history_from = since
        sweep.save()

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            state = sweep_states(tracker, health.cluster).live.get(source)
            if state and health.queries.get(cls.name):
                page.set(READ_FROM, (health.cluster, source), state.history_from)
