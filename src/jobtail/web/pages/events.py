"""`/events`: what has happened, by the events' own times."""

from msgspec import Struct

from jobtail.api.view import View
from jobtail.model.events import StoredEvent
from jobtail.model.filter import EVENT_FILTERS, Filter
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import ROWS_PER_PAGE, Facts, Page, Visit

FILTERS = ("search", *EVENT_FILTERS)
OPTIONS = dict.fromkeys(("before", "after"))


class EventPage(Struct):
    events: list[StoredEvent]  # the newest first
    has_newer: bool
    has_older: bool


def event_page(visit: Visit, wanted: Filter, size: int = ROWS_PER_PAGE) -> EventPage:
    """The address's `before` or `after` is the id of the event next to the page."""
    before, after = visit.address.number("before"), visit.address.number("after")

    def read(store: View, _: int) -> EventPage:
        if (
            after is not None
            and len(newer := store.events_by_time(wanted, after, size + 1, backwards=False)) > size
        ):
            return EventPage(newer[:size][::-1], True, True)
        start = before if after is None else None
        events = store.events_by_time(wanted, start, size + 1)
        return EventPage(events[:size], start is not None, len(events) > size)

    return visit.ask(("events", wanted, before, after), read)


def _gather(visit: Visit) -> Facts:
    return {"events": event_page(visit, visit.wanted)}


PAGE = Page(Form(FILTERS, OPTIONS), _gather)
