"""One request for a page, and what every page has in common."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Final, Generic, TextIO, TypeAlias, TypeVar

from msgspec import Struct

from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.web.pages.address import Address, Form, read_common
from jobtail.web.pages.kept import KeptResults

T = TypeVar("T")
Facts: TypeAlias = dict[str, Any]  # what a template is given

ROWS_PER_PAGE: Final = 50


class NotFoundError(Exception):
    """The path names nothing. Its text is shown."""


class Rows(Struct, Generic[T]):
    """One page of a list."""

    rows: Sequence[T]
    number: int  # from 1
    offset: int
    has_more: bool
    total: int | None = None  # None where counting would cost more than listing


class Visit:
    def __init__(self, store: View, now: int, address: Address, subject: str, kept: KeptResults) -> None:
        self.store, self.now, self.address, self.subject = store, now, address, subject
        self.as_of = now  # the time of the oldest thing that the page shows
        self._kept = kept

    @cached_property
    def wanted(self) -> Filter:
        return read_common(self.address.filters, self.now)

    @property
    def page_number(self) -> int:
        return self.address.number("page") or 1

    def ask(self, what: Hashable, query: Callable[[View, int], T]) -> T:
        """For a query that may be slow. It is given the store and the time, and must use no others.

        `what` tells it from the page's other queries, and holds the options that it depends on.
        """
        key = (self.address.path, tuple(sorted(self.address.filters)), what)
        result = self._kept.get(key, query, self.store, self.now)
        self.as_of = min(self.as_of, result.at)
        value: T = result.value
        return value

    def read(self, what: Hashable, query: Callable[[View, int], T]) -> T:
        """As `ask`, for a query whose reads must agree with each other."""
        return self.ask(what, lambda store, now: store.read(lambda: query(store, now)))

    def page_of(self, rows: Sequence[T], size: int = ROWS_PER_PAGE, total: int | None = None) -> Rows[T]:
        """Give `total` if `rows` go only as far as this page."""
        offset, total = (self.page_number - 1) * size, len(rows) if total is None else total
        return Rows(rows[offset : offset + size], self.page_number, offset, total > offset + size, total)


class Page(Struct, frozen=True):
    form: Form
    gather: Callable[[Visit], Facts]
    write_csv: Callable[[Visit, TextIO], None] | None = None  # may refuse with a ValueError
