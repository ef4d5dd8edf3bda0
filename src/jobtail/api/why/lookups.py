"""A job's rows and attempts in the store. Each look-up follows an index."""

from typing import Final

from jobtail.api.job_parts import Submission
from jobtail.api.view import View
from jobtail.model.records import Job
from jobtail.store.job_rows import StoredJob

ONE_JOB: Final = "public_id = ? AND cluster = ? AND incarnation = ?"  # takes a Submission
COMPLETED_CLEANLY: Final = "state = 'COMPLETED' AND +cause IS NULL"


def submission_of(stored: StoredJob) -> Submission:
    return Submission(stored.entry.public_id, stored.cluster, stored.entry.incarnation)


def find_part(view: View, submission: Submission, key: str | None = None) -> StoredJob:
    """The row with that key, or else any."""
    if key is None:
        return view.jobs(f"{ONE_JOB} LIMIT 1", submission)[0]
    return view.jobs(f"{ONE_JOB} AND key = ?", (*submission, key))[0]


def find_task(view: View, array: Submission, number: int) -> StoredJob | None:
    # A task with a row of its own is nearly always under its own key, which spares a walk through the array.
    found = view.jobs(f"{ONE_JOB} AND key = ?", (*array, f"{array.public_id}_{number}"))
    where = (
        f"{ONE_JOB} AND (tasks = ? OR (task_count > 1 AND has_task(tasks, ?))) ORDER BY task_count LIMIT 1"
    )
    return next(iter(found or view.jobs(where, (*array, str(number), number))), None)


def attempts_of(view: View, stored: StoredJob) -> list[tuple[int, Job]]:
    """Those that have ended, each with its number, the oldest first."""
    where = f"{ONE_JOB} AND key = ? ORDER BY number"
    return [(a.number, a.job) for a in view.attempts(where, (*submission_of(stored), stored.entry.key))]
