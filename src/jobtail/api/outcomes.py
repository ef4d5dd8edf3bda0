"""Whether jobs are over, for `jobtail wait`. It asks again and again, so each question stops at one row."""

from enum import Enum, auto

from jobtail.api.conditions import Where
from jobtail.api.job_lookup import NamedJob
from jobtail.api.job_parts import HAS_ENDED, Submission, with_tasks
from jobtail.api.view import View
from jobtail.api.why.dependencies import follow_dependencies
from jobtail.store.job_rows import StoredJob

_HOPELESS = "DependencyNeverSatisfied"
_LATEST_JOBS = 100


class Outcome(Enum):
    OPEN = auto()
    COMPLETED = auto()
    UNSUCCESSFUL = auto()
    NEVER_STARTS = auto()
    UNFOLLOWED = auto()  # the daemon stopped following it before it ended


def outcome(view: View, job: NamedJob) -> Outcome:
    """An array is open while any of its tasks can still run."""
    where = with_tasks(job.submission.where(), {job.submission.public_id: job.tasks})
    unended = where.also(f"NOT {HAS_ENDED}")
    if not _any(view, unended):
        return Outcome.UNSUCCESSFUL if _any(view, where.also("state != 'COMPLETED'")) else Outcome.COMPLETED
    if _any(
        view,
        unended.also("in_queue AND (state != 'PENDING' OR coalesce(reason, '') NOT GLOB 'Dependency*')"),
    ):
        return Outcome.OPEN
    if _any(view, unended.also("NOT in_queue")):
        return Outcome.UNFOLLOWED
    dependent = unended.also("reason != ?", _HOPELESS)
    parts = view.jobs(dependent.sql, dependent.values)
    return Outcome.NEVER_STARTS if all(_waits_in_vain(view, part) for part in parts) else Outcome.OPEN


def _waits_in_vain(view: View, stored: StoredJob) -> bool:
    """Slurm marks only the job next to a failure. Those behind it go on waiting with the plain reason."""
    if (chain := follow_dependencies(view, stored)) is None or chain.has_alternatives:
        return False
    for link in chain.links:
        if link.job is None or link.job.state != "PENDING":
            return False
        if link.job.entry.job.reason == _HOPELESS:
            return True
    return False


def may_be_reused(view: View, job: Submission) -> bool:
    """Have the ids started over since this job was submitted? Then its id may now be a newer job's."""
    return view.have_ids_restarted(job.cluster, int(job.public_id), job.incarnation)


def _any(view: View, where: Where) -> bool:
    return bool(view.rows(f"SELECT 1 FROM jobs WHERE {where.sql} LIMIT 1", where.values))
