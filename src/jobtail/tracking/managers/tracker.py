"""Hands each record and log line to its run, and retires old runs and factories."""

import json
import math

from jobtail.model.limits import MANAGERS
from jobtail.model.managers import (
    FACTORY_SILENT_AFTER,
    FACTORY_SPACE,
    LogSummary,
    Run,
    TrackedFactory,
)
from jobtail.model.policy import StallLimits
from jobtail.model.records import Factory, Manager, TaskExit, Transaction
from jobtail.model.stored import SOURCE_SPACE, Health
from jobtail.model.times import DAY, MINUTE
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.index import Part, RunIndex
from jobtail.tracking.managers.polls import DirectPolls
from jobtail.tracking.managers.presence import Presence, Processes
from jobtail.tracking.managers.status import StatusChanges, record_time
from jobtail.tracking.managers.tasks import TaskTracker
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

POLLING_COLLECTOR = "managers"


class ManagerTracker:
    def __init__(self, cluster: str, work: UnitOfWork, limits: StallLimits) -> None:
        self._cluster, self._work = cluster, work
        events, self._index = ManagerEvents(cluster, work), RunIndex(cluster, work)
        self.runs = self._index.runs
        self.factories = Factories(cluster, work)
        self.presence = Presence(self._index, events, limits)
        self._status = StatusChanges(self._index, events, limits)
        self.processes = Processes(self._index, self._status, self.presence)
        self._tasks = TaskTracker(cluster, work, events)
        self.polls = DirectPolls(cluster, work, self._index, self._status, self.presence)
        self._swept_at: dict[str, int] = {}  # by source

    @property
    def now(self) -> float:
        return self._work.now

    @property
    def limits(self) -> StallLimits:
        return self._status.limits

    @limits.setter
    def limits(self, limits: StallLimits) -> None:
        self._status.limits = self.presence.limits = limits

    def observe(self, manager: Manager, snapshot: Snapshot) -> None:
        if not (manager.is_anonymous or snapshot.origin.scope.holds_manager(manager)):
            return
        key, run = self._index.of_record(manager, snapshot)
        if not manager.is_anonymous:
            snapshot.seen.add(key)
        if run is None:
            run = self._begin(key, "performance" if manager.is_anonymous else "status", manager, snapshot)
        elif restarted := self._status.restart_in_table(key, run, manager, snapshot):
            run = restarted
        elif run.replaced:
            return
        else:
            if run.manager.is_anonymous and not manager.is_anonymous:
                self._status.name(run, manager, snapshot)
                self.runs.put(key, run)
            if not self._status.advance(run, manager, snapshot):
                # A live catalog's managers are judged together, when its listing closes.
                if not (snapshot.origin.live or manager.is_anonymous) and snapshot.exact:
                    self.presence.judge_silence(key, run, snapshot)
                return
        if run:
            self._index.sample(run)
            self.runs.put(key, run)

    def _begin(self, key: str, part: Part, manager: Manager, snapshot: Snapshot) -> Run | None:
        run = self._index.new_run(key, part, manager, record_time(manager, snapshot), snapshot)
        if run is None:
            return None
        # Logs are read sooner than a poll comes, and the poll knows whose manager it is.
        run.awaits_name = manager.is_anonymous and (manager.start_time is None or self._is_polling())
        return run if self._status.begin(run, snapshot) else None

    def _is_polling(self) -> bool:
        sources = self._work.table(SOURCE_SPACE, Health).live.values()
        return any(
            (each.cluster, each.main_collector) == (self._cluster, POLLING_COLLECTOR) for each in sources
        )

    def observe_log(self, line: TaskExit | Transaction, snapshot: Snapshot) -> None:
        if self._tasks.is_forgotten(snapshot):
            return
        key, run = self._run_of_log(line, snapshot)
        if run is None:
            return
        log = run.log = run.log or LogSummary(line.manager_pid, source=snapshot.origin.name, id=run.id)
        if isinstance(line, TaskExit):
            self._tasks.observe_end(run, log, line, snapshot)
        elif line.microseconds < log.microseconds:
            return
        elif line.step == "start":
            log.is_whole = True
        elif line.step == "end":
            log.microseconds = line.microseconds
            self.presence.log_ended(run, snapshot)
        else:
            self._tasks.observe_step(run, log, line, snapshot)
        log.microseconds = max(log.microseconds, line.microseconds)
        if run.manager.is_anonymous:
            run.heard_at = max(run.heard_at, log.time)
        self._index.sample(run)
        if run.replaced:
            self.runs.retire(key, run, snapshot.time)
        else:
            self.runs.put(key, run)
        if isinstance(line, Transaction) and line.step == "start":
            self.polls.join_new_log(snapshot)

    def _run_of_log(self, line: TaskExit | Transaction, snapshot: Snapshot) -> tuple[str, Run | None]:
        """A log that lacks its START line is known by its source and process id, and joins no other part."""
        identity = f"transactions {line.log_start or snapshot.origin.name} {line.manager_pid}"
        key, run = self._index.known(identity)
        if run:
            return key, run
        self.sweep(snapshot)
        system = line.result if isinstance(line, Transaction) and line.step == "start" else None
        manager = Manager.anonymous(system or "work_queue", line.log_start)
        key, run = self._index.join("transactions", identity, manager, snapshot)
        return key, run or self._begin(key, "transactions", manager, snapshot)

    def sweep(self, snapshot: Snapshot) -> None:
        """Retire the runs and factories of which the source has had no news for a day."""
        source = snapshot.origin.name
        if abs(snapshot.time - self._swept_at.get(source, 0)) >= 10 * MINUTE:
            self._swept_at[source] = snapshot.time
            self._retire(source, snapshot.time - DAY, snapshot.seen)

    def forget(self, source: str) -> None:
        self._retire(source, math.inf, set())
        self.polls.forget(source)

    def _retire(self, source: str, heard_before: float, listed: set[str]) -> None:
        for key, run in list(self.runs.live.items()):
            if run.source == source and run.heard_at < heard_before and key not in listed:
                self.runs.retire(key, run, run.heard_at)
        self.factories.forget(source, heard_before)


class Factories:
    """The factories that a catalog lists."""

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
        """The factories that were heard from lately. A catalog goes on listing one that has stopped."""
        entries = self._table.live.values()
        return [
            e.factory for e in entries if now_by_source.get(e.source, 0) - e.heard_at < FACTORY_SILENT_AFTER
        ]

    def forget(self, source: str, heard_before: float) -> None:
        for key, entry in list(self._table.live.items()):
            if entry.source == source and entry.heard_at < heard_before:
                self._table.delete(key)
