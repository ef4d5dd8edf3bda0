"""Reads what running jobs use from the site's Prometheus, in at most six queries a round."""

import math
from collections import defaultdict
from typing import TypeVar

from msgspec import Struct

from jobtail.config import SlurmSettings
from jobtail.formats.prometheus import parse_vector
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult
from jobtail.intake.cluster_names import slurm_name
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm import exporters
from jobtail.intake.slurm.exporters import EXPORTERS, Exporter
from jobtail.model.errors import SourceError
from jobtail.model.job_use import GpuUse, Reading
from jobtail.model.policy import Origin, StallLimits
from jobtail.model.text import quoted
from jobtail.model.times import MINUTE
from jobtail.tracking.jobs.use import Coverage, Round
from jobtail.tracking.tracker import Tracker

Labels = TypeVar("Labels")

_OVERLAP = 1.2  # so that a late round leaves no time unseen
_TWO_SCRAPES = 2 * MINUTE  # at Prometheus's default; a rate needs two
_SHORTEST_WINDOW = 5


class _OfJob(Struct, gc=False):
    jobid: str = ""
    instance: str = ""


class _OfGpu(Struct, frozen=True, gc=False):
    """Each exporter has its own labels for a GPU's host, its number there, and its identity."""

    jobid: str = ""
    Hostname: str = ""
    hostname: str = ""
    instance: str = ""
    gpu: str = ""
    index: str = ""
    minor_number: str = ""
    UUID: str = ""
    uuid: str = ""
    gpuuuid: str = ""
    GPU_I_ID: str = ""
    gpuiid: str = ""

    def using(self, use: float, memory: float | None) -> GpuUse:
        host = self.Hostname or self.hostname or self.instance.rsplit(":", 1)[0]
        index = (self.gpu or self.index or self.minor_number, self.GPU_I_ID or self.gpuiid)
        return GpuUse(host, ".".join(filter(None, index)), use, None if memory is None else int(memory))


class UsageCollector(Collector[SlurmSettings]):
    name = "usage"
    kinds = SLURM_KINDS
    without_it = "only Slurm's own figures can show an idle job"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        pace = settings.usage_interval or max(limits.idle_interval(), settings.interval)
        return pace if settings.usage else None

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).use.forget("usage")

    async def collect(self) -> CollectorResult:
        limits, cluster = await self.tools.gate.call(
            lambda pipeline: (pipeline.tracker.limits, slurm_name(pipeline, self.origin))
        )
        interval, limit = self.interval(self.settings, limits) or 0, limits.shortest_idle()
        recent = window = math.ceil(max(_OVERLAP * interval, min(_TWO_SCRAPES, limit / 2), _SHORTEST_WINDOW))
        if self.tools.follows_gap:  # a timer outlasts a short gap, so work that was done in it must be seen
            window = max(recent, math.ceil(min(limit, recent + limit / 2)))
        own = dict(self.settings.usage_queries)
        found, others = await self._find_exporters(cluster)
        names = [exporter.name for exporter, _ in found] + ["usage_queries"] * bool(own)
        if others:
            doubt = (
                f"Prometheus has jobs of the cluster {quoted(min(others.values()))}, not {quoted(cluster)}; "
                f"if they are one, add usage_labels = {{ {exporters.matchers(others)} }}"
            )
            if not names:
                raise SourceError(doubt)
            self.caution = doubt
        queries = exporters.queries(found, own, recent, window)
        taken = Round(await self._read(queries), interval, recent, window, "gpu" in queries)
        coverage = await self.tools.gate.call(self._apply, taken)
        if coverage.overdue and not coverage.measured:
            where = (
                f"in {', '.join(names)}" if names else "from dcgm-exporter, Princeton's exporters or CEEMS"
            )
            raise SourceError(f"Prometheus has no series of any running job {where}")
        self._report(names, coverage)
        return CollectorResult()

    def _report(self, names: list[str], coverage: Coverage) -> None:
        self.summary = (
            f"usage: found {', '.join(names) or 'no exporter'}, with data for {coverage.measured:,} of "
            f"{coverage.running:,} running jobs, and for the GPUs of {coverage.gpus_measured:,} of "
            f"{coverage.with_gpus:,}"
        )
        if coverage.ambiguous:
            self.caution = (
                f"usage: {coverage.ambiguous:,} of the jobs have more series than nodes or GPUs; if "
                "Prometheus holds several clusters, choose this one with usage_labels"
            )

    async def _find_exporters(
        self, cluster: str
    ) -> tuple[list[tuple[Exporter, dict[str, str]]], dict[str, str]]:
        """Each with the labels that select this cluster; and the labels of another cluster, if any."""
        chosen = dict(self.settings.usage_labels)
        seen = await self._ask("exporters", exporters.discovery_query(chosen), dict[str, str])
        found: list[tuple[Exporter, dict[str, str]]] = []
        others: list[tuple[str, str]] = []
        for position, exporter in enumerate(EXPORTERS):
            clusters = [
                {label: labels[label] for label in exporters.CLUSTER_LABELS if label in labels}
                for labels, _ in seen
                if labels.get("exporter") == str(position)
            ]
            if not clusters:
                continue
            if (ours := chosen or exporters.own_labels(clusters, cluster)) is None:
                others += (pair for labels in clusters for pair in labels.items())
            else:
                found.append((exporter, ours))
        return found, dict(sorted(others)[:1])

    async def _read(self, queries: dict[str, str]) -> dict[str, Reading]:
        readings: defaultdict[str, Reading] = defaultdict(Reading)
        for job, busy in await self._ask("cpu", queries.get("cpu"), _OfJob):
            reading = readings[job.jobid]
            reading.cpus += busy
            reading.nodes = (reading.nodes or 0) + 1 if job.instance else None
        for job, amount in await self._ask("memory", queries.get("memory"), _OfJob):
            readings[job.jobid].memory_bytes = int(amount)
        memory = dict(await self._ask("gpu_memory", queries.get("gpu_memory"), _OfGpu))
        for gpu, use in await self._ask("gpu", queries.get("gpu"), _OfGpu):
            readings[gpu.jobid].gpus += (gpu.using(min(use, 1), memory.get(gpu)),)
        for job, mean in await self._ask("gpu_mean", queries.get("gpu_mean"), _OfJob):
            readings[job.jobid].gpu_mean = min(mean, 1)
        return readings

    async def _ask(self, name: str, query: str | None, labels: type[Labels]) -> list[tuple[Labels, float]]:
        if query is None:
            return []
        url = (self.settings.usage or "").rstrip("/") + "/api/v1/query"
        try:
            headers = await self.tools.thread.run(
                lambda: {one.name: one.read() for one in self.settings.usage_headers}
            )
            # With these statuses, the reply says what is wrong.
            reply = await self.tools.download("Prometheus", url, {"query": query}, headers, (400, 422))
            return await self.tools.thread.run(parse_vector, reply, labels)
        except (SourceError, ValueError) as error:
            raise SourceError(f"usage query for {name}: {error}") from None

    def _apply(self, pipeline: Pipeline, taken: Round) -> Coverage:
        if pipeline.tracker.health.of(self.origin).failures:  # a job may have been suspended, or requeued
            return Coverage()
        snapshot = pipeline.snapshot(self.origin)
        return pipeline.tracker.cluster(self.origin.cluster).use.take_round(taken, snapshot)
