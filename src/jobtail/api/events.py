"""`events`: the events that pass a filter, in the order in which they were stored."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Annotated

from msgspec import Meta, Struct

from jobtail.api.notices import ALL_TOPICS, Reach, Topic, events_start
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.view import View
from jobtail.model.events import StoredEvent
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.times import iso


class History(Struct):
    """The events of one job or array, oldest first."""

    cluster: str
    job_id: str  # an array's own, for its tasks
    incarnation: int  # its first submit time, which tells apart the jobs of a recycled id; 0 if unknown
    events: list[StoredEvent]


class EventList(Answer):
    events: list[StoredEvent]
    more: bool
    newest_id: int  # in the whole store; once `more` is false, `--follow` goes on from here
    histories: list[History]  # the same events, if the request asks for them by job


class EventsRequest(Request[EventList], frozen=True, kw_only=True):
    """The first events after an id; or with `before`, the last ones below it, newest first."""

    after: Limit = 0
    before: Limit | None = None
    limit: Annotated[int, Meta(ge=1, le=EVENTS_PER_PAGE)] = EVENTS_PER_PAGE
    by_job: bool = False  # for a filter that names jobs, since an id can name several

    def topics(self) -> tuple[Topic, ...]:
        return ALL_TOPICS

    def reach(self, view: View, found: EventList) -> Reach:
        if self.after + 1 >= view.first_event_id() or (self.before is not None and found.more):
            return {}
        return {"events": events_start(view, self.wanted)}


def answer(view: View, request: EventsRequest) -> EventList:
    events = view.events(request.wanted, request.after, request.limit, request.before)
    histories = split_by_job(view, events) if request.by_job and request.wanted.jobs else []
    return EventList(events, len(events) == request.limit, view.last_event_id(), histories)


def split_by_job(view: View, events: Iterable[StoredEvent]) -> list[History]:
    """Splits events, given oldest first, into a history for each job. The newest job comes first."""
    by_id: dict[tuple[str, str], list[StoredEvent]] = {}
    for event in events:
        by_id.setdefault((event["cluster"], event.get("array_job_id") or event["job_id"]), []).append(event)
    query = "SELECT DISTINCT incarnation FROM jobs WHERE cluster = ? AND public_id = ? ORDER BY 1"
    found: dict[tuple[str, str, int], list[StoredEvent]] = {}
    for job, own in by_id.items():
        known = [incarnation for (incarnation,) in view.rows(query, job)] or [0]
        for event, incarnation in zip(own, incarnations_of(own, known), strict=True):
            found.setdefault((*job, incarnation), []).append(event)
    histories = [History(*job, own) for job, own in found.items()]
    return sorted(histories, key=lambda history: (-history.incarnation, -history.events[-1]["id"]))


def incarnations_of(events: Sequence[StoredEvent], incarnations: Sequence[int]) -> list[int]:
    """The incarnation of each event of one job id. Both lists are oldest first.

    An incarnation is a job's first submit time, so an event belongs to the last one that is not after it.
    The exception is a job that vanished, which may be noticed only when the next job has its id.
    """
    starts = [iso(incarnation) for incarnation in incarnations]
    found: list[int] = []
    for event in events:
        if found and event["kind"] in ("job_vanished", "job_recovered"):
            found.append(found[-1])
        else:
            found.append(incarnations[max(0, bisect_right(starts, event["time"]) - 1)])
    return found
