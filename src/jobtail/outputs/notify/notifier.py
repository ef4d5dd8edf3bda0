"""All the rules at work. This is all that the daemon knows of notifications."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from jobtail.config import NotifyRule
from jobtail.outputs.notify.metrics import DeliveryMetrics
from jobtail.outputs.notify.outbox import Outbox
from jobtail.outputs.notify.place import Place

LoadPlaces: TypeAlias = Callable[[], Awaitable[Mapping[str, Place]]]
# None deletes a place. It returns once the change is committed.
SavePlaces: TypeAlias = Callable[[Mapping[str, Place | None]], Awaitable[None]]


class Notifier:
    def __init__(
        self,
        state_dir: Path,
        load: LoadPlaces,
        save: SavePlaces,
        metrics: DeliveryMetrics,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self._state_dir, self._load, self._save = state_dir, load, save
        self._metrics, self._on_crash = metrics, on_crash
        self._running: dict[Outbox, asyncio.Task[None]] = {}

    @property
    def done_up_to(self) -> int | None:
        """Events after this id are yet to be delivered. None if there is no rule."""
        return min((outbox.done_up_to for outbox in self._running), default=None)

    def wake(self) -> None:
        """Call it on the event loop, whenever events have been committed."""
        for outbox in self._running:
            outbox.wake.set()

    async def apply(self, rules: Sequence[NotifyRule]) -> None:
        """Starts and stops only what differs. Raises ConfigError before it has changed anything."""
        kept = {outbox.rule for outbox in self._running}
        added = [
            Outbox(rule, self._state_dir, self._load_place, self._save_place, self._metrics)
            for rule in rules
            if rule not in kept
        ]
        await self._stop([outbox for outbox in self._running if outbox.rule not in rules])
        for outbox in added:
            await outbox.open()
            self._running[outbox] = asyncio.create_task(outbox.run())
            self._running[outbox].add_done_callback(self._ended)

    async def close(self) -> None:
        """Places are saved until it returns."""
        await self._stop(list(self._running))

    async def _stop(self, outboxes: list[Outbox]) -> None:
        tasks = [self._running[outbox] for outbox in outboxes]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for outbox in outboxes:
            self._running.pop(outbox, None)

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (error := task.exception()):
            self._on_crash(error)

    async def _load_place(self, name: str) -> Place | None:
        return (await self._load()).get(name)

    async def _save_place(self, name: str, place: Place) -> None:
        await self._save({name: place})
