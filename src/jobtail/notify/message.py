"""A message, as a webhook or a command gets it, and how a batch is cut into parts of bounded size."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import islice

from msgspec import Struct, json

from jobtail.model.events import StoredEvent
from jobtail.notify.backlog import Batch
from jobtail.notify.summary import part_text

MESSAGE_BYTES = 60_000  # of JSON; common receivers stop at 64 or 100 kB
TEXT_BYTES = 12_000
_READ_AT_A_TIME = 500
_ENVELOPE_BYTES = 600  # the id, the title and the keys
_SMALLEST_BYTES = 500
_FIELD_CHARACTERS = 4_000
_CUT = "… cut; see jobtail events"


class Message(Struct):
    id: str  # the same for every attempt, so that a receiver can drop a repeat
    title: str
    text: str
    events: list[StoredEvent]
    part: int = 1  # many events come in parts, of which the first has the summary
    more: bool = False  # there are events beyond these


def fit(text: str, fits: Callable[[str], bool]) -> str:
    """As much of the text as fits, saying that it was cut.

    Only a first line is ever cut in the middle: half a list of tasks to rerun would pass for a whole one.
    """
    if fits(text):
        return text
    lines = text.split("\n")

    def first_lines(count: int) -> str:
        return "\n".join([*lines[:count], _CUT])

    if kept := bisect_left(range(1, len(lines)), True, key=lambda count: not fits(first_lines(count))):
        return first_lines(kept)
    line = lines[0]
    kept = bisect_left(range(1, len(line) + 1), True, key=lambda end: not fits(line[:end] + _CUT))
    return line[:kept] + _CUT


def smaller_size(refused: Message, limit: int | None) -> int | None:
    """The size to try after a message was found too large. None if it cannot be made smaller."""
    size = len(json.encode(refused))
    half = min(size, limit or size) // 2
    can_shrink = len(refused.events) > 1 or len(json.encode(refused.events)) < half
    return half if can_shrink and half >= _SMALLEST_BYTES else None


def _bounded(event: StoredEvent) -> StoredEvent:
    """A name or a list of tasks can be of any length. `cut` names the fields that were shortened."""
    long = [key for key, value in event.items() if isinstance(value, str) and len(value) > _FIELD_CHARACTERS]
    return (
        event | {key: event[key][:_FIELD_CHARACTERS] + "…" for key in long} | {"cut": long} if long else event
    )


class Parts:
    """Cuts a batch into messages. `next` gives the first part that is not yet sent, and reads the store."""

    def __init__(self, batch: Batch, events: Iterator[StoredEvent], summary: str, footer: str) -> None:
        self._batch, self._events, self._summary = batch, events, summary
        self._footer = footer and f"\n\n{footer}"
        self._ahead: list[StoredEvent] = []

    def next(self) -> Message:
        batch = self._batch
        self._ahead = [event for event in self._ahead if event["id"] > batch.sent_up_to]
        self._ahead += map(_bounded, islice(self._events, _READ_AT_A_TIME - len(self._ahead)))
        most = batch.part_bytes or MESSAGE_BYTES
        text_bytes = min(TEXT_BYTES, most // 3 if batch.part == 1 else most // 20)
        # A fixed share is kept for the text, so that a part has the same events however its text turns out.
        room, count = most - text_bytes - _ENVELOPE_BYTES, 0
        for event in self._ahead[: _READ_AT_A_TIME - 1]:
            room -= len(json.encode(event)) + 1
            if room < 0 and count:
                break
            count += 1
        events = self._ahead[:count]
        text = self._summary if batch.part == 1 else part_text(events)
        # The footer is never cut. It is left out if it would take over half of the room.
        footer = self._footer if 2 * len(json.encode(self._footer)) < text_bytes and batch.part == 1 else ""
        return Message(
            self._id(events),
            batch.title if batch.part == 1 else f"{batch.title} (part {batch.part})",
            fit(text, lambda shown: len(json.encode(shown + footer)) <= text_bytes) + footer,
            events,
            batch.part,
            count < len(self._ahead),
        )

    def _id(self, events: list[StoredEvent]) -> str:
        if events:
            return f"{self._batch.label}-{events[0]['id']}-{events[-1]['id']}{self._batch.id_suffix}"
        # An array that had an early warning can end with no new event to report.
        after = max((held.span.after for held, _ in self._batch.arrays), default=0)
        return f"{self._batch.label}-{after}-end{self._batch.id_suffix}"
