"""`job`: all that is known of a job, a task or an array. Each job that has had the id is given by itself."""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct, field

from jobtail.api import timeline
from jobtail.api.events import incarnations_of, split_by_job
from jobtail.api.job_rows import JobRow, row_of
from jobtail.api.notices import Reach
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import (
    NamedJob,
    Submission,
    attempts_of,
    find_named,
    find_part,
    find_task,
    no_such_job,
    queues_seen_at,
)
from jobtail.api.view import View
from jobtail.api.why import explain_job
from jobtail.api.why.explanation import Explanation
from jobtail.model.events import StoredEvent
from jobtail.model.filter import JobId
from jobtail.model.records import Job
from jobtail.model.tracked import NEVER
from jobtail.store.functions import event_field

JOBS_PER_PAGE: Final = 5
_ATTEMPTS_SHOWN = 50
_EVENTS_OF_A_JOB, _EVENTS_OF_AN_ARRAY = 200, 20


class JobDetails(Struct):
    """A job whose row retention has deleted has only its events."""

    submission: Submission
    label: str
    events: list[StoredEvent]  # the oldest first
    older: int | None  # the `before` that leads to more events
    row: JobRow | None = None
    explanation: Explanation | None = None
    # An array has none of these.
    record: Job | None = None
    attempts: list[tuple[int, Job]] = field(default_factory=list)
    line: timeline.Timeline | None = None


class JobsOfId(Answer):
    jobs: list[JobDetails]  # never empty
    total: int  # on all pages
    are_components: bool  # of one heterogeneous job


class JobRequest(Request[JobsOfId], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster counts."""

    job: JobId
    incarnation: int | None = None  # chooses one of the jobs that have had the id
    before: Limit | None = None  # an event's id, for older events
    offset: Limit = 0

    def reach(self, view: View, found: JobsOfId) -> Reach:
        return {"events": min(job.submission.incarnation for job in found.jobs)}


def answer(view: View, request: JobRequest) -> JobsOfId:
    found = find_named(view, request.job, request.wanted.cluster)
    chosen = [named for named in found if request.incarnation in (None, named.submission.incarnation)]
    are_components = len({named.submission.public_id for named in chosen}) > 1
    if are_components:
        chosen.sort(key=lambda named: int(named.submission.public_id))
    page = chosen[request.offset : request.offset + JOBS_PER_PAGE]
    jobs = (
        [_details(view, named, found, request.before) for named in page]
        if found
        else _from_events(view, request)
    )
    if not jobs:
        raise no_such_job(view, request.job, request.wanted.cluster)
    return JobsOfId(jobs, len(chosen), are_components)


def _details(view: View, named: NamedJob, namesakes: list[NamedJob], before: int | None) -> JobDetails:
    submission, row = named.submission, row_of(view, named)
    label = str(JobId(submission.public_id, named.tasks, row.het_job_id))
    if row.task_states:
        events, older = _own_events(view, named, namesakes, _EVENTS_OF_AN_ARRAY, before)
        events.sort(key=lambda event: event["time"])
        return JobDetails(submission, label, events, older, row, explain_job(view, named))
    task = named.tasks and find_task(view, submission, *named.tasks)
    stored = task or find_part(view, submission)
    record, attempts = stored.entry.job, attempts_of(view, stored)
    own_ids = {record.job_id, stored.entry.key, *(attempt.job_id for _, attempt in attempts)}
    events, older = _own_events(
        view, named, namesakes, _EVENTS_OF_A_JOB, before, own_ids if named.tasks else ()
    )
    seen_at = min(stored.present_until, queues_seen_at(view).get(submission.cluster, 0))
    attempts = attempts[-_ATTEMPTS_SHOWN:]
    is_recorded = attempts and attempts[-1][0] >= stored.entry.attempt_number
    line = timeline.of_job([job for _, job in attempts], None if is_recorded else record, events, seen_at)
    return JobDetails(submission, label, events, older, row, explain_job(view, named), record, attempts, line)


def _own_events(
    view: View,
    named: NamedJob,
    namesakes: list[NamedJob],
    most: int,
    before: int | None,
    own_ids: Iterable[str] = (),
) -> tuple[list[StoredEvent], int | None]:
    """The newest events of this job alone, and the `before` that leads to older ones."""
    job_id, cluster, incarnation = named.submission
    incarnations = sorted(job.incarnation for job, _ in namesakes if job[:2] == (job_id, cluster))
    # One extra event shows whether there are more, and which job the oldest one shown belongs to.
    events = _latest_events(view, JobId(job_id, named.tasks), cluster, most + 1, before, own_ids)
    whose = incarnations_of(events, incarnations)
    own = [event for event, its in zip(events, whose, strict=True) if its == incarnation]
    if len(events) > most and whose[0] >= incarnation:
        return [event for event in own if event is not events[0]], events[1]["id"]
    return own, None


def _from_events(view: View, request: JobRequest) -> list[JobDetails]:
    events = _latest_events(view, request.job, request.wanted.cluster, _EVENTS_OF_A_JOB, request.before)
    older = events[0]["id"] if len(events) == _EVENTS_OF_A_JOB else None
    return [
        JobDetails(Submission(own.job_id, own.cluster, own.incarnation), str(request.job), own.events, older)
        for own in split_by_job(view, events)
    ]


def _latest_events(
    view: View, job: JobId, cluster: str | None, limit: int, before: int | None, own_ids: Iterable[str] = ()
) -> list[StoredEvent]:
    """The last events of all jobs that have had the id, oldest first. A large array costs no more.

    A task's events are under its array's id until it starts. `own_ids` are those that it had after that.
    """
    where = Where().also("+id < ?", before or NEVER).also("cluster = coalesce(?, cluster)", cluster)
    if job.tasks:
        listed = event_field("array_tasks")
        test = f"has_any_task(array_job_id, {listed}, json_array(json_array(?, ?)))"
        where = where.also(test, job.id, str(job.tasks))
    if own_ids:
        ways = [where.among("job_id", {job.id, *own_ids})]
    else:
        ways = [where.also("array_job_id = ?", job.id), where.also("job_id = ?", job.id)]
    found: dict[int, StoredEvent] = {}
    for way in ways:
        events = view.events_where(f"{way.sql} ORDER BY id DESC LIMIT ?", (*way.values, limit))
        found.update((event["id"], event) for event in events)
    return [found[number] for number in sorted(found)[-limit:]]
