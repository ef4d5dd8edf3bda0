"""Runs one rule: notes each new event in backlogs, and delivers each backlog in a task of its own."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import TypeAlias

import structlog
from msgspec import Raw

from jobtail.api.view import View
from jobtail.config import NotifyRule
from jobtail.model.errors import StoreError
from jobtail.model.events import StoredEvent, owner_of
from jobtail.model.filter import Filter
from jobtail.model.subscriptions import Level
from jobtail.model.times import DAY
from jobtail.notify.audience import Audience
from jobtail.notify.backlog import (
    BACKLOG_SPACE,
    CURSOR_SPACE,
    Backlog,
    Batch,
    HeldArray,
    RuleState,
    Span,
    array_key,
    as_row,
)
from jobtail.notify.channels import Channel, DeliveryError, is_for_each_owner
from jobtail.notify.digest import next_digest
from jobtail.notify.message import Message, Parts, smaller_size
from jobtail.notify.metrics import DeliveryMetrics, DropReason
from jobtail.notify.reading import Reader, events_of, occasion_for
from jobtail.notify.summary import Summary, summarise
from jobtail.words.subscriptions import subscription_text

# Commits rows, by space and key, in one transaction. None deletes a row.
SaveRows: TypeAlias = Callable[[Mapping[tuple[str, str], Raw | None]], Awaitable[None]]

_STORE_RETRY_SECONDS = 10
_FIRST_RETRY, _LONGEST_RETRY = 1, 300
_FLOOD_EVENTS, _FLOOD_PAUSE, _LONGEST_FLOOD = 100, 3, 120
_ARRAY_RECHECK_SECONDS = 600
_CLOCK_RECHECK_SECONDS = 600
_SENDS_AT_ONCE, _SLOW_SEND_SECONDS = 8, 1
_STOP_GRACE_SECONDS = 1
log = structlog.get_logger()


class Outbox:
    """Either `run` it, and set `wake` whenever events have been committed, or call `deliver_due`."""

    def __init__(
        self,
        rule: NotifyRule,
        channels: dict[str, Channel],
        state: RuleState,
        reader: Reader,
        save_rows: SaveRows,
        metrics: DeliveryMetrics,
        audience: Audience,
    ) -> None:
        self.audience = audience
        self.rule, self.channels, self.state, self.reader = rule, channels, state, reader
        self.metrics, self.cursor, self.wake = metrics, state.cursor, asyncio.Event()
        self.slots = asyncio.Semaphore(_SENDS_AT_ONCE)
        self.is_closing = False
        self._save_rows = save_rows
        self._recipients = {key: _Recipient(self, backlog) for key, backlog in state.backlogs.items()}
        self._unstarted = list(self._recipients.values())
        self._tasks: dict[asyncio.Task[None], _Recipient] = {}
        self._failed: asyncio.Task[None] | None = None
        self._unsaved: set[str] = set()  # keys of backlogs
        self._saved_up_to = self.cursor.read_up_to
        self._reading, self._saving = asyncio.Lock(), asyncio.Lock()

    async def run(self) -> None:
        while True:
            self.wake.clear()
            if self._failed:
                self._failed.result()
            try:
                await self.read_new_events()
            except StoreError as error:
                log.warning("notification_delayed", rule=self.rule.name, error=str(error))
                asyncio.get_running_loop().call_later(_STORE_RETRY_SECONDS, self.wake.set)
            while self._unstarted:
                recipient = self._unstarted.pop()
                task = asyncio.create_task(recipient.run())
                self._tasks[task] = recipient
                task.add_done_callback(self._ended)
                await asyncio.sleep(0)  # thousands at once would hold up a scrape
            await self.wake.wait()

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and task.exception():
            self._failed = task
            self.wake.set()

    async def deliver_due(self) -> None:
        """One attempt for each recipient, with no wait. What is left stays in the store."""
        await self.read_new_events()
        await asyncio.gather(*(recipient.deliver_due() for recipient in self._recipients.values()))

    async def close(self) -> None:
        """A send under way may finish, as the receiver would otherwise get it again."""
        self.is_closing = True
        for task, recipient in self._tasks.items():
            if not recipient.is_sending:
                task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_STOP_GRACE_SECONDS)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(StoreError):
            await self.save()
        await self.reader.close()

    def reschedule(self, owner: str) -> None:
        """Call it when the owner's subscription has changed."""
        for blank in self._backlogs_for(owner):
            if blank.owner and (recipient := self._recipients.get(blank.key)):
                recipient.rescheduled.set()

    def forget(self, backlog: Backlog) -> None:
        del self._recipients[backlog.key], self.state.backlogs[backlog.key]
        self._unsaved.add(backlog.key)

    async def save(self, *changed: Backlog) -> None:
        """Writes the cursor and the changed backlogs. Callers that queue behind one write share the next."""
        self._unsaved.update(backlog.key for backlog in changed)
        async with self._saving:
            keys, read_up_to = set(self._unsaved), self.cursor.read_up_to
            if not keys and read_up_to == self._saved_up_to:
                return
            self._unsaved.clear()
            rows = {(BACKLOG_SPACE, key): as_row(self.state.backlogs.get(key)) for key in keys}
            try:
                await self._save_rows(rows | {(CURSOR_SPACE, self.rule.name): as_row(self.cursor)})
            except BaseException:
                self._unsaved |= keys
                raise
            self._saved_up_to = read_up_to

    async def read_new_events(self) -> None:
        cursor = self.cursor
        async with self._reading:
            until = await self.reader.call(View.last_event_id)
            if cursor.read_up_to >= until:
                return
            while cursor.read_up_to < until:
                now = time.time()
                events, wanted = await self.reader.call(self._next_page, now)
                reached = events[-1]["id"] if events else until
                cause = "pruned before the rule could read them; raise retention.max_size"
                self.metrics.drop(self.rule.name, reached - cursor.read_up_to - len(events), "pruned", cause)
                for event, blank in wanted:
                    self._recipient(blank).note(event, now)
                cursor.read_up_to = reached
                self._note_changed_arrays(events)
        self.wake.set()  # there may be new recipients to start
        await self.save()

    def _next_page(
        self, view: View, now: float
    ) -> tuple[list[StoredEvent], list[tuple[StoredEvent, Backlog]]]:
        """The next events, and those of them that are wanted, once for each recipient."""
        events = view.events(Filter(), self.cursor.read_up_to)
        return events, [
            (event, blank)
            for event in events
            for blank in self._backlogs_for(owner_of(event))
            if self.cursor.wants(event, now, self.audience.level(blank.owner))
        ]

    def _backlogs_for(self, owner: str | None) -> list[Backlog]:
        """An empty backlog for each recipient of an owner's events. A node's events have no owner."""
        return [
            Backlog(self.rule.name, address, owner if is_for_each_owner(address) else None)
            for address in self.channels
            if owner or not is_for_each_owner(address)
        ]

    def _recipient(self, blank: Backlog) -> "_Recipient":
        if (key := blank.key) not in self._recipients:
            self.state.backlogs[key], self._recipients[key] = blank, _Recipient(self, blank)
            self._unstarted.append(self._recipients[key])
        self._unsaved.add(key)
        return self._recipients[key]

    def _note_changed_arrays(self, events: list[StoredEvent]) -> None:
        """An event that the rule does not want may still be the end of an array."""
        for owner, array in {(owner_of(one), array_key(one)) for one in events if "array_job_id" in one}:
            for blank in self._backlogs_for(owner):
                if recipient := self._recipients.get(blank.key):
                    recipient.recheck(array)


class _Recipient:
    """Waits for the rule's `fold` time, forms a batch, and sends it until it is accepted."""

    def __init__(self, outbox: Outbox, backlog: Backlog) -> None:
        self.is_sending = False
        self._outbox, self._backlog, self._rule = outbox, backlog, outbox.rule
        self._channel = outbox.channels[backlog.address]
        self._limits = outbox.rule.limits(is_for_each_owner(backlog.address))
        self._longest_limit = max((limit.seconds for limit in self._limits), default=0)
        self._has_news, self.rescheduled = asyncio.Event(), asyncio.Event()
        self._changed_arrays = set(backlog.arrays)
        self._log_fields: dict[str, object] = {"user": backlog.owner} if backlog.owner else {}
        if len(outbox.channels) > 1:
            self._log_fields["address_number"] = list(outbox.channels).index(backlog.address) + 1
        self._log = log.bind(rule=outbox.rule.name, **self._log_fields)

    @property
    def _level(self) -> Level | None:
        return self._outbox.audience.level(self._backlog.owner)

    def _due_at(self) -> float:
        """When another batch may be formed. A digest's time is fixed when it is first needed."""
        backlog = self._backlog
        backlog.digest_at = (backlog.digest_at or next_digest(time.time())) if self._level == "daily" else 0
        return max(backlog.digest_at, backlog.allowed_at(self._limits))

    def note(self, event: StoredEvent, now: float) -> None:
        backlog, span = self._backlog, self._backlog.waiting
        if self._outbox.cursor.holds_back(event):
            blank = HeldArray(event["cluster"], event["array_job_id"], Span())
            span = backlog.arrays.setdefault(array_key(event), blank).span
        span.add(event["id"], now)
        self._due_at()  # so that a digest's time is stored with its first event
        self._has_news.set()

    def recheck(self, array: str) -> None:
        if array in self._backlog.arrays:
            self._changed_arrays.add(array)
            self._has_news.set()

    async def run(self) -> None:
        backlog = self._backlog
        while not self._outbox.is_closing:
            try:
                if backlog.batch:
                    await self._deliver(backlog.batch, may_wait=True)
                elif backlog.waiting.count or self._changed_arrays:
                    await self._wait_for_fold()
                    await self._form_batch()
                elif self._is_done():
                    self._outbox.forget(backlog)
                    await self._outbox.save()
                    return
                else:
                    await self._wait_for_news()
            except StoreError as error:
                self._log.warning("notification_delayed", error=str(error))
                await asyncio.sleep(_STORE_RETRY_SECONDS)

    async def deliver_due(self) -> None:
        backlog = self._backlog
        if backlog.batch:
            await self._deliver(backlog.batch, may_wait=False)
        if not backlog.batch and self._due_at() <= time.time():
            await self._form_batch()
            if backlog.batch:
                await self._deliver(backlog.batch, may_wait=False)
        if self._is_done():
            self._outbox.forget(backlog)

    def _is_done(self) -> bool:
        backlog = self._backlog
        return not (backlog.waiting.count or backlog.arrays or backlog.batch or self._recent_batch_times())

    def _recent_batch_times(self) -> list[float]:
        """A time in the future comes from a clock that has since been set back."""
        now = time.time()
        return [at for at in self._backlog.batch_times if 0 <= now - at < self._longest_limit]

    async def _wait_for_news(self) -> None:
        self._has_news.clear()
        try:
            async with asyncio.timeout(min(_ARRAY_RECHECK_SECONDS, self._rule.max_age)):
                await self._has_news.wait()
        except TimeoutError:
            self._changed_arrays = set(self._backlog.arrays)

    async def _wait_for_fold(self) -> None:
        """A flood takes several commits to store, so the wait goes on while it lasts."""
        backlog = self._backlog
        backlog.batch_times = self._recent_batch_times()
        await asyncio.sleep(self._rule.fold)
        while (wait := self._due_at() - time.time()) > 0:
            self.rescheduled.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(wait, _CLOCK_RECHECK_SECONDS)):
                    await self.rescheduled.wait()
        counted, latest = 0, time.monotonic() + _LONGEST_FLOOD
        while time.monotonic() < latest:
            await self._outbox.read_new_events()
            before, counted = counted, backlog.events_left()
            if counted - before < _FLOOD_EVENTS:
                return
            await asyncio.sleep(_FLOOD_PAUSE)

    async def _form_batch(self) -> None:
        backlog, now = self._backlog, time.time()
        max_age = -1 if backlog.digest_at else self._rule.max_age  # a digest reports every array
        asked = {
            key: held
            for key, held in backlog.arrays.items()
            if key in self._changed_arrays or now - held.span.noted_at > max_age
        }
        self._changed_arrays, occasions = set(), {}
        if asked:
            occasions = await self._outbox.reader.call(
                lambda view: {key: occasion_for(view, held, max_age) for key, held in asked.items()}
            )
            await self._outbox.read_new_events()  # again, so that an array that has ended has all its events
        # Time spent held back by max_messages or for a digest does not count towards max_age.
        held_for = self._longest_limit + 2 * DAY * (self._level is not None)
        backlog.waiting.noted_at = max(backlog.waiting.noted_at, now - held_for)
        backlog.form_batch({key: occasion for key, occasion in occasions.items() if occasion}, now)
        self._changed_arrays &= backlog.arrays.keys()
        if backlog.batch:
            backlog.batch_times = [*self._recent_batch_times(), now] if self._limits else []
            await self._outbox.save(backlog)

    async def _deliver(self, batch: Batch, may_wait: bool) -> None:
        """Ends with each of the batch's events sent or counted as dropped, unless it would have to wait."""
        backlog, reader = self._backlog, self._outbox.reader
        summary, events = await reader.call(self._summarise, batch)
        parts = Parts(batch, events, summary.text, self._footer())
        pause: float = _FIRST_RETRY
        while backlog.batch:
            message = await reader.call(lambda _: parts.next())
            time_left = batch.formed_at + self._rule.max_age - time.time()
            if self._level == "off" or not (message.events or (batch.part == 1 and batch.arrays)):
                break
            if time_left <= 0:
                self._drop(batch, max(batch.left, summary.events), "max_age", "older than max_age")
                break
            if error := await self._attempt(batch, message, summary.events):
                wait = min(max(pause, error.retry_after or 0), time_left)
                self._log.warning("notification_failed", error=str(error), retry_in_seconds=round(wait))
                if not may_wait or self._outbox.is_closing:
                    return
                await asyncio.sleep(wait)
            pause = min(pause * 2, _LONGEST_RETRY) if error else _FIRST_RETRY
        if batch.left > 0:
            await self._account_for_missing(batch)
        if backlog.batch:
            backlog.batch = None
            await self._outbox.save(backlog)

    def _footer(self) -> str:
        level = self._level or ("trouble" if self._outbox.cursor.selection.only_trouble else None)
        return "\n".join(filter(None, (self._backlog.owner and subscription_text(level), self._rule.footer)))

    def _summarise(self, view: View, batch: Batch) -> tuple[Summary, Iterator[StoredEvent]]:
        """Also gives a new iterator over the batch's events, for its parts."""
        owner, cursor, audience = self._backlog.owner, self._outbox.cursor, self._outbox.audience
        summary = Summary(batch.title, "", 0)
        if batch.part == 1:
            seen = self._outbox.reader.view(
                audience.own_viewer(owner) if owner else view.viewer, batch.formed_at
            )
            events = events_of(view, batch, owner, self._level, cursor)
            summary = summarise(seen, batch, events, self._rule.log_lines, audience.url)
            batch.title = summary.title
            if batch.id_suffix is None:
                batch.id_suffix = f"-{summary.digest}"
        return summary, events_of(view, batch, owner, self._level, cursor)

    async def _attempt(self, batch: Batch, message: Message, found: int) -> DeliveryError | None:
        """Sends one part, and moves the batch past it. Gives the error instead if a retry may succeed."""
        attempts = self._outbox.metrics.attempts
        in_parts = self._channel.carries_events and self._rule.every_event
        carried = len(message.events) if in_parts else found
        try:
            await self._send(message)
        except DeliveryError as error:
            attempts.labels(self._rule.name, "failed").inc()
            if not error.is_lasting:
                return error
            if error.is_too_large and (half := smaller_size(message, batch.part_bytes)):
                self._log.warning("notification_failed", error=str(error), retry_with_bytes=half)
                batch.part_bytes = half
                return None
            self._drop(batch, carried, "refused", str(error))
        else:
            attempts.labels(self._rule.name, "sent").inc()
            self._log.info("notification_sent", events=carried)
            batch.left -= carried
        if in_parts and message.more:
            batch.sent_up_to, batch.part = message.events[-1]["id"], batch.part + 1
        else:
            self._backlog.batch = None
        await self._outbox.save(self._backlog)
        return None

    async def _send(self, message: Message) -> None:
        """Only a few sends start at once. A slow one gives up its slot, so that it delays no other."""
        await self._outbox.slots.acquire()
        with ExitStack() as slot:
            slot.callback(self._outbox.slots.release)
            if self._outbox.is_closing:
                raise asyncio.CancelledError
            slot.callback(asyncio.get_running_loop().call_later(_SLOW_SEND_SECONDS, slot.close).cancel)
            self.is_sending = True
            try:
                await self._channel.send(message, self._backlog.owner)
            finally:
                self.is_sending = False

    async def _account_for_missing(self, batch: Batch) -> None:
        """Counts the batch's events that could not be read back as dropped, with the likeliest cause."""
        oldest = min(span.after for span in batch.spans()) + 1
        chosen = self._outbox.audience.subscriptions.get(self._backlog.owner or "")
        if chosen and chosen.since >= oldest:
            return  # their owner has since asked for less
        if await self._outbox.reader.call(View.first_event_id) > oldest:
            self._drop(batch, batch.left, "pruned", "pruned before they were sent; raise retention.max_size")
        elif any(until >= oldest for until, _ in self._outbox.cursor.former):
            self._drop(batch, batch.left, "rule_changed", "the rule no longer wants them")
        else:
            self._drop(batch, batch.left, "max_age", "older than max_age")

    def _drop(self, batch: Batch, events: int, reason: DropReason, cause: str) -> None:
        self._outbox.metrics.drop(self._rule.name, events, reason, cause, **self._log_fields)
        batch.left -= events
