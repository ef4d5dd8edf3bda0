"""Which events a rule wants."""

from fnmatch import fnmatchcase
from typing import Self

from msgspec import Struct

from jobtail.config import NotifyRule
from jobtail.model.events import StoredEvent
from jobtail.model.node_states import state_words
from jobtail.model.states import END_STATES
from jobtail.model.times import DAY, unix_time
from jobtail.words import events as wording


def owner_of(event: StoredEvent) -> str | None:
    return event.get("user") or event.get("owner") or None


def is_end(event: StoredEvent) -> bool:
    kind: str = event["kind"]
    return kind == "job_vanished" or (kind == "job_state_changed" and event["to"] in END_STATES)


def _states_of(event: StoredEvent) -> set[str | None]:
    state = event.get("to")
    if event["kind"] == "node_state_changed":  # IDLE+DRAIN is also IDLE, and DRAIN
        return {state, *state_words(event["to"])}
    return {state, event.get("attempt_state")}


class Selection(Struct, frozen=True, omit_defaults=True):
    """The part of a rule that chooses events. It is stored, to tell later whether the rule has changed."""

    kinds: frozenset[str] = frozenset()
    states: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    reasons: frozenset[str] = frozenset()
    causes: frozenset[str] = frozenset()
    except_causes: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    partitions: frozenset[str] = frozenset()
    max_age: float = DAY
    arrays: str = "summary"

    @classmethod
    def of(cls, rule: NotifyRule) -> Self:
        return cls(**{name: getattr(rule, name) for name in cls.__struct_fields__})

    def wants(self, event: StoredEvent, now: float) -> bool:
        """A rule that names no kind, state, reason or cause wants trouble."""
        if not (self.kinds or self.states or self.reasons or self.causes or wording.is_trouble(event)):
            return False
        exact = (
            (self.kinds, event["kind"]),
            (self.users, owner_of(event)),
            (self.reasons, event.get("reason")),
            (self.causes, event.get("cause")),
            (self.accounts, event.get("account")),
        )
        if any(allowed and value not in allowed for allowed, value in exact):
            return False
        if event.get("cause") in self.except_causes:
            return False
        if self.states and self.states.isdisjoint(_states_of(event)):
            return False
        if self.partitions and self.partitions.isdisjoint((event.get("partition") or "").split(",")):
            return False
        name = event.get("project") or event.get("name") or ""
        if self.names and not any(name == glob or fnmatchcase(name, glob) for glob in self.names):
            return False
        return now - unix_time(event["time"]) <= self.max_age

    def holds_back(self, event: StoredEvent) -> bool:
        """Whether it is the end of an array's task, which waits for the array's summary."""
        return self.arrays == "summary" and "array_job_id" in event and is_end(event)


class FormerSelection(Struct, frozen=True):
    until: int  # the last event stored while it was in force
    selection: Selection


class Chooser(Struct, frozen=True):
    """A rule's selection, with those it had before.

    An event must suit each that has been in force since it was stored, so a wider filter brings back nothing.
    """

    current: Selection
    former: tuple[FormerSelection, ...] = ()  # oldest first

    def wants(self, event: StoredEvent, now: float) -> bool:
        return self.current.wants(event, now) and all(
            old.selection.wants(event, now) for old in self.former if event["id"] <= old.until
        )

    def holds_back(self, event: StoredEvent) -> bool:
        then = next((old.selection for old in self.former if event["id"] <= old.until), self.current)
        return then.holds_back(event)
