"""Whether jobs are over, for `jobtail wait`. It asks again and again, so each question stops at one row."""

from enum import Enum, auto

from jobtail.api.conditions import Where
from jobtail.api.dependencies import follow
from jobtail.api.job_lookup import NamedJob
from jobtail.api.job_parts import HAS_ENDED, Submission, with_tasks
from jobtail.model.times import HOUR
from jobtail.store import StoreReader
from jobtail.store.job_rows import StoredJob

_HOPELESS = "DependencyNeverSatisfied"
_LATEST_JOBS = 100


class Outcome(Enum):
    OPEN = auto()
    COMPLETED = auto()
    UNSUCCESSFUL = auto()
    NEVER_STARTS = auto()
    UNFOLLOWED = auto()  # the daemon stopped following it before it ended


def outcome(store: StoreReader, job: NamedJob) -> Outcome:
    """An array is open while any of its tasks can still run."""
    where = with_tasks(job.submission.where(), {job.submission.public_id: job.tasks})
    unended = where.also(f"NOT {HAS_ENDED}")
    if not _any(store, unended):
        return Outcome.UNSUCCESSFUL if _any(store, where.also("state != 'COMPLETED'")) else Outcome.COMPLETED
    if _any(
        store,
        unended.also("in_queue AND (state != 'PENDING' OR coalesce(reason, '') NOT GLOB 'Dependency*')"),
    ):
        return Outcome.OPEN
    if _any(store, unended.also("NOT in_queue")):
        return Outcome.UNFOLLOWED
    dependent = unended.also("reason != ?", _HOPELESS)
    parts = store.jobs(dependent.sql, dependent.values)
    return Outcome.NEVER_STARTS if all(_waits_in_vain(store, part) for part in parts) else Outcome.OPEN


def _waits_in_vain(store: StoreReader, stored: StoredJob) -> bool:
    """Slurm marks only the job next to a failure. Those behind it go on waiting with the plain reason."""
    if (chain := follow(store, stored)) is None or chain.has_alternatives:
        return False
    for link in chain.links:
        if link.job is None or link.job.state != "PENDING":
            return False
        if link.job.entry.job.reason == _HOPELESS:
            return True
    return False


def may_be_reused(store: StoreReader, job: Submission) -> bool:
    """Have the ids started over since this job was submitted? Then its id may now be a newer job's."""
    latest = "SELECT public_id, cluster, incarnation FROM jobs ORDER BY present_until DESC, public_id DESC"
    query = f"SELECT 1 FROM ({latest} LIMIT ?) WHERE cluster = ? AND public_id < ? AND incarnation > ?"
    values = (_LATEST_JOBS, job.cluster, int(job.public_id), job.incarnation + HOUR)
    return bool(store.rows(query, values))


def _any(store: StoreReader, where: Where) -> bool:
    return bool(store.rows(f"SELECT 1 FROM jobs WHERE {where.sql} LIMIT 1", where.values))
