"""Reads one TOML table key by key, so that every complaint names the key and the mend."""

import difflib
import math
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from jobtail.model.errors import ConfigError
from jobtail.model.times import DAY, parse_duration

T = TypeVar("T")

_LONGEST_DURATION = 100 * 365 * DAY


def suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    close = close or [name for name in known if name.lower() == word.lower()]
    return f"did you mean {close[0]!r}?" if close else f"use one of: {', '.join(known)}"


class Section:
    def __init__(self, table: object, place: str) -> None:
        if not isinstance(table, dict):
            raise ConfigError(f"{place.rstrip('.: ')} must be a table of keys and values")
        self.table: dict[str, Any] = table
        self.place = place
        self._known: list[str] = []

    def fail(self, key: str, complaint: str) -> ConfigError:
        return ConfigError(f"{self.place}{key}: {complaint}")

    def get(self, key: str, read: Callable[[Any], T]) -> T | None:
        """`read` converts the value, or raises ValueError with the mend."""
        self._known.append(key)
        try:
            return read(self.table[key]) if key in self.table else None
        except ValueError as error:
            raise self.fail(key, str(error)) from None

    def need(self, key: str, read: Callable[[Any], T], example: str) -> T:
        value = self.get(key, read)
        if value is None:
            typo = difflib.get_close_matches(key, self.table.keys() - set(self._known), n=1)
            raise self.fail(
                key, f"missing; add {key} = {example}" + (f" (in place of {typo[0]!r})" if typo else "")
            )
        return value

    def given(self, **readers: Callable[[Any], Any]) -> dict[str, Any]:
        """The keys that are set, as arguments for a struct that holds the defaults."""
        values = {key: self.get(key, read) for key, read in readers.items()}
        return {key: value for key, value in values.items() if key in self.table}

    def section(self, key: str) -> "Section":
        self._known.append(key)
        return Section(self.table.get(key, {}), f"{self.place}{key}.")

    def sections(self, key: str) -> list["Section"]:
        self._known.append(key)
        tables = self.table.get(key, [])
        if not isinstance(tables, list):
            raise self.fail(key, f"write [[{key}]], with two brackets, above each one")
        return [Section(table, f"{key} {number}: ") for number, table in enumerate(tables, 1)]

    def finish(self) -> None:
        for key in self.table:
            if key not in self._known:
                raise self.fail(repr(key)[1:-1], f"unknown key; {suggest(key, self._known)}")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be text in quotes, and not empty")
    return value


def flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be true or false, with no quotes")
    return value


def positive_count(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError("must be a whole number above 0, with no quotes")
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


def names(value: object) -> frozenset[str]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) and item for item in items):
        raise ValueError('must be a list of names in quotes, such as ["a", "b"]')
    return frozenset(items)


def choice(*known: str) -> Callable[[object], str]:
    def read(value: object) -> str:
        if value not in known:
            raise ValueError(f"{value!r} is not known; {suggest(str(value), known)}")
        return str(value)

    return read


def choices(*known: str) -> Callable[[object], frozenset[str]]:
    return lambda value: frozenset(map(choice(*known), names(value)))
