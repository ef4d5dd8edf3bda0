"""All the rules at work. This is all that the daemon knows of notifications."""

from collections.abc import Callable, Sequence
from pathlib import Path

from jobtail.config import NotifyRule
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.notify.hand_over import hand_over
from jobtail.notify.metrics import DeliveryMetrics
from jobtail.notify.outbox import Outbox
from jobtail.notify.stored_places import load_places, save_places
from jobtail.threads import Tasks


class Notifier:
    def __init__(
        self,
        gate: Gate[Pipeline],
        state_dir: Path,
        metrics: DeliveryMetrics,
        on_crash: Callable[[BaseException], None],
    ) -> None:
        self._gate, self._state_dir, self._metrics = gate, state_dir, metrics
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
            rule: Outbox(rule, self._gate, self._state_dir, self._metrics)
            for rule in rules
            if rule not in self._outboxes
        }
        removed = self._outboxes.keys() - set(rules)
        await self._tasks.cancel(removed)
        if changes := hand_over(await self._gate.call(load_places), rules, self._metrics):
            await self._gate.call(save_places, changes)
        for rule, outbox in added.items():
            await outbox.open()
            self._outboxes[rule] = outbox
            self._tasks.start(rule, outbox.run())
        for rule in removed:  # only now, so that what a changed rule has yet to send is never pruned
            del self._outboxes[rule]

    async def close(self) -> None:
        """Places are saved until it returns."""
        await self._tasks.cancel_all()
