"""The factories that a catalog lists."""

import json

from jobtail.model.limits import MANAGERS
from jobtail.model.managers import FACTORY_SILENT_AFTER, FACTORY_SPACE, TrackedFactory
from jobtail.model.records import Factory
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork


class Factories:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._table = work.table(FACTORY_SPACE + cluster, TrackedFactory)

    def observe(self, factory: Factory, snapshot: Snapshot) -> None:
        key = json.dumps([factory.host, factory.pid, factory.owner])
        entry = self._table.live.get(key)
        is_new = entry is None or (factory.captured_at or 0) > (entry.factory.captured_at or 0)
        if (
            is_new
            and snapshot.origin.scope.holds_manager(factory)
            and (entry or len(self._table.live) < MANAGERS)
        ):
            self._table.put(key, TrackedFactory(factory, snapshot.origin.name, snapshot.time))

    def working(self, now_by_source: dict[str, int]) -> list[Factory]:
        """A factory's record stays listed after it has stopped."""
        entries = self._table.live.values()
        return [
            e.factory for e in entries if now_by_source.get(e.source, 0) - e.heard_at < FACTORY_SILENT_AFTER
        ]

    def forget(self, source: str, heard_before: float) -> None:
        for key, entry in list(self._table.live.items()):
            if entry.source == source and entry.heard_at < heard_before:
                self._table.delete(key)
