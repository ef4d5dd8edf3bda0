"""Reads from the store what a rule needs, on a thread of the rule's own."""

import heapq
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter, JobId
from jobtail.notify.place import Batch, HeldArray, Span
from jobtail.notify.selection import Chooser, owner_of
from jobtail.store import StoreReader
from jobtail.threads import SerialExecutor

P = ParamSpec("P")
T = TypeVar("T")

_PAGE_EVENTS = 2000


class StoreThread:
    def __init__(self, name: str, state_dir: Path) -> None:
        self._thread, self._state_dir = SerialExecutor(name), state_dir
        self._store: StoreReader | None = None

    async def call(
        self, function: Callable[Concatenate[StoreReader, P], T], *args: P.args, **keys: P.kwargs
    ) -> T:
        def call() -> T:
            self._store = self._store or StoreReader.open(self._state_dir)
            return function(self._store, *args, **keys)

        return await self._thread.run(call)

    def close(self) -> None:
        if self._store:
            self._thread.submit(self._store.close)
        self._thread.shutdown()


def events_of(store: StoreReader, batch: Batch, owner: str | None, chooser: Chooser) -> Iterator[StoredEvent]:
    """The batch's events that have not been sent, oldest first. They are read as they are asked for."""

    def within(span: Span, wanted: Filter, chosen_at: float) -> Iterator[StoredEvent]:
        after: int | None = max(span.after, batch.sent_up_to)
        while span.count and after is not None and after < span.until:
            events, after = store.page(wanted, after, min(_PAGE_EVENTS, span.until - after))
            for event in events:
                if event["id"] > span.until:
                    return
                if (owner is None or owner_of(event) == owner) and chooser.wants(event, chosen_at):
                    yield event

    def of_array(held: HeldArray) -> Iterator[StoredEvent]:
        for event in within(held.span, Filter(jobs=(JobId(held.job_id),)), held.held_at):
            is_its_own = (event["cluster"], event.get("array_job_id")) == (held.cluster, held.job_id)
            if is_its_own and chooser.holds_back(event):
                yield event

    others = within(batch.span, Filter(users=(owner,) if owner else ()), batch.formed_at)
    return heapq.merge(
        (event for event in others if not chooser.holds_back(event)),
        *(of_array(held) for held, _ in batch.arrays),
        key=itemgetter("id"),
    )
