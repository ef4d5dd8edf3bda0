"""Takes a queue's snapshots: first each record that it holds, then the jobs that it no longer holds.

A job that had ended is let go when it leaves. One that had not is marked as missing, so that accounting can
be asked about it. If nothing then says how it ended, it has vanished.
"""

from collections.abc import Iterable
from itertools import compress, count, repeat
from operator import not_

from msgspec import structs

from jobtail.model.attempts import JobRows
from jobtail.model.metrics import Samples
from jobtail.model.policy import MetricSettings, Scope, StallLimits
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, PHASES, REVOKED, stage
from jobtail.model.times import DAY, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.accounting import Accountant, Questions
from jobtail.tracking.jobs.arrays import Arrays, is_range, is_range_key, may_be_an_array
from jobtail.tracking.jobs.entries import EntryFinder, is_followed, key_of
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.index import JobIndex, QueueSnapshot
from jobtail.tracking.jobs.lifecycle import AttemptListener, Lifecycle
from jobtail.tracking.jobs.merging import adds_nothing, as_last_seen
from jobtail.tracking.jobs.metrics import add_queue
from jobtail.tracking.jobs.order import Verdict, first_attempt, judge
from jobtail.tracking.jobs.stalls import JobWatcher
from jobtail.tracking.snapshot import Snapshot, source_of
from jobtail.tracking.unit_of_work import UnitOfWork

_MAY_LACK_TASKS = frozenset({"CANCELLED", "COMPLETING"})
_MAY_BE_REQUEUED = frozenset({"NODE_FAIL", "PREEMPTED"})
# A page never shows that a job has left, so its jobs leave the gauges after this much snapshot time.
_ENDED_STAYS = 10 * MINUTE
_UNHEARD_STAYS = 7 * DAY
_DONE_HERE = END_STATES | {REVOKED}


class JobTracker:
    def __init__(
        self,
        cluster: str,
        work: UnitOfWork,
        limits: StallLimits,
        silent_nodes: frozenset[str],
        on_attempt_end: AttemptListener,
    ) -> None:
        self._cluster, self._work = cluster, work
        self.index = JobIndex(cluster, work)
        self.arrays = Arrays(cluster, work, self.index)
        self.events = JobEvents(cluster, work)
        self.counters = self.events.counters
        self._lifecycle = Lifecycle(cluster, work, self.events, on_attempt_end)
        self._finder = EntryFinder(self.index, self.arrays, self._lifecycle)
        self.accountant = Accountant(self.index, self.arrays, self._finder, self._lifecycle)
        self.questions = Questions(self.index, self.arrays, self._finder)
        self.departures = Departures(self.index, self.arrays, self._lifecycle)
        self.watcher = JobWatcher(self.index, self.events, limits, silent_nodes)
        for _, partition in sorted(self.index.totals.by_group()[0]):
            self.counters.start_at_zero(partition)

    def unknown(self, fingerprints: list[int], snapshot: Snapshot) -> list[int]:
        """The positions of the records that must be read. The others are as before, and count as seen."""
        struck_out = map(self.index.begin_snapshot(snapshot).pop, fingerprints, repeat(None))
        return list(compress(count(), map(not_, struck_out)))

    def confirm(self, job: Job, snapshot: Snapshot, fingerprint: int | None) -> bool:
        """True if the record changes nothing. It then counts as seen, and the poll need not keep it."""
        entry = self.index.entries.live.peek(key_of(job))
        if entry is None or snapshot.lister not in entry.listers or entry.due <= snapshot.time:
            return False
        if entry.phase or entry.missing_since or not adds_nothing(entry.job, job):
            return False
        self.index.enlist(entry, snapshot.lister, fingerprint)
        snapshot.seen.add(entry.key)
        return True

    def observe(self, job: Job, snapshot: Snapshot, fingerprint: int | None = None) -> None:
        """Take one record from a queue or a capture."""
        array = job.array
        if (array or job.state in _MAY_LACK_TASKS) and self.arrays.has_lost_task_list(job):
            self._take_lost_list(job, snapshot)
            return
        if array and (is_range(array) or (job.job_id == array.job_id and job.state == "PENDING")):
            snapshot.arrays.add(array.job_id)
            for task in self.arrays.folded_tasks(job, snapshot):
                self.observe(task, snapshot)
                fingerprint = None  # a row that is skipped would not speak for the task
        first = first_attempt(job, snapshot) if job.restarts else job
        parts = self._finder.find(job, first, snapshot)
        if len(parts) > 1:
            fingerprint = None
        for entry, part in parts:
            if entry is None:
                if part.state == "CANCELLED" and may_be_an_array(part, snapshot):
                    continue
                if self._finder.is_wanted(part, snapshot, snapshot.origin.live):
                    self._advance(self._finder.create(part, first, snapshot), part, snapshot, fingerprint)
            elif is_followed(entry, part, snapshot):
                verdict = judge(entry, part, snapshot, self.index.known_until).verdict
                if verdict is Verdict.NEWER:
                    self.index.lift(entry)
                    self._advance(entry, part, snapshot, fingerprint)
                elif verdict is Verdict.NEW_JOB:
                    if successor := self._finder.successor(entry, part, first, snapshot):
                        self._advance(successor, part, snapshot, fingerprint)
                elif entry.listers:
                    snapshot.seen.add(entry.key)

    def _take_lost_list(self, job: Job, snapshot: Snapshot) -> None:
        if job.state in PHASES:
            snapshot.seen.update(entry.key for entry in self.arrays.waiting(job))
            return
        if snapshot.accounting and (rows := snapshot.accounting.rows.get(job.job_id)):
            job.cancelled_by = rows[-1].job.cancelled_by
        snapshot.arrays.add(job.job_id)
        self.accountant.presume_end(job)

    def _advance(self, entry: TrackedJob, job: Job, snapshot: Snapshot, fingerprint: int | None) -> None:
        if job.state not in PHASES:
            changed = self._lifecycle.take_record(entry, job, snapshot)
            if snapshot.accounting is not None and (entry.open_ends or job.state in END_STATES):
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

    def known_attempts(self, job: Job) -> list[Job]:
        """What is on record of each of the job's attempts, without Slurm's forecasts."""
        if (entry := self.index.entries.get(key_of(job))) is None:
            return []
        start = entry.job.start_time if stage(entry.job.state) else None
        ended = self._work.attempts_of(self._cluster, entry.key, entry.incarnation)
        return [*(one.job for one in ended), structs.replace(entry.job, start_time=start, end_time=None)]

    def take_captured_rows(self, jobs: list[JobRows], snapshot: Snapshot) -> None:
        """Take sacct's rows from a capture. `snapshot` has the lister of the file's queue tables.

        A row that has ended ends its job, though the file's last queue table still listed it. But if the file
        lists the queue, only the queue can say that an end which a requeue may follow is final. A row that
        waits or runs is a sighting on a page of its own, so that no queue table can make that job vanish.
        """
        listing = self.index.listings.get(snapshot.lister)
        in_doubt = _MAY_BE_REQUEUED if listing and listing.members else frozenset()
        self.accountant.take([rows for rows in jobs if rows[-1].job.state in in_doubt], snapshot)
        no_queue = structs.replace(snapshot, lister=f"{snapshot.lister} (ends)")
        self.accountant.take([rows for rows in jobs if rows[-1].job.state not in in_doubt], no_queue)
        page = structs.replace(snapshot, lister=f"{snapshot.lister} (accounting)")
        for last in (rows[-1] for rows in jobs):
            if not (last.is_stub or last.job.state in END_STATES or last.job.state == "REQUEUED"):
                self.observe(last.job, page)

    def postpone(self, lister: str, blind_seconds: int, clock_step: int) -> None:
        self.watcher.postpone(lister, blind_seconds, clock_step)
        if clock_step < 0:
            self.departures.rewind(lister, clock_step)

    def expire(self) -> None:
        """Let go of the series that are shown only for a while."""
        self.events.recent_ends.expire()
        self.counters.usage.expire()

    def fill(self, page: Samples, settings: MetricSettings) -> None:
        add_queue(page, self._cluster, self.index, settings)
        if settings.by_user and settings.by_account:
            self.counters.usage.fill(page)
        self.events.recent_ends.fill(page)


class Departures:
    """The jobs that a snapshot no longer holds."""

    def __init__(self, index: JobIndex, arrays: Arrays, lifecycle: Lifecycle) -> None:
        self._index, self._arrays, self._lifecycle = index, arrays, lifecycle
        self._swept_at: dict[str, int] = {}  # by source

    def _in_order(self, keys: Iterable[str]) -> list[TrackedJob]:
        self._arrays.spell_ranges()
        return [self._index.entries.live[key] for key in sorted(keys, key=lambda key: (len(key), key))]

    def missing(self, lister: str) -> list[TrackedJob]:
        """The jobs that have left this lister's queue with no end, and wait for accounting."""
        live, keys = self._index.entries.live, self._index.listing(lister).unfingerprinted
        return self._in_order(key for key in keys if (entry := live.peek(key)) and entry.missing_since)

    def _absent(self, snapshot: Snapshot, keys: Iterable[str]) -> list[TrackedJob]:
        entries = self._in_order(keys)
        if snapshot.origin.live:
            return entries
        return [
            entry
            for entry in entries
            if snapshot.time >= self._index.known_until(entry) or not snapshot.exact
        ]

    def close_queue(self, snapshot: Snapshot, family: str = "", is_whole: bool = True) -> list[TrackedJob]:
        """Let go of ended jobs that have left. Gives those that left with no end, marked as missing."""
        index, missing = self._index, []
        members = index.listing(snapshot.lister).members
        awaited = {*index.begin_snapshot(snapshot).values(), *snapshot.awaited_keys} - snapshot.seen
        for entry in self._absent(snapshot, filter(members.__contains__, awaited)):
            if entry.state in _DONE_HERE or self._is_listed_elsewhere(entry, snapshot):
                self._release(entry, snapshot.time, snapshot.lister)
            elif is_whole:
                if not entry.missing_since:
                    entry.job = as_last_seen(entry.job, index.known_until(entry))
                entry.missing_since = entry.missing_since or snapshot.time
                index.forget_fingerprints(entry)
                index.entries.put(entry.key, entry)
                missing.append(entry)
        last_queue = index.last_queues.live.get(snapshot.lister)
        if is_whole and (last_queue is None or snapshot.time >= last_queue.time or snapshot.origin.live):
            index.last_queues.put(snapshot.lister, QueueSnapshot(snapshot.time, family))
        return missing

    def close_page(self, snapshot: Snapshot) -> list[TrackedJob]:
        """The waiting tasks that their array's record no longer lists. A page shows no other leaving."""
        if not snapshot.arrays:
            return []
        members = self._index.listing(snapshot.lister).members
        awaited = (
            members
            if snapshot.awaited is None
            else {*snapshot.awaited.values(), *snapshot.awaited_keys} & members.keys()
        )
        ranges = (key for key in awaited if is_range_key(key) and key.partition("#")[0] in snapshot.arrays)
        return [e for e in self._absent(snapshot, set(ranges) - snapshot.seen) if e.state not in _DONE_HERE]

    def lists_queues(self, lister: str, family: str) -> bool:
        last_queue = self._index.last_queues.live.get(lister)
        return last_queue is not None and last_queue.family == family

    def _is_listed_elsewhere(self, entry: TrackedJob, snapshot: Snapshot) -> bool:
        last_queues = (
            self._index.last_queues.live.get(lister) for lister in entry.listers if lister != snapshot.lister
        )
        return not entry.missing_since and any(queue and queue.time > snapshot.time for queue in last_queues)

    def vanish(self, entries: Iterable[TrackedJob], snapshot: Snapshot) -> None:
        """Stop waiting for these missing jobs. They are remembered, in case one turns up again."""
        for entry in entries:
            if self._index.entries.live.get(entry.key) is entry and entry.state not in END_STATES:
                self._index.lift(entry)
                self._lifecycle.leave(entry, snapshot)
                self._index.delist(entry, *entry.listers)
                entry.observed_at = max(entry.observed_at, snapshot.time)
                self._index.place(entry)

    def _release(self, entry: TrackedJob, now: int, *listers: str) -> None:
        self._index.lift(entry)
        self._index.delist(entry, *listers)
        if not entry.listers:
            entry.observed_at = max(entry.observed_at, now)
        self._index.place(entry)

    def sweep(self, snapshot: Snapshot) -> None:
        """Drop, with no event, what this file source has long stopped mentioning."""
        if abs(snapshot.time - self._swept_at.get(snapshot.origin.name, 0)) < _ENDED_STAYS:
            return
        self._swept_at[snapshot.origin.name] = snapshot.time
        index = self._index

        def is_stale(entry: TrackedJob) -> bool:
            stays = _ENDED_STAYS if entry.state in END_STATES else _UNHEARD_STAYS
            return snapshot.time - index.known_until(entry) > stays

        for lister, listing in list(index.listings.items()):
            last_queue = index.last_queues.live.get(lister)
            if source_of(lister) != snapshot.origin.name or (
                last_queue and snapshot.time - last_queue.time < _ENDED_STAYS
            ):
                continue
            unseen = (key for key in listing.members if key not in snapshot.seen)
            for entry in index.entries.live.picked(unseen, is_stale):
                self._release(entry, entry.observed_at, lister)
            if not listing.members and lister != snapshot.lister:
                del index.listings[lister]

    def forget(self, name: str) -> None:
        """Drop, with no event, the jobs of a source or a lister that is no longer followed."""
        for lister, listing in list(self._index.listings.items()):
            if name in (lister, source_of(lister)):
                for entry in [self._index.entries.live[key] for key in listing.members]:
                    self._release(entry, entry.observed_at, lister)
                del self._index.listings[lister]
                self._index.last_queues.delete(lister)

    def narrow(self, source: str, scope: Scope) -> None:
        """Drop, with no event, the jobs that a source's new filters leave out."""
        live = self._index.entries.live
        for lister, listing in self._index.listings.items():
            if source_of(lister) == source:
                for entry in live.picked(listing.members, lambda entry: not scope.holds_job(entry.job)):
                    self._release(entry, entry.observed_at, lister)

    def rewind(self, lister: str, clock_step: int) -> None:
        """Move this lister's times back with the clock, so that its next records still count as newer."""
        for key in self._index.listing(lister).members:
            self._index.entries.live[key].observed_at += clock_step
