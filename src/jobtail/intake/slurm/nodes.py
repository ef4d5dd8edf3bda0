"""Asks for the nodes' states, and for what is allocated on each."""

from jobtail.config import SlurmSettings
from jobtail.formats.items import Problem
from jobtail.formats.slurm.node_text import busy_loads, fingerprinted, parse_live_node
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.intake.slurm.policies import PolicyCollector
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.times import MINUTE
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

# --all shows hidden partitions, and --details the GPUs in use where the site does not account for them.
_COMMAND = ("scontrol", "--all", "--details", "show", "node")

_SLOWEST_LOAD = 10 * MINUTE  # if it is refreshed less often, it may date from before a job began


class NodeCollector(Collector[SlurmSettings]):
    name = "nodes"
    kinds = SLURM_KINDS
    without_it = "there will be no node metrics"
    _loads_taken_at = 0

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.node_interval or settings.interval) if settings.nodes else None

    async def collect(self) -> CollectorResult:
        # A slow reply must not undo what another source has learnt since it was asked for.
        asked_at = await self.tools.gate.call(Pipeline.tick)
        records = await ask_and_read(self.tools, fingerprinted, *_COMMAND)
        snapshot = Snapshot(self.origin, self.origin.name, asked_at)
        await self.tools.gate.call(take_nodes, snapshot, records)
        await self.tools.gate.call(self._take_loads, snapshot, records)
        return CollectorResult()

    def _take_loads(self, pipeline: Pipeline, snapshot: Snapshot, records: dict[int, bytes]) -> None:
        """Slurm refreshes a node's load only every few minutes."""
        tracker, follows_gap = pipeline.tracker, self.tools.follows_gap
        policies = PolicyCollector.readings(tracker, self.origin.cluster).live.get(self.origin.name)
        if policies and policies.node_timeout_seconds > _SLOWEST_LOAD:
            return
        is_due = follows_gap or abs(snapshot.time - self._loads_taken_at) >= tracker.limits.idle_interval()
        if is_due and tracker.limits.no_progress is not None and not tracker.health.of(self.origin).failures:
            self._loads_taken_at = snapshot.time
            tracker.cluster(self.origin.cluster).use.take_loads(
                busy_loads(records.values()), follows_gap, snapshot
            )

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).forget_nodes(origin.name)
        tracker.cluster(origin.cluster).use.forget("load")


def take_nodes(pipeline: Pipeline, snapshot: Snapshot, records: dict[int, bytes]) -> None:
    """Only the records that have changed are parsed. One that cannot be read holds back no other."""
    pipeline.tick()
    cluster = pipeline.tracker.cluster(snapshot.origin.cluster)
    names, problems = set(), []
    for fingerprint, record in records.items():
        if (name := cluster.nodes.unchanged(fingerprint)) is None:
            try:
                node = parse_live_node(record, snapshot.time)
            except ValueError as error:
                problems.append(Problem.of(error))
                continue
            cluster.nodes.observe(node, snapshot, fingerprint)
            name = node.name
        names.add(name)
    if problems and not names:
        raise SourceError(problems[0].message)
    for problem in problems:
        pipeline.reject(snapshot.origin, "scontrol show node", problem)
    if not problems:
        cluster.nodes.listed(snapshot, names)
    cluster.pass_on_silent_nodes(snapshot)
    for partition in cluster.nodes.capacity.partitions():  # increase() must see an idle one's first jobs
        cluster.jobs.counters.start_at_zero(partition)
