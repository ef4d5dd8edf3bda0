"""Sends one rule's events. The stored events are the outbox: the rule keeps only its place among them."""

import asyncio
import time
from contextlib import closing
from pathlib import Path

import structlog

from jobtail.config import NotifyRule
from jobtail.model.events import StoredEvent
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.outputs.notify.channels import DeliveryError, open_channel
from jobtail.outputs.notify.message import compose, is_wanted
from jobtail.outputs.notify.metrics import DeliveryMetrics
from jobtail.outputs.notify.place import LoadPlace, Place, SavePlace
from jobtail.store import EventFilter, StoreReader
from jobtail.threads import SerialExecutor

_FIRST_RETRY, _LONGEST_RETRY = 1, 300
log = structlog.get_logger()


class Outbox:
    def __init__(
        self, rule: NotifyRule, state_dir: Path, load: LoadPlace, save: SavePlace, metrics: DeliveryMetrics
    ) -> None:
        self.rule = rule
        self.wake = asyncio.Event()
        self._state_dir, self._load, self._store_place = state_dir, load, save
        self._thread = SerialExecutor(f"notify {rule.name}")
        self._send = open_channel(rule, self._thread)
        self._sent = metrics.attempts.labels(rule.name, "sent")
        self._failed = metrics.attempts.labels(rule.name, "failed")
        self._place = Place(0)

    @property
    def done_up_to(self) -> int:
        """The rule needs no event up to this id any more."""
        return self._place.sent_up_to

    async def open(self) -> None:
        """A new rule starts at the present."""

        def present() -> Place:
            with closing(StoreReader.open(self._state_dir)) as store:
                return Place(store.last_event_id())

        await self._save(await self._load(self.rule.name) or await self._thread.run(present))

    async def _save(self, place: Place) -> None:
        self._place = place
        await self._store_place(self.rule.name, place)

    async def run(self) -> None:
        store = await self._thread.run(StoreReader.open, self._state_dir)
        try:
            while True:
                self.wake.clear()
                if not await self._send_next(store):
                    await self.wake.wait()
        finally:
            self._thread.submit(store.close)
            self._thread.shutdown()

    async def _send_next(self, store: StoreReader) -> bool:
        events, reached = await self._thread.run(self._collect, store)
        if not events:
            if self._place.sending_up_to:
                await self._save(Place(self._place.sending_up_to))
                return True
            self._place = Place(reached)  # not worth a write: passing them over again sends nothing
            return False
        if self._place.sending_up_to is None:
            if len(events) < EVENTS_PER_PAGE:
                await asyncio.sleep(self.rule.fold)
                later, further = await self._thread.run(self._collect, store)
                events, reached = (later, further) if later else (events, reached)
            await self._save(Place(self._place.sent_up_to, reached))
        await self._deliver(events)
        await self._save(Place(self._place.sending_up_to or reached))
        return True

    def _collect(self, store: StoreReader) -> tuple[list[StoredEvent], int]:
        """The next events to send, and the last id looked at."""
        wanted: list[StoredEvent] = []
        reached, now = self._place.sent_up_to, time.time()
        for event in store.events(EventFilter(kinds=tuple(self.rule.kinds)), reached):
            if event["id"] > (self._place.sending_up_to or event["id"]) or len(wanted) >= EVENTS_PER_PAGE:
                break
            reached = event["id"]
            if is_wanted(self.rule, event, now):
                wanted.append(event)
        return wanted, reached

    async def _deliver(self, events: list[StoredEvent]) -> None:
        message, pause = compose(self.rule, events), _FIRST_RETRY
        while any(is_wanted(self.rule, event, time.time()) for event in events):
            try:
                await self._send(message)
            except DeliveryError as error:
                self._failed.inc()
                log.warning(
                    "notification_failed", rule=self.rule.name, error=str(error), retry_in_seconds=pause
                )
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_RETRY)
            else:
                self._sent.inc()
                log.info("notification_sent", rule=self.rule.name, events=len(events))
                return
        log.error("notification_dropped", rule=self.rule.name, events=len(events), cause="older than max_age")
