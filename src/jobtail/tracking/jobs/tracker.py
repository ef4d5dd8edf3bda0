"""Follows the jobs of one cluster from record to record."""

from collections.abc import Iterable, Mapping
from itertools import compress, count, repeat
from operator import not_

from msgspec import structs

from jobtail.model.policy import StallLimits
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES, PHASES
from jobtail.model.tasks import TaskSet
from jobtail.tracking.jobs.announcer import Announcer
from jobtail.tracking.jobs.arrays import Arrays, is_range, task_key, with_tasks
from jobtail.tracking.jobs.book import Book
from jobtail.tracking.jobs.departures import Departures
from jobtail.tracking.jobs.entry import Entry
from jobtail.tracking.jobs.order import Verdict, judge, judge_account, restarts_rise
from jobtail.tracking.jobs.stalls import REQUEUES_IN_A_LOOP, StallRules, is_eligible
from jobtail.tracking.ledger import Ledger
from jobtail.tracking.view import View, source_of

ACCOUNTING = "sacct"


def _key(job: Job) -> str:
    return task_key(job.array) if job.array else job.job_id


def _same_but_for_time(old: Job, job: Job) -> bool:
    return old == structs.replace(
        job, run_time_seconds=old.run_time_seconds, captured_at=old.captured_at, cancelled_by=old.cancelled_by
    )


class JobTracker:
    def __init__(
        self, cluster: str, ledger: Ledger, limits: StallLimits, silent_nodes: frozenset[str]
    ) -> None:
        self.book = Book(cluster, ledger)
        self.arrays = Arrays(cluster, ledger, self.book)
        self.announcer = Announcer(cluster, ledger)
        self.departures = Departures(self.book, self.announcer)
        self._rules = StallRules(limits)
        self._rules.silent_nodes = silent_nodes
        self.set_limits(limits)

    def set_limits(self, limits: StallLimits) -> None:
        self._rules.limits = limits
        for entry in self.book.entries.live.values():
            self._rules.retime(entry)
        self.book.retimed()

    def unknown(self, fingerprints: list[int], view: View) -> list[int]:
        """The positions of the records that must be read. The others are as before, and count as seen."""
        struck_out = map(self.book.call_roll(view).pop, fingerprints, repeat(None))
        return list(compress(count(), map(not_, struck_out)))

    def confirm(self, job: Job, view: View, fingerprint: int | None) -> bool:
        """Take note of a record that holds no news, so that a poll need not keep it. Was it one?"""
        entry = self.book.entries.live.get(_key(job))
        if entry is None or view.lister not in entry.listers or entry.due <= view.time:
            return False
        if entry.phase or entry.missing_since or not _same_but_for_time(entry.job, job):
            return False
        self.book.enlist(entry, view.lister, fingerprint)
        view.seen.add(entry.key)
        return True

    def is_new_end(self, job: Job) -> bool:
        entry = self.book.entries.live.get(_key(job))
        return job.state in END_STATES and (entry is None or entry.state != job.state)

    def observe(self, job: Job, view: View, fingerprint: int | None = None) -> None:
        """Take one record from a queue or a capture."""
        if job.array is None:
            parts = [(self.book.entries.get(job.job_id), job)]
        elif is_range(job.array):
            view.arrays.add(job.array.job_id)
            parts = self._range_entries(job, job.array, view, None)
            fingerprint = fingerprint if len(parts) == 1 else None
        else:
            if job.job_id == job.array.job_id and job.state == "PENDING":
                view.arrays.add(job.job_id)  # what is left of a range
            parts = [(self._entry(job, view), job)]
        for entry, part in parts:
            if entry is None:
                if self._is_wanted(part, view, view.origin.live):
                    self._first_sight(self._new_entry(part, view), view, fingerprint)
                continue
            verdict = judge(entry, part, view, self.book.known_until(entry))
            if verdict is Verdict.OLDER:
                if entry.listers:
                    view.seen.add(entry.key)
                continue
            self._advance(self._lift(entry, verdict, part, view), part, view, fingerprint)

    def account(self, jobs: Iterable[Job], view: View) -> None:
        """Take ends from sacct. The queue's word stands on the jobs that it still lists."""
        ended = [job for job in jobs if job.state in END_STATES]
        # A range's row may name tasks that left it and have rows of their own, so those go first.
        for job in sorted(ended, key=lambda job: bool(job.array and is_range(job.array))):
            if job.array and is_range(job.array):
                parts = self._range_entries(job, job.array, view, view.lister)
            else:
                parts = [(self._entry(job, view), job)]
            for entry, part in parts:
                if entry is None:
                    if not self._is_wanted(part, view, False):
                        continue
                    entry = self._new_entry(part, view)
                else:
                    verdict = judge_account(entry, part)
                    if verdict is Verdict.OLDER or (view.lister in entry.listers and not entry.missing_since):
                        continue
                    entry = self._lift(entry, verdict, part, view)
                    part.restarts = max(part.restarts or 0, entry.job.restarts or 0)
                    self.book.delist(entry, *entry.listers)
                self._take_state(entry, part, view, ACCOUNTING)
                entry.observed_at, entry.witness = view.time, ACCOUNTING
                self.book.place(entry)

    def _entry(self, job: Job, view: View) -> Entry | None:
        if job.array is None:
            return self.book.entries.get(job.job_id)
        return self.arrays.single(job, job.array, view) if self._may_follow(job, view) else None

    def _may_follow(self, job: Job, view: View) -> bool:
        assert job.array is not None
        return view.origin.scope.holds_job(job) or job.array.job_id in self.book.array_entries

    def _range_entries(
        self, job: Job, array: ArrayPart, view: View, frozen: str | None
    ) -> list[tuple[Entry | None, Job]]:
        parts: list[tuple[Entry | None, Job]] = []
        for found in self.arrays.shared(job, array, view, frozen) if self._may_follow(job, view) else ():
            if isinstance(found, TaskSet):
                parts.append((None, with_tasks(job, found)))
            else:
                assert found.job.array is not None
                own = structs.replace(array, tasks=found.job.array.tasks, count=found.count)
                parts.append((found, structs.replace(job, array=own)))
        return parts

    def _is_wanted(self, job: Job, view: View, is_queued_now: bool) -> bool:
        """Filters apply at first sight only, so a job that moves out of scope still gets its end."""
        # What is older than the store's memory may have been told already.
        last_seen = job.end_time or view.time if job.state in END_STATES else view.time
        return (is_queued_now or last_seen > self.book.entries.horizon) and view.origin.scope.holds_job(job)

    def _new_entry(self, job: Job, view: View) -> Entry:
        array = job.array
        if array is None:
            return Entry(job.job_id, job, None, view.time)
        key = self.arrays.register(array)
        # Between starts, a throttled array shows an ordinary reason and an old EligibleTime.
        return Entry(key, job, None, view.time, waiting_since=view.time if array.throttled else 0)

    def _lift(self, entry: Entry, verdict: Verdict, job: Job, view: View) -> Entry:
        self.book.lift(entry)
        if verdict is Verdict.NEWER:
            return entry
        if view.lister in entry.listers and entry.state not in END_STATES and not entry.vanished:
            self.announcer.vanish(entry, view)
        self.book.delist(entry, *entry.listers)
        return Entry(entry.key, job, None, view.time)

    def _first_sight(self, entry: Entry, view: View, fingerprint: int | None) -> None:
        job = entry.job
        if job.state in PHASES:
            entry.phase = job.state
        else:
            entry.state, entry.witness = job.state, view.lister
            self.announcer.state_change(None, job, view, False, None)
        self._keep(entry, job, view, fingerprint)

    def _advance(self, entry: Entry, job: Job, view: View, fingerprint: int | None) -> None:
        if job.state in PHASES:
            changed, entry.phase = entry.phase != job.state, job.state
            if entry.job.state in END_STATES:  # it has been requeued, but only the next state says so
                changed, entry.phase = False, None
        else:
            changed = self._take_state(entry, job, view, None)
        if changed:
            self.book.forget_fingerprints(entry)
        if view.time > entry.observed_at:
            entry.observed_at = view.time
        entry.missing_since, entry.vanished = None, False
        self._keep(entry, job, view, fingerprint)

    def _keep(self, entry: Entry, job: Job, view: View, fingerprint: int | None) -> None:
        self.book.enlist(entry, view.lister, fingerprint)
        view.seen.add(entry.key)
        turns = self._rules.review(entry, view.time)
        usage = job.usage
        if usage and usage.disk_read_bytes is not None and usage.disk_written_bytes is not None:
            readings = (usage.disk_read_bytes, usage.disk_written_bytes)
            turns += self._rules.measure(entry, "no_io", readings, view.time)
        if turns:
            self.announcer.turns(entry, view, turns)
        self.book.place(entry)

    def _take_state(self, entry: Entry, job: Job, view: View, via: str | None) -> bool:
        old, previous, in_phase = entry.job, entry.state, entry.phase
        entry.job, entry.state, entry.phase = job, job.state, None
        rise = 0
        if previous is not None:
            rise = restarts_rise(old, job)
            if rise > 0 and previous in END_STATES and (previous, old.end_time) == (job.state, job.end_time):
                rise = 0
            if rise > 0:
                self.announcer.requeue(old, job, view, rise, via)
                entry.requeues = (*entry.requeues, *[view.time] * min(rise, 3))[-REQUEUES_IN_A_LOOP:]
                entry.watches = tuple(watch for watch in entry.watches if watch.announced)
            elif old.state == "PENDING" and is_eligible(job) and not is_eligible(old):
                entry.waiting_since = view.time
        # A job that is requeued and ends the same way again has a second end.
        changed = previous != job.state or (rise > 0 and job.state in END_STATES)
        if changed:
            self.announcer.state_change(previous, job, view, rise > 0, via)
        if changed or rise > 0:
            entry.witness = view.lister
        return changed or rise > 0 or in_phase is not None

    def running(self, view: View) -> list[Entry]:
        """The jobs worth measuring for progress."""
        listers = {name for name in self.book.listings if source_of(name) == view.origin.name}
        entries = self.book.entries.live.values()
        return [
            e for e in entries if e.state == "RUNNING" and not e.phase and not listers.isdisjoint(e.listers)
        ]

    def measure(self, reason: str, readings: Mapping[str, tuple[int, ...]], view: View) -> None:
        """Take readings of progress, by entry key."""
        for key, counters in readings.items():
            if entry := self.book.entries.live.get(key):
                self.book.lift(entry)
                self.announcer.turns(entry, view, self._rules.measure(entry, reason, counters, view.time))
                self.book.place(entry)

    def set_silent_nodes(self, names: frozenset[str], view: View) -> None:
        self._rules.silent_nodes = names
        for entry in [entry for entry in self.book.entries.live.values() if entry.state == "RUNNING"]:
            if self._rules.is_on_silent_node(entry.job) != any(
                watch.reason == "node_not_responding" for watch in entry.watches
            ):
                self.book.lift(entry)
                self.announcer.turns(entry, view, self._rules.review(entry, view.time))
                self.book.place(entry)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        entries = self.book.entries.live
        for key in self.book.listing(lister).members.keys() & (
            entries if clock_step else self.book.noteworthy
        ):
            if self._rules.postpone(entries[key], blind_seconds, clock_step):
                self.book.entries.put(key, entries[key])
                entries[key].due = 0
        self.book.retimed()
        if clock_step < 0:
            self.departures.rewind(lister, clock_step)
