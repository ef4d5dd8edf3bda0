"""When a job is stuck. Conditions are timed on snapshot time and announced once."""

import copy
from collections.abc import Set
from functools import lru_cache

from msgspec import structs

from jobtail.model.hostlist import hosts
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.tracking.jobs.entry import NEVER, Entry, Watch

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
# These follow from the record's own times, so they need no watch until they are announced.
_SELF_TIMED = ("pending_too_long", "over_time_limit")

# A stall that began (True) or that the job has recovered from (False).
Turn = tuple[bool, Watch]


@lru_cache(maxsize=1024)
def _is_blocked(reason: str) -> bool:
    return reason.startswith(_NOT_ELIGIBLE) or is_held_after_failure(reason)


def is_held_after_failure(reason: str) -> bool:
    return ("requeued" in reason and "held" in reason) or reason == "JobHoldMaxRequeue"


def is_eligible(job: Job) -> bool:
    """Pending for want of resources or priority, not by its owner's or an administrator's choice."""
    return job.state == "PENDING" and not _is_blocked(job.reason or "")


class StallRules:
    def __init__(self, limits: StallLimits) -> None:
        self.limits = limits
        self.silent_nodes: Set[str] = frozenset()

    def review(self, entry: Entry, now: int) -> list[Turn]:
        """Bring the entry's watches up to date with its record."""
        if entry.job.state in END_STATES:
            entry.watches, entry.due = (), NEVER  # a job that ends just ends
            return []
        holding = self._conditions(entry, now)
        if not entry.watches and len(holding) < 2:  # nearly every job: at most a deadline, and far off
            reason, since = holding.popitem() if holding else (_SELF_TIMED[0], NEVER)
            limit = getattr(self.limits, reason)
            entry.due = NEVER if limit is None else since + int(limit)
            if reason in _SELF_TIMED and entry.due > now:
                return []
            holding[reason] = since
        turns: list[Turn] = []
        before = {watch.reason: watch for watch in entry.watches}
        watches: list[Watch] = []
        due = NEVER
        for reason, since in holding.items():
            limit = getattr(self.limits, reason)
            if limit is None:
                before.pop(reason, None)
                continue
            watch = before.pop(reason, None) or Watch(reason, since)
            if reason in _SELF_TIMED and since > now - limit and watch.announced:
                before[reason] = watch  # it has moved, or its limit was raised
                watch = Watch(reason, since)
            deadline = watch.since + (0 if reason == "requeue_loop" else int(limit))
            if not watch.announced and now >= deadline:
                watch.announced = True
                turns.append((True, watch))
            if reason == "requeue_loop":
                due = min(due, entry.requeues[0] + int(limit) + 1)
            elif not watch.announced:
                due = min(due, deadline)
            if watch.announced or reason not in _SELF_TIMED:
                watches.append(watch)
        for watch in before.values():
            # A phase hides whether the job will move again or just end.
            if (entry.phase and watch.announced) or (watch.readings and entry.job.state == "RUNNING"):
                watches.append(watch)
            elif watch.announced and self._is_moving(entry.job, watch):
                turns.insert(0, (False, watch))
        entry.watches, entry.due = tuple(watches), due
        return turns

    def _conditions(self, entry: Entry, now: int) -> dict[str, int]:
        """Each reason that holds, and since when if that is known; else since now."""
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
            elif is_held_after_failure(job.reason or ""):
                holding["held_after_failure"] = now
        elif job.state == "RUNNING":
            if job.time_limit_seconds and job.run_time_seconds is not None:
                left = job.time_limit_seconds - job.run_time_seconds + entry.clock_steps
                holding["over_time_limit"] = (job.captured_at or entry.observed_at) + left + 1
            if self.silent_nodes and self.is_on_silent_node(job):
                holding["node_not_responding"] = now
        elif job.state in _STATE_REASONS:
            holding[_STATE_REASONS[job.state]] = now
        window = self.limits.requeue_loop
        if len(entry.requeues) >= REQUEUES_IN_A_LOOP and window and now - entry.requeues[0] <= window:
            holding["requeue_loop"] = entry.requeues[0]
        return holding

    def is_on_silent_node(self, job: Job) -> bool:
        return not self.silent_nodes.isdisjoint(hosts(job.node_list or ""))

    @staticmethod
    def _is_moving(job: Job, watch: Watch) -> bool:
        """A stall that gives way to a hold or a suspension is over, but nothing has recovered."""
        if job.state in _STATE_REASONS:
            return job.state == "CONFIGURING"
        if job.state != "PENDING" or is_eligible(job):
            return True
        was_waiting = watch.reason == "pending_too_long"
        return job.reason == "JobArrayTaskLimit" or (
            not was_waiting and job.reason in ("BeginTime", "Dependency")
        )

    def measure(self, entry: Entry, reason: str, readings: tuple[int, ...], now: int) -> list[Turn]:
        """Take new readings of a running job's counters. Only readings start or end such a stall."""
        limit = getattr(self.limits, reason)
        if limit is None or entry.job.state != "RUNNING" or entry.phase:
            return []
        watch = next((watch for watch in entry.watches if watch.reason == reason), None)
        changes = zip(readings, watch.readings, _SLACK[reason], strict=True) if watch else ()
        if watch and all(abs(new - old) <= slack for new, old, slack in changes):
            if watch.announced or now - watch.since < limit:
                return []
            watch.announced = True
            return [(True, watch)]
        others = (other for other in entry.watches if other is not watch)
        entry.watches = (*others, Watch(reason, now, False, readings))
        return [(False, watch)] if watch and watch.announced else []

    def retime(self, entry: Entry) -> None:
        """After a restart or new limits: when the next record must be read, with no event now."""
        trial = structs.replace(entry, watches=tuple(map(copy.copy, entry.watches)))
        turns = self.review(trial, entry.observed_at)
        entry.due = 0 if turns or len(trial.watches) != len(entry.watches) else trial.due

    @staticmethod
    def postpone(entry: Entry, blind_seconds: int, clock_step: int) -> bool:
        """Stop the timers for an outage, and carry them over a jump of the clock. Did any change?"""
        running = [watch for watch in entry.watches if not watch.announced]
        for watch in running:
            watch.since += blind_seconds + clock_step
        entry.clock_steps = max(0, entry.clock_steps + clock_step)
        return bool(running or clock_step)
