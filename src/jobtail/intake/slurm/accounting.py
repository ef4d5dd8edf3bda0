"""Asks accounting for the ends that the queue did not show, and for more about those that it did.

The queue's collector wakes this one when a job waits for accounting, and it asks about those jobs by id. At
its own interval it also sweeps a window of time, for jobs that came and went between two polls.

The collectors run sacct on the event loop. AccountingRound is their half on the tracking thread.
"""

import time
from abc import abstractmethod
from collections.abc import Iterable

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SacctReply
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult, Tools, UnavailableError
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.gate import Gate
from jobtail.intake.log import log
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.sacct import Sacct, TooMuchError
from jobtail.intake.slurm.sweep import Sweep, sweep_states
from jobtail.model.attempts import AccountingQuery, JobRows
from jobtail.model.errors import SourceError
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, REVOKED
from jobtail.model.stored import seconds_behind
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

# How long a job that has left the queue waits for accounting to say how it ended.
ACCOUNTING_PATIENCE = 10 * MINUTE
# A controller that has lost slurmdbd tries it again every ten seconds.
_RECONNECT_SECONDS = 15

Window = tuple[int, int]
_SHORTEST, _FIRST, _LONGEST = 10, 6 * HOUR, 7 * DAY
_FEW_JOBS, _MANY_JOBS = 1000, 20_000  # in one window
_WINDOWS_BEFORE_GROWING_AGAIN = 20
_REST_FOR_EACH_SECOND = 4  # so that catching up keeps the database busy a fifth of the time
_LEAST_PAUSE = 0.2
_POLLS_BETWEEN_SWEEPS = 10

BEHIND = gauge(
    "source_accounting_behind_seconds", "source", "Time that has yet to be searched for unseen ends."
)


def has_been_polled(pipeline: Pipeline, origin: Origin) -> bool:
    """Whether the queue has been polled. Until then, a queued job looks like one that has left."""
    return pipeline.tracker.health.of(origin).polled_at is not None


def _is_unstarted_task(job: Job) -> bool:
    return job.array is not None and job.state == "PENDING" and not job.restarts


class AccountingRound:
    """One round of questions to sacct. Polls go on meanwhile, so it keeps its own list of jobs."""

    def __init__(self, pipeline: Pipeline, origin: Origin) -> None:
        self._pipeline, self._origin, now = pipeline, origin, pipeline.tick()
        self._jobs = pipeline.tracker.cluster(origin.cluster).jobs
        self._sweep = Sweep(pipeline.tracker, origin, now)
        self._polled_at = pipeline.tracker.health.of(origin).polled_at or now
        self._proven_until = self._sweep.proven_until(now)
        self._asked: set[tuple[str, int | None]] = set()  # each missing job's id, and since when
        self._given_up: list[TrackedJob] = []
        self._unfinished: set[str] = set()  # the ids whose last row is no end
        self._arrays: set[str] = set()  # those that accounting has rows for
        self._shared: list[JobRows] = []

    def _snapshot(self) -> Snapshot:
        return self._pipeline.snapshot(self._origin)

    def open_question(self) -> AccountingQuery:
        """The jobs that have left with no end, and those of whose end accounting has more to say."""
        missing = self._jobs.departures.missing(self._origin.name)
        self._asked = {(entry.job.job_id, entry.missing_since) for entry in missing}
        follow_ups, self._given_up = self._jobs.questions.take_follow_ups(self._snapshot())
        question = self._jobs.questions.about(entry.job for entry in (*missing, *follow_ups))
        # Only its array's other rows show that such a task has none, and is not merely hidden.
        after_outage = (entry for entry in missing if entry.missing_since == self._sweep.state.resumed_at)
        question.arrays.update(entry.public_id for entry in after_outage if _is_unstarted_task(entry.job))
        return question

    def sift(self, reply: SacctReply, is_of_arrays: bool) -> AccountingQuery:
        """Take rows that came without steps, and give the jobs that are worth asking about in full.

        Tasks that never started have no steps, so an array's own rows are kept for `take_shared`.
        """
        snapshot, questions = self._snapshot(), self._jobs.questions
        latest_end = self._note(reply)
        if not is_of_arrays:
            self._proven_until = max(self._proven_until, latest_end)
        wanted = []
        for rows in reply.jobs.values():
            ended = [row.job for row in rows if row.job.state in ATTEMPT_ENDS or row.job.state == REVOKED]
            if is_of_arrays and all(questions.is_shared(row.job) for row in rows):
                self._shared.append(rows)
            elif ended and not questions.is_settled(ended[-1], snapshot):
                wanted.append(next((job for job in ended if job.node_list), ended[-1]))
            else:
                self._note_unfinished([rows])
        return questions.about(wanted)

    def take(self, reply: SacctReply) -> None:
        self._note(reply)
        self._account(reply.jobs.values())

    def take_shared(self) -> None:
        """Apply the rows that tasks share. They come last, as some of those tasks may have their own."""
        shared, self._shared = self._shared, []
        self._account(shared)

    def _note(self, reply: SacctReply) -> int:
        for problem in reply.problems:
            self._pipeline.reject(self._origin, "sacct", problem)
        self._arrays.update(array.job_id for rows in reply.jobs.values() if (array := rows[-1].job.array))
        return self._sweep.note_ends(reply.jobs.values(), self._pipeline.tick())

    def _account(self, jobs: Iterable[JobRows]) -> None:
        jobs = list(jobs)
        self._note_unfinished(jobs)
        self._jobs.accountant.take(jobs, self._snapshot(), self._sweep.state.news_since, self._polled_at)
        self._pipeline.checkpoint()

    def _note_unfinished(self, jobs: Iterable[JobRows]) -> None:
        for *_, last in jobs:
            if last.is_stub or last.job.state not in END_STATES:
                self._unfinished.add(last.job.job_id)

    def _still_missing(self) -> list[TrackedJob]:
        """The jobs in question that are still missing. An answer can split a range, so look them up again."""
        missing = self._jobs.departures.missing(self._origin.name)
        return [entry for entry in missing if (entry.job.job_id, entry.missing_since) in self._asked]

    def _may_be_on_its_way(self, entry: TrackedJob, now: int) -> bool:
        """Accounting has no end for this missing job. Is there reason to think that it is behind?"""
        state, left_at = self._sweep.state, entry.missing_since or now
        if state.latest_end >= left_at:
            return False
        lacks_an_end = 0 < state.latest_end < self._jobs.questions.latest_end
        return lacks_an_end or (left_at == state.resumed_at and now - left_at < _RECONNECT_SECONDS)

    def close_question(self) -> None:
        """Accounting has answered. A missing job of which it knows nothing has vanished, or never started."""
        snapshot, gone = self._snapshot(), []
        for entry in self._still_missing():
            is_shared = self._jobs.questions.is_shared(entry.job)
            is_unfinished = not is_shared and entry.job.job_id in self._unfinished
            if is_unfinished or self._may_be_on_its_way(entry, snapshot.time):
                continue
            # PrivateData can hide an array's rows, and then tasks may have run unseen during an outage.
            is_sure = entry.public_id in self._arrays or entry.missing_since != self._sweep.state.resumed_at
            if (is_shared or _is_unstarted_task(entry.job)) and is_sure and not entry.presumed_end:
                self._jobs.accountant.presume_cancelled(entry)
            gone.append(entry)
        self._jobs.departures.vanish(gone, snapshot)
        for entry in filter(None, (self._jobs.index.entries.get(one.key) for one in self._given_up)):
            if entry.open_ends and self._sweep.state.latest_end > (entry.job.submit_time or 0):
                self._jobs.accountant.count_open_ends(entry, snapshot)
        self._pipeline.tracker.health.edit(self._origin).accounting_works = True
        self._pipeline.checkpoint()

    def unanswered(self, is_absent: bool) -> None:
        """sacct has failed. Missing jobs go on waiting for it only if it has worked before."""
        snapshot, health = self._snapshot(), self._pipeline.tracker.health.edit(self._origin)
        self._sweep.note_answer(False, snapshot.time)
        health.accounting_works &= not is_absent
        missing = self._still_missing()
        gone = self._sweep.need_no_answer(missing) if health.accounting_works else missing
        self._jobs.departures.vanish(gone, snapshot)

    def next_window(self, longest: int) -> Window:
        return self._sweep.next_window(longest, self._polled_at)

    def swept(self, window: Window, follows_gap: bool) -> int:
        """Gives the seconds that this pass has still to cover."""
        now = self._pipeline.tick()
        self._sweep.swept(*window, self._proven_until, self._polled_at)
        if follows_gap:
            self._sweep.note_answer(False, now)
        self._sweep.note_answer(True, now)
        self._pipeline.tracker.health.edit(self._origin).accounting_works = True
        return self._polled_at - window[1]


class WindowCollector(Collector[SlurmSettings]):
    """Reads accounting by windows of time.

    No one size suits every site: a busy one passes the limit on a reply or the timeout, and another sets
    MaxQueryTimeRange. So a window shrinks when it fails, and grows again while it works.
    """

    kinds = SLURM_KINDS
    needs_poll = True

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self.longest = _FIRST  # the seconds that the next window may cover
        self.sacct = Sacct(settings, tools)
        self._holds_for = 0  # windows
        self._began = 0.0

    def close(self) -> None:
        self.sacct.close()

    @abstractmethod
    async def ask(self, round_: Gate[AccountingRound]) -> CollectorResult: ...

    @staticmethod
    def is_absent(error: SourceError) -> bool:
        return "disabled" in str(error) or "cannot run" in str(error)

    async def collect(self) -> CollectorResult:
        if self.needs_poll and not await self.tools.gate.call(has_been_polled, self.origin):
            return CollectorResult(asked=False)
        self._began = time.monotonic()
        try:
            return await self.ask(await self.tools.gate.create(AccountingRound, self.origin))
        except SourceError as error:
            if self.is_absent(error):
                raise UnavailableError(str(error)) from None
            raise

    def pause(self) -> float:
        """How long to rest before the next window is read."""
        rest = max(_REST_FOR_EACH_SECOND * (time.monotonic() - self._began), _LEAST_PAUSE)
        return min(rest, self.settings.interval)

    async def answer(self, round_: Gate[AccountingRound], question: AccountingQuery) -> None:
        async for reply in self.sacct.of_arrays(question):
            question.jobs |= (await round_.call(AccountingRound.sift, reply, True)).jobs
        async for reply in self.sacct.of_jobs(question):
            await round_.call(AccountingRound.take, reply)
        await round_.call(AccountingRound.take_shared)

    async def settle(self, round_: Gate[AccountingRound]) -> bool:
        """Ask about the jobs that wait for accounting. Gives whether there were any."""
        if question := await round_.call(AccountingRound.open_question):
            await self.answer(round_, question)
            await round_.call(AccountingRound.close_question)
        return bool(question)

    async def read(self, round_: Gate[AccountingRound], window: Window) -> Window | None:
        """Take every end in the window. Gives None if it was too long, and a shorter one is to be tried."""
        length, began = window[1] - window[0], time.monotonic()
        try:
            reply = await self.sacct.ended_in(*window)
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
        elif length == self.longest < _LONGEST and self._holds_for < 0:
            self.longest = min(length * 2, _LONGEST)
        await self.answer(round_, await round_.call(AccountingRound.sift, reply, False))
        return window


class AccountingCollector(WindowCollector):
    name = "sacct"
    without_it = "a job that ends unseen will be job_vanished"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        pace = settings.accounting_interval or _POLLS_BETWEEN_SWEEPS * settings.interval
        return pace if settings.accounting else None

    async def ask(self, round_: Gate[AccountingRound]) -> CollectorResult:
        try:
            has_asked = await self.settle(round_)
            return await self._sweep(round_) if self.tools.is_due else CollectorResult(asked=has_asked)
        except SourceError as error:
            await round_.call(AccountingRound.unanswered, self.is_absent(error))
            raise

    async def _sweep(self, round_: Gate[AccountingRound]) -> CollectorResult:
        window = None
        while window is None:
            window = await self.read(round_, await round_.call(AccountingRound.next_window, self.longest))
        left = await round_.call(AccountingRound.swept, window, self.tools.follows_gap)
        if left > HOUR and self.tools.follows_gap:
            log.info("accounting_catching_up", source=self.origin.name, behind_seconds=left)
        return CollectorResult(has_more=bool(left), again_in=self.pause() if left else None)

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            state = sweep_states(tracker, health.cluster).live.get(source)
            if (behind := seconds_behind(state, health)) is not None:
                page.set(BEHIND, (health.cluster, source), behind)
