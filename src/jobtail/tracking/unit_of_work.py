"""Collects what tracking changes, until it is written in one transaction."""

from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, Generic, TypeVar

from msgspec import msgpack

from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes, StoredState
from jobtail.model.events import Event
from jobtail.model.metrics import (
    counter,
)
from jobtail.tracking.counters import Counters, Series

T = TypeVar("T")

_event_labels = attrgetter("cluster", "kind")
_encode = msgpack.Encoder().encode

EVENTS = counter("events_total", "kind", "Events recorded.")


class Table(Generic[T]):
    """Keyed state. Live rows are in memory; retired ones are kept only so that nothing is told twice."""

    def __init__(self, space: str, kind: type[T], stored: StoredState) -> None:
        self.space = space
        self.live: dict[str, T] = {}
        self._stored = stored
        self._decode = msgpack.Decoder(kind).decode
        self._changed: dict[str, tuple[T, int | None] | None] = {}

    def load(self) -> Iterator[tuple[str, T]]:
        for key, data in self._stored.load(self.space):
            yield key, self._decode(data)

    @property
    def horizon(self) -> int:
        return self._stored.horizon(self.space)

    def get(self, key: str) -> T | None:
        """Live or retired."""
        value = self.live.get(key)
        if value is not None:
            return value
        if key in self._changed:
            change = self._changed[key]
            return change and change[0]
        data = self._stored.recall(self.space, key)
        return None if data is None else self._decode(data)

    def put(self, key: str, value: T) -> None:
        self.live[key] = value
        self._changed[key] = (value, None)

    def retire(self, key: str, value: T, last_seen: int) -> None:
        self.live.pop(key, None)
        self._changed[key] = (value, last_seen)

    def delete(self, key: str) -> None:
        self.live.pop(key, None)
        self._changed[key] = None

    def __len__(self) -> int:
        """Rows waiting to be written."""
        return len(self._changed)

    def drain_into(self, changes: Changes) -> None:
        space, now = self.space, changes.recorded_at
        for key, change in self._changed.items():
            if change is None:
                changes.deleted.append((space, key))
            else:
                value, last_seen = change
                data = bytearray(_encode(value))  # sqlite3 binds this several times faster than bytes
                changes.rows.append((space, key, data, 0 if last_seen is None else now, last_seen or 0))
        self._changed = {}


class UnitOfWork:
    def __init__(self, stored: StoredState, now: float) -> None:
        self.now = now  # the wall clock, set by the caller before each batch
        self._stored = stored
        self._last_id = stored.last_event_id()
        self._events: list[Event] = []
        self._attempts: list[Attempt] = []
        self._tables: dict[str, Table[Any]] = {}
        self._series = self.table("counter", Series)
        self.counters = Counters(self._series.live.values())

    def table(self, space: str, kind: type[T], preload: bool = True) -> Table[T]:
        if space not in self._tables:
            table = self._tables[space] = Table(space, kind, self._stored)
            if preload:
                table.live.update(table.load())
        return self._tables[space]

    def emit(self, event: Event) -> None:
        self._last_id += 1
        event.id = self._last_id
        self._events.append(event)

    def record_attempt(self, attempt: Attempt) -> None:
        self._attempts.append(attempt)

    @property
    def pending(self) -> int:
        return len(self._events) + len(self._attempts) + sum(map(len, self._tables.values()))

    def drain(self) -> Changes:
        for labels, count in Counter(map(_event_labels, self._events)).items():
            self.counters.add(EVENTS, labels, count)
        for series in self.counters.drain():
            self._series.put(series.key, series)
        changes = Changes(int(self.now), self._events, [], [], self._attempts)
        self._events, self._attempts = [], []
        for table in self._tables.values():
            table.drain_into(changes)
        return changes
