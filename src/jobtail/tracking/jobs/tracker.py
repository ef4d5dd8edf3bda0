"""Follows the jobs of one cluster from record to record."""

from collections.abc import Callable, Iterable, Mapping
from itertools import compress, count, repeat
from operator import not_

from msgspec import structs

from jobtail.model.attempts import Attempt
from jobtail.model.policy import StallLimits
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES, PHASES
from jobtail.model.tasks import TaskSet
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range, task_key, with_tasks
from jobtail.tracking.jobs.departures import Departures
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.order import Verdict, judge, judge_sacct_row, restarts_rise
from jobtail.tracking.jobs.stalls import REQUEUES_IN_A_LOOP, StallRules, is_eligible
from jobtail.tracking.snapshot import Snapshot, source_of
from jobtail.tracking.unit_of_work import UnitOfWork

ACCOUNTING = "sacct"


def _key(job: Job) -> str:
    return task_key(job.array) if job.array else job.job_id


def _same_but_for_time(old: Job, job: Job) -> bool:
    return old == structs.replace(
        job, run_time_seconds=old.run_time_seconds, captured_at=old.captured_at, cancelled_by=old.cancelled_by
    )


class JobTracker:
    def __init__(
        self,
        cluster: str,
        work: UnitOfWork,
        limits: StallLimits,
        silent_nodes: frozenset[str],
        on_attempt_end: Callable[[Attempt, Snapshot], None],
    ) -> None:
        self._on_attempt_end = on_attempt_end
        self.index = JobIndex(cluster, work)
        self.arrays = Arrays(cluster, work, self.index)
        self.events = JobEvents(cluster, work)
        self.departures = Departures(self.index, self.events)
        self._rules = StallRules(limits)
        self._rules.silent_nodes = silent_nodes
        self.set_limits(limits)

    def set_limits(self, limits: StallLimits) -> None:
        self._rules.limits = limits
        for entry in self.index.entries.live.values():
            self._rules.retime(entry)
        self.index.retimed()

    def unknown(self, fingerprints: list[int], snapshot: Snapshot) -> list[int]:
        """The positions of the records that must be read. The others are as before, and count as seen."""
        struck_out = map(self.index.begin_snapshot(snapshot).pop, fingerprints, repeat(None))
        return list(compress(count(), map(not_, struck_out)))

    def confirm(self, job: Job, snapshot: Snapshot, fingerprint: int | None) -> bool:
        """Take note of a record that holds no news, so that a poll need not keep it. Was it one?"""
        entry = self.index.entries.live.get(_key(job))
        if entry is None or snapshot.lister not in entry.listers or entry.due <= snapshot.time:
            return False
        if entry.phase or entry.missing_since or not _same_but_for_time(entry.job, job):
            return False
        self.index.enlist(entry, snapshot.lister, fingerprint)
        snapshot.seen.add(entry.key)
        return True

    def is_new_end(self, job: Job) -> bool:
        entry = self.index.entries.live.get(_key(job))
        return job.state in END_STATES and (entry is None or entry.state != job.state)

    def observe(self, job: Job, snapshot: Snapshot, fingerprint: int | None = None) -> None:
        """Take one record from a queue or a capture."""
        if job.array is None:
            parts = [(self.index.entries.get(job.job_id), job)]
        elif is_range(job.array):
            snapshot.arrays.add(job.array.job_id)
            parts = self._range_entries(job, job.array, snapshot, None)
            fingerprint = fingerprint if len(parts) == 1 else None
        else:
            if job.job_id == job.array.job_id and job.state == "PENDING":
                snapshot.arrays.add(job.job_id)  # what is left of a range
            parts = [(self._entry(job, snapshot), job)]
        for entry, part in parts:
            if entry is None:
                if self._is_wanted(part, snapshot, snapshot.origin.live):
                    self._first_sight(self._new_entry(part, snapshot), snapshot, fingerprint)
                continue
            if not self._is_followed(entry, part, snapshot):
                continue
            verdict = judge(entry, part, snapshot, self.index.known_until(entry))
            if verdict is Verdict.OLDER:
                if entry.listers:
                    snapshot.seen.add(entry.key)
                continue
            self._advance(self._lift(entry, verdict, part, snapshot), part, snapshot, fingerprint)

    def account(self, jobs: Iterable[Job], snapshot: Snapshot) -> None:
        """Take ends from sacct. The queue's word stands on the jobs that it still lists."""
        ended = [job for job in jobs if job.state in END_STATES]
        # A range's row may name tasks that left it and have rows of their own, so those go first.
        for job in sorted(ended, key=lambda job: bool(job.array and is_range(job.array))):
            if job.array and is_range(job.array):
                parts = self._range_entries(job, job.array, snapshot, snapshot.lister)
            else:
                parts = [(self._entry(job, snapshot), job)]
            for entry, part in parts:
                if entry is None:
                    if not self._is_wanted(part, snapshot, False):
                        continue
                    entry = self._new_entry(part, snapshot)
                elif not self._is_followed(entry, part, snapshot):
                    continue
                else:
                    verdict = judge_sacct_row(entry, part)
                    if verdict is Verdict.OLDER or (
                        snapshot.lister in entry.listers and not entry.missing_since
                    ):
                        continue
                    entry = self._lift(entry, verdict, part, snapshot)
                    part.restarts = max(part.restarts or 0, entry.job.restarts or 0)
                    self.index.delist(entry, *entry.listers)
                self._take_state(entry, part, snapshot, ACCOUNTING)
                entry.observed_at, entry.state_lister = snapshot.time, ACCOUNTING
                self.index.place(entry)

    def _entry(self, job: Job, snapshot: Snapshot) -> TrackedJob | None:
        if job.array is None:
            return self.index.entries.get(job.job_id)
        return self.arrays.single(job, job.array, snapshot) if self._may_follow(job, snapshot) else None

    def _may_follow(self, job: Job, snapshot: Snapshot) -> bool:
        assert job.array is not None
        return snapshot.origin.scope.holds_job(job) or job.array.job_id in self.index.array_entries

    def _range_entries(
        self, job: Job, array: ArrayPart, snapshot: Snapshot, frozen: str | None
    ) -> list[tuple[TrackedJob | None, Job]]:
        parts: list[tuple[TrackedJob | None, Job]] = []
        for found in (
            self.arrays.shared(job, array, snapshot, frozen) if self._may_follow(job, snapshot) else ()
        ):
            if isinstance(found, TaskSet):
                parts.append((None, with_tasks(job, found)))
            else:
                assert found.job.array is not None
                own = structs.replace(array, tasks=found.job.array.tasks, count=found.count)
                parts.append((found, structs.replace(job, array=own)))
        return parts

    @staticmethod
    def _is_followed(entry: TrackedJob, job: Job, snapshot: Snapshot) -> bool:
        """A job that was let go when a filter was narrowed is not taken up again."""
        return bool(entry.listers) or entry.vanished or snapshot.origin.scope.holds_job(job)

    def _is_wanted(self, job: Job, snapshot: Snapshot, is_queued_now: bool) -> bool:
        """Filters apply at first sight only, so a job that moves out of scope still gets its end."""
        # What is older than the store's memory may have been told already.
        last_seen = job.end_time or snapshot.time if job.state in END_STATES else snapshot.time
        return (is_queued_now or last_seen > self.index.entries.horizon) and snapshot.origin.scope.holds_job(
            job
        )

    def _new_entry(self, job: Job, snapshot: Snapshot) -> TrackedJob:
        array = job.array
        if array is None:
            return TrackedJob(job.job_id, job, None, snapshot.time)
        key = self.arrays.register(array)
        # Between starts, a throttled array shows an ordinary reason and an old EligibleTime.
        return TrackedJob(
            key, job, None, snapshot.time, waiting_since=snapshot.time if array.throttled else 0
        )

    def _lift(self, entry: TrackedJob, verdict: Verdict, job: Job, snapshot: Snapshot) -> TrackedJob:
        self.index.lift(entry)
        if verdict is Verdict.NEWER:
            return entry
        if snapshot.lister in entry.listers and entry.state not in END_STATES and not entry.vanished:
            self.events.vanish(entry, snapshot)
        self.index.delist(entry, *entry.listers)
        return TrackedJob(entry.key, job, None, snapshot.time)

    def _first_sight(self, entry: TrackedJob, snapshot: Snapshot, fingerprint: int | None) -> None:
        job = entry.job
        if job.state in PHASES:
            entry.phase = job.state
        else:
            entry.state, entry.state_lister = job.state, snapshot.lister
            self.events.state_change(None, job, snapshot, False, None)
        self._keep(entry, job, snapshot, fingerprint)

    def _advance(self, entry: TrackedJob, job: Job, snapshot: Snapshot, fingerprint: int | None) -> None:
        if job.state in PHASES:
            changed, entry.phase = entry.phase != job.state, job.state
            if entry.job.state in END_STATES:  # it has been requeued, but only the next state says so
                changed, entry.phase = False, None
        else:
            changed = self._take_state(entry, job, snapshot, None)
        if changed:
            self.index.forget_fingerprints(entry)
        if snapshot.time > entry.observed_at:
            entry.observed_at = snapshot.time
        entry.missing_since, entry.vanished = None, False
        self._keep(entry, job, snapshot, fingerprint)

    def _keep(self, entry: TrackedJob, job: Job, snapshot: Snapshot, fingerprint: int | None) -> None:
        self.index.enlist(entry, snapshot.lister, fingerprint)
        snapshot.seen.add(entry.key)
        changes = self._rules.review(entry, snapshot.time)
        usage = job.usage
        if usage and usage.disk_read_bytes is not None and usage.disk_written_bytes is not None:
            readings = (usage.disk_read_bytes, usage.disk_written_bytes)
            changes += self._rules.measure(entry, "no_io", readings, snapshot.time)
        if changes:
            self.events.stall_changes(entry, snapshot, changes)
        self.index.place(entry)

    def _take_state(self, entry: TrackedJob, job: Job, snapshot: Snapshot, via: str | None) -> bool:
        old, previous, in_phase = entry.job, entry.state, entry.phase
        entry.job, entry.state, entry.phase = job, job.state, None
        rise = 0
        if previous is not None:
            rise = restarts_rise(old, job)
            if rise > 0 and previous in END_STATES and (previous, old.end_time) == (job.state, job.end_time):
                rise = 0
            if rise > 0:
                self.events.requeue(old, job, snapshot, rise, via)
                entry.requeues = (*entry.requeues, *[snapshot.time] * min(rise, 3))[-REQUEUES_IN_A_LOOP:]
                entry.timers = tuple(timer for timer in entry.timers if timer.announced)
            elif old.state == "PENDING" and is_eligible(job) and not is_eligible(old):
                entry.waiting_since = snapshot.time
        # A job that is requeued and ends the same way again has a second end.
        changed = previous != job.state or (rise > 0 and job.state in END_STATES)
        if changed:
            self.events.state_change(previous, job, snapshot, rise > 0, via)
        if changed or rise > 0:
            entry.state_lister = snapshot.lister
        return changed or rise > 0 or in_phase is not None

    def running(self, snapshot: Snapshot) -> list[TrackedJob]:
        """The jobs worth measuring for progress."""
        listers = {name for name in self.index.listings if source_of(name) == snapshot.origin.name}
        entries = self.index.entries.live.values()
        return [
            e for e in entries if e.state == "RUNNING" and not e.phase and not listers.isdisjoint(e.listers)
        ]

    def measure(self, reason: str, readings: Mapping[str, tuple[int, ...]], snapshot: Snapshot) -> None:
        """Take readings of progress, by entry key."""
        for key, counters in readings.items():
            if entry := self.index.entries.live.get(key):
                self.index.lift(entry)
                self.events.stall_changes(
                    entry, snapshot, self._rules.measure(entry, reason, counters, snapshot.time)
                )
                self.index.place(entry)

    def set_silent_nodes(self, names: frozenset[str], snapshot: Snapshot) -> None:
        self._rules.silent_nodes = names
        for entry in [entry for entry in self.index.entries.live.values() if entry.state == "RUNNING"]:
            if self._rules.is_on_silent_node(entry.job) != any(
                timer.reason == "node_not_responding" for timer in entry.timers
            ):
                self.index.lift(entry)
                self.events.stall_changes(entry, snapshot, self._rules.review(entry, snapshot.time))
                self.index.place(entry)

    def forget_silent_nodes(self, still_silent: frozenset[str]) -> None:
        """Nodes are no longer followed, so their jobs' stalls go. Nothing has recovered, so nothing is told."""
        self._rules.silent_nodes = still_silent
        for entry in list(self.index.with_gauges.values()):
            kept = tuple(timer for timer in entry.timers if timer.reason != "node_not_responding")
            if kept != entry.timers and not self._rules.is_on_silent_node(entry.job):
                self.index.lift(entry)
                entry.timers = kept
                self.index.place(entry)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        entries = self.index.entries.live
        for key in self.index.listing(lister).members.keys() & (
            entries if clock_step else self.index.with_gauges
        ):
            if self._rules.postpone(entries[key], blind_seconds, clock_step):
                self.index.entries.put(key, entries[key])
                entries[key].due = 0
        self.index.retimed()
        if clock_step < 0:
            self.departures.rewind(lister, clock_step)
