"""The types that a setting's field may have.

A setting is declared once, as a field of a Struct. Some values are written differently from how they are
held, such as "30s" for 30.0. Their type is `Annotated` with a function that reads them, or raises ValueError
with the fix.
A plain `bool`, `int` (above zero), `str`, `frozenset[str]` or `Literal` needs no such function.
"""

import math
import os
import re
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Final, TypeAlias

from msgspec import Struct

from jobtail.model.text import suggest
from jobtail.model.times import DAY, parse_duration

NOT_A_KEY: Final = "not a key"  # marks a field that the loader fills in itself

_LONGEST_DURATION = 100 * 365 * DAY
_NAME = re.compile(r"\w[\w .:@+-]{0,63}")
_SIZE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([KMGT])i?B?", re.IGNORECASE)


class FromFolder(Struct, frozen=True):
    """Wraps a reading function that also takes the configuration's folder, where relative paths start."""

    read: Callable[[Any, Path], Any]


class Example(Struct, frozen=True):
    """What to suggest when a key that has no default is left out."""

    text: str


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be text in quotes, and not empty")
    return value


def name(value: object) -> str:
    normal = unicodedata.normalize("NFC", text(value))
    if not _NAME.fullmatch(normal):
        raise ValueError(f"{value!r} will not do; use up to 64 letters, digits, spaces and . : @ + - _")
    return normal


def names(value: object) -> frozenset[str]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) and item for item in items):
        raise ValueError('must be a list of names in quotes, such as ["a", "b"]')
    return frozenset(items)


def one_of(value: object, known: Collection[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{value!r} is not known; {suggest(str(value), known)}")
    return value


def duration_or_zero(value: object) -> float:
    if not isinstance(value, str):
        is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
        raise ValueError(
            f'must be a duration in quotes, with a unit, such as "{value if is_number else 30}s"'
        )
    seconds = parse_duration(value.strip())
    if seconds > _LONGEST_DURATION:
        raise ValueError("must be under 100 years")
    return seconds


def duration(value: object) -> float:
    if not (seconds := duration_or_zero(value)):
        raise ValueError('must be above zero, such as "30s"')
    return seconds


def threshold(value: object) -> float | None:
    if value is True:
        raise ValueError('must be a duration such as "30m", or false to turn it off')
    return None if value is False else duration_or_zero(value)


def size(value: object) -> int:
    match = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if not match or not float(match[1]):
        raise ValueError('must be a size in quotes, such as "500MB" or "2GB"')
    return int(float(match[1]) * (1 << 10 * ("KMGT".index(match[2].upper()) + 1)))


def path(value: object, folder: Path) -> Path:
    return folder / os.path.expanduser(text(value))


Duration: TypeAlias = Annotated[float, duration]  # seconds, above zero, written "30s"
DurationOrZero: TypeAlias = Annotated[float, duration_or_zero]
FilePath: TypeAlias = Annotated[Path, FromFolder(path)]
Name: TypeAlias = Annotated[str, name]  # safe as a metric's label
Names: TypeAlias = Annotated[frozenset[str], names]
Size: TypeAlias = Annotated[int, size]  # bytes, written "500MB"
