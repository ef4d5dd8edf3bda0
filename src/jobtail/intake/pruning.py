"""Applies the retention settings to the daemon's store, and counts and logs what is deleted."""

from collections import Counter
from itertools import product

import structlog

from jobtail.intake.pipeline import Pipeline
from jobtail.model.metrics import counter
from jobtail.model.times import HOUR

FORGOTTEN = counter("store_forgotten_total", "table reason", "Events and jobs that retention has deleted.")

_LABELS = tuple(product(("events", "jobs"), ("max_age", "max_size")))
log = structlog.get_logger()


class Pruner:
    """For the tracking thread."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._clusters: set[str] = set()
        self._unlogged: Counter[tuple[str, str]] = Counter()
        self._quiet_until = dict.fromkeys(("max_age", "max_size"), 0)

    def step(self, max_age: float, max_size: int, keep_after: int | None) -> bool:
        """Delete a little, and give whether there is more. Events after `keep_after` are still to be sent."""
        store, tracker, now = self._pipeline.store, self._pipeline.tracker, self._pipeline.tick()
        new_clusters = tracker.clusters.keys() - self._clusters
        for cluster, labels in product(new_clusters, _LABELS):  # increase() misses a series' first value
            tracker.work.counters.add(FORGOTTEN, (cluster, *labels), 0)
        self._clusters |= new_clusters
        oldest_kept = int(min(now, store.trusted_time(now)) - max_age)
        has_more = store.prune(oldest_kept, max_size, keep_after)
        for (cluster, table, reason), count in store.take_forgotten().items():
            tracker.work.counters.add(FORGOTTEN, (cluster, table, reason), count)
            self._unlogged[table, reason] += count
        if not has_more:
            self._log(now)
        return has_more

    def _log(self, now: int) -> None:
        """A store at its limit forgets something at every step, so the lines are an hour apart."""
        for reason, write in (("max_age", log.info), ("max_size", log.warning)):
            if now >= self._quiet_until[reason]:
                events, jobs = (self._unlogged.pop((table, reason), 0) for table in ("events", "jobs"))
                if events or jobs:
                    write("store_pruned", limit=f"retention.{reason}", events=events, jobs=jobs)
                    self._quiet_until[reason] = now + HOUR
