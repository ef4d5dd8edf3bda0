"""Follows the jobs of one cluster from record to record.

A record from a queue goes through four steps. `entries` finds the job that it speaks of. `order` decides
whether it is news. `lifecycle` tells what changed, with `attempts` for whatever ended. `watching` looks for a
stall. Jobs that a queue no longer holds go to `departures`, `questions` says what to ask sacct, and its
rows go to `accounting`.
"""

from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import not_

from jobtail.model.attempts import Accounts, JobRows
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, PHASES
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.jobs.accounting import Accountant, in_taking_order
from jobtail.tracking.jobs.arrays import Arrays, is_range, may_be_an_array
from jobtail.tracking.jobs.attempts import AttemptListener, AttemptLog
from jobtail.tracking.jobs.counting import JobCounters
from jobtail.tracking.jobs.departures import Departures
from jobtail.tracking.jobs.entries import EntryFinder, is_followed, key_of
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.lifecycle import Lifecycle
from jobtail.tracking.jobs.merging import adds_nothing
from jobtail.tracking.jobs.order import Verdict, judge
from jobtail.tracking.jobs.questions import Questions
from jobtail.tracking.jobs.watching import JobWatcher
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

_MAY_LACK_TASKS = frozenset({"CANCELLED", "COMPLETING"})


class JobTracker:
    def __init__(
        self,
        cluster: str,
        work: UnitOfWork,
        limits: StallLimits,
        silent_nodes: frozenset[str],
        on_attempt_end: AttemptListener,
    ) -> None:
        self.index = JobIndex(cluster, work)
        self.arrays = Arrays(cluster, work, self.index)
        self.counters = JobCounters(cluster, work)
        self.events = JobEvents(cluster, work, self.counters)
        attempts = AttemptLog(cluster, work, self.events, self.counters, on_attempt_end)
        self._finder = EntryFinder(self.index, self.arrays, self.events)
        self._lifecycle = Lifecycle(self.events, attempts)
        self.accountant = Accountant(self.index, self.arrays, self._finder, self._lifecycle, attempts)
        self.questions = Questions(self.index, self.arrays, self._finder)
        self.departures = Departures(self.index, self._lifecycle)
        self.watcher = JobWatcher(self.index, self.events, limits, silent_nodes)
        for _, partition in sorted(self.index.totals.by_group()[0]):
            self.counters.start_at_zero(partition)

    def unknown(self, fingerprints: list[int], snapshot: Snapshot) -> list[int]:
        """The positions of the records that must be read. The others are as before, and count as seen."""
        struck_out = map(self.index.begin_snapshot(snapshot).pop, fingerprints, repeat(None))
        return list(compress(count(), map(not_, struck_out)))

    def confirm(self, job: Job, snapshot: Snapshot, fingerprint: int | None) -> bool:
        """If a record holds no news, count it as seen and say so. A poll then need not keep it."""
        entry = self.index.entries.live.peek(key_of(job))
        if entry is None or snapshot.lister not in entry.listers or entry.due <= snapshot.time:
            return False
        if entry.phase or entry.missing_since or not adds_nothing(entry.job, job):
            return False
        self.index.enlist(entry, snapshot.lister, fingerprint)
        snapshot.seen.add(entry.key)
        return True

    def observe(
        self, job: Job, snapshot: Snapshot, fingerprint: int | None = None, accounts: Accounts | None = None
    ) -> None:
        """Take one record from a queue or a capture. `accounts` is None where no accounting is asked."""
        array = job.array
        if (array or job.state in _MAY_LACK_TASKS) and self.arrays.has_lost_task_list(job):
            self._take_lost_list(job, snapshot, accounts)
            return
        if array and (is_range(array) or (job.job_id == array.job_id and job.state == "PENDING")):
            snapshot.arrays.add(array.job_id)
            for task in self.arrays.folded_tasks(job, snapshot):
                self.observe(task, snapshot, None, accounts)
                fingerprint = None  # a row that is skipped would not speak for the task
        parts = self._finder.find(job, snapshot)
        if len(parts) > 1:
            fingerprint = None
        for entry, part in parts:
            if entry is None:
                if accounts and part.state == "CANCELLED" and may_be_an_array(part, accounts, snapshot.time):
                    continue
                if self._finder.is_wanted(part, snapshot, snapshot.origin.live):
                    self._advance(self._finder.create(part, snapshot), part, snapshot, fingerprint, accounts)
            elif is_followed(entry, part, snapshot):
                verdict = judge(entry, part, snapshot, self.index.known_until(entry))
                if verdict is not Verdict.OLDER:
                    self.index.lift(entry)
                    if verdict is Verdict.NEW_JOB:
                        entry = self._finder.replace(entry, part, snapshot)
                    self._advance(entry, part, snapshot, fingerprint, accounts)
                elif entry.listers:
                    snapshot.seen.add(entry.key)

    def _take_lost_list(self, job: Job, snapshot: Snapshot, accounts: Accounts | None) -> None:
        if job.state in PHASES:
            snapshot.seen.update(entry.key for entry in self.arrays.waiting(job.job_id))
            return
        if accounts and (rows := accounts.rows.get(job.job_id)):
            job.cancelled_by = rows[-1].job.cancelled_by
        snapshot.arrays.add(job.job_id)
        self.accountant.presume_end(job)

    def _advance(
        self,
        entry: TrackedJob,
        job: Job,
        snapshot: Snapshot,
        fingerprint: int | None,
        accounts: Accounts | None,
    ) -> None:
        if job.state not in PHASES:
            changed = self._lifecycle.take_record(entry, job, snapshot, accounts)
            if accounts is not None and (entry.open_ends or job.state in END_STATES):
                self.questions.follow_up(entry, snapshot)
        elif entry.job.state in END_STATES:  # it has been requeued, but only the next state says so
            changed, entry.phase = False, None
        else:
            changed, entry.phase = entry.phase != job.state, job.state
        if changed and entry.listers:
            self.index.forget_fingerprints(entry)
        if snapshot.time > entry.observed_at:
            entry.observed_at = snapshot.time
        entry.missing_since, entry.vanished = None, False
        self.index.enlist(entry, snapshot.lister, fingerprint)
        snapshot.seen.add(entry.key)
        self.watcher.review(entry, snapshot)
        self.index.place(entry)

    def account(
        self, jobs: Iterable[JobRows], snapshot: Snapshot, news_since: int = 0, listed_until: int = NEVER
    ) -> None:
        """Take the rows of these jobs, from sacct or from a capture of it."""
        accounts = Accounts(news_since=news_since)
        for rows in in_taking_order(jobs):
            self.accountant.take(rows, snapshot, accounts, listed_until)

    def set_limits(self, limits: StallLimits) -> None:
        self.watcher.set_limits(limits)

    def set_silent_nodes(self, names: frozenset[str], snapshot: Snapshot) -> None:
        self.watcher.set_silent_nodes(names, snapshot)

    def forget_silent_nodes(self, still_silent: frozenset[str]) -> None:
        self.watcher.forget_silent_nodes(still_silent)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        self.watcher.postpone(lister, blind_seconds, clock_step)
        if clock_step < 0:
            self.departures.rewind(lister, clock_step)
