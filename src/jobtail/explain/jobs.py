"""From a job's id to its explanation."""

from msgspec import structs

from jobtail.api import why
from jobtail.api.job_lookup import NamedJob, find_named
from jobtail.api.job_parts import Submission
from jobtail.api.view import View
from jobtail.explain.arrays import explain_array
from jobtail.explain.asking import Asking
from jobtail.explain.ended import explain_end
from jobtail.explain.explanation import Explanation
from jobtail.explain.queued import explain_queued
from jobtail.model.filter import JobId, read_job_id
from jobtail.model.records import ArrayPart
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.store.job_rows import StoredJob

_COMPONENTS_SHOWN = 3


def explain(
    view: View,
    job: str | JobId,
    now: int,
    cluster: str | None = None,
    *,
    incarnation: int | None = None,
    asker: str | None = None,
) -> Explanation | None:
    """Explain a job, a heterogeneous job, an array or some of its tasks. None if the store does not have it.

    Of several jobs with that id, the newest is taken. `asker` is the user whose jobs are called "your" jobs.
    No log is read: `Explanation.log_of` says whose is worth reading.
    """
    wanted = read_job_id(job) if isinstance(job, str) else job

    def read() -> Explanation | None:
        newest = {
            int(named.submission.public_id): named
            for named in reversed(find_named(view, wanted, cluster))
            if incarnation in (None, named.submission.incarnation)
        }
        return explain_named(Asking(view, now, asker), [newest[number] for number in sorted(newest)])

    return view.read(read)


def explain_named(asking: Asking, jobs: list[NamedJob]) -> Explanation | None:
    """For a caller that has looked the job up. Several jobs are the components of a heterogeneous one."""
    found = [told for job in jobs if (told := _explain(asking, *job))]
    return _of_components(jobs[0].submission.public_id, found) if len(found) > 1 else next(iter(found), None)


def _of_components(leader: str, components: list[Explanation]) -> Explanation:
    """A heterogeneous job: the component that most needs attention in full, and a line for the others."""
    told = max(components, key=lambda each: (each.log_of is not None, bool(each.advice)))
    others = [each.lines[0] for each in components if each is not told]
    told.say(f"It is one of the {len(components)} parts of job {leader}, which run side by side.")
    told.say(*others[:_COMPONENTS_SHOWN])
    if len(others) > _COMPONENTS_SHOWN:
        told.say(f"`jobtail jobs {leader}` lists them all.")
    return told


def _explain(asking: Asking, submission: Submission, tasks: TaskSet | None) -> Explanation | None:
    stored = why.part(asking.view, submission)
    array = stored.entry.job.array
    if array is None:
        return None if tasks else _explain_one(asking, stored)
    if tasks is None or len(tasks) > 1:
        groups = why.task_groups(asking.view, submission, tasks)
        return explain_array(asking, submission, groups) if groups else None
    (number,) = tasks
    task = why.task(asking.view, submission, number)
    if task is None:
        return None
    # Its row may stand for a whole range of tasks.
    task.entry.job = structs.replace(task.entry.job, array=ArrayPart(array.job_id, str(number)))
    return _explain_one(asking, task)


def _explain_one(asking: Asking, stored: StoredJob) -> Explanation:
    return (explain_end if stored.state in END_STATES else explain_queued)(asking, stored)
