"""SQLite: events, jobs and attempts, and the state that they follow from."""

from jobtail.store.reader import StoreReader
from jobtail.store.writer import Store

__all__ = ["Store", "StoreReader"]
