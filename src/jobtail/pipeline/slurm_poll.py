"""One poll of a live Slurm queue. No job changes until the whole reply has arrived."""

from collections import deque
from collections.abc import Iterable

from jobtail.formats.items import Problem, Sighting
from jobtail.formats.slurm.live_queue import QueueReader, ScontrolReader, SqueueReader
from jobtail.machine import machine_zone
from jobtail.model.errors import SourceError
from jobtail.model.limits import JOBS_PER_SNAPSHOT
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.pipeline.core import Pipeline
from jobtail.pipeline.slurm_accounting import ACCOUNTING_PATIENCE
from jobtail.tracking.snapshot import Snapshot

_SLICE = 1000  # jobs at a time, so that other collectors are not held up


class SlurmPoll:
    def __init__(
        self, pipeline: Pipeline, origin: Origin, program: str, secret: str, is_fresh: bool = True
    ) -> None:
        self._pipeline, self._origin = pipeline, origin
        self._jobs = pipeline.tracker.cluster(origin.cluster).jobs
        self.started = pipeline.tick()
        self._snapshot = Snapshot(origin, origin.name, self.started)
        self._news: deque[Job] = deque()
        self._fingerprints: deque[int | None] = deque()
        self._problems: list[Problem] = []
        self._skipped = 0
        self._is_first = not self._jobs.index.listing(origin.name).members
        self._jobs.index.begin_snapshot(self._snapshot)
        with_paths = pipeline.tracker.limits.no_output is not None
        self._reader: QueueReader = (
            ScontrolReader(secret, self._changed, machine_zone(), self.started, with_paths, is_fresh)
            if program == "scontrol"
            else SqueueReader(secret, self._changed, self.started, with_paths, origin.scope.users)
        )

    def question(self) -> tuple[list[str], dict[str, str]]:
        """The command to run, and its environment."""
        return [self._reader.program, *self._reader.arguments], dict(self._reader.environment)

    def is_unauthenticated(self) -> bool:
        return isinstance(self._reader, ScontrolReader) and self._reader.unmarked > 0

    def _changed(self, fingerprints: list[int]) -> list[int]:
        unknown = self._jobs.unknown(fingerprints, self._snapshot)
        self._skipped += len(fingerprints) - len(unknown)
        return unknown

    def feed(self, chunk: bytes) -> None:
        self._stage(self._reader.feed(chunk))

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

    def finish(self) -> None:
        """The command has succeeded. Raises if its reply cannot be trusted."""
        self._stage(self._reader.finish())
        if self._problems and not (self._news or self._snapshot.seen or self._skipped):
            raise SourceError(f"no record in the reply can be read: {self._problems[0].message}")

    def accept(self, follows_gap: bool, clock_step: int) -> list[str]:
        """Take the reply as the truth. Gives the newly cancelled jobs that accounting can be asked about."""
        now = self._snapshot.time = self._pipeline.tick()
        blind = self._pipeline.blind_seconds(self._origin, now, follows_gap, clock_step)
        if blind or clock_step:
            self._jobs.postpone(self._snapshot.lister, blind, clock_step)
        # Counted as answered from here on, so that a crash cannot stop the timers twice.
        health = self._pipeline.tracker.health.edit(self._origin)
        health.last_success = now
        if health.accounted_until:
            health.accounted_until = min(health.accounted_until + min(clock_step, 0), now)
        for problem in self._problems:
            self._pipeline.reject(self._origin, self._reader.program, problem)
        if not health.queries.get("sacct", True):
            return []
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

    def close(self, has_accounting: bool) -> bool:
        """Deal with the jobs that have left with no end. Gives whether any waits for accounting."""
        snapshot, departures = self._snapshot, self._jobs.departures
        health = self._pipeline.tracker.health.edit(self._origin)
        health.polled_at = self.started
        # What ended before jobtail first ran is not its news.
        health.accounted_until = health.accounted_until or self.started
        missing = departures.close_queue(snapshot, is_whole=not self._problems)
        may_answer = has_accounting and "sacct" not in health.turned_off
        patience = ACCOUNTING_PATIENCE if may_answer else 0
        gone = [
            job for job in missing if not patience or snapshot.time - (job.missing_since or 0) >= patience
        ]
        departures.vanish(gone, snapshot)
        return len(gone) < len(missing)
