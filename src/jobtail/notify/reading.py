"""What an outbox reads from the store. It does so on a thread of its own, as a message may take long."""

import heapq
import time
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from jobtail.api.view import View
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter, JobId
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.subscriptions import Level
from jobtail.model.viewer import Viewer
from jobtail.notify.backlog import Batch, Cursor, HeldArray, Occasion, Span
from jobtail.store import StoreReader
from jobtail.threads import SerialExecutor

P = ParamSpec("P")
T = TypeVar("T")

_PAGE_EVENTS = 2000
_FAILURES_FOR_WARNING = 3
_FAILURES = UNSUCCESSFUL_ENDS - {"CANCELLED"}
_TASKS_BY_STATE = """
    SELECT state, in_queue, sum(task_count) FROM jobs
    WHERE public_id = ?1 AND cluster = ?2
        AND incarnation = (SELECT max(incarnation) FROM jobs WHERE public_id = ?1 AND cluster = ?2)
    GROUP BY 1, 2"""


class Reader:
    def __init__(self, name: str, state_dir: Path) -> None:
        self._thread, self._state_dir = SerialExecutor(name), state_dir
        self._store: StoreReader | None = None

    def view(self, viewer: Viewer, now: float) -> View:
        """Use it only inside a `call`."""
        self._store = self._store or StoreReader.open(self._state_dir)
        return View(self._store, viewer, int(now))

    async def call(self, function: Callable[Concatenate[View, P], T], *args: P.args, **keys: P.kwargs) -> T:
        """The function is given a view of everything."""
        return await self._thread.run(
            lambda: function(self.view(Viewer.operator(), time.time()), *args, **keys)
        )

    async def close(self) -> None:
        """The write-ahead log is folded in only once every reader has gone."""
        await self._thread.run(lambda: self._store.close() if self._store else None)
        self._thread.shutdown()


def occasion_for(view: View, held: HeldArray, max_age: float) -> Occasion | None:
    """Why to write about an array now, if at all."""
    rows = view.rows(_TASKS_BY_STATE, (held.job_id, held.cluster))
    if not any(in_queue and state not in END_STATES for state, in_queue, _ in rows):
        return "ended"
    if not held.span.count:
        return None
    has_completed = any(state == "COMPLETED" for state, _, _ in rows)
    failed = sum(tasks for state, _, tasks in rows if state in _FAILURES)
    if not held.was_reported and not has_completed and failed >= _FAILURES_FOR_WARNING:
        return "failing"
    return "running" if view.now - held.span.noted_at > max_age else None


def events_of(
    view: View, batch: Batch, owner: str | None, level: Level | None, cursor: Cursor
) -> Iterator[StoredEvent]:
    """The batch's events that have not been sent, oldest first. They are read as they are asked for."""
    users = (owner,) if owner else ()

    def within(span: Span, wanted: Filter) -> Iterator[StoredEvent]:
        # The first page is as large as the expected count. A larger one would search to the store's end.
        after, limit = max(span.after, batch.sent_up_to), span.count
        while span.count and after < span.until:
            events = view.events(wanted, after, min(limit, _PAGE_EVENTS, span.until - after))
            for event in events:
                if event["id"] <= span.until and cursor.wants(event, span.noted_at, level):
                    yield event
            after, limit = events[-1]["id"] if events else span.until, 2 * limit

    def of_array(held: HeldArray) -> Iterator[StoredEvent]:
        for event in within(held.span, Filter(jobs=(JobId(held.job_id),), cluster=held.cluster, users=users)):
            if event.get("array_job_id") == held.job_id and cursor.holds_back(event):
                yield event

    return heapq.merge(
        (event for event in within(batch.span, Filter(users=users)) if not cursor.holds_back(event)),
        *(of_array(held) for held, _ in batch.arrays),
        key=itemgetter("id"),
    )
