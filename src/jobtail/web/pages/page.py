"""What every page has in common: its definition, and the context in which it is made."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Final, Generic, TypeAlias, TypeVar

from msgspec import Struct

from jobtail.api.cache import Cache
from jobtail.api.client import Client, StoreClient
from jobtail.api.jobs import JobsRequest
from jobtail.api.notices import Topic
from jobtail.api.question import A, Request
from jobtail.model.errors import NotFoundError
from jobtail.model.filter import Filter, read_job_id
from jobtail.web.pages.address import Address, Form, Pairs, read_common

T = TypeVar("T")
Values: TypeAlias = dict[str, Any]  # what a template is given

ROWS_PER_PAGE: Final = 50


class Rows(Struct, Generic[T]):
    """One page of a list."""

    rows: Sequence[T]
    number: int  # from 1
    offset: int
    has_more: bool
    total: int | None = None  # None where counting would cost more than listing
    next_after: str | None = None  # where the next page begins, in a list that changes


def searched_by_id(client: Client, pairs: Pairs) -> Pairs:
    """A `search` for the id of a known job is one for that job."""

    def is_known(text: str) -> bool:
        try:
            return not client.ask(JobsRequest(Filter(jobs=(read_job_id(text),)), limit=0)).unknown
        except ValueError:
            return False

    return [("job" if name == "search" and is_known(text) else name, text) for name, text in pairs]


class Context:
    """One request for a page."""

    def __init__(self, client: StoreClient, cache: Cache, now: int, address: Address, subject: str) -> None:
        self.now, self.address, self.subject = now, address, subject
        self.viewer = client.viewer
        self.as_of = now  # the time of the oldest answer that the page shows
        self.notices: list[str] = []  # of those answers
        self._client, self._cache = client, cache

    @cached_property
    def wanted(self) -> Filter:
        pairs = self.address.filters
        if "job" in self.address.form.filters and (by_id := searched_by_id(self._client, pairs)) != pairs:
            pairs, typed = by_id, self.address.get("search")
            self.notices.append(
                f"A job has the id {typed}. To look for that in names, use the name pattern *{typed}*."
            )
        return read_common(pairs, self.now)

    @property
    def page_number(self) -> int:
        return self.address.number("page") or 1

    def offset(self, size: int = ROWS_PER_PAGE) -> int:
        return (self.page_number - 1) * size

    def ask(self, request: Request[A]) -> A:
        """The answer may be a kept one, so do not change it."""
        try:
            answer = self._cache.ask(self._client, request)
        except NotFoundError as error:
            self.notices += error.notices
            raise
        self.notices += answer.freshness.notices
        self.as_of = min(self.as_of, answer.freshness.answered_at)
        return answer

    def page_of(self, rows: Sequence[T], total: int | None = None) -> Rows[T]:
        """Give `total` if `rows` go only as far as this page."""
        offset, total = self.offset(), len(rows) if total is None else total
        end = offset + ROWS_PER_PAGE
        return Rows(rows[offset:end], self.page_number, offset, total > end, total)


class Page(Struct, frozen=True):
    form: Form
    gather: Callable[[Context], Values]
    topics: tuple[Topic, ...] = ("jobs",)  # it has the notices of the sources that speak of these
