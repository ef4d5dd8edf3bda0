"""The latest licences, reservations and fair shares in the store. None means that they are not known."""

from typing import TypeVar

from jobtail.api.view import View
from jobtail.model.records import License, Reservation, Share
from jobtail.model.stored import Health

T = TypeVar("T")


def licenses(view: View, cluster: str) -> list[License] | None:
    return _reading(view, "licenses", cluster, list[License])


def reservations(view: View, cluster: str) -> list[Reservation] | None:
    return _reading(view, "reservations", cluster, list[Reservation])


def shares(view: View, cluster: str) -> list[Share] | None:
    return _reading(view, "shares", cluster, list[Share])


def _reading(view: View, query: str, cluster: str, kind: type[T]) -> T | None:
    """A reading whose query has since failed is out of date, and is no evidence."""
    sources = view.space("source", Health)
    for source, reading in view.space(f"{query}/{cluster}", kind).items():
        if source in sources and sources[source].queries.get(query, True):
            return reading
    return None
