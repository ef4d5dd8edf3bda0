"""Applies accounting's answers: the ends of jobs that left the queue with none, or that no poll saw."""

from collections.abc import Container

from jobtail.formats.slurm.accounting import RETRIED
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.times import MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.pipeline.core import Pipeline
from jobtail.tracking.jobs.arrays import is_range_key
from jobtail.tracking.snapshot import Snapshot

# How long a job that has left the queue waits for accounting to say how it ended.
ACCOUNTING_PATIENCE = 10 * MINUTE


class AccountingRound:
    """Polls of the queue go on while accounting is asked, so a round keeps to what it began with."""

    def __init__(self, pipeline: Pipeline, origin: Origin) -> None:
        self._pipeline, self._origin = pipeline, origin
        self._jobs = pipeline.tracker.cluster(origin.cluster).jobs
        health = pipeline.tracker.health.of(origin)
        self._since, self._polled_at = health.accounted_until, health.polled_at
        live, listing = self._jobs.index.entries.live, self._jobs.index.listing(origin.name)
        keys = sorted((key for key in listing.unfingerprinted if live[key].missing_since), key=_by_number)
        self._missing: list[TrackedJob] = [live[key] for key in keys]

    def questions(self) -> tuple[list[str], tuple[int, int] | None]:
        """The ids of the jobs that have left with no end, and the time that is still to be swept.

        The sweep stops at the last poll of the queue, so there is none before the first.
        """
        ids = {job.public_id if is_range_key(job.key) else job.job.job_id for job in self._missing}
        return sorted(ids), (self._since, self._polled_at) if self._since and self._polled_at else None

    def unheard_of(self, window: list[Job]) -> tuple[list[Job], list[str]]:
        """The ends in a window that came before the last poll, and the ids whose row may not be the last."""
        past = [job for job in window if job.end_time and job.end_time < (self._polled_at or 0)]
        doubtful = [job.job_id for job in past if job.state in RETRIED & END_STATES]
        return [job for job in past if job.state not in RETRIED], doubtful

    def settle(self, rows: list[Job], swept_until: int | None) -> None:
        """Record the ends that accounting knows. Missing jobs of which it knows nothing have vanished."""
        rows = list({job.job_id: job for job in rows}.values())
        self._jobs.account(rows, self._snapshot())
        self._give_up({job.job_id for job in rows if job.state not in END_STATES})
        health = self._pipeline.tracker.health.edit(self._origin)
        health.accounting_works = True
        health.accounted_until = swept_until or health.accounted_until

    def unanswered(self, is_absent: bool) -> None:
        """Missing jobs wait for accounting only if it has worked before."""
        health = self._pipeline.tracker.health.edit(self._origin)
        health.accounting_works &= not is_absent
        if not health.accounting_works:
            self._give_up(())

    def _give_up(self, still_running: Container[str]) -> None:
        gone = [
            job
            for job in self._missing
            if job.missing_since and (is_range_key(job.key) or job.job.job_id not in still_running)
        ]
        self._jobs.departures.vanish(gone, self._snapshot())

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._origin, self._origin.name, self._pipeline.tick())


def _by_number(key: str) -> tuple[int, str]:
    return len(key), key
