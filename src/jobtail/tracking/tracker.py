"""All that jobtail knows, cluster by cluster."""

from collections.abc import Collection

from jobtail.model.changes import Changes, StoredState
from jobtail.model.events import KINDS
from jobtail.model.metrics import Samples
from jobtail.model.policy import MetricSettings, Origin, StallLimits
from jobtail.model.records import Factory, Job, Manager, Node, Record, TaskExit
from jobtail.tracking.health import SourceHealth
from jobtail.tracking.jobs.gauges import add_jobs
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.managers.gauges import add_managers
from jobtail.tracking.managers.tracker import ManagerTracker
from jobtail.tracking.node_gauges import add_nodes
from jobtail.tracking.nodes import NodeTracker
from jobtail.tracking.profiles import ProfileTracker
from jobtail.tracking.snapshot import Snapshot, source_of
from jobtail.tracking.task_exits import TaskExitTracker
from jobtail.tracking.unit_of_work import EVENTS, UnitOfWork


class Cluster:
    def __init__(self, name: str, work: UnitOfWork, limits: StallLimits) -> None:
        self.nodes = NodeTracker(name, work)
        self.jobs = JobTracker(name, work, limits, self.nodes.silent)
        self.managers = ManagerTracker(name, work, limits)
        self.task_exits = TaskExitTracker(name, work)
        self.profiles = ProfileTracker(name, work)
        for kind in KINDS:  # increase() cannot see a series that is born at 1
            work.counters.add(EVENTS, (name, kind), 0)

    def observe(self, record: Record, snapshot: Snapshot, fingerprint: int | None = None) -> None:
        if isinstance(record, Job):
            self.jobs.observe(record, snapshot, fingerprint)
        elif isinstance(record, Node):
            self.observe_nodes([record], snapshot)
        elif isinstance(record, Manager):
            self.managers.observe(record, snapshot)
        elif isinstance(record, Factory):
            self.managers.observe_factory(record, snapshot)
        elif isinstance(record, TaskExit):
            self.task_exits.observe(record, snapshot)
        else:
            self.profiles.observe(record, snapshot)

    def observe_nodes(self, nodes: list[Node], snapshot: Snapshot, is_whole: bool = False) -> None:
        silent = self.nodes.silent
        for node in nodes:
            self.nodes.observe(node, snapshot)
        if is_whole:
            self.nodes.keep_only(snapshot.origin.name, {node.name for node in nodes})
        if self.nodes.silent != silent:
            self.jobs.set_silent_nodes(self.nodes.silent, snapshot)


class Tracker:
    def __init__(self, stored: StoredState, limits: StallLimits, now: float) -> None:
        self.work = UnitOfWork(stored, now)
        self.health = SourceHealth(self.work)
        self.limits = limits
        self.clusters: dict[str, Cluster] = {}
        for health in self.health.table.live.values():
            self.cluster(health.cluster)

    def cluster(self, name: str) -> Cluster:
        if name not in self.clusters:
            self.clusters[name] = Cluster(name, self.work, self.limits)
        return self.clusters[name]

    def configure(self, origins: Collection[Origin], limits: StallLimits) -> None:
        """Take new settings. What only a removed source knew leaves the gauges, with no event."""
        for name in self.health.table.live.keys() - {origin.name for origin in origins}:
            self.health.table.delete(name)
        for origin in origins:
            self.health.of(origin)
            self.cluster(origin.cluster)
        for name, cluster in self.clusters.items():
            sources = {origin.name for origin in origins if origin.cluster == name}
            for source in set(map(source_of, cluster.jobs.index.listings)) - sources:
                cluster.jobs.departures.forget(source)
            cluster.managers.keep_only(sources)
            for source in {entry.source for entry in cluster.nodes.entries.live.values()} - sources:
                cluster.nodes.keep_only(source, set())
            if limits != self.limits:
                cluster.jobs.set_limits(limits)
                cluster.managers.limits = limits
        self.limits = limits

    def expire(self) -> None:
        for cluster in self.clusters.values():
            cluster.jobs.events.recent_ends.expire()

    def fill(self, page: Samples, settings: MetricSettings) -> None:
        self.work.counters.fill(page)
        for name, cluster in self.clusters.items():
            add_jobs(page, name, cluster.jobs, settings)
            add_nodes(page, name, cluster.nodes)
            add_managers(page, name, cluster.managers, self.health.table.live, settings.max_managers)
            cluster.profiles.fill(page)

    def drain(self) -> Changes:
        for cluster in self.clusters.values():
            cluster.jobs.arrays.save()
        return self.work.drain()
