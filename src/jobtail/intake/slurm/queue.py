"""Polls the job queue, through squeue or scontrol.

A poll has three steps. The reply is read as it comes, and its changed records are staged. Accounting is
asked how the attempts among them ended. Only then do jobs change, so a reply that is cut short changes none.

QueueCollector runs the commands on the event loop. SlurmPoll is its half on the tracking thread, which
never sees a record that is as it was.
"""

import asyncio
import os
import time
import zlib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec import msgpack

from jobtail.config import SlurmSettings
from jobtail.formats.items import ForgedError, Problem, Sighting
from jobtail.formats.slurm.accounting import SacctReply
from jobtail.formats.slurm.live_queue import QueueReader, SqueueReader, has_joined_reasons
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult, Tools
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.gate import Gate
from jobtail.intake.log import log
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import ACCOUNTING_PATIENCE
from jobtail.intake.slurm.clients import UserSelection, other_cluster
from jobtail.intake.slurm.sacct import Sacct
from jobtail.intake.slurm.sweep import Sweep, sweep_states
from jobtail.machine import machine_zone
from jobtail.model.attempts import Accounting, AccountingQuery, JobRows
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT, QUEUE_REPLY_BYTES
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.tracking.jobs.entries import key_of
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

BATCH = 1000  # jobs at a time, so that other collectors are not held up
PACKED_ABOVE = 10  # batches

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(list[Job]).decode
# One job with an odd name must not be able to double the load on the controller.
_POLLS_ON_SQUEUE = 100
# Past this many, one query for the whole queue is used. It keeps a poll well within Slurm's rate limit.
_MOST_ARRAYS_BY_ID = 10
# How long events wait for accounting to give causes. Ends reach it one after another, so many take longer.
_ACCOUNTING_SECONDS, _SECONDS_PER_END, _LONGEST_WAIT = 2, 0.02, 120
_FIRST_PAUSE, _LONGEST_PAUSE = 0.3, 2
# An empty queue prints nothing, so an error with exit 0 must not pass for one.
_ERRORS_WITH_EXIT_0 = ("slurm_load_jobs error", "Invalid user", "Unable to contact")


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


class Doubts(NamedTuple):
    """What squeue's or scontrol's reply could not settle, and must be asked in another way."""

    folded_arrays: set[str]  # their rows hide what their tasks wait for
    lacks_secret: bool  # so a job's text could pose as a record


def _tasks(job: Job) -> TaskSet:
    return TaskSet.parse(job.array.tasks if job.array else "")


def _patience(question: AccountingQuery) -> float:
    return min(_ACCOUNTING_SECONDS + _SECONDS_PER_END * len(question), _LONGEST_WAIT)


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
        self._changed = StagedJobs()
        self._ends_and_requeues: list[Job] = []
        self._staged_last: list[tuple[Job, int | None]] = []
        self._folded: dict[str, Job] = {}  # squeue's rows, by array
        self._problems: list[Problem] = []
        self._is_first = not self._jobs.index.listing(origin.name).members
        self._awaited = self._jobs.index.begin_snapshot(self._snapshot)
        self._awaited_at_first = len(self._awaited)
        has_accounting &= "sacct" not in pipeline.tracker.health.of(origin).turned_off
        self._accounting = self._snapshot.accounting = Accounting() if has_accounting else None
        self._requeued: list[Job] = []  # these two wait for accounting
        self._ended: list[Job] = []
        # Not a method: a cycle would keep each poll's copy of the fingerprints until a rare full collection.
        changed = partial(self._jobs.unknown, snapshot=self._snapshot)
        # Without accounting, only scontrol's details say that a step failed.
        # The reader shares only this poll's copy of the fingerprints, so another thread may feed it.
        self.reader: QueueReader = SqueueReader(secret, changed, self.started, users)
        if program == "scontrol":
            from jobtail.formats.slurm.live_scontrol import ScontrolReader

            self.reader = ScontrolReader(
                secret, changed, machine_zone(), self.started, is_fresh, not has_accounting
            )

    def stage(self, items: Iterable[Sighting | Problem]) -> None:
        for item in items:
            if isinstance(item, Problem):
                self._problems.append(item)
            elif isinstance(job := item.record, Job) and (
                self._is_first or not self._jobs.confirm(job, self._snapshot, item.fingerprint)
            ):
                # Waiting tasks that have lost their list look like a plain job, until their array is known.
                if job.state == "CANCELLED" and not (job.array or job.node_list):
                    self._staged_last.append((job, item.fingerprint))
                elif job.array and job.state == "PENDING" and self._hides_tasks(job):
                    self._folded[job.array.job_id] = job
                else:
                    self._add(job, item.fingerprint)
        if self._changed.count + len(self._staged_last) + len(self._problems) > JOBS_PER_SNAPSHOT:
            raise SourceError(f"the reply holds over {JOBS_PER_SNAPSHOT:,} jobs")

    def _hides_tasks(self, row: Job) -> bool:
        """Has squeue folded in a task with another reason, or one that has changed since the last poll?"""
        if self.reader.program != "squeue" or not self._origin.scope.holds_job(row):
            return False
        live = self._jobs.index.entries.live
        known = (live[key_of(task)].job for task in self._jobs.arrays.folded_tasks(row, self._snapshot))
        reason = None if row.reason == "None" else row.reason
        return has_joined_reasons(row) or any((job.state, job.reason) != (row.state, reason) for job in known)

    def _add(self, job: Job, fingerprint: int | None) -> None:
        self._changed.add(job, fingerprint)
        if job.restarts or job.state in END_STATES:
            self._ends_and_requeues.append(job)

    def finish(self, unstaged: Iterable[Sighting | Problem] = ()) -> Doubts:
        """The command has succeeded. Raises if its reply cannot be trusted."""
        self.stage(unstaged)
        self.stage(self.reader.finish())
        for job, fingerprint in self._staged_last:
            self._add(job, fingerprint)
        has_skipped = len(self._awaited) < self._awaited_at_first
        if self._problems and not (self._changed or self._folded or self._snapshot.seen or has_skipped):
            raise SourceError(f"no record in the reply can be read: {self._problems[0].message}")
        return Doubts(set(self._folded), self.reader.unmarked > 0)

    def _unfold(self, records: Iterable[Job]) -> None:
        """Stage scontrol's records in place of the folded rows. A row that has none stands as it is."""
        unanswered = dict(self._folded)
        tasks = {array_id: _tasks(row) for array_id, row in self._folded.items()}
        for job in records:
            # squeue has spoken for the array's other tasks. A record with no tasks has just been cancelled.
            if job.array and (_tasks(job) & tasks[job.array.job_id] or not job.array.count):
                unanswered.pop(job.array.job_id, None)
                self._add(job, None)
        for row in unanswered.values():
            for job in (*self._jobs.arrays.folded_tasks(row, self._snapshot), row):
                self._add(job, None)

    def accept(self, follows_gap: bool, clock_step: int, unfolded: Iterable[Job] = ()) -> AccountingQuery:
        """Take the reply as the truth. Gives what accounting should be asked before any job changes."""
        now = self._snapshot.time = self._pipeline.tick()
        self._unfold(unfolded)
        blind = self._pipeline.blind_seconds(self._origin, now, follows_gap, clock_step)
        if blind or clock_step:
            self._jobs.postpone(self._snapshot.lister, blind, clock_step)
        health = self._pipeline.tracker.health.edit(self._origin)
        # So that a crash cannot stop the timers twice. A new source is not up until its jobs are in.
        health.last_success = health.last_success and now
        sweep = self._sweep()
        sweep.rewind(clock_step, now)
        if follows_gap:
            sweep.state.resumed_at = now
            sweep.save()
        for problem in self._problems:
            self._pipeline.reject(self._origin, self.reader.program, problem)
        if self._accounting is None:
            return AccountingQuery()
        self._accounting.news_since = sweep.state.news_since
        self._accounting.may_be_late = health.accounting_works or sweep.state.latest_end > 0
        questions, jobs = (
            self._jobs.questions,
            list(filter(self._origin.scope.holds_job, self._ends_and_requeues)),
        )
        self._ends_and_requeues.clear()
        self._requeued = [job for job in jobs if questions.is_requeued(job, sweep.state.news_since)]
        # While accounting fails, only a requeue, of which the queue says nothing, is worth the wait.
        if health.queries.get("sacct", True):
            self._ended = list(filter(questions.has_just_ended, jobs))
        return questions.about([*self._requeued, *self._ended])

    def _sweep(self) -> Sweep:
        return Sweep(self._pipeline.tracker, self._origin, self.started)

    def take_rows(self, reply: SacctReply) -> AccountingQuery:
        """Gives the jobs whose cause has yet to reach accounting."""
        assert self._accounting is not None
        questions, rows = self._jobs.questions, self._accounting.rows
        rows.update(reply.jobs)
        sweep = self._sweep()
        sweep.note_ends(reply.jobs.values(), self._snapshot.time)
        self._accounting.may_be_late = sweep.state.latest_end > 0  # it answers, but may keep no jobs
        self._requeued = [job for job in self._requeued if questions.lacks_row(job, rows.get(job.job_id, []))]
        self._ended = [job for job in self._ended if self._awaits_cause(job, rows.get(job.job_id, []))]
        return questions.about([*self._requeued, *self._ended])

    def _awaits_cause(self, job: Job, rows: JobRows) -> bool:
        """Only accounting says who cancelled a job. A failure waits only if accounting is plainly behind."""
        if job.state == "COMPLETED" or (job.end_time or self.started) < self.started - _LONGEST_WAIT:
            return False
        if not rows:
            return job.state == "CANCELLED"
        return self._jobs.questions.lacks_row(job, rows) or rows[-1].job.canceller_may_be_owner

    def apply_some(self) -> bool:
        """Is there more?"""
        self._pipeline.tick()
        observe, snapshot = self._jobs.observe, self._snapshot
        for job, fingerprint in self._changed.take_batch():
            observe(job, snapshot, fingerprint)
        if self._changed:
            self._pipeline.checkpoint()
        return bool(self._changed)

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
    job_ids: Collection[str] = ()  # if set, squeue is asked for these alone

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._sacct = Sacct(settings, tools)
        self._selection = UserSelection(settings)
        self._lasting_secret = os.urandom(8).hex()
        self._polls_on_squeue = 0
        self._is_squeue_wrapped = False

    async def collect(self) -> CollectorResult:
        tools = self.tools
        other_cluster(self.settings)  # raises if it names several
        poll, doubts = await self._read_queue()
        unfolded = await self._read_arrays(doubts.folded_arrays)
        question = await poll.call(SlurmPoll.accept, tools.follows_gap, tools.clock.step(), unfolded)
        tools.clock.settle()
        await self._ask_for_causes(poll, question)
        while await poll.call(SlurmPoll.apply_some):
            pass
        if await poll.call(SlurmPoll.close) or tools.follows_gap:
            tools.wake("sacct", tools.follows_gap)
        if tools.follows_gap:
            tools.wake("history", True)
        return CollectorResult()

    def close(self) -> None:
        self._sacct.close()

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).jobs.departures.forget(origin.name)
        sweep_states(tracker, origin.cluster).delete(origin.name)

    async def _read_queue(self) -> tuple[Gate[SlurmPoll], Doubts]:
        """No job's text can forge a row of squeue, so that is asked whenever scontrol's reply is in doubt."""
        if self.settings.kind == "squeue" or self._polls_on_squeue:
            return await self._read_with_squeue(self._polls_on_squeue)
        try:
            poll, doubts = await self._read_with("scontrol")
        except ForgedError as error:
            problem = Problem("forged", f"{error}; asking squeue for the next {_POLLS_ON_SQUEUE} polls")
            await self.tools.gate.call(Pipeline.reject, self.origin, "scontrol", problem)
            return await self._read_with_squeue(_POLLS_ON_SQUEUE)
        if doubts.lacks_secret and not self._is_squeue_wrapped:
            with suppress(SourceError):
                return await self._read_with_squeue(_POLLS_ON_SQUEUE)
            self._is_squeue_wrapped = True
            fix = "scontrol ignores SLURM_TIME_FORMAT; put Slurm's own on PATH, ahead of any wrapper"
            log.warning("records_not_authenticated", source=self.origin.name, fix=fix)
        return poll, doubts

    async def _read_with_squeue(self, polls_left: int) -> tuple[Gate[SlurmPoll], Doubts]:
        self._polls_on_squeue = 0  # if squeue fails, the next poll tries scontrol again
        reply = await self._read_with("squeue")
        self._polls_on_squeue = max(0, polls_left - 1)
        return reply

    async def _read_with(self, program: str) -> tuple[Gate[SlurmPoll], Doubts]:
        # Behind a prefix the secret is among the arguments, which anyone on the node can read.
        is_fresh = program == "squeue" or bool(self.settings.command_prefix)
        secret = os.urandom(8).hex() if is_fresh else self._lasting_secret
        poll = await self.tools.gate.create(
            SlurmPoll,
            self.origin,
            program,
            secret,
            is_fresh=is_fresh,
            users=self._selection.users,
            has_accounting=self.settings.accounting,
        )
        reader = await poll.call(lambda poll: poll.reader)
        unstaged: list[Sighting | Problem] = []

        def read(chunk: bytes) -> None:
            unstaged.extend(reader.feed(chunk))
            if len(unstaged) >= BATCH:
                poll.call_from_thread(SlurmPoll.stage, unstaged)
                unstaged.clear()

        command = [program, *reader.arguments]
        if self.job_ids:
            command.append(f"--jobs={','.join(sorted(self.job_ids))}")
        try:
            complaints = await self.tools.commands.stream(
                command, reader.environment, read, QUEUE_REPLY_BYTES
            )
        except SourceError as error:
            if self.job_ids and "Invalid job id" in str(error):  # its way to list nothing for one id
                return poll, await poll.call(SlurmPoll.finish)
            if not self._selection.is_refused(str(error)):
                raise
            return await self._read_with(program)
        if self._selection.is_refused(complaints):
            return await self._read_with(program)
        for sign in _ERRORS_WITH_EXIT_0:
            if sign in complaints:
                raise SourceError(f"{program} exited 0, but said: {sign}")
        return poll, await poll.call(SlurmPoll.finish, unstaged)

    async def _read_arrays(self, array_ids: set[str]) -> list[Job]:
        """Their records as Slurm keeps them. `squeue -r` would print a row for each of a million tasks."""
        if len(array_ids) > _MOST_ARRAYS_BY_ID:
            selections: list[list[str]] = [[]]
        else:
            selections = [[array_id] for array_id in sorted(array_ids)]
        records = []
        for selection in selections:
            try:
                records += await self._show_jobs(selection, array_ids)
            except CommandTimeoutError:
                break
            except (SourceError, ForgedError) as error:
                log.debug("array_not_unfolded", source=self.origin.name, error=str(error))
        return records

    async def _show_jobs(self, selection: list[str], array_ids: set[str]) -> list[Job]:
        from jobtail.formats.slurm.live_scontrol import ArrayReader

        reader = ArrayReader(os.urandom(8).hex(), array_ids, machine_zone(), int(time.time()))
        items: list[Sighting | Problem] = []
        command = [reader.program, *reader.arguments, *selection]
        await self.tools.commands.stream(
            command, reader.environment, lambda chunk: items.extend(reader.feed(chunk)), QUEUE_REPLY_BYTES
        )
        items += reader.finish()
        jobs = [item.record for item in items if isinstance(item, Sighting) and isinstance(item.record, Job)]
        if len(jobs) < len(items):
            raise SourceError("a record cannot be read")
        return jobs

    async def _ask_for_causes(self, poll: Gate[SlurmPoll], question: AccountingQuery) -> None:
        """Ask until accounting has them all, or has had nothing new for a while."""
        pause, waited = _FIRST_PAUSE, 0.0
        try:
            while question:
                asked = question
                for ask in (self._sacct.of_arrays, self._sacct.of_jobs):
                    async for reply in ask(asked, _patience(asked)):
                        question = await poll.call(SlurmPoll.take_rows, reply)
                waited = pause if len(question) < len(asked) else waited + pause
                if not question or waited > _patience(question):
                    return
                await asyncio.sleep(pause)
                pause = min(pause * 4, _LONGEST_PAUSE)
        except SourceError:
            await self.tools.gate.call(Pipeline.query_answered, self.origin, "sacct", False)
            self.tools.wake("sacct", True)
