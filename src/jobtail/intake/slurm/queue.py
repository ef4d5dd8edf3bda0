"""Polls the job queue, through squeue or scontrol.

A poll has three steps. The reply is read as it comes, and its changed records are staged. Accounting is
asked how the attempts among them ended. Only then do jobs change, so a reply that is cut short changes none.

QueueCollector runs the commands on the event loop. SlurmPoll is its half on the tracking thread.
"""

import asyncio
import secrets
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

import structlog
from msgspec import msgpack

from jobtail.config import SlurmSettings
from jobtail.formats.items import ForgedError, Problem, Sighting
from jobtail.formats.slurm.accounting import SacctReply
from jobtail.formats.slurm.live_queue import QueueReader, ScontrolReader, SqueueReader
from jobtail.intake.base import SLURM_KINDS, Collector, Outcome
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import ACCOUNTING_PATIENCE
from jobtail.intake.slurm.sacct import Sacct
from jobtail.intake.slurm.selection import UserSelection, other_cluster
from jobtail.intake.slurm.sweep import Sweep, sweep_states
from jobtail.intake.tools import Tools
from jobtail.machine import machine_zone
from jobtail.model.attempts import Accounting, Question
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT, QUEUE_REPLY_BYTES
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

BATCH = 1000  # jobs at a time, so that other collectors are not held up
PACKED_ABOVE = 10  # batches

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(list[Job]).decode
_MOST_ASKED_AT_ONCE = 500  # events wait for this answer, so it must be quick
# One job with an odd name must not be able to double the load on the controller.
_POLLS_ON_SQUEUE = 100
# An end waits this long for accounting to give its cause, and not at all while accounting fails.
_ACCOUNTING_SECONDS = 2
# Only accounting says why a job was requeued, and its row can come a moment after the queue's.
_PAUSES_FOR_A_REQUEUE = (0.3, 1.2)
# An empty queue prints nothing, so an error with exit 0 must not pass for one.
_ERRORS_WITH_EXIT_0 = ("slurm_load_jobs error", "Invalid user", "Unable to contact")
log = structlog.get_logger()


class StagedJobs:
    """The changed records of a poll. A first poll has the whole queue here, so most of it is packed."""

    def __init__(self) -> None:
        self.count = 0
        self._batches: deque[tuple[list[Job] | bytes, list[int | None]]] = deque()
        self._jobs: list[Job] = []
        self._fingerprints: list[int | None] = []

    def __bool__(self) -> bool:
        return bool(self._batches or self._jobs)

    def add(self, job: Job, fingerprint: int | None) -> None:
        self.count += 1
        self._jobs.append(job)
        self._fingerprints.append(fingerprint)
        if len(self._jobs) == BATCH:
            self._close_batch()

    def _close_batch(self) -> None:
        jobs = zlib.compress(_encode(self._jobs), 1) if len(self._batches) >= PACKED_ABOVE else self._jobs
        self._batches.append((jobs, self._fingerprints))
        self._jobs, self._fingerprints = [], []

    def take_batch(self) -> Iterator[tuple[Job, int | None]]:
        """The oldest, each with its fingerprint."""
        if not self._batches:
            self._close_batch()
        jobs, fingerprints = self._batches.popleft()
        return zip(
            _decode(zlib.decompress(jobs)) if isinstance(jobs, bytes) else jobs, fingerprints, strict=True
        )


class SlurmPoll:
    """`users` are those that squeue is asked for. `is_fresh` says that each poll has its own secret."""

    def __init__(
        self,
        pipeline: Pipeline,
        origin: Origin,
        program: str,
        secret: str,
        *,
        is_fresh: bool = True,
        users: frozenset[str] = frozenset(),
        has_accounting: bool = True,
    ) -> None:
        self._pipeline, self._origin = pipeline, origin
        self._jobs = pipeline.tracker.cluster(origin.cluster).jobs
        self.started = pipeline.tick()
        self._snapshot = Snapshot(origin, origin.name, self.started)
        self._news = StagedJobs()
        self._past_an_attempt: list[Job] = []  # the news that shows an end or a requeue
        self._taken_last: list[tuple[Job, int | None]] = []
        self._problems: list[Problem] = []
        self._is_first = not self._jobs.index.listing(origin.name).members
        self._awaited = self._jobs.index.begin_snapshot(self._snapshot)
        self._awaited_at_first = len(self._awaited)
        has_accounting &= "sacct" not in pipeline.tracker.health.of(origin).turned_off
        self._accounting = self._snapshot.accounting = Accounting() if has_accounting else None
        self._requeued: list[Job] = []
        # Not a method: a cycle would keep each poll's copy of the fingerprints until a rare full collection.
        changed = partial(self._jobs.unknown, snapshot=self._snapshot)
        # Without accounting, only scontrol's details say that a step failed.
        self._reader: QueueReader = (
            ScontrolReader(secret, changed, machine_zone(), self.started, is_fresh, not has_accounting)
            if program == "scontrol"
            else SqueueReader(secret, changed, self.started, users)
        )

    def question(self) -> tuple[list[str], dict[str, str]]:
        """The command to run, and its environment."""
        return [self._reader.program, *self._reader.arguments], dict(self._reader.environment)

    def is_unauthenticated(self) -> bool:
        return isinstance(self._reader, ScontrolReader) and self._reader.unmarked > 0

    def feed(self, chunk: bytes) -> None:
        self._stage(self._reader.feed(chunk))

    def _stage(self, items: Iterable[Sighting | Problem]) -> None:
        for item in items:
            if isinstance(item, Problem):
                self._problems.append(item)
            elif isinstance(job := item.record, Job) and (
                self._is_first or not self._jobs.confirm(job, self._snapshot, item.fingerprint)
            ):
                # Waiting tasks that have lost their list look like a plain job, until their array is known.
                if job.state == "CANCELLED" and not (job.array or job.node_list):
                    self._taken_last.append((job, item.fingerprint))
                else:
                    # Accounting must be asked about the folded tasks that were requeued.
                    for task in self._jobs.arrays.folded_tasks(job, self._snapshot) if job.array else ():
                        self._add_news(task, None)
                    self._add_news(job, item.fingerprint)
        if self._news.count + len(self._taken_last) + len(self._problems) > JOBS_PER_SNAPSHOT:
            raise SourceError(f"the reply holds over {JOBS_PER_SNAPSHOT:,} jobs")

    def _add_news(self, job: Job, fingerprint: int | None) -> None:
        self._news.add(job, fingerprint)
        if job.restarts or job.state in END_STATES:
            self._past_an_attempt.append(job)

    def finish(self) -> None:
        """The command has succeeded. Raises if its reply cannot be trusted."""
        self._stage(self._reader.finish())
        for job, fingerprint in self._taken_last:
            self._add_news(job, fingerprint)
        has_skipped = len(self._awaited) < self._awaited_at_first
        if self._problems and not (self._news or self._snapshot.seen or has_skipped):
            raise SourceError(f"no record in the reply can be read: {self._problems[0].message}")

    def accept(self, follows_gap: bool, clock_step: int) -> Question:
        """Take the reply as the truth. Gives what accounting should be asked before its news is told."""
        now = self._snapshot.time = self._pipeline.tick()
        blind = self._pipeline.blind_seconds(self._origin, now, follows_gap, clock_step)
        if blind or clock_step:
            self._jobs.postpone(self._snapshot.lister, blind, clock_step)
        # Counted as answered from here on, so that a crash cannot stop the timers twice.
        health = self._pipeline.tracker.health.edit(self._origin)
        health.last_success = now
        sweep = self._sweep()
        sweep.rewind(clock_step, now)
        if follows_gap:
            sweep.state.resumed_at = now
            sweep.save()
        for problem in self._problems:
            self._pipeline.reject(self._origin, self._reader.program, problem)
        if self._accounting is None:
            return Question()
        self._accounting.news_since = sweep.state.news_since
        self._accounting.has_shown_ends = sweep.state.latest_end > 0
        question = self._ended_attempts(sweep.state.news_since)
        # Accounting may be back. Only a requeue, of which the queue says nothing, is worth the wait to see.
        return question if health.queries.get("sacct", True) else self.unexplained_requeues()

    def _sweep(self) -> Sweep:
        return Sweep(self._pipeline.tracker, self._origin, self.started)

    def _ended_attempts(self, news_since: int) -> Question:
        """Accounting says most about a requeue, and least about a job that completed."""
        questions, holds = self._jobs.questions, self._origin.scope.holds_job
        jobs = list(filter(holds, self._past_an_attempt))
        self._past_an_attempt.clear()
        self._requeued = [job for job in jobs if questions.is_requeued(job, news_since)][:_MOST_ASKED_AT_ONCE]
        ended = sorted(filter(questions.has_just_ended, jobs), key=lambda job: job.state == "COMPLETED")
        return questions.about([*self._requeued, *ended][:_MOST_ASKED_AT_ONCE])

    def take_accounts(self, reply: SacctReply) -> None:
        assert self._accounting is not None
        self._accounting.rows.update(reply.jobs)
        self._sweep().note_ends(reply.jobs.values(), self._snapshot.time)

    def unexplained_requeues(self) -> Question:
        """The requeued jobs whose attempt has not reached accounting yet."""
        assert self._accounting is not None
        questions, rows = self._jobs.questions, self._accounting.rows
        return questions.about(
            job for job in self._requeued if questions.lacks_row(job, rows.get(job.job_id, []))
        )

    def apply_some(self) -> bool:
        """Is there more?"""
        self._pipeline.tick()
        observe, snapshot = self._jobs.observe, self._snapshot
        for job, fingerprint in self._news.take_batch():
            observe(job, snapshot, fingerprint)
        if self._news:
            self._pipeline.checkpoint()
        return bool(self._news)

    def close(self) -> bool:
        """Deal with the jobs that have left with no end. Gives whether any job waits for accounting."""
        snapshot, departures = self._snapshot, self._jobs.departures
        health = self._pipeline.tracker.health.edit(self._origin)
        health.polled_at = self.started
        missing = departures.close_queue(snapshot, is_whole=not self._problems)
        is_failing = not health.queries.get("sacct", True)
        known = {entry.key for entry in self._sweep().need_no_answer(missing)} if is_failing else ()
        gone = [
            entry
            for entry in missing
            if self._accounting is None
            or entry.key in known
            or snapshot.time - (entry.missing_since or 0) >= ACCOUNTING_PATIENCE
        ]
        departures.vanish(gone, snapshot)
        return len(gone) < len(missing) or self._jobs.questions.has_follow_ups(snapshot)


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
