"""Asks for the nodes' states."""

from jobtail.collectors.base import SLURM_KINDS, Collector, Outcome
from jobtail.config import SlurmSettings
from jobtail.formats.slurm.node_text import parse_nodes
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin, StallLimits
from jobtail.pipeline.core import Pipeline
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker


class NodeCollector(Collector[SlurmSettings]):
    name = "nodes"
    kinds = SLURM_KINDS
    without_it = "there will be no node metrics"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.node_interval or settings.interval) if settings.nodes else None

    async def collect(self) -> Outcome:
        command = ["scontrol", "--all", "show", "node"]
        await self.tools.gate.call(
            self._apply, await self.tools.commands.output(command, {"SLURM_TIME_FORMAT": "%s"})
        )
        return Outcome()

    def _apply(self, pipeline: Pipeline, reply: bytes) -> None:
        snapshot = Snapshot(self.origin, self.origin.name, pipeline.tick())
        try:
            nodes = parse_nodes(reply, snapshot.time)
        except ValueError as error:
            raise SourceError(str(error)) from None
        if nodes:
            pipeline.tracker.cluster(self.origin.cluster).observe_nodes(nodes, snapshot, is_whole=True)

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).forget_nodes(origin.name)
