"""`/job/ID`: a job, a task or an array. Each of the jobs that have had the id is told of by itself."""

import re
from typing import Final
from urllib.parse import unquote

from msgspec import Struct, field

from jobtail.api import timeline
from jobtail.api.events import incarnations_of, split_by_job
from jobtail.api.job_events import latest_events
from jobtail.api.job_lookup import NamedJob, find_named, no_such_job
from jobtail.api.job_parts import Submission, queues_seen_at
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import row_of
from jobtail.api.view import View
from jobtail.api.why import explain_job
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.lookups import attempts_of, find_part, find_task
from jobtail.model.events import StoredEvent
from jobtail.model.filter import JobId, read_job_id
from jobtail.model.records import Job
from jobtail.store.job_rows import StoredJob
from jobtail.web.pages.address import Form
from jobtail.web.pages.task_map import TaskMap, task_map
from jobtail.web.pages.visit import Facts, NotFoundError, Page, Visit

# In "1_[1-100%20]", as pasted from squeue, the %20 is no escaped space.
_THROTTLE = re.compile(r"%\d+(?=\]|%5[Dd])")
_JOBS_PER_PAGE = 5
_ATTEMPTS_SHOWN: Final = 50
_EVENTS_OF_A_JOB, _EVENTS_OF_AN_ARRAY = 200, 20


class JobAccount(Struct):
    """All that the page says of one job. Only the events are left of one whose row is no longer kept."""

    submission: Submission
    label: str
    events: list[StoredEvent]  # the oldest first
    older: int | None  # the `before` that leads to more events
    line: timeline.Timeline | None = None
    row: JobRow | None = None
    told: Explanation | None = None
    record: Job | None = None
    attempts: list[tuple[int, Job]] = field(default_factory=list)
    tasks: TaskMap | None = None


class _EventChoice(Struct):
    before: int | None
    incarnations: list[int]  # of all the jobs that have had the id on that cluster


def _gather(visit: Visit) -> Facts:
    try:
        job = read_job_id(unquote(_THROTTLE.sub("", visit.address.path.removeprefix("/job/"))))
    except ValueError as error:
        raise NotFoundError(str(error)) from None
    cluster, before, submitted = visit.wanted.cluster, *map(visit.address.number, ("before", "submitted"))
    found = visit.read("named", lambda store, _: find_named(store, job, cluster))
    chosen = [named for named in found if submitted in (None, named.submission.incarnation)]
    are_components = len({named.submission.public_id for named in chosen}) > 1
    if are_components:
        chosen.sort(key=lambda named: int(named.submission.public_id))
    page = visit.page_of(chosen, _JOBS_PER_PAGE)

    def account(named: NamedJob) -> JobAccount:
        namesakes = [other.submission for other in found if other.submission[:2] == named.submission[:2]]
        choice = _EventChoice(before, sorted(other.incarnation for other in namesakes))
        return visit.read((named.submission, before), lambda store, _: _account(store, named, choice))

    accounts = list(map(account, page.rows)) if found else _from_events(visit.store, job, cluster, before)
    if not accounts:
        raise NotFoundError(str(no_such_job(visit.store, job, cluster)))
    return {"job": str(job), "accounts": accounts, "page": page, "are_components": are_components}


def _account(store: View, named: NamedJob, choice: _EventChoice) -> JobAccount:
    submission, row = named.submission, row_of(store, named)
    account = JobAccount(submission, str(JobId(submission.public_id, named.tasks)), [], None, row=row)
    account.told = explain_job(store, named)
    if row.task_states:
        account.tasks = task_map(row.task_states)
        _add_events(account, store, named, _EVENTS_OF_AN_ARRAY, choice, ())
        account.events.sort(key=lambda event: event["time"])
        return account
    stored = _stored(store, named)
    account.record, attempts = stored.entry.job, attempts_of(store, stored)
    account.attempts = attempts[-_ATTEMPTS_SHOWN:]
    own_ids = {stored.entry.job.job_id, stored.entry.key, *(attempt.job_id for _, attempt in attempts)}
    _add_events(account, store, named, _EVENTS_OF_A_JOB, choice, tuple(own_ids) if named.tasks else ())
    seen_at = min(stored.present_until, queues_seen_at(store).get(submission.cluster, 0))
    account.line = timeline.of_events(account.events, 0 if choice.before else seen_at)
    if not account.line.stretches:  # a job that was read from accounting's history has no events
        account.line = timeline.of_row(row, seen_at)
    return account


def _stored(store: View, named: NamedJob) -> StoredJob:
    task = named.tasks and find_task(store, named.submission, *named.tasks)
    return task or find_part(store, named.submission)


def _add_events(
    account: JobAccount,
    store: View,
    named: NamedJob,
    most: int,
    choice: _EventChoice,
    own_ids: tuple[str, ...],
) -> None:
    job_id, cluster, incarnation = named.submission
    # One more than is shown says whether there are more, and whose the oldest shown is.
    events = latest_events(store, job_id, cluster, most + 1, choice.before, named.tasks, own_ids)
    whose = incarnations_of(events, choice.incarnations)
    own = [event for event, its in zip(events, whose, strict=True) if its == incarnation]
    if len(events) > most and whose[0] >= incarnation:
        account.older = events[1]["id"]
        own = [event for event in own if event is not events[0]]
    account.events = own


def _from_events(store: View, job: JobId, cluster: str | None, before: int | None) -> list[JobAccount]:
    events = latest_events(store, job.id, cluster, _EVENTS_OF_A_JOB, before, job.tasks)
    older = events[0]["id"] if len(events) == _EVENTS_OF_A_JOB else None
    return [
        JobAccount(Submission(own.job_id, own.cluster, own.incarnation), str(job), own.events, older)
        for own in split_by_job(store, events)
    ]


PAGE = Page(Form(("cluster",), dict.fromkeys(("before", "submitted", "page")), is_lenient=True), _gather)
