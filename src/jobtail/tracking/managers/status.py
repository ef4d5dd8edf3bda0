"""Compares each status record, safe reply or row of a performance log with what the run had before."""

from msgspec import structs

from jobtail.model.managers import Poll, Run, run_id
from jobtail.model.policy import StallLimits
from jobtail.model.records import Manager
from jobtail.model.times import DAY, MINUTE, iso
from jobtail.tracking.managers import stalls
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.index import RunIndex, are_apart
from jobtail.tracking.snapshot import Snapshot

# For each kind of event, the counters whose rise it reports.
_EVENT_COUNTERS = {
    "workers_joined": ("workers_joined",),
    "workers_left": ("workers_released", "workers_idled_out", "workers_fast_aborted"),
    "workers_lost": ("workers_lost",),
    "tasks_failed": ("tasks_failed",),
    "tasks_cancelled": ("tasks_cancelled",),
    "tasks_exhausted": ("tasks_exhausted_attempts",),
}
# The counters that safe replies add up to.
POLLED_COUNTERS = (
    "tasks_done",
    "tasks_failed",
    "tasks_dispatched",
    "workers_joined",
    "workers_removed",
    "workers_lost",
)


def record_time(manager: Manager, snapshot: Snapshot) -> int:
    time = max(int(manager.own_clock or 0), manager.last_heard_time or 0) or snapshot.time
    return min(time, snapshot.time + DAY) if snapshot.origin.live else time  # anyone can write to a catalog


def _counters(manager: Manager) -> dict[str, int]:
    figures = manager.figures
    totals = {
        kind: int(sum(figures[name] for name in names))
        for kind, names in _EVENT_COUNTERS.items()
        if all(name in figures for name in names)
    }
    if "workers_removed" in figures and "workers_lost" in figures:  # the safe queries give only these
        totals.setdefault("workers_left", int(figures["workers_removed"] - figures["workers_lost"]))
    return totals


def _has_own_counters(manager: Manager) -> bool:
    """False for a lean record, and where the counters have only been added up from safe replies."""
    return "workers_released" in manager.figures


def _merged_figures(manager: Manager, poll: Poll) -> dict[str, int | float]:
    """A record's figures, with the poll's in their place if the poll is the newer."""
    figures = manager.figures
    is_newer = poll.time > (manager.own_clock or manager.last_heard_time or 0)
    counters = {
        name: max(poll.figures[name], figures.get(name, 0))
        for name in POLLED_COUNTERS
        if name in poll.figures
    }
    return (figures | poll.figures if is_newer else poll.figures | figures) | counters


def _timer_states(run: Run) -> list[tuple[str, int, bool]]:
    return [(reason, timer.since, timer.announced) for reason, timer in run.timers.items()]


class StatusChanges:
    def __init__(self, index: RunIndex, events: ManagerEvents, limits: StallLimits) -> None:
        self._runs, self._events, self.limits = index.runs, events, limits

    def begin(self, run: Run, snapshot: Snapshot) -> bool:
        """False for an old page, of a run that has since been replaced."""
        if not self._announce(run, snapshot, is_announced=run.awaits_name):
            return False
        run.peaks = _counters(run.manager)
        self._review(run, run.manager.figures, snapshot)
        return True

    def begin_polled(self, run: Run, previous: Run | None, snapshot: Snapshot) -> None:
        """`previous` is the run that last answered at its address."""
        is_restart = previous is not None and run.manager.owner in (None, previous.manager.owner)
        kind = "manager_restarted" if is_restart else "manager_started"
        self._events.manager(kind, run, snapshot, run.manager.start_time)
        run.peaks = _counters(run.manager)

    def name(self, run: Run, manager: Manager, snapshot: Snapshot) -> None:
        """The first status record of a run that was known only from its logs."""
        run.manager = structs.replace(manager, figures=run.manager.figures, own_clock=run.manager.own_clock)
        self._announce(run, snapshot, is_announced=not run.awaits_name)
        run.awaits_name = False

    def _announce(self, run: Run, snapshot: Snapshot, is_announced: bool) -> bool:
        """Retire the runs that this one replaces, and announce its start. False if it is the older one."""
        manager, restarted = run.manager, False
        for key, old in () if manager.is_anonymous else list(self._runs.live.items()):
            was = old.manager
            if old is run or was.is_anonymous or (was.owner, was.project) != (manager.owner, manager.project):
                continue
            if was.start_time is None or manager.start_time is None or are_apart(was, manager):
                continue
            if was.port == manager.port and was.start_time > manager.start_time:
                return False
            if was.port == manager.port or (old.status != "active" and not restarted):
                restarted = old.replaced = True
                self._runs.retire(key, old, snapshot.time)
        if not is_announced:
            kind = "manager_restarted" if restarted else "manager_started"
            self._events.manager(kind, run, snapshot, manager.start_time)
        return True

    def restart_in_table(self, key: str, run: Run, manager: Manager, snapshot: Snapshot) -> Run | None:
        """The plain table has no start time, so only a falling count shows that a new run has begun."""
        time = record_time(manager, snapshot)
        done, done_before = (each.figures.get("tasks_done", 0) for each in (manager, run.manager))
        if manager.start_time is not None or time < run.record_time or done >= done_before:
            return None
        new = Run(
            manager, snapshot.origin.name, time, snapshot.time, first_seen=time, id=run_id(f"{key} {time}")
        )
        self._events.manager("manager_restarted", new, snapshot)
        return new

    def advance(self, run: Run, manager: Manager, snapshot: Snapshot) -> bool:
        """False if the record is no newer than the last."""
        old, time = run.manager, record_time(manager, snapshot)
        if manager.is_anonymous:
            manager = structs.replace(old, figures=old.figures | manager.figures, own_clock=manager.own_clock)
        if manager.own_clock and old.own_clock:
            later_by = manager.own_clock - old.own_clock
        else:
            later_by = time - ((old.last_heard_time or 0) if run.poll else run.record_time)
        if run.poll:
            manager.figures = _merged_figures(manager, run.poll)
        heard_again = (manager.last_heard_time or 0) > (old.last_heard_time or time)
        if later_by < 0 or (later_by == 0 and not heard_again and manager.figures == old.figures):
            old.categories = old.categories or manager.categories
            return False
        if old.address and not manager.address:
            manager.host, manager.address = old.host, old.address
        run.manager, run.source = manager, snapshot.origin.name
        run.record_time = max(time, run.record_time)
        if later_by > 0 or heard_again:
            self._hear(run, time, snapshot)
        self._compare(run, old, snapshot)
        return True

    def advance_by_poll(self, run: Run, snapshot: Snapshot) -> None:
        """Announce what has changed, after a new safe reply has been added to `run.poll`."""
        assert run.poll
        old = run.manager
        figures = _merged_figures(old, run.poll)
        if "workers_connected" not in run.poll.figures and not _has_own_counters(old):
            figures = dict(run.poll.figures)  # the workers could not be listed, so they are unknown
        run.manager = structs.replace(old, figures=figures)
        run.source, run.record_time = snapshot.origin.name, snapshot.time
        self._hear(run, snapshot.time, snapshot)
        self._compare(run, old, snapshot)

    def _hear(self, run: Run, time: int, snapshot: Snapshot) -> None:
        # A manager sends one last record as it exits, and that can arrive after the news of its end.
        if time > (run.ended_at or 0) + MINUTE:
            run.heard_at, run.ended_at = snapshot.time, None
            if run.status != "active":
                run.status, run.has_exited, run.end_is_unseen = "active", False, False
                self._events.manager("manager_resumed", run, snapshot)

    def _compare(self, run: Run, old: Manager, snapshot: Snapshot) -> None:
        figures = run.manager.figures
        released = figures.get("workers_released", 0) > old.figures.get("workers_released", 2**63)
        # The performance log shows the release before the last record does.
        released |= run.released_all and "performance" in run.joined
        run.released_all = released and figures.get("workers_connected") == 0
        if run.poll and _has_own_counters(run.manager) and not _has_own_counters(old):
            run.peaks |= _counters(run.manager)  # they include what happened before the first poll
        for kind, total in _counters(run.manager).items():
            # A counter that first appears in mid-run, after lean records, is only a baseline.
            if (rise := total - run.peaks.setdefault(kind, total)) > 0:
                run.peaks[kind] = total
                self._events.manager(kind, run, snapshot).count = rise
        if old.unfinished and run.manager.unfinished == 0:
            self._events.manager("queue_drained", run, snapshot)
        self._review(run, old.figures, snapshot)

    def review_waiting(self, run: Run, snapshot: Snapshot) -> bool:
        """Judge a live manager that logs nothing by its log's counts. True if a stall timer changed."""
        if not (run.log and run.log.is_whole):
            return False
        log, before = run.log, _timer_states(run)
        counts = {
            "tasks_waiting": log.waiting,
            "tasks_on_workers": log.running,
            "workers_connected": log.workers,
        }
        # The performance log counts finished tasks in its own way, and its rows review the same timers.
        figures = {"tasks_done": log.done} | run.manager.figures | counts
        self._announce_stalls(run, figures, snapshot.time, figures, snapshot)
        return _timer_states(run) != before

    def _review(self, run: Run, previous: stalls.Figures, snapshot: Snapshot) -> None:
        self._announce_stalls(run, run.manager.figures, run.record_time, previous, snapshot)

    def _announce_stalls(
        self, run: Run, figures: stalls.Figures, now: int, previous: stalls.Figures, snapshot: Snapshot
    ) -> None:
        for stalled, reason, timer in stalls.review(run, figures, now, previous, self.limits):
            event = self._events.manager(
                "manager_stalled" if stalled else "manager_recovered", run, snapshot, now
            )
            event.reason, event.since = reason, iso(timer.since)
            if stalled and reason == "not_dispatching" and run.manager.figures.get("workers_able") == 0:
                event.hint = "tasks too big"
