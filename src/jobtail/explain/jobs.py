"""From a job's id to its explanation."""

from msgspec import structs

from jobtail.explain.arrays import explain_array
from jobtail.explain.asking import Asking
from jobtail.explain.ended import explain_end
from jobtail.explain.explanation import Explanation
from jobtail.explain.queued import explain_queued
from jobtail.model.records import ArrayPart
from jobtail.model.states import END_STATES
from jobtail.queries import why
from jobtail.queries.filters import JobId, read_job_id
from jobtail.store import StoredJob, StoreReader


def explain(
    store: StoreReader,
    job: str | JobId,
    now: int,
    cluster: str | None = None,
    *,
    incarnation: int | None = None,
    asker: str | None = None,
) -> Explanation | None:
    """Explain a job, an array or some of its tasks. None if the store does not have it.

    Of several jobs with that id, the newest is taken. `asker` is the user whose jobs are called "your" jobs.
    No log is read: `Explanation.log_of` says whose is worth reading.
    """
    wanted = read_job_id(job) if isinstance(job, str) else job

    def read() -> Explanation | None:
        for submission in why.find_submissions(store, wanted.id, cluster):
            if incarnation in (None, submission.incarnation):
                return _explain(Asking(store, now, asker), submission, wanted)
        return None

    return store.read(read)


def _explain(asking: Asking, submission: why.Submission, wanted: JobId) -> Explanation | None:
    stored = why.part(asking.store, submission)
    array = stored.entry.job.array
    if array is None:
        return None if wanted.tasks else _explain_one(asking, stored)
    if wanted.tasks is None or len(wanted.tasks) > 1:
        groups = why.task_groups(asking.store, submission, wanted.tasks)
        return explain_array(asking, submission, groups) if groups else None
    (number,) = wanted.tasks
    task = why.task(asking.store, submission, number)
    if task is None:
        return None
    # Its row may stand for a whole range of tasks.
    task.entry.job = structs.replace(task.entry.job, array=ArrayPart(array.job_id, str(number)))
    return _explain_one(asking, task)


def _explain_one(asking: Asking, stored: StoredJob) -> Explanation:
    return (explain_end if stored.state in END_STATES else explain_queued)(asking, stored)
