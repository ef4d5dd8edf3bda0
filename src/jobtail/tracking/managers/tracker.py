"""Follows the managers of one cluster. One run is one start of one manager; counters never cross runs."""

import json

from msgspec import Struct

from jobtail.model.events import ManagerEvent
from jobtail.model.limits import MANAGERS
from jobtail.model.metrics import OVERFLOW
from jobtail.model.policy import StallLimits
from jobtail.model.records import Factory, Manager, TaskExit
from jobtail.model.records.managers import Transaction
from jobtail.model.times import DAY, MINUTE, iso
from jobtail.tracking.managers import stalls
from jobtail.tracking.managers.run import Run
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.task_exits import TaskExitTracker
from jobtail.tracking.unit_of_work import UnitOfWork

_COUNTED = {
    "workers_joined": ("workers_joined",),
    "workers_left": ("workers_released", "workers_idled_out", "workers_fast_aborted"),
    "workers_lost": ("workers_lost",),
    "tasks_failed": ("tasks_failed",),
    "tasks_cancelled": ("tasks_cancelled",),
    "tasks_exhausted": ("tasks_exhausted_attempts",),
}
_MISSES_BEFORE_GONE = 2
_FACTORY_SILENT_AFTER = 5 * MINUTE


class TrackedFactory(Struct, array_like=True):
    factory: Factory
    source: str
    heard_at: int


def _identity(manager: Manager) -> str:
    """What catalog records and direct replies have in common."""
    return json.dumps([manager.port, manager.start_time, manager.owner, manager.project])


def _are_apart(one: Manager, other: Manager) -> bool:
    """A catalog's address and a configured host name cannot be compared, so those are not apart."""
    if one.address or other.address:
        return bool(one.address and other.address and one.address != other.address)
    return bool(one.host and other.host and one.host != other.host)


def _counters(manager: Manager) -> dict[str, int]:
    figures = manager.figures
    return {
        kind: int(sum(figures[name] for name in names))
        for kind, names in _COUNTED.items()
        if all(name in figures for name in names)
    }


class ManagerTracker:
    def __init__(self, cluster: str, work: UnitOfWork, limits: StallLimits) -> None:
        self._cluster, self._work = cluster, work
        self.limits = limits
        self.runs = work.table(f"manager/{cluster}", Run)
        self.factories = work.table(f"factory/{cluster}", TrackedFactory)
        self._refilling_until: dict[str, int] = {}
        self._swept_at: dict[str, int] = {}  # by source
        self._task_exits = TaskExitTracker(cluster, work)

    def observe_log(self, line: TaskExit | Transaction, snapshot: Snapshot) -> None:
        if isinstance(line, TaskExit):
            self._task_exits.observe(line, snapshot)

    def observe(self, manager: Manager, snapshot: Snapshot) -> None:
        if not snapshot.origin.scope.holds_manager(manager):
            return
        key = _identity(manager)
        run = self.runs.get(key)
        if run and _are_apart(run.manager, manager):
            key += f" {manager.address or manager.host}"  # a twin, started in the same second on another host
            run = self.runs.get(key)
        record_time = max(int(manager.own_clock or 0), manager.last_heard_time or 0) or snapshot.time
        if snapshot.origin.live:
            record_time = min(record_time, snapshot.time + DAY)  # anyone can write any time to a catalog
        snapshot.seen.add(key)
        if run and manager.start_time is None and record_time >= run.record_time:
            # The plain table has no start time, so only a falling count shows a restart.
            done, done_before = (m.figures.get("tasks_done", 0) for m in (manager, run.manager))
            if done < done_before:
                run = Run(manager, snapshot.origin.name, record_time, snapshot.time)
                self._emit("manager_restarted", run, snapshot)
                self.runs.put(key, run)
                return
        if run is None:
            self._begin(
                key,
                Run(manager, snapshot.origin.name, record_time, snapshot.time, _counters(manager)),
                snapshot,
            )
        elif not run.replaced:
            self._continue(key, run, manager, record_time, snapshot)

    def _begin(self, key: str, run: Run, snapshot: Snapshot) -> None:
        manager = run.manager
        if not snapshot.origin.live and run.record_time <= self.runs.horizon:
            return
        if len(self.runs.live) >= MANAGERS:
            self._work.counters.add(OVERFLOW, (self._cluster, "jobtail_manager_info"))
            return
        restarted, run.first_seen = False, snapshot.time
        for old_key, old in list(self.runs.live.items()):
            was = old.manager
            if (was.owner, was.project) != (manager.owner, manager.project):
                continue
            if was.start_time is None or manager.start_time is None or _are_apart(was, manager):
                continue
            if was.port == manager.port and was.start_time > manager.start_time:
                return  # an old page, of a run that has since been replaced
            if was.port == manager.port or (old.status != "active" and not restarted):
                restarted = old.replaced = True
                self.runs.retire(old_key, old, snapshot.time)
        self._emit("manager_restarted" if restarted else "manager_started", run, snapshot, manager.start_time)
        self._review(run, manager.figures, snapshot)
        self.runs.put(key, run)

    def _continue(self, key: str, run: Run, manager: Manager, record_time: int, snapshot: Snapshot) -> None:
        old = run.manager
        if manager.own_clock and old.own_clock:
            advance = manager.own_clock - old.own_clock
        else:
            advance = record_time - run.record_time
        heard_again = (manager.last_heard_time or 0) > (old.last_heard_time or record_time)
        if advance < 0 or (advance == 0 and not heard_again and manager.figures == old.figures):
            run.manager.categories = old.categories or manager.categories
            self._judge_silence(key, run, snapshot)
            return
        if old.address and not manager.address:
            manager.host, manager.address = old.host, old.address
        unfinished_before = run.unfinished
        run.manager, run.source = manager, snapshot.origin.name
        run.record_time = max(record_time, run.record_time)
        if advance > 0 or heard_again:
            run.heard_at = snapshot.time
            if run.status != "active":
                run.status = "active"
                self._emit("manager_resumed", run, snapshot)
        released = manager.figures.get("workers_released", 0) > old.figures.get("workers_released", 2**63)
        run.released_all = released and manager.figures.get("workers_connected") == 0
        for kind, total in _counters(manager).items():
            # A counter that first appears in mid-run, after lean records, is only a baseline.
            if (rise := total - run.peaks.setdefault(kind, total)) > 0:
                run.peaks[kind] = total
                self._emit(kind, run, snapshot).count = rise
        if unfinished_before and run.unfinished == 0:
            self._emit("queue_drained", run, snapshot)
        self._review(run, old.figures, snapshot)
        self.runs.put(key, run)

    def _review(self, run: Run, previous: stalls.Figures, snapshot: Snapshot) -> None:
        for stalled, reason, timer in stalls.review(run, previous, self.limits):
            event = self._emit("manager_stalled" if stalled else "manager_recovered", run, snapshot)
            event.reason, event.since = reason, iso(timer.since)
            if stalled and reason == "not_dispatching" and run.manager.figures.get("workers_able") == 0:
                event.hint = "tasks too big"

    def _judge_silence(self, key: str, run: Run, snapshot: Snapshot) -> None:
        """A live catalog's managers are judged together, when its listing closes."""
        if not snapshot.origin.live and snapshot.exact:
            self._fall_silent(key, run, snapshot)

    def _is_overdue(self, run: Run, now: int, share: float = 1) -> bool:
        limit = self.limits.manager_silent
        return run.status == "active" and limit is not None and now - run.heard_at >= limit * share

    def _fall_silent(self, key: str, run: Run, snapshot: Snapshot) -> None:
        if self._is_overdue(run, snapshot.time):
            run.status = "exited" if run.released_all else "silent"
            event = self._emit(
                f"manager_{run.status}", run, snapshot, run.record_time if run.released_all else snapshot.time
            )
            event.since, event.tasks_left = iso(run.record_time), run.unfinished
            self.runs.put(key, run)

    def close_catalog(self, snapshot: Snapshot, is_whole: bool = True) -> bool:
        """End a listing of every manager. True if the catalog itself seems to have stopped hearing."""
        listed = {key: run for key in sorted(snapshot.seen) if (run := self.runs.live.get(key))}
        for key, run in listed.items():
            if run.lister != snapshot.lister or run.misses:
                run.lister, run.misses = snapshot.lister, 0
                self.runs.put(key, run)
        refilling = snapshot.time < self._refilling_until.get(snapshot.lister, 0)
        if is_whole and not refilling:
            self._count_misses(snapshot)
        awake = [run for run in listed.values() if run.status == "active" and not run.released_all]
        # Their last updates were up to a minute apart, so they do not all cross the limit at once.
        frozen = (
            snapshot.origin.live
            and len(awake) > 1
            and any(self._is_overdue(run, snapshot.time) for run in awake)
            and all(self._is_overdue(run, snapshot.time, 0.6) for run in awake)
        )
        for key, run in listed.items():
            if run.released_all or not (frozen or refilling):
                self._fall_silent(key, run, snapshot)
        if frozen:
            self._allow_refill(snapshot.lister, snapshot.time)
        return frozen

    def _allow_refill(self, lister: str, now: int) -> None:
        """A catalog that has just come back is behind until each manager's next update."""
        self._refilling_until[lister] = now + int((self.limits.manager_silent or 5 * MINUTE) / 2)

    def _count_misses(self, snapshot: Snapshot) -> None:
        for key, run in list(self.runs.live.items()):
            if run.lister == snapshot.lister and key not in snapshot.seen and snapshot.time >= run.heard_at:
                run.misses += 1
                if run.misses >= _MISSES_BEFORE_GONE:
                    run.status, run.lister = "gone", None
                    self._emit("manager_gone", run, snapshot, snapshot.time).tasks_left = run.unfinished
                self.runs.put(key, run)

    def observe_factory(self, factory: Factory, snapshot: Snapshot) -> None:
        key = json.dumps([factory.host, factory.pid, factory.owner])
        entry = self.factories.live.get(key)
        is_new = entry is None or (factory.captured_at or 0) > (entry.factory.captured_at or 0)
        if (
            is_new
            and snapshot.origin.scope.holds_manager(factory)
            and (entry or len(self.factories.live) < MANAGERS)
        ):
            self.factories.put(key, TrackedFactory(factory, snapshot.origin.name, snapshot.time))

    def working_factories(self, now_by_source: dict[str, int]) -> list[Factory]:
        """A factory's record stays listed after it has stopped."""
        entries = self.factories.live.values()
        return [
            e.factory for e in entries if now_by_source.get(e.source, 0) - e.heard_at < _FACTORY_SILENT_AFTER
        ]

    def postpone(self, source: str, seconds: int, now: int, was_outage: bool) -> None:
        """Stop the timers for the time in which the source could not be seen."""
        if was_outage:
            self._allow_refill(source, now)
        for key, run in self.runs.live.items():
            if run.source == source:
                run.heard_at += seconds
                for timer in run.timers.values():
                    timer.since += 0 if timer.announced else max(seconds, 0)
                self.runs.put(key, run)

    def sweep(self, snapshot: Snapshot) -> None:
        """Let go of what the source has had no news of for a day."""
        if abs(snapshot.time - self._swept_at.get(snapshot.origin.name, 0)) < 10 * MINUTE:
            return
        self._swept_at[snapshot.origin.name] = snapshot.time
        for key, run in list(self.runs.live.items()):
            if (
                run.source == snapshot.origin.name
                and snapshot.time - run.heard_at > DAY
                and key not in snapshot.seen
            ):
                self.runs.retire(key, run, run.heard_at)
        for key, entry in list(self.factories.live.items()):
            if entry.source == snapshot.origin.name and snapshot.time - entry.heard_at > DAY:
                self.factories.delete(key)

    def forget(self, source: str) -> None:
        for key, run in list(self.runs.live.items()):
            if run.source == source:
                self.runs.retire(key, run, run.heard_at)
        for key in [key for key, entry in self.factories.live.items() if entry.source == source]:
            self.factories.delete(key)

    def _emit(self, kind: str, run: Run, snapshot: Snapshot, time: int | None = None) -> ManagerEvent:
        manager = run.manager
        waiting, running, workers = (
            None if (amount := manager.figures.get(name)) is None else int(amount)
            for name in ("tasks_waiting", "tasks_running", "workers_connected")
        )
        when = min(time or run.record_time, snapshot.time + MINUTE)
        origin = (kind, snapshot.origin.name, self._cluster, 1, iso(when), iso(snapshot.time))
        event = ManagerEvent(
            0, *origin, manager.project, manager.owner, manager.host, manager.port, waiting, running, workers
        )
        self._work.emit(event)
        return event
