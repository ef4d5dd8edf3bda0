"""How far a rule has come among the stored events. It is kept in the store's space "outbox"."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

from msgspec import Struct, msgpack

from jobtail.model.events import StoredEvent
from jobtail.notify.selection import Chooser


class Span(Struct):
    """Where a recipient's events lie: above `after`, up to `until`, among events that are not theirs."""

    after: int = 0
    until: int = 0
    count: int = 0  # if fewer are found there later, some were lost

    def add(self, event_id: int) -> None:
        if not self.count:
            self.after = event_id - 1
        self.until = event_id
        self.count += 1


class HeldArray(Struct):
    """The ends of an array's tasks, which wait for the end of the array."""

    cluster: str
    job_id: str
    span: Span
    held_at: float
    had_word: bool = False  # something has been sent, so there will be no early word


def array_key(event: StoredEvent) -> str:
    return f"{event['array_job_id']} {event['cluster']}"


Occasion: TypeAlias = Literal["ended", "failing", "running"]


class Batch(Struct):
    """What one message tells. It is fixed before the first attempt, so that a repeat is the same message."""

    label: str  # the rule's name then, which opens the message's id
    formed_at: float
    span: Span
    arrays: list[tuple[HeldArray, Occasion]]
    left: int  # events not yet sent or given up
    sent_up_to: int = 0  # by the pieces so far
    part: int = 1  # the next piece
    title: str = ""
    piece_bytes: int | None = None  # set once the receiver has found a piece too large

    def spans(self) -> list[Span]:
        return [span for span in (self.span, *(held.span for held, _ in self.arrays)) if span.count]


class Backlog(Struct):
    """What one recipient has yet to get."""

    address: str  # its fingerprint
    owner: str | None
    waiting: Span
    arrays: dict[str, HeldArray] = {}
    batch: Batch | None = None

    def is_empty(self) -> bool:
        return not (self.waiting.count or self.arrays or self.batch)

    def spans(self) -> Iterator[Span]:
        yield from (
            span for span in (self.waiting, *(held.span for held in self.arrays.values())) if span.count
        )
        yield from self.batch.spans() if self.batch else ()

    def events_left(self) -> int:
        held = sum(held.span.count for held in self.arrays.values())
        return self.waiting.count + held + (self.batch.left if self.batch else 0)


class Place(Struct, array_like=True):
    """Stored by position. Version 1 of the store has only the first two fields."""

    read_up_to: int  # each event up to this id is sent, unwanted, or in a backlog
    sending_up_to: int | None = None  # version 1's message under way
    chooser: Chooser | None = None
    addresses: list[str] = []  # their fingerprints
    backlogs: list[Backlog] = []
    is_named: bool = True

    def copy(self) -> "Place":
        return msgpack.decode(msgpack.encode(self), type=Place)
