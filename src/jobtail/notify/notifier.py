"""Runs an outbox for each rule, and matches stored state to rules when the configuration changes.

A cursor is stored under its rule's name. An unnamed rule's name is only its position, which shifts when a
rule above it comes or goes. So such a rule is known by its addresses and its filters instead.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path

import structlog
from msgspec import Raw, structs
from prometheus_client import CollectorRegistry

from jobtail.api.view import View
from jobtail.config import NotifyRule
from jobtail.model.errors import JobtailError
from jobtail.model.subscriptions import Level, Subscription
from jobtail.notify.audience import Audience
from jobtail.notify.backlog import (
    BACKLOG_SPACE,
    CURSOR_SPACE,
    SUBSCRIPTION_SPACE,
    Backlog,
    Cursor,
    RuleFilter,
    RuleState,
    as_row,
)
from jobtail.notify.channels import fingerprints, is_for_each_owner, open_channels
from jobtail.notify.metrics import DeliveryMetrics
from jobtail.notify.outbox import Outbox, SaveRows
from jobtail.notify.reading import Reader
from jobtail.threads import Tasks

log = structlog.get_logger()


class Notifier:
    """The daemon's one handle on notifications. With `runs_once`, only `deliver_due` sends anything."""

    def __init__(
        self,
        state_dir: Path,
        save_rows: SaveRows,
        registry: CollectorRegistry,
        on_crash: Callable[[BaseException], None],
        runs_once: bool = False,
    ) -> None:
        self._state_dir, self._save_rows, self._runs_once = state_dir, save_rows, runs_once
        self._metrics, self._tasks = DeliveryMetrics(registry), Tasks(on_crash)
        self._outboxes: dict[NotifyRule, Outbox] = {}
        self.audience, self._changing = Audience(), asyncio.Lock()

    @property
    def done_up_to(self) -> int | None:
        """Events after this id are yet to be delivered. None if there is no rule."""
        return min((outbox.state.done_up_to for outbox in self._outboxes.values()), default=None)

    def wake(self) -> None:
        """Call it on the event loop, whenever events have been committed."""
        for outbox in self._outboxes.values():
            outbox.wake.set()

    async def deliver_due(self) -> None:
        await asyncio.gather(*(outbox.deliver_due() for outbox in self._outboxes.values()))

    async def subscribe(self, user: str, level: Level | None) -> Level | None:
        """Stores the user's choice, if they make one, and gives what then holds for them."""
        async with self._changing:
            outboxes = [
                outbox
                for rule, outbox in self._outboxes.items()
                if any(map(is_for_each_owner, outbox.channels)) and (user in rule.users or not rule.users)
            ]
            if not outboxes:
                raise JobtailError(
                    f"this daemon sends no messages to {user}; its operators can add a [[notify]] rule "
                    "with {user} in its address"
                )
            if level and level != self.audience.level(user):
                chosen = Subscription(level, await outboxes[0].reader.call(View.last_event_id))
                await self._save_rows({(SUBSCRIPTION_SPACE, user): as_row(chosen)})
                self.audience.subscriptions[user] = chosen
                log.info("subscribed", user=user, to=level)
                for outbox in outboxes:
                    outbox.reschedule(user)
            is_usual = all(outbox.cursor.selection.only_trouble for outbox in outboxes)
            return self.audience.level(user) or ("trouble" if is_usual else None)

    async def apply(self, rules: Sequence[NotifyRule]) -> None:
        """Starts and stops only what differs. Raises ConfigError before it has changed anything."""
        async with self._changing:
            await self._apply(rules)

    async def _apply(self, rules: Sequence[NotifyRule]) -> None:
        added = {rule: open_channels(rule) for rule in rules if rule not in self._outboxes}
        removed = [rule for rule in self._outboxes if rule not in rules]
        await self._stop(removed)
        reader = Reader("notify", self._state_dir)
        try:
            stored, last_id = await reader.call(_load)
            self.audience.subscriptions = await reader.call(View.space, SUBSCRIPTION_SPACE, Subscription)
        finally:
            await reader.close()
        for rule in self._outboxes.keys() - removed:
            del stored[rule.name]
        rows: dict[tuple[str, str], Raw | None] = dict.fromkeys(_rows(stored))
        inherited = self._match_to_rules(stored, list(added), last_id)
        states = {rule.name: self._adapt(inherited.get(rule), rule, last_id) for rule in added}
        if rows := rows | _rows(states):
            await self._save_rows(rows)
        for rule in removed:  # only now, or retention could delete what a changed rule has yet to send
            del self._outboxes[rule]
        for rule, channels in added.items():
            self._metrics.start_at_zero(rule.name)
            reader = Reader(f"notify {rule.name}", self._state_dir)
            outbox = Outbox(
                rule, channels, states[rule.name], reader, self._save_rows, self._metrics, self.audience
            )
            self._outboxes[rule] = outbox
            if not self._runs_once:
                self._tasks.start(rule, outbox.run())

    async def close(self) -> None:
        """Rows are saved until it returns."""
        await self._stop(list(self._outboxes))

    async def _stop(self, rules: list[NotifyRule]) -> None:
        await self._tasks.cancel(rules)
        await asyncio.gather(*(self._outboxes[rule].close() for rule in rules))

    def _match_to_rules(
        self, stored: Mapping[str, RuleState], rules: list[NotifyRule], last_id: int
    ) -> dict[NotifyRule, RuleState]:
        """Each rule takes the stored state that matches it best. What nobody takes is counted as dropped."""
        unclaimed, inherited = dict(stored), dict[NotifyRule, RuleState]()
        matches = [
            (rank, rule, name)
            for rule in rules
            for name, state in stored.items()
            if (rank := _match_rank(rule, name, state.cursor))
        ]
        for _, rule, name in sorted(matches, key=lambda match: match[0]):
            if rule not in inherited and name in unclaimed:
                inherited[rule] = unclaimed.pop(name)

        # A cursor from an older store has no addresses, so it can be matched only by its position.
        names = [name for name, state in unclaimed.items() if not state.cursor.addresses]
        unmatched_rules = [rule for rule in rules if rule not in inherited]
        if names and unmatched_rules:
            in_order = [unclaimed.pop(name) for name in sorted(names, key=lambda name: (len(name), name))]
            has_order = len(names) == 1 or not any(state.cursor.is_named for state in in_order)
            if len(unmatched_rules) != len(names) or not has_order:  # a repeat is better than a loss
                earliest = min(in_order, key=lambda state: state.done_up_to)
                in_order = [deepcopy(earliest) for _ in unmatched_rules]
                log.warning("notification_rules_unmatched", effect="each rule is sent what any had waiting")
            inherited.update(zip(unmatched_rules, in_order, strict=True))

        for name, state in unclaimed.items():
            left = sum(backlog.events_left() for backlog in state.backlogs.values())
            self._metrics.drop(name, left, "rule_changed", "the rule was removed")
            if not state.cursor.addresses:
                cause = "the rule was removed before it had read them, and may have wanted some"
                self._metrics.drop(name, last_id - state.done_up_to, "rule_changed", cause)
        return inherited

    def _adapt(self, old: RuleState | None, rule: NotifyRule, last_id: int) -> RuleState:
        """A new rule starts with the next event. What waited for a replaced address goes to the new one."""
        new = RuleState(Cursor(last_id, RuleFilter.of(rule), fingerprints(rule), rule.is_named))
        if old is None:
            return new
        successors = _successors(old.cursor.addresses, new.cursor.addresses)
        for backlog in old.backlogs.values():
            if not successors.get(backlog.address):
                cause = "the address was removed"
                self._metrics.drop(rule.name, backlog.events_left(), "rule_changed", cause)
            for address in successors.get(backlog.address, ()):
                moved = structs.replace(deepcopy(backlog), rule=rule.name, address=address)
                new.backlogs[moved.key] = moved
        new.cursor.read_up_to, former = old.cursor.read_up_to, old.cursor.former
        if old.cursor.selection != new.cursor.selection:
            former = [*former, (last_id, old.cursor.selection)]
        new.cursor.former = [(until, selection) for until, selection in former if until > new.done_up_to]
        return new


def _load(view: View) -> tuple[dict[str, RuleState], int]:
    """Each rule's rows, by its name, and the last event's id."""
    stored = {name: RuleState(cursor) for name, cursor in view.space(CURSOR_SPACE, Cursor).items()}
    for key, backlog in view.space(BACKLOG_SPACE, Backlog).items():
        stored[backlog.rule].backlogs[key] = backlog
    return stored, view.last_event_id()


def _rows(rules: Mapping[str, RuleState]) -> dict[tuple[str, str], Raw | None]:
    rows = {(CURSOR_SPACE, name): as_row(state.cursor) for name, state in rules.items()}
    for state in rules.values():
        rows |= {(BACKLOG_SPACE, key): as_row(backlog) for key, backlog in state.backlogs.items()}
    return rows


def _match_rank(rule: NotifyRule, name: str, cursor: Cursor) -> int | None:
    """How surely a cursor that is stored under this name is the rule's. 1 is the surest."""
    same_name, addresses = name == rule.name, fingerprints(rule)
    same_addresses, same_filters = cursor.addresses == addresses, cursor.selection == RuleFilter.of(rule)
    signs = (
        same_name and rule.is_named,
        same_name and same_addresses and same_filters,
        same_addresses and same_filters,
        not cursor.is_named and not set(cursor.addresses).isdisjoint(addresses),
        same_name and same_filters,  # a corrected address
    )
    return signs.index(True) + 1 if any(signs) else None


def _successors(old: list[str], new: list[str]) -> dict[str, list[str]]:
    """The new addresses that take over each old address's backlogs.

    An older store has the empty address, which stands for every address without {user}.
    """
    successors = {address: [address] for address in new}
    successors[""] = [address for address in new if not is_for_each_owner(address)]
    added = [address for address in new if address not in old]
    for address in old:
        alike = [other for other in added if is_for_each_owner(other) == is_for_each_owner(address)]
        if address not in successors and alike:
            successors[address] = alike[:1]
            added.remove(alike[0])
    return successors
