"""A page's address: the filters and options in it, and links to the same page with some of them changed.

A value that cannot be read is complained of and left out, and the others still apply. A time such as "2h"
is turned into the moment that it meant, so that every link shows the same period to whoever opens it.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Final, TypeAlias
from urllib.parse import urlencode

from msgspec import Struct, field

from jobtail.model.filter import ALL_FILTERS, Filter, read_filter, read_flag
from jobtail.model.text import quoted, suggest
from jobtail.model.times import iso, parse_time

Pairs: TypeAlias = list[tuple[str, str]]

FLAGS: Final = ("failed", "stalled", "tasks", "attempts", "queued", "unavailable", "suspect", "flapping")
TIMES: Final = ("since", "until", "at")
PAGING: Final = ("page", "before", "after")
_CARRIED = ("cluster", "user", "account", "partition")  # from one kind of page to another


def read_common(pairs: Pairs, now: float, known: Collection[str] = ALL_FILTERS) -> Filter:
    """`search` is a name's part, in either case."""
    pairs = [(name, text) for name, text in pairs if text.strip() or name != "search"]
    if {"search", "name"} <= {name for name, text in pairs if text}:
        raise ValueError("search and name both choose by name; use one of them")
    named = (("name", _containing(text)) if name == "search" else (name, text) for name, text in pairs)
    return read_filter(named, now, known)


def _containing(text: str) -> str:
    def either_case(letter: str) -> str:
        cases = {letter, *(case for case in (letter.lower(), letter.upper()) if len(case) == 1)}
        return f"[{''.join(sorted(cases))}]" if len(cases) > 1 or letter in "[*?" else letter

    return f"*{''.join(map(either_case, text))}*"


class Form(Struct, frozen=True):
    """What a page's address may hold."""

    filters: tuple[str, ...] = ()
    # Each option has its choices, or None if it takes a whole number, or () if it takes any text.
    options: Mapping[str, Sequence[str] | None] = {}
    read: Callable[[Pairs, float], object] = read_common  # raises ValueError for filters that it cannot use
    is_lenient: bool = False  # an unknown parameter has never been an error on this route


class Address(Struct):
    path: str
    form: Form
    pairs: Pairs = field(default_factory=list)  # those in force
    refused: Pairs = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    # What a link holds in place of no filter, on a page where no filter means the viewer's own jobs.
    when_empty: Pairs = field(default_factory=list)

    @property
    def filters(self) -> Pairs:
        return [pair for pair in self.pairs if pair[0] in self.form.filters]

    def get(self, name: str) -> str | None:
        return dict(self.pairs).get(name)

    def number(self, name: str) -> int | None:
        return int(text) if (text := self.get(name)) else None

    def refuse(self, name: str, complaint: str) -> None:
        """Leave out a parameter that could be read, but names nothing."""
        self.refused += [pair for pair in self.pairs if pair[0] == name]
        self.pairs = [pair for pair in self.pairs if pair[0] != name]
        self.complaints.append(complaint)

    def link(self, path: str | None = None, **changes: object) -> str:
        """This page with some parameters changed.

        None takes one away. Any change leads back to the first page.
        """
        return url(path or self.path, self._changed(self.pairs, changes) or ([] if path else self.when_empty))

    def filtered(self, path: str, **changes: object) -> str:
        """Another page that takes the same filters."""
        return url(path, self._changed(self.filters, changes))

    def carried(self, path: str, names: Iterable[str] = _CARRIED, **changes: object) -> str:
        """Any other page, still for the same people."""
        return url(path, self._changed([pair for pair in self.filters if pair[0] in names], changes))

    def without(self, pair: tuple[str, str]) -> str:
        return url(
            self.path, self._changed([own for own in self.pairs if own != pair], {}) or self.when_empty
        )

    def cleared(self) -> str:
        return self.link(**dict.fromkeys(self.form.filters))

    def lasting(self) -> str:
        """This very page, for the browser's address bar."""
        return url(self.path, self.pairs + self.refused or self.when_empty)

    @staticmethod
    def _changed(pairs: Pairs, changes: Mapping[str, object]) -> Pairs:
        kept = [pair for pair in pairs if pair[0] not in changes and pair[0] not in PAGING]
        return kept + [(name, str(value)) for name, value in changes.items() if value is not None]


def url(path: str, pairs: Pairs) -> str:
    return f"{path}?{urlencode(pairs, safe=':,')}" if pairs else path


def read_address(path: str, pairs: Pairs, form: Form, now: int) -> Address:
    address = Address(path, form)
    known = (*form.filters, *form.options)
    for name, typed in dict.fromkeys(pairs):
        if not typed.strip() and name not in FLAGS:
            continue
        if name not in known and form.is_lenient:
            address.ignored.append(name)
            continue
        try:
            if name not in known:
                raise ValueError(f"{quoted(name)} is not a filter of this page; {suggest(name, known)}")
            if text := _settled(name, typed, form, now):
                if name in form.filters:
                    form.read([*address.filters, (name, text)], now)
                address.pairs.append((name, text))
        except ValueError as error:
            address.refused.append((name, typed))
            address.complaints.append(str(error))
    return address


def _settled(name: str, typed: str, form: Form, now: int) -> str | None:
    text = typed if name == "name" else typed.strip()
    if name in FLAGS:
        return "true" if read_flag(name, text) else None
    if name in TIMES:
        return iso(parse_time(text, now, is_end=name == "until"))
    if name in form.options:
        choices = form.options[name]
        if choices is None and not re.fullmatch("[0-9]{1,15}", text):
            raise ValueError(f"{name} must be a whole number")
        if choices and text not in choices:
            raise ValueError(f"{name} cannot be {quoted(text)}; {suggest(text, choices)}")
    return text
