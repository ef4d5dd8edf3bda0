"""`wait`: whether jobs are over. It is asked again and again, so each query stops at one row.

A job that is not in the store may have been submitted a moment ago. So its id counts as wrong only once
both the queue and accounting have been read well after the wait began. Accounting is needed because a short
job can come and go between two polls of the queue.
"""

from enum import Enum
from typing import Annotated

from msgspec import Meta, Struct

from jobtail.api.job_rows import JobRow, row_of
from jobtail.api.notices import Reach
from jobtail.api.question import Answer, Request
from jobtail.api.stored_jobs import HAS_ENDED, NamedJob, find_newest, has_jobs, no_such_job, with_tasks
from jobtail.api.view import View
from jobtail.api.why.cluster import may_lack_tasks
from jobtail.api.why.dependencies import follow_dependencies
from jobtail.model.errors import JobtailError
from jobtail.model.filter import JobId
from jobtail.model.stored import Health, SweepState, seconds_behind, sweep_space
from jobtail.store.job_rows import StoredJob

UNSEEN_SECONDS = 30
_HOPELESS = "DependencyNeverSatisfied"


class JobStatus(Enum):
    OPEN = "open"
    COMPLETED = "completed"
    UNSUCCESSFUL = "unsuccessful"
    NEVER_STARTS = "never_starts"
    UNFOLLOWED = "unfollowed"  # the daemon stopped following it before it ended


class AwaitedJob(Struct):
    job: JobId
    statuses: dict[str, JobStatus]  # by id: its own, or each of its components'. Empty if it is not seen yet
    rows: list[JobRow]
    watched: list[str] = []  # the jobs whose events can change its statuses

    @property
    def is_open(self) -> bool:
        return not self.statuses or JobStatus.OPEN in self.statuses.values()


class AwaitedJobs(Answer):
    jobs: list[AwaitedJob]


class WaitRequest(Request[AwaitedJobs], frozen=True, kw_only=True):
    """Of `wanted`, the jobs and the cluster count."""

    works_without_daemon = True

    started: int | None = None  # when the wait's first request was answered
    seen: frozenset[JobId] = frozenset()  # those that an earlier answer has found
    with_rows: bool = False
    hold_seconds: Annotated[float, Meta(ge=0)] = 0  # an answer with no news may be held back this long

    def reach(self, view: View, found: AwaitedJobs) -> Reach:
        """While the daemon runs, a job that is not seen yet is most likely new."""
        return {} if all(job.statuses for job in found.jobs) or view.has_daemon() else {"jobs": 0}


def answer(view: View, request: WaitRequest) -> AwaitedJobs:
    cluster, started = request.wanted.cluster, request.started or view.now
    sources = view.sources(cluster)
    polls = [health.polled_at for health in sources.values() if health.polled_at]
    expects_poll = bool(polls) and min(polls) <= started and view.has_daemon()
    jobs = []
    for job in request.wanted.jobs:
        found = find_newest(view, job, cluster)
        watched = [named.submission.public_id for named in found]
        statuses = {named.submission.public_id: _status(view, named, watched) for named in found}
        awaited = AwaitedJob(job, statuses, [], list(dict.fromkeys(watched)))
        if expects_poll and job not in request.seen and not awaited.is_open and _may_be_reused(view, found):
            awaited.statuses = {}
        if not awaited.statuses and _searched_until(view, sources) > started + UNSEEN_SECONDS:
            raise no_such_job(view, job, cluster)
        if awaited.statuses and request.with_rows:
            awaited.rows = [row_of(view, named) for named in found]
        jobs.append(awaited)
    return AwaitedJobs(jobs)


def _searched_until(view: View, sources: dict[str, Health]) -> int:
    """Every job that was submitted before this time is in the store."""
    times = []
    for name, health in sources.items():
        if health.polled_at:
            sweep = view.recall(sweep_space(health.cluster), name, SweepState)
            behind = seconds_behind(sweep, health) if health.accounting_works else None
            times.append(health.polled_at - (behind or 0))
    return min(times, default=max((health.last_data or 0 for health in sources.values()), default=0))


def _may_be_reused(view: View, found: list[NamedJob]) -> bool:
    """If the ids have started over since a job was submitted, its id may now be a newer job's."""
    return any(view.have_ids_restarted(job.cluster, int(job.public_id), job.incarnation) for job, _ in found)


def _status(view: View, job: NamedJob, watched: list[str]) -> JobStatus:
    """An array is open while any of its tasks can still run. The jobs that it depends on join `watched`."""
    where = with_tasks(job.submission.where(), {job.submission.public_id: job.tasks})
    unended = where.also(f"NOT {HAS_ENDED}")
    if not has_jobs(view, unended):
        has_failed = has_jobs(view, where.also("state != 'COMPLETED'"))
        if not (has_failed or len(job.tasks or ()) == 1) and may_lack_tasks(view, job.submission):
            raise JobtailError(
                f"the known tasks of array {job.submission.public_id} have completed, but others may have "
                "left the queue before the daemon first saw it, and how those ended is not known"
            )
        return JobStatus.UNSUCCESSFUL if has_failed else JobStatus.COMPLETED
    can_run = "in_queue AND (state != 'PENDING' OR coalesce(reason, '') NOT GLOB 'Dependency*')"
    if has_jobs(view, unended.also(can_run)):
        return JobStatus.OPEN
    if has_jobs(view, unended.also("NOT in_queue")):
        return JobStatus.UNFOLLOWED
    dependent = unended.also("reason != ?", _HOPELESS)
    parts = view.jobs(dependent.sql, dependent.values)
    is_hopeless = all(_can_never_start(view, part, watched) for part in parts)
    return JobStatus.NEVER_STARTS if is_hopeless else JobStatus.OPEN


def _can_never_start(view: View, stored: StoredJob, watched: list[str]) -> bool:
    """Slurm gives DependencyNeverSatisfied only to the job next to the failure, not to those behind it."""
    if (chain := follow_dependencies(view, stored)) is None or chain.has_alternatives:
        return False
    watched += [link.job.entry.public_id for link in chain.links if link.job]
    for link in chain.links:
        if link.job is None or link.job.state != "PENDING":
            return False
        if link.job.entry.job.reason == _HOPELESS:
            return True
    return False
