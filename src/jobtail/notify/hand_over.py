"""Gives each rule its own stored place when the configuration has changed.

A place is stored under its rule's name. An unnamed rule's name is only its position, which shifts when a
rule above it goes. So such a rule is known by its addresses and its filters instead.
"""

from collections.abc import Callable, Mapping, Sequence

from jobtail.config import NotifyRule
from jobtail.notify.channels import fingerprints
from jobtail.notify.metrics import DeliveryMetrics
from jobtail.notify.place import Place
from jobtail.notify.selection import Selection


def _same_addresses(rule: NotifyRule, place: Place) -> bool:
    return place.addresses == fingerprints(rule)


def _same_filters(rule: NotifyRule, place: Place) -> bool:
    return place.chooser is not None and place.chooser.current == Selection.of(rule)


# The surest sign first. Each is given a rule, and a place with the name that it is stored under.
_SIGNS: tuple[Callable[[NotifyRule, str, Place], bool], ...] = (
    lambda rule, name, place: name == rule.name and (rule.is_named or place.chooser is None),
    lambda rule, name, place: (
        name == rule.name and _same_addresses(rule, place) and _same_filters(rule, place)
    ),
    lambda rule, name, place: _same_addresses(rule, place) and _same_filters(rule, place),
    lambda rule, name, place: not place.is_named and not set(place.addresses).isdisjoint(fingerprints(rule)),
    lambda rule, name, place: name == rule.name and _same_filters(rule, place),  # a mended address
)


def hand_over(
    stored: Mapping[str, Place], rules: Sequence[NotifyRule], metrics: DeliveryMetrics
) -> dict[str, Place | None]:
    """The places to store, and with None those to delete. Call it while no changed rule is running."""
    unclaimed = dict(stored)
    former_names: dict[str, str] = {}
    for is_own in _SIGNS:
        for rule in rules:
            if rule.name not in former_names:
                name = next((name for name, place in unclaimed.items() if is_own(rule, name, place)), None)
                if name is not None:
                    former_names[rule.name] = name
                    del unclaimed[name]
    changes: dict[str, Place | None] = {}
    for name, place in unclaimed.items():
        if place.chooser is None:
            continue  # version 1's: what it has not sent is unknown until its rule is back
        changes[name] = None
        if left := sum(backlog.events_left() for backlog in place.backlogs):
            metrics.give_up(name, left, "rule_changed", "the rule was removed")
    moves = {name: former for name, former in former_names.items() if name != former}
    return changes | dict.fromkeys(moves.values()) | {name: stored[former] for name, former in moves.items()}
