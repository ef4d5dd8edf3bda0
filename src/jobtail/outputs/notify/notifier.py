"""All the rules at work. This is all that the daemon knows of notifications."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from jobtail.config import NotifyRule
from jobtail.outputs.notify.hand_over import hand_over
from jobtail.outputs.notify.metrics import DeliveryMetrics
from jobtail.outputs.notify.outbox import Outbox
from jobtail.outputs.notify.place import Place
from jobtail.threads import Tasks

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
        self._metrics = metrics
        self._outboxes: dict[NotifyRule, Outbox] = {}
        self._tasks = Tasks(on_crash)

    @property
    def done_up_to(self) -> int | None:
        """Events after this id are yet to be delivered. None if there is no rule."""
        return min((outbox.done_up_to for outbox in self._outboxes.values()), default=None)

    def wake(self) -> None:
        """Call it on the event loop, whenever events have been committed."""
        for outbox in self._outboxes.values():
            outbox.wake.set()

    async def apply(self, rules: Sequence[NotifyRule]) -> None:
        """Starts and stops only what differs. Raises ConfigError before it has changed anything."""
        added = {
            rule: Outbox(rule, self._state_dir, self._load_place, self._save_place, self._metrics)
            for rule in rules
            if rule not in self._outboxes
        }
        removed = self._outboxes.keys() - set(rules)
        await self._tasks.cancel(removed)
        if changes := hand_over(await self._load(), rules, self._metrics):
            await self._save(changes)
        for rule, outbox in added.items():
            await outbox.open()
            self._outboxes[rule] = outbox
            self._tasks.start(rule, outbox.run())
        for rule in removed:  # only now, so that what a changed rule has yet to send is never pruned
            del self._outboxes[rule]

    async def close(self) -> None:
        """Places are saved until it returns."""
        await self._tasks.cancel_all()

    async def _load_place(self, name: str) -> Place | None:
        return (await self._load()).get(name)

    async def _save_place(self, name: str, place: Place) -> None:
        await self._save({name: place})
