"""Decides when a job is stuck.

Each condition that holds gets a timer, which runs on snapshot time and is announced once, at its limit. An
unchanged record is never read, so `entry.due` says when the job must be looked at again all the same.
"""

import copy
import re
from collections.abc import Set
from functools import lru_cache

from msgspec import structs

from jobtail.model.hostlist import hosts
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.tracked import NEVER, StallTimer, TrackedJob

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
_OWN_LIMIT = re.compile(
    r"(?:QOS|Assoc|Association)(?:Grp|Max|Job|Resource|Time)|Max|QOSMin|QOSUsageThreshold"
)
# These follow from the record's own times, so they need no timer until they are announced.
_SELF_TIMED = ("pending_too_long", "over_time_limit")

# A stall that began (True) or that the job has recovered from (False).
StallChange = tuple[bool, StallTimer]


@lru_cache(maxsize=1024)
def _is_blocked(reason: str) -> bool:
    return reason.startswith(_NOT_ELIGIBLE) or is_held_after_failure(reason)


def is_held_after_failure(reason: str) -> bool:
    return ("requeued" in reason and "held" in reason) or reason == "JobHoldMaxRequeue"


def is_own_limit(reason: str | None) -> bool:
    """Does the job wait on a limit of its QOS or association? Then Slurm is working as it was set to."""
    return _OWN_LIMIT.match(reason or "") is not None


def is_eligible(job: Job) -> bool:
    """Pending for want of resources or priority, not by its owner's or an administrator's choice."""
    return job.state == "PENDING" and not _is_blocked(job.reason or "")


class StallRules:
    def __init__(self, limits: StallLimits) -> None:
        self.limits = limits
        self.silent_nodes: Set[str] = frozenset()

    def review(self, entry: TrackedJob, now: int) -> list[StallChange]:
        """Bring the entry's timers up to date with its record."""
        if entry.job.state in END_STATES:
            entry.timers, entry.due = (), NEVER  # a job that ends just ends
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
            # A phase hides whether the job will move again or just end.
            if (entry.phase and timer.announced) or (timer.readings and entry.job.state == "RUNNING"):
                timers.append(timer)
            elif timer.announced and self._is_moving(entry.job, timer):
                changes.insert(0, (False, timer))
        entry.timers, entry.due = tuple(timers), due
        return changes

    def _conditions(self, entry: TrackedJob, now: int) -> dict[str, int]:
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
            if job.reason == "Prolog":
                holding["stuck_in_prolog"] = now
            if job.time_limit_seconds and job.run_time_seconds is not None:
                left = job.time_limit_seconds - job.run_time_seconds + entry.clock_steps
                holding["over_time_limit"] = (job.captured_at or entry.observed_at) + left + 1
            if self.silent_nodes and self.is_on_silent_node(job):
                holding["node_not_responding"] = now
        elif job.state in _STATE_REASONS:
            holding[_STATE_REASONS[job.state]] = now
        window = self.limits.requeue_loop
        is_repeating = len(entry.requeues) >= REQUEUES_IN_A_LOOP and not job.is_cron
        if is_repeating and window and now - entry.requeues[0] <= window:
            holding["requeue_loop"] = entry.requeues[0]
        return holding

    def is_on_silent_node(self, job: Job) -> bool:
        return not self.silent_nodes.isdisjoint(hosts(job.node_list or ""))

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

    def measure(
        self, entry: TrackedJob, reason: str, readings: tuple[int, ...], now: int
    ) -> list[StallChange]:
        """Take new readings of a running job's counters. Only readings start or end such a stall."""
        limit = getattr(self.limits, reason)
        if limit is None or entry.job.state != "RUNNING" or entry.phase:
            return []
        timer = next((timer for timer in entry.timers if timer.reason == reason), None)
        pairs = zip(readings, timer.readings, _SLACK[reason], strict=True) if timer else ()
        if timer and all(abs(new - old) <= slack for new, old, slack in pairs):
            if timer.announced or now - timer.since < limit:
                return []
            timer.announced = True
            return [(True, timer)]
        others = (other for other in entry.timers if other is not timer)
        entry.timers = (*others, StallTimer(reason, now, False, readings))
        return [(False, timer)] if timer and timer.announced else []

    def retime(self, entry: TrackedJob) -> None:
        """After a restart or new limits: when the next record must be read, with no event now."""
        trial = structs.replace(entry, timers=tuple(map(copy.copy, entry.timers)))
        changes = self.review(trial, entry.observed_at)
        entry.due = 0 if changes or len(trial.timers) != len(entry.timers) else trial.due

    @staticmethod
    def postpone(entry: TrackedJob, blind_seconds: int, clock_step: int) -> bool:
        """Stop the timers for an outage, and carry them over a jump of the clock. Did any change?"""
        running = [timer for timer in entry.timers if not timer.announced]
        for timer in running:
            timer.since += blind_seconds + clock_step
        entry.clock_steps = max(0, entry.clock_steps + clock_step)
        return bool(running or clock_step)
