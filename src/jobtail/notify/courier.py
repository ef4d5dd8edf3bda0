"""Gets one recipient's backlog to them: waits for the fold, fixes a batch, and sends it until it is taken."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog
from msgspec import Struct, field

from jobtail.config import NotifyRule
from jobtail.model.errors import StoreError
from jobtail.notify.channels.base import Channel, DeliveryError
from jobtail.notify.folding import form_batch, occasion_for
from jobtail.notify.log_lines import with_log_lines
from jobtail.notify.lookups import array_progress
from jobtail.notify.message import Message
from jobtail.notify.metrics import DeliveryMetrics, DropReason
from jobtail.notify.pieces import Pieces, smaller_size
from jobtail.notify.place import Backlog, Batch
from jobtail.notify.reading import StoreThread, events_of
from jobtail.notify.selection import Chooser
from jobtail.notify.summary import summarise
from jobtail.store import StoreReader

STORE_RETRY_SECONDS = 10

_FIRST_RETRY, _LONGEST_RETRY = 1, 300
_FLOOD_EVENTS, _FLOOD_PAUSE, _LONGEST_FLOOD = 100, 3, 120
_ARRAY_RECHECK_SECONDS = 600
_SENDS_AT_ONCE, _SLOW_SEND_SECONDS = 8, 1
_STOP_GRACE_SECONDS = 1
log = structlog.get_logger()


class Depot(Struct, frozen=True):
    """What the couriers of one rule share."""

    rule: NotifyRule
    chooser: Chooser
    store: StoreThread
    metrics: DeliveryMetrics
    save: Callable[[], Awaitable[None]]  # commits all the backlogs
    read_new_events: Callable[[], Awaitable[None]]  # brings all the backlogs up to date
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_SENDS_AT_ONCE))


class Courier:
    def __init__(
        self, depot: Depot, channel: Channel, backlog: Backlog, recipient: dict[str, object]
    ) -> None:
        """`recipient` holds the fields that tell this one from the rule's others in the log."""
        self.backlog = backlog
        self._depot, self._rule, self._channel, self._recipient = depot, depot.rule, channel, recipient
        self._log = log.bind(rule=depot.rule.name, **recipient)
        self._has_news = asyncio.Event()
        self._changed_arrays = set(backlog.arrays)
        self._sending = asyncio.Lock()  # held from a send until its outcome is committed

    def look_again(self, changed_arrays: set[str]) -> None:
        self._changed_arrays |= changed_arrays & self.backlog.arrays.keys()
        if self.backlog.waiting.count or self._changed_arrays:
            self._has_news.set()

    async def run(self) -> None:
        """Returns when the backlog is empty."""
        while not self.backlog.is_empty():
            try:
                if self.backlog.batch:
                    await self._deliver(self.backlog.batch)
                    await self._depot.save()
                else:
                    await self._wait_for_news()
                    await self._wait_for_fold()
                    await self._form_batch()
            except StoreError as error:
                self._log.warning("notification_delayed", error=str(error))
                await asyncio.sleep(STORE_RETRY_SECONDS)

    async def stop(self, running: asyncio.Task[None]) -> None:
        """A send under way may finish, as the receiver would otherwise get it again."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_STOP_GRACE_SECONDS):
                await self._sending.acquire()
        running.cancel()
        await asyncio.wait([running])

    async def _wait_for_news(self) -> None:
        self._has_news.clear()
        if self.backlog.waiting.count or self._changed_arrays:
            return
        try:
            async with asyncio.timeout(min(_ARRAY_RECHECK_SECONDS, self._rule.max_age)):
                await self._has_news.wait()
        except TimeoutError:
            self._changed_arrays = set(self.backlog.arrays)

    async def _wait_for_fold(self) -> None:
        """A flood takes several commits to store, so the wait goes on while it lasts."""
        counted, latest = 0, time.monotonic() + _LONGEST_FLOOD
        await asyncio.sleep(self._rule.fold)
        while time.monotonic() < latest:
            await self._depot.read_new_events()
            before, counted = counted, self.backlog.events_left()
            if counted - before < _FLOOD_EVENTS:
                return
            await asyncio.sleep(_FLOOD_PAUSE)

    async def _form_batch(self) -> None:
        arrays, now = self.backlog.arrays, time.time()
        overdue = {key for key, held in arrays.items() if now - held.held_at > self._rule.max_age}
        changed, self._changed_arrays = self._changed_arrays | overdue, set()
        asked = {key: (held.cluster, held.job_id) for key, held in arrays.items() if key in changed}
        progress = await self._depot.store.call(
            lambda store: {key: array_progress(store, *array) for key, array in asked.items()}
        )
        await self._depot.read_new_events()  # after the look, so that an ended array has all its events
        occasions = {
            key: occasion
            for key in asked
            if (occasion := occasion_for(arrays[key], progress[key], key in overdue))
        }
        form_batch(self.backlog, occasions, self._rule.name, now)
        self._changed_arrays &= arrays.keys()
        if self.backlog.batch:
            await self._depot.save()

    async def _deliver(self, batch: Batch) -> None:
        """Ends with each of the batch's events sent, or counted as given up."""
        pieces, found = await self._compose(batch)
        pause: float = _FIRST_RETRY
        while self.backlog.batch:
            message = await self._depot.store.call(lambda _: pieces.next())
            time_left = batch.formed_at + self._rule.max_age - time.time()
            if not message.events and not (batch.part == 1 and batch.arrays):
                break
            if time_left <= 0:
                self._give_up(batch, batch.left, "max_age", "older than max_age")
                break
            async with self._sending:
                error = await self._attempt(batch, message, found)
            if error:
                wait = min(max(pause, error.retry_after or 0), time_left)
                self._log.warning("notification_failed", error=str(error), retry_in_seconds=round(wait))
                await asyncio.sleep(wait)
            pause = min(pause * 2, _LONGEST_RETRY) if error else _FIRST_RETRY
        if batch.left > 0:
            await self._account_for_missing(batch)
        self.backlog.batch = None

    async def _compose(self, batch: Batch) -> tuple[Pieces, int]:
        """Also gives the number of events that the summary tells of."""
        store, owner, chooser = self._depot.store, self.backlog.owner, self._depot.chooser
        text, found = "", 0
        if batch.part == 1:
            summary = await store.call(lambda it: summarise(it, batch, events_of(it, batch, owner, chooser)))
            batch.title, found = summary.title, summary.events
            text = await with_log_lines(summary, self._rule.log_lines, owner)
        return Pieces(batch, await store.call(events_of, batch, owner, chooser), text), found

    async def _attempt(self, batch: Batch, message: Message, found: int) -> DeliveryError | None:
        """Moves the batch on, unless it gives an error that is worth another attempt."""
        in_pieces = self._channel.carries_events and self._rule.every_event
        told = len(message.events) if in_pieces else found
        try:
            await self._send(message)
        except DeliveryError as error:
            self._depot.metrics.attempts.labels(self._rule.name, "failed").inc()
            if not error.is_lasting:
                return error
            if error.is_too_large and (half := smaller_size(message, batch.piece_bytes)):
                self._log.warning("notification_failed", error=str(error), retry_with_bytes=half)
                batch.piece_bytes = half
                return None
            self._give_up(batch, told, "refused", str(error))
        else:
            self._depot.metrics.attempts.labels(self._rule.name, "sent").inc()
            self._log.info("notification_sent", events=told)
            batch.left -= told
        if in_pieces and message.more:
            batch.sent_up_to, batch.part = message.events[-1]["id"], batch.part + 1
        else:
            self.backlog.batch = None
        await self._depot.save()
        return None

    async def _send(self, message: Message) -> None:
        """Only a few sends start at once. A slow one gives up its slot, so that it delays no other."""
        async with self._depot.slots:
            sending = asyncio.create_task(self._channel.send(message, self.backlog.owner))
            try:
                await asyncio.wait([sending], timeout=_SLOW_SEND_SECONDS)
            except asyncio.CancelledError:
                sending.cancel()
                raise
        await sending

    async def _account_for_missing(self, batch: Batch) -> None:
        first_kept = await self._depot.store.call(StoreReader.first_event_id)
        oldest = min(span.after for span in batch.spans()) + 1
        if first_kept > oldest:
            self._give_up(
                batch, batch.left, "pruned", "pruned before they were sent; raise retention.max_size"
            )
        elif any(old.until >= oldest for old in self._depot.chooser.former):
            self._give_up(batch, batch.left, "rule_changed", "the rule no longer wants them")
        else:
            self._give_up(batch, batch.left, "max_age", "older than max_age")

    def _give_up(self, batch: Batch, events: int, reason: DropReason, cause: str) -> None:
        self._depot.metrics.give_up(self._rule.name, events, reason, cause, **self._recipient)
        batch.left -= events
