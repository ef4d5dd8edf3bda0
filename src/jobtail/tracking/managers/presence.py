"""When a manager has stopped: it falls silent, leaves its catalog, closes its port, ends its log or dies."""

from msgspec import Struct

from jobtail.model.events import ManagerEvent
from jobtail.model.managers import Run
from jobtail.model.policy import StallLimits
from jobtail.model.times import MINUTE, iso
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.index import RunIndex
from jobtail.tracking.managers.status import StatusChanges
from jobtail.tracking.snapshot import Snapshot

_MISSES_BEFORE_GONE = 2


class Presence:
    """Decides when a run is silent, has exited or is gone."""

    def __init__(self, index: RunIndex, events: ManagerEvents, limits: StallLimits) -> None:
        self._runs, self._events, self.limits = index.runs, events, limits
        self._refilling_until: dict[str, int] = {}

    def _is_overdue(self, run: Run, now: int, share: float = 1) -> bool:
        limit = self.limits.manager_silent
        return run.status == "active" and limit is not None and now - run.heard_at >= limit * share

    def _announce_end(self, how: str, run: Run, snapshot: Snapshot, time: int) -> ManagerEvent:
        event = self._events.manager(f"manager_{how}", run, snapshot, time)
        event.tasks_left = None if run.end_is_unseen else run.unfinished
        event.tasks_failed = run.counts.failed or None
        return event

    def judge_silence(self, key: str, run: Run, snapshot: Snapshot) -> None:
        if self._is_overdue(run, snapshot.time):
            run.status = "exited" if run.released_all else "silent"
            time = run.record_time if run.released_all else snapshot.time
            self._announce_end(run.status, run, snapshot, time).since = iso(run.record_time)
            self._runs.put(key, run)

    def close_catalog(self, snapshot: Snapshot, is_whole: bool = True) -> bool:
        """End a listing of every manager. True if the catalog itself seems to have stopped hearing."""
        listed = {key: run for key in sorted(snapshot.seen) if (run := self._runs.live.get(key))}
        for key, run in listed.items():
            if run.lister != snapshot.lister or run.misses:
                run.lister, run.misses = snapshot.lister, 0
                self._runs.put(key, run)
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
                self.judge_silence(key, run, snapshot)
        if frozen:
            self._allow_refill(snapshot.lister, snapshot.time)
        return frozen

    def _allow_refill(self, lister: str, now: int) -> None:
        """A catalog that has just come back is behind until each manager's next update."""
        self._refilling_until[lister] = now + int((self.limits.manager_silent or 5 * MINUTE) / 2)

    def _count_misses(self, snapshot: Snapshot) -> None:
        for key, run in list(self._runs.live.items()):
            if run.lister == snapshot.lister and key not in snapshot.seen and snapshot.time >= run.heard_at:
                run.misses += 1
                if run.misses >= _MISSES_BEFORE_GONE:
                    run.lister = None
                    self._vanish(run, snapshot)
                self._runs.put(key, run)

    def _vanish(self, run: Run, snapshot: Snapshot) -> None:
        if run.status != "gone":
            event = self._announce_end("gone", run, snapshot, snapshot.time)
            event.after = None if run.status == "active" else run.status
            run.status, run.has_exited = "gone", run.status == "exited"

    def log_ended(self, run: Run, snapshot: Snapshot) -> None:
        was_announced = run.status == "exited" or run.has_exited
        was_unseen, run.end_is_unseen, run.ended_at = run.end_is_unseen, False, snapshot.time
        if not was_announced or (was_unseen and run.unfinished):
            run.status = "exited"
            self._announce_end("exited", run, snapshot, snapshot.time)

    def process_ended(self, run: Run, snapshot: Snapshot) -> None:
        """Its log has no last line, which a clean exit would have written."""
        run.ended_at = snapshot.time
        self._vanish(run, snapshot)

    def port_closed(self, key: str, run: Run, snapshot: Snapshot) -> None:
        """A manager that is polled directly refuses the connection. It may have finished or died."""
        if run.status not in ("active", "silent"):
            return
        run.refusals += 1
        if run.refusals >= _MISSES_BEFORE_GONE:  # by then its log's last line has been read too
            left, run.ended_at = run.unfinished, snapshot.time
            if run.log or not _may_have_finished(run, snapshot.time):  # a clean exit ends the log
                self._vanish(run, snapshot)
            else:
                run.status, run.end_is_unseen = "exited", bool(left)
                event = self._announce_end("exited", run, snapshot, snapshot.time)
                event.since = iso(run.record_time)
                if left:
                    event.hint = f"its last {left:,} may have finished since it last answered"
        self._runs.put(key, run)

    def postpone(self, source: str, seconds: int, now: int, was_outage: bool) -> None:
        """Stop the timers for the time in which the source could not be seen."""
        if was_outage:
            self._allow_refill(source, now)
        for key, run in self._runs.live.items():
            if run.source == source:
                run.heard_at += seconds
                for timer in run.timers.values():
                    timer.since += 0 if timer.announced else max(seconds, 0)
                self._runs.put(key, run)


def _may_have_finished(run: Run, now: int) -> bool:
    """Whether its workers could have done what was left at its last answer, at the pace of earlier tasks."""
    counts, mean = run.counts, run.mean_task_seconds
    if not counts.unfinished:
        return True
    if not counts.running or any(timer.announced for timer in run.timers.values()):
        return False
    if not mean:
        return False
    further_rounds = max(0, now - run.heard_at) / mean
    return (counts.waiting or 0) <= counts.running * further_rounds


class ProcessCheck(Struct):
    """Taken before the logs were last read, so an absent process's last line has been seen."""

    table: str  # names the machine and the namespace in which these ids hold
    owners: dict[int, str | None]  # of the processes that have a log open
    absent: set[int]


class Processes:
    """What a manager's process adds to its logs: its owner, that it still waits, or that it has died."""

    def __init__(self, index: RunIndex, status: StatusChanges, presence: Presence) -> None:
        self._runs, self._status, self._presence = index.runs, status, presence

    def _open_runs(self, source: str) -> dict[int, tuple[str, Run]]:
        """The open runs by process id. Of two runs with one id, the later has the process."""
        runs = sorted(self._runs.live.items(), key=lambda item: item[1].manager.start_time or 0)
        return {
            run.log.pid: (key, run)
            for key, run in runs
            if run.log and run.log.source == source and not run.ended_at and run.status != "gone"
        }

    def pids(self, source: str) -> list[int]:
        return list(self._open_runs(source))

    def take(self, check: ProcessCheck, snapshot: Snapshot) -> None:
        for pid, (key, run) in self._open_runs(snapshot.origin.name).items():
            if pid in check.owners:
                self._note_alive(key, run, check.owners[pid], check.table, snapshot)
            elif pid in check.absent and run.process_table == check.table:
                self._presence.process_ended(run, snapshot)
                self._runs.put(key, run)

    def _note_alive(self, key: str, run: Run, owner: str | None, table: str, snapshot: Snapshot) -> None:
        has_changed = run.process_table != table or snapshot.time - run.alive_at >= MINUTE
        run.process_table = table
        if run.manager.is_anonymous:  # else polls bring its news
            run.manager.owner = owner
            has_changed |= self._status.review_waiting(run, snapshot)
        if has_changed:
            run.alive_at = snapshot.time
            if run.manager.is_anonymous:
                run.heard_at = max(run.heard_at, snapshot.time)
            self._runs.put(key, run)
