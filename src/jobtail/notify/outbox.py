"""One rule at work: it reads each new event once, and notes it in the backlog of each recipient it is for."""

import asyncio
import time
from contextlib import closing
from pathlib import Path

import structlog
from msgspec import structs
from prometheus_client import CollectorRegistry, Counter

from jobtail.config import NotifyRule
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.model.errors import StoreError
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter
from jobtail.notify.channels import fingerprints, is_for_each_owner, open_channels
from jobtail.notify.courier import STORE_RETRY_SECONDS, Courier, Depot
from jobtail.notify.folding import form_batch
from jobtail.notify.metrics import DeliveryMetrics
from jobtail.notify.place import Backlog, HeldArray, Place, Span, array_key
from jobtail.notify.reading import StoreThread
from jobtail.notify.selection import Chooser, FormerSelection, Selection, owner_of
from jobtail.notify.stored_places import load_places, save_places
from jobtail.store import StoreReader

log = structlog.get_logger()


class Outbox:
    """Call `open`, then `run`, and set `wake` whenever events have been committed."""

    def __init__(
        self, rule: NotifyRule, intake: Gate[Pipeline], state_dir: Path, attempts: Counter | DeliveryMetrics
    ) -> None:
        """A bare counter is told only of tries, by rule and outcome. Raises ConfigError for a bad address."""
        self.rule = rule
        self.wake = asyncio.Event()
        self._channels = dict(zip(fingerprints(rule), open_channels(rule), strict=True))
        self._gate, self._state_dir = intake, state_dir
        self._metrics = (
            DeliveryMetrics(attempts, CollectorRegistry()) if isinstance(attempts, Counter) else attempts
        )
        self._chooser = Chooser(Selection.of(rule))
        self._read_up_to = 0
        self._backlogs: dict[tuple[str, str | None], Backlog] = {}  # by address and owner
        self._couriers: dict[tuple[str, str | None], Courier] = {}
        self._reading, self._saving = asyncio.Lock(), asyncio.Lock()
        self._is_saved = False

    @property
    def done_up_to(self) -> int:
        """The rule needs no event up to this id any more."""
        needed = (span.after for backlog in self._backlogs.values() for span in backlog.spans())
        return min(needed, default=self._read_up_to)

    async def open(self) -> None:
        """A new rule starts at the present."""
        self._metrics.start_at_zero(self.rule.name)
        self._store = StoreThread(f"notify {self.rule.name}", self._state_dir)
        present = await self._store.call(StoreReader.last_event_id)
        stored = (await self._gate.call(load_places)).get(self.rule.name)
        place = stored.copy() if stored else Place(present, chooser=self._chooser)
        self._read_up_to = place.read_up_to
        self._take_backlogs(place)
        selection = self._chooser.current
        before = place.chooser or Chooser(structs.replace(selection, arrays="tasks"))
        former = before.former
        if before.current != selection:
            former += (FormerSelection(present, before.current),)
        self._chooser = Chooser(selection, tuple(old for old in former if old.until > self.done_up_to))
        if place.sending_up_to:  # the receiver may have it already, so it must keep its id
            await self._read_new_events(place.sending_up_to)
            for backlog in self._backlogs.values():
                form_batch(backlog, {}, self.rule.name, time.time())
        await self._save()

    def _take_backlogs(self, place: Place) -> None:
        """What was waiting for an address that has been replaced goes to the new one."""
        added = [address for address in self._channels if address not in place.addresses]
        successors = {address: address for address in self._channels}
        for old in place.addresses:
            alike = (new for new in added if is_for_each_owner(new) == is_for_each_owner(old))
            if old not in successors and (new := next(alike, None)):
                successors[old] = new
                added.remove(new)
        for backlog in place.backlogs:
            if backlog.address in successors:
                backlog.address = successors[backlog.address]
                self._backlogs[backlog.address, backlog.owner] = backlog
            elif left := backlog.events_left():
                self._metrics.give_up(self.rule.name, left, "rule_changed", "the address was removed")

    async def _save(self) -> None:
        """Callers that queue up behind one write share the next."""
        self._is_saved = False
        async with self._saving:
            if self._is_saved:
                return
            self._is_saved = True
            backlogs = [backlog for backlog in self._backlogs.values() if not backlog.is_empty()]
            addresses = list(self._channels)
            place = Place(self._read_up_to, None, self._chooser, addresses, backlogs, self.rule.is_named)
            await self._gate.call(save_places, {self.rule.name: place.copy()})

    async def run(self) -> None:
        depot = Depot(self.rule, self._chooser, self._store, self._metrics, self._save, self._read_new_events)
        tasks: dict[Courier, asyncio.Task[None]] = {}
        with closing(self._store):
            try:
                while True:
                    self.wake.clear()
                    await self._catch_up()
                    for key in self._backlogs.keys() - self._couriers.keys():
                        courier = self._couriers[key] = self._new_courier(depot, self._backlogs[key])
                        tasks[courier] = asyncio.create_task(courier.run())
                        tasks[courier].add_done_callback(lambda _: self.wake.set())
                    for courier, task in list(tasks.items()):
                        if task.done():
                            tasks.pop(courier).result()
                            self._dismiss(courier.backlog)
                    await self.wake.wait()
            finally:
                await asyncio.gather(*(courier.stop(task) for courier, task in tasks.items()))

    def _new_courier(self, depot: Depot, backlog: Backlog) -> Courier:
        recipient: dict[str, object] = {"user": backlog.owner} if backlog.owner else {}
        if len(self._channels) > 1:
            recipient["address_number"] = list(self._channels).index(backlog.address) + 1
        return Courier(depot, self._channels[backlog.address], backlog, recipient)

    def _dismiss(self, backlog: Backlog) -> None:
        del self._couriers[backlog.address, backlog.owner]
        if backlog.is_empty():
            del self._backlogs[backlog.address, backlog.owner]
        else:  # more came just as its courier finished
            self.wake.set()

    async def _catch_up(self) -> None:
        try:
            await self._read_new_events()
        except StoreError as error:
            log.warning("notification_delayed", rule=self.rule.name, error=str(error))
            asyncio.get_running_loop().call_later(STORE_RETRY_SECONDS, self.wake.set)

    async def _read_new_events(self, until: int | None = None) -> None:
        async with self._reading:
            start = self._read_up_to
            until = until or await self._store.call(StoreReader.last_event_id)
            while self._read_up_to < until:
                now = time.time()
                events, wanted = await self._store.call(self._next_page, until, now)
                reached = events[-1]["id"] if events else until
                if unread := reached - self._read_up_to - len(events):
                    cause = "pruned before the rule could read them; raise retention.max_size"
                    self._metrics.give_up(self.rule.name, unread, "pruned", cause)
                for event in wanted:
                    self._note(event, now)
                self._read_up_to = reached
                arrays = {array_key(event) for event in events if "array_job_id" in event}
                for courier in self._couriers.values():
                    courier.look_again(arrays)
        if self._read_up_to > start:
            self.wake.set()  # there may be work for a new courier
            await self._save()

    def _next_page(
        self, store: StoreReader, until: int, now: float
    ) -> tuple[list[StoredEvent], list[StoredEvent]]:
        """The next events, and those of them that the rule wants."""
        events = [event for event in store.page(Filter(), self._read_up_to)[0] if event["id"] <= until]
        return events, [event for event in events if self._chooser.wants(event, now)]

    def _note(self, event: StoredEvent, now: float) -> None:
        for address in self._channels:
            owner = owner_of(event) if is_for_each_owner(address) else None
            if is_for_each_owner(address) and owner is None:
                continue  # a node's or a source's
            if (address, owner) not in self._backlogs:
                self._backlogs[address, owner] = Backlog(address, owner, Span())
            backlog = self._backlogs[address, owner]
            if not self._chooser.holds_back(event):
                backlog.waiting.add(event["id"])
                continue
            if (key := array_key(event)) not in backlog.arrays:
                backlog.arrays[key] = HeldArray(event["cluster"], event["array_job_id"], Span(), now)
            held = backlog.arrays[key]
            if not held.span.count:
                held.held_at = now
            held.span.add(event["id"])
