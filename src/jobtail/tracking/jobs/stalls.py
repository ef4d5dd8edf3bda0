"""Watches the jobs in the queue for stalls, and for coming near a limit.

Each condition that holds gets a timer, which runs on snapshot time and is announced once, at its limit. An
unchanged record is never read, so `entry.due` says when the job must be looked at again all the same.
"""

import copy
from collections.abc import Mapping
from functools import lru_cache

from msgspec import structs

from jobtail.model.hostlist import hosts
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.tracked import NEVER, StallTimer, TrackedJob
from jobtail.tracking.jobs.events import JobEvents, StallChange
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.snapshot import Snapshot, source_of

REQUEUES_IN_A_LOOP = 3
# Bookkeeping moves a few hundred bytes even in an idle job. The other counters must be exactly flat.
_SLACK = {"no_progress": (0, 4096), "no_io": (0, 0), "no_output": (0,)}
_STATE_REASONS = {
    "SPECIAL_EXIT": "held_after_failure",
    "REQUEUE_HOLD": "held_after_failure",
    "CONFIGURING": "stuck_configuring",
    "SUSPENDED": "suspended",
    "STOPPED": "suspended",
}
_NOT_ELIGIBLE = ("JobHeld", "JobHold", "Dependency", "BeginTime", "JobArrayTaskLimit", "ReservationDeleted")
# These follow from the record's own times, so they need no timer until they are announced.
_SELF_TIMED = ("pending_too_long", "over_time_limit")


@lru_cache(maxsize=1024)
def _is_blocked(reason: str) -> bool:
    return reason.startswith(_NOT_ELIGIBLE) or _is_held_after_failure(reason)


def _is_held_after_failure(reason: str) -> bool:
    return ("requeued" in reason and "held" in reason) or reason == "JobHoldMaxRequeue"


def is_eligible(job: Job) -> bool:
    """Pending for want of resources or priority, not by its owner's or an administrator's choice."""
    return job.state == "PENDING" and not _is_blocked(job.reason or "")


class JobWatcher:
    def __init__(
        self, index: JobIndex, events: JobEvents, limits: StallLimits, silent_nodes: frozenset[str]
    ) -> None:
        self._index, self._events = index, events
        self._silent_nodes = silent_nodes
        self.set_limits(limits)

    def set_limits(self, limits: StallLimits) -> None:
        self.limits = limits
        for entry in self._index.entries.live.each_to_change():
            # Updating a copy shows when the next record must be read, and gives no event now.
            trial = structs.replace(entry, timers=tuple(map(copy.copy, entry.timers)))
            changes = self._update_timers(trial, entry.observed_at)
            entry.due = 0 if changes or len(trial.timers) != len(entry.timers) else trial.due
            if (warning_due := self._time_warning_due(entry)) is not None:
                entry.due = min(entry.due, warning_due)
        self._index.retimed()

    def review(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """Look at a job whose record has just been read. The entry must have been lifted."""
        job, now = entry.job, snapshot.time
        changes = self._update_timers(entry, now)
        usage = job.usage
        if usage and usage.disk_read_bytes is not None and usage.disk_written_bytes is not None:
            readings = (usage.disk_read_bytes, usage.disk_written_bytes)
            changes += self._take_readings(entry, "no_io", readings, now)
        if changes:
            self._events.stall_changes(entry, snapshot, changes)
        if job.state == "RUNNING":
            self._check_time(entry, snapshot)
            if usage and usage.max_rss_bytes:
                self._check_memory(entry, usage.max_rss_bytes, snapshot)

    def _update_timers(self, entry: TrackedJob, now: int) -> list[StallChange]:
        """Bring the entry's timers up to date with its record."""
        if entry.job.state in END_STATES:
            entry.timers, entry.due = (), NEVER  # the end of a stalled job is no recovery
            return []
        holding = self._conditions(entry, now)
        if not entry.timers and len(holding) < 2:  # nearly every job: at most a deadline, and far off
            reason, since = holding.popitem() if holding else (_SELF_TIMED[0], NEVER)
            limit = getattr(self.limits, reason)
            entry.due = NEVER if limit is None else since + int(limit)
            if reason in _SELF_TIMED and entry.due > now:
                return []
            holding[reason] = since
        changes: list[StallChange] = []
        before = {timer.reason: timer for timer in entry.timers}
        timers: list[StallTimer] = []
        due = NEVER
        for reason, since in holding.items():
            limit = getattr(self.limits, reason)
            if limit is None:
                before.pop(reason, None)
                continue
            timer = before.pop(reason, None) or StallTimer(reason, since)
            if reason in _SELF_TIMED and since > now - limit and timer.announced:
                before[reason] = timer  # it has moved, or its limit was raised
                timer = StallTimer(reason, since)
            deadline = timer.since + (0 if reason == "requeue_loop" else int(limit))
            if not timer.announced and now >= deadline:
                timer.announced = True
                changes.append((True, timer))
            if reason == "requeue_loop":
                due = min(due, entry.requeues[0] + int(limit) + 1)
            elif not timer.announced:
                due = min(due, deadline)
            if timer.announced or reason not in _SELF_TIMED:
                timers.append(timer)
        for timer in before.values():
            if timer.is_measured and getattr(self.limits, timer.reason) is None:
                continue
            # A phase hides whether the job will move again or just end.
            if (entry.phase and timer.announced) or (timer.is_measured and entry.job.state == "RUNNING"):
                timers.append(timer)
            elif timer.announced and self._is_moving(entry.job, timer):
                changes.insert(0, (False, timer))
        entry.timers, entry.due = tuple(timers), due
        return changes

    def _conditions(self, entry: TrackedJob, now: int) -> dict[str, int]:
        """Each stall condition that holds, with its start. An unknown start is taken to be now."""
        job = entry.job
        if entry.phase:
            return {"stuck_completing": now} if entry.phase == "COMPLETING" else {}
        holding = {}
        if job.state == "PENDING":
            if is_eligible(job):
                if job.eligible_time:
                    since = max(job.eligible_time + entry.clock_steps, entry.waiting_since)
                    holding["pending_too_long"] = since
            elif job.reason == "DependencyNeverSatisfied":
                holding["dependency_never_satisfied"] = now
            elif _is_held_after_failure(job.reason or ""):
                holding["held_after_failure"] = now
        elif job.state == "RUNNING":
            if job.reason == "Prolog":
                holding["stuck_in_prolog"] = now
            if job.time_limit_seconds and job.run_time_seconds is not None:
                left = job.time_limit_seconds - job.run_time_seconds + entry.clock_steps
                holding["over_time_limit"] = (job.captured_at or entry.observed_at) + left + 1
            if self._silent_nodes and self._is_on_silent_node(job):
                holding["node_not_responding"] = now
        elif job.state in _STATE_REASONS:
            holding[_STATE_REASONS[job.state]] = now
        window = self.limits.requeue_loop
        is_repeating = len(entry.requeues) >= REQUEUES_IN_A_LOOP and not job.is_cron
        if is_repeating and window and now - entry.requeues[0] <= window:
            holding["requeue_loop"] = entry.requeues[0]
        return holding

    def _is_on_silent_node(self, job: Job) -> bool:
        return not self._silent_nodes.isdisjoint(hosts(job.node_list or ""))

    @staticmethod
    def _is_moving(job: Job, timer: StallTimer) -> bool:
        """Has the job recovered? If a hold or a suspension took the stall's place, it has not."""
        if job.state in _STATE_REASONS:
            return job.state == "CONFIGURING"
        if job.state != "PENDING" or is_eligible(job):
            return True
        was_waiting = timer.reason == "pending_too_long"
        return job.reason == "JobArrayTaskLimit" or (
            not was_waiting and job.reason in ("BeginTime", "Dependency")
        )

    def _take_readings(
        self, entry: TrackedJob, reason: str, readings: tuple[int, ...], now: int
    ) -> list[StallChange]:
        """Take new readings of a running job's counters. Only readings start or end such a stall."""
        limit = getattr(self.limits, reason)
        if limit is None or entry.job.state != "RUNNING" or entry.phase:
            return []
        timer = entry.timer(reason)
        if timer and not timer.readings:  # another witness has started it
            timer.readings, timer.witness = readings, None
        pairs = zip(readings, timer.readings, _SLACK[reason], strict=True) if timer else ()
        if timer and all(abs(new - old) <= slack for new, old, slack in pairs):
            if timer.announced or now - timer.since < limit:
                return []
            timer.announced = True
            return [(True, timer)]
        others = (other for other in entry.timers if other is not timer)
        entry.timers = (*others, StallTimer(reason, now, False, readings))
        return [(False, timer)] if timer and timer.announced else []

    def _time_warning_due(self, entry: TrackedJob) -> int | None:
        job, share = entry.job, self.limits.near_limit
        limit, used = job.time_limit_seconds, job.run_time_seconds
        if job.state != "RUNNING" or not share or not limit or used is None or used >= limit:
            return None
        if entry.phase or "time" in entry.near_limits:
            return None
        return (job.captured_at or entry.observed_at) + round(share * limit) - used

    def _check_time(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        job, due = entry.job, self._time_warning_due(entry)
        if due is None:
            return
        if due > (job.captured_at or entry.observed_at):
            entry.due = min(entry.due, due)
        else:
            entry.near_limits += ("time",)
            self._events.near_limit(
                job, snapshot, "time", job.time_limit_seconds or 0, job.run_time_seconds or 0
            )

    def _check_memory(self, entry: TrackedJob, used: int, snapshot: Snapshot) -> None:
        limit, share = entry.job.memory_bytes, self.limits.near_limit
        if share and limit and used >= share * limit and "memory" not in entry.near_limits:
            entry.near_limits += ("memory",)
            self._events.near_limit(entry.job, snapshot, "memory", limit, used)

    def running(self, source: str, user: str | None = None) -> list[str]:
        """The keys of the jobs worth measuring."""
        listers = {name for name in self._index.listings if source_of(name) == source}
        entries = (e for e in self._index.started() if e.state == "RUNNING" and not e.phase)
        return [e.key for e in entries if user in (None, e.job.user) and not listers.isdisjoint(e.listers)]

    def measure(self, reason: str, readings: Mapping[str, tuple[int, ...]], snapshot: Snapshot) -> None:
        """Take readings of progress, by entry key."""
        for key, counters in readings.items():
            if entry := self._index.entries.live.get(key):
                self._index.lift(entry)
                changes = self._take_readings(entry, reason, counters, snapshot.time)
                self._events.stall_changes(entry, snapshot, changes)
                self._index.place(entry)

    def measure_memory(self, used: Mapping[str, int], snapshot: Snapshot) -> None:
        """Take the bytes that running jobs hold, by entry key."""
        for key, amount in used.items():
            entry = self._index.entries.live.get(key)
            if entry and entry.state == "RUNNING" and not entry.phase:
                self._check_memory(entry, amount, snapshot)
                self._index.entries.put(key, entry)

    def set_silent_nodes(self, names: frozenset[str], snapshot: Snapshot) -> None:
        self._silent_nodes = names
        live = self._index.entries.live
        for key in [entry.key for entry in live.peek_all() if self._has_node_news(entry)]:
            entry = live[key]
            self._index.lift(entry)
            self._events.stall_changes(entry, snapshot, self._update_timers(entry, snapshot.time))
            self._check_time(entry, snapshot)
            self._index.place(entry)

    def _has_node_news(self, entry: TrackedJob) -> bool:
        if entry.state != "RUNNING":
            return False
        return self._is_on_silent_node(entry.job) != bool(entry.timer("node_not_responding"))

    def forget_silent_nodes(self, still_silent: frozenset[str]) -> None:
        """Drop the stalls of nodes that are not followed. Nothing has recovered, so there is no event."""
        self._silent_nodes = still_silent
        for entry in list(self._index.with_gauges.values()):
            kept = tuple(timer for timer in entry.timers if timer.reason != "node_not_responding")
            if kept != entry.timers and not self._is_on_silent_node(entry.job):
                self._index.lift(entry)
                entry.timers = kept
                self._index.place(entry)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        """Stop a lister's timers for an outage, and carry them over a jump of the clock."""
        entries, members = self._index.entries.live, self._index.listing(lister).members
        for key in list(members) if clock_step else members.keys() & self._index.with_gauges:
            entry = entries[key]
            running = [timer for timer in entry.timers if not timer.announced]
            for timer in running:
                timer.since += blind_seconds + clock_step
                timer.seen_at += blind_seconds + clock_step
            if running or clock_step:
                entry.clock_steps, entry.due = max(0, entry.clock_steps + clock_step), 0
                self._index.entries.put(key, entry)
        self._index.retimed()
