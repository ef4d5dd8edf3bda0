"""One cluster's jobs, nodes, managers and profiles."""

from jobtail.model.events import KINDS
from jobtail.model.metrics import Samples
from jobtail.model.policy import MetricSettings, StallLimits
from jobtail.model.records import Factory, Job, Manager, Node, Record, SchedulerStats, TaskExit, Transaction
from jobtail.model.stored import Health
from jobtail.tracking.jobs.alerts import add_stalls
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.jobs.use import UseTracker
from jobtail.tracking.managers.gauges import add_managers
from jobtail.tracking.managers.tracker import ManagerTracker
from jobtail.tracking.node_gauges import add_demand, add_nodes
from jobtail.tracking.nodes import NodeTracker
from jobtail.tracking.profiles import ProfileTracker
from jobtail.tracking.scheduler_stats import SchedulerTracker
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import EVENTS, UnitOfWork


class Cluster:
    def __init__(self, name: str, work: UnitOfWork, limits: StallLimits) -> None:
        self.name, self._work = name, work
        self.nodes = NodeTracker(name, work)
        self._silent = frozenset(self.nodes.silent)  # as the jobs know them
        self.jobs = JobTracker(name, work, limits, self._silent, self.nodes.attempt_ended)
        self.use = UseTracker(name, work, self.jobs, self.nodes.entries.live)
        self.scheduler = SchedulerTracker(name, work)
        self.managers = ManagerTracker(name, work, limits)
        self.profiles = ProfileTracker(name, work)
        for kind in KINDS:  # increase() cannot see a series that is born at 1
            work.counters.add(EVENTS, (name, kind), 0)

    def observe(self, record: Record, snapshot: Snapshot, fingerprint: int | None = None) -> None:
        if isinstance(record, Job):
            self.jobs.observe(record, snapshot, fingerprint)
        elif isinstance(record, Node):
            self.nodes.observe(record, snapshot)
            if (record.name in self.nodes.silent) != (record.name in self._silent):
                self.pass_on_silent_nodes(snapshot)
        elif isinstance(record, SchedulerStats):
            self.scheduler.observe(record, snapshot)
        elif isinstance(record, Manager):
            self.managers.observe(record, snapshot)
        elif isinstance(record, Factory):
            self.managers.factories.observe(record, snapshot)
        elif isinstance(record, TaskExit | Transaction):
            self.managers.observe_log(record, snapshot)
        else:
            self.profiles.observe(record, snapshot)

    def pass_on_silent_nodes(self, snapshot: Snapshot) -> None:
        """A job stalls when its node stops responding."""
        if self.nodes.silent != self._silent:
            self._silent = frozenset(self.nodes.silent)
            self.jobs.watcher.set_silent_nodes(self._silent, snapshot)

    def forget(self, source: str) -> None:
        """Drop the jobs, nodes and managers that only this source reported. This gives no event."""
        self.jobs.departures.forget(source)
        self.managers.forget(source)
        self.scheduler.forget(source)
        self.forget_nodes(source)

    def forget_nodes(self, source: str) -> None:
        self.nodes.keep_only(source, set())
        self._silent = frozenset(self.nodes.silent)
        self.jobs.watcher.forget_silent_nodes(self._silent)

    def set_limits(self, limits: StallLimits) -> None:
        self.jobs.watcher.set_limits(limits)
        self.managers.limits = limits

    def save(self, ends_collection: bool = True) -> None:
        """Copy the state that is not kept in a Table into the unit of work, ahead of a commit."""
        self.jobs.arrays.save()
        if ends_collection:
            self.nodes.suspects.judge()

    def fill(self, page: Samples, settings: MetricSettings, sources: dict[str, Health]) -> None:
        self.jobs.fill(page, settings)
        self.jobs.events.recent_ends.spread.fill(page, self.nodes.suspects.table.live)
        add_stalls(page, self.name, self.jobs.index.with_gauges.values(), self._silent, sources)
        self.use.fill(page)
        add_nodes(page, self.name, self.nodes, self._work.now)
        add_demand(page, self.name, self.nodes, self.jobs.index.totals.waiting())
        self.scheduler.fill(page, settings.by_user, sources)
        add_managers(page, self.name, self.managers, sources, settings.max_managers)
        self.profiles.fill(page)
