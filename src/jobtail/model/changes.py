"""The terms between tracking, which remembers in memory, and the store, which makes that last."""

from collections.abc import Iterable
from typing import Protocol, TypeAlias

from msgspec import Struct

from jobtail.model.attempts import Attempt
from jobtail.model.events import Event

# Space, key, encoded value, and the clock's time and the scheduler's at retirement (0 while it is live).
Row: TypeAlias = tuple[str, str, bytearray, int, int]


class Changes(Struct):
    """What one transaction writes."""

    recorded_at: int
    events: list[Event]
    rows: list[Row]
    deleted: list[tuple[str, str]]
    attempts: list[Attempt]

    def __bool__(self) -> bool:
        return bool(self.events or self.rows or self.deleted or self.attempts)


class StoredState(Protocol):
    def last_event_id(self) -> int: ...

    def load(self, space: str) -> Iterable[tuple[str, bytes]]:
        """The live rows."""

    def recall(self, space: str, key: str) -> bytes | None:
        """A retired row."""

    def horizon(self, space: str) -> int:
        """The scheduler time up to which retired rows have been forgotten."""
