"""How long attempts waited, as a count for each length, so that the waits of days add up to a month's."""

from collections.abc import Iterable
from math import ceil
from typing import TypeAlias

from msgspec import json

Waits: TypeAlias = dict[int, int]

_MOST_EXACT = 50


def read_waits(text: str | None) -> Waits:
    """From lengths and counts in turn, with commas between. A count below 0 takes attempts away."""
    numbers, waits = iter(json.decode(f"[{text or ''}]")), Waits()
    return add_waits(waits, zip(numbers, numbers, strict=True))


def add_waits(waits: Waits, more: Iterable[tuple[int, int]]) -> Waits:
    for seconds, count in more:
        waits[seconds] = waits.get(seconds, 0) + count
    return waits


def merge_waits(*texts: str | None) -> str | None:
    """Where there are many lengths, each is rounded to two digits, which moves it by at most 5%."""
    waits = read_waits(",".join(filter(None, texts)))
    if len(waits) > _MOST_EXACT:
        waits = add_waits({}, ((round(s, 2 - len(str(s))), count) for s, count in waits.items()))
    return ",".join([f"{seconds},{count}" for seconds, count in waits.items() if count]) or None


def percentiles(waits: Waits, percents: Iterable[int]) -> list[int | None]:
    """By nearest rank. `percents` must rise."""
    total, ordered = sum(waits.values()), iter(sorted(waits))
    found: list[int | None] = []
    passed, seconds = 0, None
    for percent in percents:
        while passed < ceil(total * percent / 100):
            passed += waits[seconds := next(ordered)]
        found.append(seconds)
    return found
