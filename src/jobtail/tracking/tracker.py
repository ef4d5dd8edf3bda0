"""All that jobtail knows, cluster by cluster."""

from collections.abc import Collection

from jobtail.model.changes import Changes, StoredState
from jobtail.model.metrics import Samples
from jobtail.model.policy import MetricSettings, Origin, Scope, StallLimits
from jobtail.tracking.cluster import Cluster
from jobtail.tracking.health import SourceHealth
from jobtail.tracking.unit_of_work import UnitOfWork


class Tracker:
    def __init__(self, stored: StoredState, limits: StallLimits, now: float) -> None:
        self.work = UnitOfWork(stored, now)
        self.health = SourceHealth(self.work)
        self.limits = limits
        self.clusters: dict[str, Cluster] = {}
        for health in self.health.table.live.values():
            for cluster in (health.cluster, *health.named_clusters):
                self.cluster(cluster)

    def cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            self.clusters[name] = Cluster(name, self.work, self.limits)
        return self.clusters[name]

    def configure(self, origins: Collection[Origin], limits: StallLimits) -> None:
        """Take new settings. What only a removed source knew leaves the gauges, with no event."""
        clusters = {origin.name: origin.cluster for origin in origins}
        told_down = {name for name, health in self.health.table.live.items() if health.announced_down}
        for name, health in list(self.health.table.live.items()):
            if clusters.get(name) != health.cluster:
                for forgotten in (health.cluster, *health.named_clusters):
                    self.cluster(forgotten).forget(name)
                self.health.table.delete(name)
        for origin in origins:
            health, jobs = self.health.edit(origin), self.cluster(origin.cluster).jobs
            health.announced_down = origin.name in told_down  # even under a new label
            if health.scope != origin.scope:
                # Where the old filters are not known, only `users` is sure to hide jobs from a poll.
                scope = origin.scope if health.scope else Scope(users=origin.scope.users)
                jobs.departures.narrow(origin.name, scope)
                health.scope = origin.scope
        if limits != self.limits:
            for cluster in self.clusters.values():
                cluster.set_limits(limits)
        self.limits = limits

    def expire(self) -> None:
        for cluster in self.clusters.values():
            cluster.jobs.expire()

    def fill(self, page: Samples, settings: MetricSettings) -> None:
        self.work.counters.fill(page)
        for cluster in self.clusters.values():
            cluster.fill(page, settings, self.health.table.live)

    def drain(self, ends_collection: bool = True) -> Changes:
        for cluster in self.clusters.values():
            cluster.save(ends_collection)
        return self.work.drain()
