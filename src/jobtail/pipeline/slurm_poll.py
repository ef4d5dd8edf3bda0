"""One poll of a live Slurm queue. No job changes until the whole reply has arrived."""

from collections import deque
from collections.abc import Iterable

from jobtail.formats.items import Problem, Sighting
from jobtail.formats.slurm.accounting import RETRIED
from jobtail.formats.slurm.live_queue import QueueReader
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.times import MINUTE
from jobtail.pipeline.core import Pipeline
from jobtail.tracking.jobs.arrays import is_range_key
from jobtail.tracking.snapshot import Snapshot

_SLICE = 1000  # jobs at a time, so that other sources get their turns
# How long a job that has left the queue waits for accounting to say how it ended.
_ACCOUNTING_PATIENCE = 10 * MINUTE


class SlurmPoll:
    def __init__(self, pipeline: Pipeline, origin: Origin) -> None:
        self._pipeline, self._origin = pipeline, origin
        self._jobs = pipeline.tracker.cluster(origin.cluster).jobs
        self.started = pipeline.tick()
        self._snapshot = Snapshot(origin, origin.name, self.started)
        self._news: deque[Job] = deque()
        self._fingerprints: deque[int | None] = deque()
        self._problems: list[Problem] = []
        self._skipped = 0
        self._has_missing = False
        self._is_first = not self._jobs.index.listing(origin.name).members
        self._jobs.index.begin_snapshot(self._snapshot)

    def changed(self, fingerprints: list[int]) -> list[int]:
        unknown = self._jobs.unknown(fingerprints, self._snapshot)
        self._skipped += len(fingerprints) - len(unknown)
        return unknown

    def feed(self, reader: QueueReader, chunk: bytes) -> None:
        self._stage(reader.feed(chunk))

    def _stage(self, items: Iterable[Sighting | Problem]) -> None:
        for item in items:
            if isinstance(item, Problem):
                self._problems.append(item)
            elif isinstance(job := item.record, Job) and (
                self._is_first or not self._jobs.confirm(job, self._snapshot, item.fingerprint)
            ):
                self._news.append(job)
                self._fingerprints.append(item.fingerprint)
        if len(self._news) + len(self._problems) > JOBS_PER_SNAPSHOT:
            raise SourceError(f"the reply holds over {JOBS_PER_SNAPSHOT:,} jobs")

    def accept(self, reader: QueueReader, is_first: bool, clock_step: int) -> list[str]:
        """The command has succeeded. Gives the ids of newly cancelled jobs."""
        self._stage(reader.finish())
        if self._problems and not (self._news or self._snapshot.seen or self._skipped):
            raise SourceError(f"no record in the reply can be read: {self._problems[0].message}")
        now = self._snapshot.time = self._pipeline.tick()
        blind = self._pipeline.blind_seconds(self._origin, now, is_first, clock_step)
        if blind or clock_step:
            self._jobs.postpone(self._snapshot.lister, blind, clock_step)
        # Counted as answered from here on, so that a crash cannot stop the timers twice.
        health = self._pipeline.tracker.health.edit(self._origin)
        health.last_success = now
        if health.accounted_until:
            health.accounted_until = min(health.accounted_until + min(clock_step, 0), now)
        for problem in self._problems:
            self._pipeline.reject(self._origin, reader.program, problem)
        holds = self._origin.scope.holds_job
        return [
            job.job_id
            for job in self._news
            if job.state == "CANCELLED" and holds(job) and self._jobs.is_new_end(job)
        ]

    def name_cancellers(self, accounts: list[Job]) -> None:
        cancellers = {job.job_id: job.cancelled_by for job in accounts}
        for job in self._news:
            if job.state == "CANCELLED":
                job.cancelled_by = cancellers.get(job.job_id)

    def apply_some(self) -> bool:
        """Is there more?"""
        self._pipeline.tick()
        for _ in range(min(_SLICE, len(self._news))):
            self._jobs.observe(self._news.popleft(), self._snapshot, self._fingerprints.popleft())
        if self._news:
            self._pipeline.checkpoint()
        return bool(self._news)

    def close(self) -> list[str]:
        """Gives the ids to ask accounting about: the jobs that have left with no end."""
        missing = self._jobs.departures.close_queue(self._snapshot, is_whole=not self._problems)
        self._has_missing = bool(missing)
        return sorted({entry.public_id if is_range_key(entry.key) else entry.job.job_id for entry in missing})

    def unheard_of(self, window: list[Job]) -> tuple[list[Job], list[str]]:
        """Of the ends in a window of time: those before this poll, and the ids whose row may be only
        an attempt that was run again."""
        past = [job for job in window if (job.end_time or self.started) < self.started]
        doubtful = [job.job_id for job in past if job.state in RETRIED & END_STATES]
        return [job for job in past if job.state not in RETRIED], doubtful

    def settle(self, accounts: list[Job], answered: bool) -> None:
        """Record the ends that accounting knows. The other missing jobs wait for it, or have vanished."""
        self._pipeline.tick()
        snapshot, departures = self._snapshot, self._jobs.departures
        self._jobs.account(accounts, snapshot)
        if not self._has_missing:
            return
        may_answer = not answered and self._pipeline.tracker.health.of(self._origin).accounting_works
        behind = {job.job_id for job in accounts if job.state not in END_STATES}
        departures.vanish(
            [
                entry
                for entry in departures.close_queue(snapshot)
                if snapshot.time - (entry.missing_since or 0) >= _ACCOUNTING_PATIENCE
                or not (may_answer or (entry.job.job_id in behind and not is_range_key(entry.key)))
            ],
            snapshot,
        )
