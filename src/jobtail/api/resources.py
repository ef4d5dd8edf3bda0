"""The latest licences, reservations and fair shares in the store. None means that they are not known."""

from typing import TypeVar

from jobtail.model.records import License, Reservation, Share
from jobtail.model.stored import Health
from jobtail.store import StoreReader

T = TypeVar("T")


def licenses(store: StoreReader, cluster: str) -> list[License] | None:
    return _reading(store, "licenses", cluster, list[License])


def reservations(store: StoreReader, cluster: str) -> list[Reservation] | None:
    return _reading(store, "reservations", cluster, list[Reservation])


def shares(store: StoreReader, cluster: str) -> list[Share] | None:
    return _reading(store, "shares", cluster, list[Share])


def _reading(store: StoreReader, query: str, cluster: str, kind: type[T]) -> T | None:
    """A reading whose query has since failed is out of date, and is no evidence."""
    sources = store.space("source", Health)
    for source, reading in store.space(f"{query}/{cluster}", kind).items():
        if source in sources and sources[source].queries.get(query, True):
            return reading
    return None
