"""What to ask Slurm's accounting, and what to do with its rows, each of which is one attempt.

A job is asked about when the queue shows that an attempt has ended, when it leaves the queue with no end, and
when a sweep of time finds an end that is not yet on record. An answer that is incomplete is asked for again,
at growing pauses, for a couple of minutes. After that the sweep will find it.

For a job that the queue still lists, rows only add to attempts that the queue has shown to be over: a last
row of NODE_FAIL, say, is no end while the job waits to run again. For a job that has left the queue, or
that no poll saw, they are all that there is, and they move the job on as a queue's record would.
"""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct, structs

from jobtail.model.attempts import Accounting, AccountingQuery, JobRows
from jobtail.model.causes import whole_exit_code
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, PHASES, REVOKED
from jobtail.model.times import MINUTE
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range
from jobtail.tracking.jobs.entries import EntryFinder, is_followed, key_of
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.lifecycle import Lifecycle
from jobtail.tracking.jobs.merging import (
    NumberedRows,
    carry_over,
    is_cancelled_in_cleanup,
    number_rows,
)
from jobtail.tracking.jobs.order import Verdict, judge_rows
from jobtail.tracking.snapshot import Snapshot

_FOLLOW_UP_SECONDS = 2 * MINUTE


class FollowUp(Struct, gc=False):
    since: int
    due: int


def _awaits_rows(entry: TrackedJob) -> bool:
    has_ended = entry.state in END_STATES
    return bool(entry.open_ends) or (has_ended and entry.accounted_number < entry.attempt_number)


def _is_rewritten(row: Job, known: Job) -> bool:
    """A restarted controller may write an end again, and a short job's start can come after its end."""
    if row.exit_code is not None and whole_exit_code(row.exit_code, known.exit_code) != known.exit_code:
        return True
    return (row.run_time_seconds or 0) > (known.run_time_seconds or 0)


class Questions:
    """Decides what sacct must be asked, so that work follows what changed."""

    def __init__(self, index: JobIndex, arrays: Arrays, finder: EntryFinder) -> None:
        self._index, self._arrays, self._finder = index, arrays, finder
        self._follow_ups: defaultdict[str, dict[str, FollowUp]] = defaultdict(dict)  # by lister and key
        self.latest_end = 0  # that a queue has shown, of a job that ran and so must get a row

    def about(self, jobs: Iterable[Job]) -> AccountingQuery:
        question = AccountingQuery()
        for job in jobs:
            if job.state in END_STATES and job.exit_code and not job.exit_may_be_cut:
                question.known_exits.add(job.job_id)
            if self.is_shared(job):
                question.arrays.add(job.public_id)
            elif job.array and job.job_id == job.array.job_id:  # the id alone would bring every task
                question.jobs.add(key_of(job))
            elif (entry := self._index.entries.live.get(job.job_id)) and entry.job.is_cron:
                question.cron_jobs[job.job_id] = entry.accounted_submit_time or entry.incarnation
            else:
                question.jobs.add(job.job_id)
        return question

    def is_shared(self, job: Job) -> bool:
        """Is this an array's record of tasks that have never started?"""
        if job.array is None:
            return self._arrays.has_lost_task_list(job)
        is_unstarted = job.job_id == job.array.job_id and not (job.node_list or job.restarts)
        return is_unstarted or is_range(job.array)

    def is_requeued(self, job: Job, news_since: int) -> bool:
        """Does this record from the queue show a requeue that has had no event?"""
        if not job.restarts or job.state in PHASES:
            return False
        entry = self._index.entries.live.get(key_of(job))
        if entry is None or entry.state is None:
            return (job.submit_time or 0) >= news_since
        # A later submit time with no higher count may be another job's, which only accounting can show.
        return job.restarts > (entry.job.restarts or 0) or job.submit_time != entry.job.submit_time

    def lacks_row(self, job: Job, rows: JobRows) -> bool:
        """Whether accounting lacks an end for the job's last seen attempt and for every later one."""
        entry = self._index.entries.live.get(key_of(job))
        since = (entry and entry.job.submit_time) or 0
        return not any(row.job.state in ATTEMPT_ENDS and (row.job.submit_time or 0) >= since for row in rows)

    def has_just_ended(self, job: Job) -> bool:
        if job.state not in END_STATES:
            return False
        if self._arrays.has_lost_task_list(job):
            return bool(self._arrays.waiting(job))
        entry = self._index.entries.live.get(key_of(job))
        return entry is None or entry.state not in END_STATES or entry.job.submit_time != job.submit_time

    def is_settled(self, job: Job, snapshot: Snapshot) -> bool:
        """Whether one row shows that the job's other rows and its steps need not be fetched."""
        if self._arrays.has_lost_task_list(job):
            return not self._arrays.waiting(job)
        entry = self._index.entries.get(key_of(job), before=(job.submit_time or NEVER) + 1)
        if entry is None and job.array and self.is_shared(job):
            ranges = self._arrays.ended_ranges(job, job.array)
            if ranges and not self._arrays.waiting(job):
                return all(entry.accounted_number for entry in ranges)
        if entry is None:
            return not self._finder.is_wanted(job, snapshot, is_queued_now=False)
        if (job.submit_time or 0) == entry.accounted_submit_time and not _awaits_rows(entry):
            return entry.accounted_number != entry.attempt_number or not _is_rewritten(job, entry.job)
        return (job.submit_time or 0) <= entry.accounted_submit_time

    def follow_up(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        if entry.state in END_STATES and entry.job.node_list:
            self.latest_end = max(self.latest_end, entry.job.end_time or 0)
        if _awaits_rows(entry):
            self._follow_ups[snapshot.lister][entry.key] = FollowUp(snapshot.time, snapshot.time + 1)

    def has_follow_ups(self, snapshot: Snapshot) -> bool:
        return any(one.due <= snapshot.time for one in self._follow_ups[snapshot.lister].values())

    def take_follow_ups(self, snapshot: Snapshot) -> tuple[list[TrackedJob], list[TrackedJob]]:
        """The jobs to ask about now, and those among them that will not be asked about again."""
        follow_ups, now = self._follow_ups[snapshot.lister], snapshot.time
        due, last = [], []
        for key, follow_up in list(follow_ups.items()):
            if follow_up.due > now:
                continue
            entry, age = self._index.entries.get(key), now - follow_up.since
            follow_up.due = now + age
            if entry and _awaits_rows(entry):
                due.append(entry)
                if age < _FOLLOW_UP_SECONDS:
                    continue
                last.append(entry)
            del follow_ups[key]
        return due, last


def _taking_order(rows: JobRows) -> tuple[int, bool, int]:
    """The earlier jobs of a reused id go first, oldest first.

    A record for waiting tasks may name some that left it and have rows of their own, so it goes after those.
    """
    job = rows[-1].job
    may_be_shared = is_range(job.array) if job.array else job.node_list is None
    return (rows[-1].is_superseded and rows[0].job.submit_time) or NEVER, may_be_shared, job.end_time or 0


class Accountant:
    def __init__(self, index: JobIndex, arrays: Arrays, finder: EntryFinder, lifecycle: Lifecycle) -> None:
        self._index, self._arrays, self._finder, self._lifecycle = index, arrays, finder, lifecycle

    def take(
        self, jobs: Iterable[JobRows], snapshot: Snapshot, news_since: int = 0, listed_until: int = NEVER
    ) -> None:
        """Apply these jobs' rows. A job that ended after `listed_until` may yet show in a queue."""
        snapshot = structs.replace(snapshot, accounting=Accounting(news_since=news_since), via="sacct")
        for rows in sorted(chain.from_iterable(map(self._finder.split, jobs)), key=_taking_order):
            self._take(rows, snapshot, listed_until)

    def _take(self, rows: JobRows, snapshot: Snapshot, listed_until: int) -> None:
        first, last = rows[0].job, rows[-1].job
        if not any(row.job.state in ATTEMPT_ENDS or row.job.state == REVOKED for row in rows):
            return
        if rows[-1].is_stub and last.job_id not in self._index.entries.live:  # it may be an array's task
            return
        if self._arrays.has_lost_task_list(last):
            self.presume_end(last)
            return
        if last.array and last.job_id == last.array.job_id and last.node_list is None:
            for ended in self._arrays.ended_ranges(first, last.array):
                self._take_for(ended, rows, snapshot)
        for entry, part in self._finder.find(last, first, snapshot, rows):
            if entry is not None:
                if is_followed(entry, part, snapshot):
                    self._take_for(entry, rows, snapshot)
            elif (last.end_time or 0) < listed_until and self._finder.is_wanted(part, snapshot, False):
                entry = self._finder.create(part, first, snapshot)
                self._move_on(entry, number_rows(entry, rows), snapshot)
                self._index.place(entry)

    def presume_end(self, job: Job) -> None:
        """Take a record that has lost its task list. It stands for the tasks that were last seen in it."""
        if job.state in END_STATES:
            for entry in self._arrays.waiting(job):
                end = entry.presumed_end or job
                entry.presumed_end = structs.replace(end, cancelled_by=job.cancelled_by or end.cancelled_by)
                self._index.entries.put(entry.key, entry)

    def presume_cancelled(self, entry: TrackedJob) -> None:
        """Slurm keeps a record of each task that starts, but none of one cancelled out of its array."""
        entry.presumed_end = structs.replace(
            entry.job,
            state="CANCELLED",
            exit_code=None,
            start_time=None,
            end_time=entry.missing_since,
            cause="cancelled",
            evidence="it left its array while it waited, and accounting has no start for it",
        )

    def count_open_ends(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """Count the attempts for which accounting has no row, now that it has caught up."""
        self._index.lift(entry)
        self._lifecycle.close(entry, entry.attempt_number, snapshot)
        self._index.place(entry)

    def _take_for(self, entry: TrackedJob, rows: JobRows, snapshot: Snapshot) -> None:
        verdict = (
            Verdict.NEW_JOB if self._finder.has_successor(entry, rows[0].job) else judge_rows(entry, rows)
        )
        is_queued = snapshot.lister in entry.listers and not entry.missing_since
        if verdict is Verdict.OLDER:
            return
        if verdict is Verdict.NEW_JOB:
            job = structs.replace(rows[-1].job, array=entry.job.array)
            if is_queued or not (successor := self._finder.successor(entry, job, rows[0].job, snapshot)):
                return
            entry = successor
        self._index.lift(entry)
        if entry.open_ends and entry.job.start_time and is_cancelled_in_cleanup(entry.job, entry.job, rows):
            self._lifecycle.move_run_back(entry, rows[-1], snapshot)
        numbered = self._lifecycle.filled_in(entry, number_rows(entry, rows))
        if any(row.job.is_cron for row in rows):
            entry.job = structs.replace(entry.job, is_cron=True)
        is_newer = max(numbered, default=0) >= entry.attempt_number + (entry.state in END_STATES)
        is_newer |= entry.job.state in PHASES  # its count may have risen for the attempt that was ending
        is_disproved = entry.is_end_presumed and rows[-1].job.node_list and rows[-1].job.state != entry.state
        if (is_newer or is_disproved) and not is_queued:
            self._move_on(entry, numbered, snapshot)
        elif entry.state is not None:
            self._lifecycle.settle(entry, numbered, snapshot)
        self._index.place(entry)

    def _move_on(self, entry: TrackedJob, rows: NumberedRows, snapshot: Snapshot) -> None:
        number = max(rows)
        last = rows[number].job
        job = structs.replace(last, array=entry.job.array, restarts=number - 1)
        if entry.state is not None and entry.job.restarts is None:
            entry.job = structs.replace(entry.job, restarts=0)
        if last.state in END_STATES or last.state == REVOKED:
            self._index.delist(entry, *entry.listers)
            self._lifecycle.advance(entry, carry_over(entry.job, job), rows, snapshot)
            entry.vanished, entry.state_lister = False, "sacct"
            entry.observed_at = (snapshot.is_history(last) and last.end_time) or snapshot.time
            return
        # Accounting is behind, or the queue hides the job. Its earlier attempts have ended all the same.
        if last.state == "REQUEUED":
            job = Job(job.job_id, "PENDING", restarts=number, submit_time=last.end_time, array=job.array)
        job = carry_over(entry.job, job)
        recorded = self._lifecycle.take_requeues(entry, job, rows, snapshot)
        if recorded or entry.state is None:
            entry.job = job
        if recorded and entry.state in END_STATES:  # it runs again, so another end is to come
            entry.state = job.state
        entry.vanished = not entry.listers
        self._lifecycle.settle(entry, rows, snapshot, recorded)
