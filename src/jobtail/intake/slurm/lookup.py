"""Fills a scratch store for one command, where there is no daemon to ask.

The usual collectors run once, and each is narrowed to the jobs or the time that the caller names.
A query that fails is only noted in `errors`, since the others may still give an answer.
"""

import asyncio
import time
from collections.abc import Collection
from typing import Any, TypeVar

from msgspec import structs

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.node_text import OUTAGE_COLUMNS, Outage, parse_outages
from jobtail.intake.base import Collector, CollectorResult, Tools, UnavailableError
from jobtail.intake.cluster_names import ClusterNameCollector, label_sources
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.accounting import AccountingRound, WindowCollector
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.intake.slurm.queue import QueueCollector
from jobtail.model.attempts import AccountingQuery
from jobtail.model.errors import SourceError
from jobtail.model.node_states import UNAVAILABLE_STATES, summary_state
from jobtail.model.policy import Origin, Scope, StallLimits
from jobtail.model.stored import NodeSpan, TrackedNode, capacity_space
from jobtail.model.times import DAY, LATEST, MINUTE
from jobtail.store import Store
from jobtail.threads import SerialExecutor

C = TypeVar("C", bound=Collector[Any])
_EVERYONE = Scope()


class _AccountingLookup(WindowCollector):
    """Reads some jobs or a period, and then whatever the queue has left open."""

    name = "sacct"
    needs_poll = False  # accounting may answer while the controller is down
    job_ids: Collection[str] = ()
    array_ids: Collection[str] = ()
    period = (0, 0)

    async def ask(self, round_: Gate[AccountingRound]) -> CollectorResult:
        since, until = self.period
        self.longest = 30 * DAY  # it shrinks if that is too much
        while until > since:
            if window := await self.read(round_, (max(since, until - self.longest), until)):
                until = window[0]
        try:
            await self.answer(round_, AccountingQuery(set(self.job_ids), set(self.array_ids)))
            await self.settle(round_)
        except SourceError as error:
            if self.is_absent(error):
                await round_.call(AccountingRound.unanswered, True)
            raise
        return CollectorResult()


class _OutageLookup(Collector[SlurmSettings]):
    """Puts back the nodes' downtime in a period, or their states at an instant. Slurm keeps no others."""

    name = "outages"
    since = until = 0

    async def collect(self) -> CollectorResult:
        now, cluster = int(time.time()), self.origin.cluster
        period = (
            f"start=now-{max(now - self.since, 0) + MINUTE}",
            f"end=now-{max(now - self.until - MINUTE, 0)}",
        )
        query = ("sacctmgr", "-nP", "show", "event", "event=node", f"clusters={cluster}", *period)
        outages = await ask_and_read(self.tools, parse_outages, *query, f"format={OUTAGE_COLUMNS}")
        await self.tools.gate.call(
            self._take_states if self.since == self.until else self._take_downtime, outages
        )
        return CollectorResult()

    def _take_downtime(self, pipeline: Pipeline, outages: list[Outage]) -> None:
        table = pipeline.tracker.work.table(capacity_space(self.origin.cluster), list[NodeSpan])
        spans: dict[str, list[NodeSpan]] = {}
        for then, start, end in sorted(outages, key=lambda outage: outage.start):
            if summary_state(then.state) in UNAVAILABLE_STATES and (present := table.live.get(then.name)):
                up = structs.replace(present[0], since=0, is_down=False)
                own = spans.setdefault(then.name, [up])
                own.append(structs.replace(up, since=max(start, own[-1].since), is_down=True))
                own += [structs.replace(up, since=max(end, own[-1].since))] if end else []
        for name, own in spans.items():
            table.put(name, own)

    def _take_states(self, pipeline: Pipeline, outages: list[Outage]) -> None:
        entries = pipeline.tracker.cluster(self.origin.cluster).nodes.entries
        for then, start, end in outages:
            if start <= self.since < (end or LATEST):
                node = entry.node if (entry := entries.get(then.name)) else then
                node = structs.replace(node, state=then.state, reason=then.reason, reason_by=then.reason_by)
                entries.put(node.name, TrackedNode(node, self.since, self.origin.name, start))


class Lookup:
    """`cluster` is None for this machine's own."""

    def __init__(self, cluster: str | None) -> None:
        self.store = Store.scratch()
        self.errors: dict[str, SourceError | None] = {}  # of the last query of each collector, by its name
        self._pipeline = Pipeline(self.store, StallLimits(), keep_events=False)
        self._gate = Gate(self._pipeline, SerialExecutor("tracking"))
        own = self._settings = SlurmSettings(Origin("slurm", live=True), "squeue", names_cluster=False)
        self._alongside: list[type[Collector[Any]]] = []
        self._run(self._new(ClusterNameCollector))
        # Each try to reach a controller that is down takes ten seconds, so the first poll is spared it.
        self._no_contact = self.errors.pop(ClusterNameCollector.name)
        for labelled in label_sources(self._pipeline, [own], may_wait=False)[0]:
            self._settings = structs.replace(own, origin=labelled.origin)
        if cluster and cluster != self._settings.origin.cluster:
            origin, environment = structs.replace(own.origin, cluster=cluster), (("SLURM_CLUSTERS", cluster),)
            self._settings = structs.replace(own, origin=origin, environment=environment)
            self._no_contact = None

    @property
    def cluster(self) -> str:
        return self._settings.origin.cluster

    def poll_queue(self, users: Collection[str] = (), job_ids: Collection[str] = ()) -> None:
        """A job that an earlier poll listed and this one does not is taken to have left the queue."""
        if self._no_contact:
            self.errors[QueueCollector.name], self._no_contact = self._no_contact, None
            return
        queue = self._new(QueueCollector, Scope(frozenset(users)))
        queue.job_ids, others, self._alongside = job_ids, self._alongside, []
        self._run(queue, *map(self._new, others))

    def collect_with_poll(self, collector: type[Collector[Any]]) -> None:
        """It runs beside the next poll, which mostly waits for Slurm."""
        self._alongside.append(collector)

    def read_jobs(self, job_ids: Collection[str] = (), array_ids: Collection[str] = ()) -> None:
        """What accounting has of these jobs, and of those that have just left the queue.

        Of `array_ids`, only the tasks that the store lacks are read in full.
        """
        accounting = self._new(_AccountingLookup)
        accounting.job_ids, accounting.array_ids = job_ids, array_ids
        self._run(accounting)

    def read_ends(self, since: int, until: int, scope: Scope, **options: str) -> None:
        """The jobs that ended in a period. `options` are sacct's, such as name or state."""
        accounting = self._new(_AccountingLookup, scope)
        accounting.period, accounting.sacct.window_options = (since, until), options
        self._run(accounting)

    def read_outages(self, since: int, until: int) -> None:
        outages = self._new(_OutageLookup)
        outages.since, outages.until = since, until
        self._run(outages)

    def collect(self, collector: type[Collector[Any]], scope: Scope = _EVERYONE) -> None:
        """For one that asks the controller."""
        if not self.errors.get(QueueCollector.name):
            self._run(self._new(collector, scope))

    def _new(self, collector: type[C], scope: Scope = _EVERYONE) -> C:
        settings = structs.replace(self._settings, origin=structs.replace(self._settings.origin, scope=scope))
        tools = Tools(collector.name, settings, self._gate, Watcher(), lambda *_: None, _ignore)
        return collector(settings, tools)

    def _run(self, *collectors: Collector[Any]) -> None:
        async def together() -> None:
            await asyncio.gather(*map(self._collect, collectors))

        asyncio.run(together())
        self._pipeline.commit()  # the tracking thread is idle

    async def _collect(self, collector: Collector[Any]) -> None:
        self.errors[collector.name] = None
        try:
            await collector.collect()
        except SourceError as error:
            self.errors[collector.name] = error
            if isinstance(collector, _AccountingLookup) and isinstance(error, UnavailableError):
                self._settings = structs.replace(self._settings, accounting=False)
        finally:
            collector.close()
            collector.tools.thread.shutdown()


async def _ignore(_: str) -> None:
    pass
