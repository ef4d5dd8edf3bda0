"""Asks for the nodes' states, and for what is allocated on each."""

from jobtail.config import SlurmSettings
from jobtail.formats.items import Problem
from jobtail.formats.slurm.node_text import fingerprinted, parse_live_node
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin, StallLimits
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

# --all shows hidden partitions, and --details the GPUs in use where the site does not account for them.
_COMMAND = ("scontrol", "--all", "--details", "show", "node")


class NodeCollector(Collector[SlurmSettings]):
    name = "nodes"
    kinds = SLURM_KINDS
    without_it = "there will be no node metrics"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.node_interval or settings.interval) if settings.nodes else None

    async def collect(self) -> CollectorResult:
        # A slow reply must not undo what another source has learnt since it was asked for.
        asked_at = await self.tools.gate.call(Pipeline.tick)
        records = await ask_and_read(self.tools, fingerprinted, *_COMMAND)
        await self.tools.gate.call(take_nodes, Snapshot(self.origin, self.origin.name, asked_at), records)
        return CollectorResult()

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).forget_nodes(origin.name)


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
