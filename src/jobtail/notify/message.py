"""A message, as a webhook or a command gets it."""

import re
from bisect import bisect_left
from collections.abc import Callable

from msgspec import Struct

from jobtail.model.events import StoredEvent

MESSAGE_BYTES = 60_000  # of JSON; common receivers stop at 64 or 100 kB
TEXT_BYTES = 12_000

# What chat services would take for a mention, a link, a tag or a code block.
_ACTIVE_TEXT = re.compile(r"[@<`]|\](?=\()|:(?=//)")
_CUT = "… cut; see jobtail events"


class Message(Struct):
    id: str  # the same for every attempt, so that a receiver can drop a repeat
    title: str
    text: str
    events: list[StoredEvent]
    part: int = 1  # many events come in pieces, of which the first has the summary
    more: bool = False  # there are events beyond these


def defuse(text: str) -> str:
    return _ACTIVE_TEXT.sub(lambda match: match[0] + "\N{ZERO WIDTH SPACE}", text)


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
    return (
        line[: bisect_left(range(1, len(line) + 1), True, key=lambda end: not fits(line[:end] + _CUT))] + _CUT
    )
