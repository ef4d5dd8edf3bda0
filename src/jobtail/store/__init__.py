"""SQLite: events, and the state that they follow from."""

from jobtail.store.reader import EventFilter, StoreReader
from jobtail.store.writer import Store

__all__ = ["EventFilter", "Store", "StoreReader"]
