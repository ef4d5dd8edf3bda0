"""`recent_events`: a page of events in the order of their own times, which a late source does not disturb."""

from jobtail.api.notices import Reach, events_start
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.view import View
from jobtail.model.events import StoredEvent


class EventPage(Answer):
    events: list[StoredEvent]  # the newest first
    has_newer: bool
    has_older: bool


class RecentEventsRequest(Request[EventPage], frozen=True, kw_only=True):
    """`before` or `after` is the id of the event next to the page."""

    limit: Limit
    before: Limit | None = None
    after: Limit | None = None

    def reach(self, view: View, found: EventPage) -> Reach:
        return {} if found.has_older else {"events": events_start(view, self.wanted)}


def answer(view: View, request: RecentEventsRequest) -> EventPage:
    wanted, size = request.wanted, request.limit
    if request.after is not None:
        newer = view.events_by_time(wanted, request.after, size + 1, backwards=False)
        if len(newer) > size:
            return EventPage(newer[:size][::-1], has_newer=True, has_older=True)
    start = request.before if request.after is None else None
    events = view.events_by_time(wanted, start, size + 1)
    return EventPage(events[:size], has_newer=start is not None, has_older=len(events) > size)
