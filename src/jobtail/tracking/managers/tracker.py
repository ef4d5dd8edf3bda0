"""Hands each record and log line to its run, and lets go of old runs."""

import math

from msgspec import structs

from jobtail.model.limits import CATEGORIES_PER_MANAGER
from jobtail.model.managers import Listener, LogSummary, Poll, Run, SafeReply
from jobtail.model.policy import StallLimits
from jobtail.model.records import Factory, Manager, TaskExit, Transaction
from jobtail.model.stored import Health
from jobtail.model.times import DAY, MINUTE
from jobtail.tracking.managers import polls
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.factories import Factories
from jobtail.tracking.managers.history import Histories
from jobtail.tracking.managers.index import Part, RunIndex, is_fresh
from jobtail.tracking.managers.presence import Presence
from jobtail.tracking.managers.processes import Processes
from jobtail.tracking.managers.status import StatusChanges, record_time
from jobtail.tracking.managers.tasks import Tasks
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
        self._tasks = Tasks(cluster, work, events)
        self._histories = Histories(cluster, work)
        self._polled = work.table(f"manager_poll/{cluster}", tuple[str, str])  # by source: address, run's key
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
            self._histories.sample(run)
            self.runs.put(key, run)

    def _begin(self, key: str, part: Part, manager: Manager, snapshot: Snapshot) -> Run | None:
        run = self._index.new_run(key, part, manager, record_time(manager, snapshot), snapshot)
        if run is None:
            return None
        # Logs are read sooner than a poll comes, and the poll knows whose manager it is.
        run.awaits_name = manager.is_anonymous and (manager.start_time is None or self._is_polling())
        return run if self._status.begin(run, snapshot) else None

    def _is_polling(self) -> bool:
        sources = self._work.table("source", Health).live.values()
        return any(
            (each.cluster, each.main_collector) == (self._cluster, POLLING_COLLECTOR) for each in sources
        )

    def observe_poll(
        self, reply: SafeReply, system: str, listener: Listener, snapshot: Snapshot
    ) -> str | None:
        """Gives the manager's version, if a catalog lists this very run."""
        owners = snapshot.origin.scope.owners
        if owners and listener.owner and listener.owner not in owners:
            return None
        key, run = self._last_polled((listener.host, listener.port), snapshot)
        if run and run.poll and polls.is_same_run(run.poll, reply, listener, run.refusals > 0):
            polls.add_reply(run.poll, reply, listener)
        else:
            key, run = self._begin_polling(reply, system, listener, snapshot)
        if run is None or run.poll is None:
            return None
        self._join_logs(key, run, snapshot)
        run.manager.categories = tuple(reply.categories[:CATEGORIES_PER_MANAGER])
        self._status.advance_by_poll(run, snapshot)
        run.poll.is_listed |= bool(run.lister and is_fresh(run.manager, snapshot.time))
        self._histories.sample(run)
        self.runs.put(key, run)
        snapshot.seen.add(key)
        return run.manager.version if run.poll.is_listed else None

    def _begin_polling(
        self, reply: SafeReply, system: str, listener: Listener, snapshot: Snapshot
    ) -> tuple[str, Run | None]:
        """The first safe reply of a run, which a catalog or a log may already have told of."""
        previous_key, previous = self._last_polled((listener.host, listener.port), snapshot)
        poll = Poll(system, listener, reply.asked_at)
        poll.started_after = int(previous.poll.time) if previous and previous.poll else 0
        polls.add_reply(poll, reply, listener)
        key, run = self._index.listed_as(poll) or ("", None)
        if previous and previous is not run:
            previous.replaced = True
            self.runs.retire(previous_key, previous, snapshot.time)
        if run:
            if run is previous and not run.lister and "performance" not in run.joined:
                # It had the full query until now. Nothing will renew its other figures, so they go.
                counters = {name: n for name, n in run.manager.figures.items() if name in polls.COUNTERS}
                poll.figures |= counters
                run.manager.figures, run.manager.own_clock = counters, None
            run.poll = poll
            return key, run

        manager = Manager.anonymous(system, None)
        manager.host, manager.port, manager.owner = listener.host, listener.port, listener.owner
        manager.figures = dict(poll.figures)
        key = f"poll {listener.host}:{listener.port} {reply.asked_at}"
        if run := self._index.new_run(key, "poll", manager, snapshot.time, snapshot):
            run.poll = poll
            logged = self._join_logs(key, run, snapshot)
            if logged:
                run.id, run.first_seen = logged.id, logged.first_seen
            if logged is None or logged.awaits_name:
                self._status.begin_polled(run, previous, snapshot)
        return key, run

    def _join_logs(self, key: str, run: Run, snapshot: Snapshot) -> Run | None:
        """Fold into a polled run the one that was known only from its logs, and give that one."""
        found = self._index.logged_as(run.poll) if run.poll and not run.log else None
        if not found:
            return None
        logged_key, logged = found
        self._index.redirect(logged_key, key, snapshot)
        run.manager = structs.replace(
            run.manager,
            owner=run.manager.owner or logged.manager.owner,
            start_time=logged.manager.start_time,
            start_microseconds=logged.manager.start_microseconds,
            own_clock=logged.manager.own_clock,
            figures=logged.manager.figures | run.manager.figures,
        )
        run.log, run.process_table, run.joined = logged.log, logged.process_table, run.joined | logged.joined
        run.timers = logged.timers | {
            reason: timer for reason, timer in run.timers.items() if timer.announced
        }
        for kind, peak in logged.peaks.items():
            run.peaks[kind] = max(peak, run.peaks.get(kind, 0))
        self.runs.put(key, run)
        return logged

    def _last_polled(self, address: tuple[str, int], snapshot: Snapshot) -> tuple[str, Run | None]:
        """The key of the run that last answered this source at this address, and the run if it is live."""
        answered_at, key = self._polled.live.get(snapshot.origin.name, ("", ""))
        return (key, self.runs.live.get(key)) if answered_at == _spelt(address) else ("", None)

    def observe_factory(self, factory: Factory, snapshot: Snapshot) -> None:
        self.factories.observe(factory, snapshot)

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
        self._histories.sample(run)
        if run.replaced:
            self.runs.retire(key, run, snapshot.time)
        else:
            self.runs.put(key, run)
        if isinstance(line, Transaction) and line.step == "start":
            for polled_key, polled in list(self.runs.live.items()):
                self._join_logs(polled_key, polled, snapshot)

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

    def close_catalog(self, snapshot: Snapshot, is_whole: bool = True) -> bool:
        """End a listing of every manager. True if the catalog itself seems to have stopped hearing."""
        return self.presence.close_catalog(snapshot, is_whole)

    def close_direct_poll(self, address: tuple[str, int], snapshot: Snapshot) -> None:
        for key in snapshot.seen:
            if self._polled.live.get(snapshot.origin.name) != (_spelt(address), key):
                self._polled.put(snapshot.origin.name, (_spelt(address), key))
            if (run := self.runs.live.get(key)) and run.refusals:
                run.refusals = 0
                self.runs.put(key, run)

    def port_closed(self, address: tuple[str, int], snapshot: Snapshot) -> bool:
        """False if no manager has answered at this address, which may then be a wrong one."""
        key, run = self._last_polled(address, snapshot)
        if not key:
            return False
        if run:
            self.presence.port_closed(key, run, snapshot)
        self.sweep(snapshot)
        return True

    def sweep(self, snapshot: Snapshot) -> None:
        """Let go of what the source has had no news of for a day."""
        source = snapshot.origin.name
        if abs(snapshot.time - self._swept_at.get(source, 0)) >= 10 * MINUTE:
            self._swept_at[source] = snapshot.time
            self._let_go(source, snapshot.time - DAY, snapshot.seen)

    def forget(self, source: str) -> None:
        self._let_go(source, math.inf, set())
        if source in self._polled.live:
            self._polled.delete(source)

    def _let_go(self, source: str, heard_before: float, listed: set[str]) -> None:
        for key, run in list(self.runs.live.items()):
            if run.source == source and run.heard_at < heard_before and key not in listed:
                self.runs.retire(key, run, run.heard_at)
        self.factories.forget(source, heard_before)


def _spelt(address: tuple[str, int]) -> str:
    return f"{address[0]}:{address[1]}"
