"""Watches the jobs in the queue for stalls, and for coming near a limit.

StallRules decides what is stuck. This module brings it each job's records and readings, and tells the result.
"""

from collections.abc import Mapping

from jobtail.model.policy import StallLimits
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.stalls import StallRules
from jobtail.tracking.snapshot import Snapshot, source_of


class JobWatcher:
    def __init__(
        self, index: JobIndex, events: JobEvents, limits: StallLimits, silent_nodes: frozenset[str]
    ) -> None:
        self._index, self._events = index, events
        self._rules = StallRules(limits)
        self._rules.silent_nodes = silent_nodes
        self.set_limits(limits)

    def set_limits(self, limits: StallLimits) -> None:
        self._rules.limits = limits
        for entry in self._index.entries.live.each_to_change():
            self._rules.retime(entry)
            if (warning_due := self._time_warning_due(entry)) is not None:
                entry.due = min(entry.due, warning_due)
        self._index.retimed()

    def review(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """Look at a job whose record has just been read. The entry must have been lifted."""
        job, now = entry.job, snapshot.time
        changes = self._rules.review(entry, now)
        usage = job.usage
        if usage and usage.disk_read_bytes is not None and usage.disk_written_bytes is not None:
            readings = (usage.disk_read_bytes, usage.disk_written_bytes)
            changes += self._rules.measure(entry, "no_io", readings, now)
        if changes:
            self._events.stall_changes(entry, snapshot, changes)
        if job.state == "RUNNING":
            self._check_time(entry, snapshot)
            if usage and usage.max_rss_bytes:
                self._check_memory(entry, usage.max_rss_bytes, snapshot)

    def _time_warning_due(self, entry: TrackedJob) -> int | None:
        job, share = entry.job, self._rules.limits.near_limit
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
        limit, share = entry.job.memory_bytes, self._rules.limits.near_limit
        if share and limit and used >= share * limit and "memory" not in entry.near_limits:
            entry.near_limits += ("memory",)
            self._events.near_limit(entry.job, snapshot, "memory", limit, used)

    def running(self, source: str, user: str | None = None) -> list[str]:
        """The keys of the jobs worth measuring."""
        listers = {name for name in self._index.listings if source_of(name) == source}
        entries = (e for e in self._index.entries.live.peek_all() if e.state == "RUNNING" and not e.phase)
        return [e.key for e in entries if user in (None, e.job.user) and not listers.isdisjoint(e.listers)]

    def measure(self, reason: str, readings: Mapping[str, tuple[int, ...]], snapshot: Snapshot) -> None:
        """Take readings of progress, by entry key."""
        for key, counters in readings.items():
            if entry := self._index.entries.live.get(key):
                self._index.lift(entry)
                changes = self._rules.measure(entry, reason, counters, snapshot.time)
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
        self._rules.silent_nodes = names
        live = self._index.entries.live
        for key in [entry.key for entry in live.peek_all() if self._has_node_news(entry)]:
            entry = live[key]
            self._index.lift(entry)
            self._events.stall_changes(entry, snapshot, self._rules.review(entry, snapshot.time))
            self._check_time(entry, snapshot)
            self._index.place(entry)

    def _has_node_news(self, entry: TrackedJob) -> bool:
        if entry.state != "RUNNING":
            return False
        has_timer = any(timer.reason == "node_not_responding" for timer in entry.timers)
        return self._rules.is_on_silent_node(entry.job) != has_timer

    def forget_silent_nodes(self, still_silent: frozenset[str]) -> None:
        """Drop the stalls of nodes that are not followed. Nothing has recovered, so nothing is told."""
        self._rules.silent_nodes = still_silent
        for entry in list(self._index.with_gauges.values()):
            kept = tuple(timer for timer in entry.timers if timer.reason != "node_not_responding")
            if kept != entry.timers and not self._rules.is_on_silent_node(entry.job):
                self._index.lift(entry)
                entry.timers = kept
                self._index.place(entry)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        """Stop a lister's timers for an outage, and carry them over a jump of the clock."""
        entries, members = self._index.entries.live, self._index.listing(lister).members
        for key in list(members) if clock_step else members.keys() & self._index.with_gauges:
            if self._rules.postpone(entries[key], blind_seconds, clock_step):
                self._index.entries.put(key, entries[key])
                entries[key].due = 0
        self._index.retimed()
