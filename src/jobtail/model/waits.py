"""Waits in the queue, as a count for each length, so that days can be added up into months."""

from bisect import bisect_left
from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from typing import TypeAlias

from msgspec import json

Waits: TypeAlias = dict[int, int]

_MOST_EXACT = 8


def read_waits(text: str | None) -> Iterable[tuple[int, int]]:
    """Reads "LENGTH,COUNT,LENGTH,COUNT,...". A negative count takes attempts away."""
    numbers = iter(json.decode(f"[{text or ''}]"))
    return zip(numbers, numbers, strict=True)


def add_waits(waits: Waits, more: Iterable[tuple[int, int]]) -> Waits:
    for seconds, count in more:
        waits[seconds] = waits.get(seconds, 0) + count
    return waits


def merge_waits(*texts: str | None) -> str | None:
    """Add up lists of waits. If there are many different lengths, they are rounded."""
    waits = add_waits({}, read_waits(",".join(filter(None, texts))))
    # A negative count is rounded too, because it must cancel a length that was rounded earlier.
    if len(waits) > _MOST_EXACT or min(waits.values(), default=0) < 0:
        waits = add_waits({}, zip(map(_rounded, waits), waits.values(), strict=True))
    return ",".join([f"{seconds},{count}" for seconds, count in waits.items() if count]) or None


@lru_cache(maxsize=2**14)
def _rounded(seconds: int) -> int:
    """Round by at most 5%, to one of 35 round numbers for each power of ten."""
    digits = str(seconds)
    step: int = 10 ** max(0, len(digits) - 2) * (1 if digits < "2" else 2 if digits < "5" else 5)
    return seconds if seconds < 20 else (seconds + step // 2) // step * step


def percentiles(waits: Waits, percents: Iterable[int]) -> list[int | None]:
    """The percentiles of the waits, by the nearest-rank method."""
    lengths = sorted(waits)
    passed = [0, *accumulate(map(waits.__getitem__, lengths))]
    return [
        lengths[bisect_left(passed, passed[-1] * p / 100) - 1] if passed[-1] > 0 else None for p in percents
    ]
