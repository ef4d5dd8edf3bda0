"""Records each attempt that ends: one row, one event and one count.

The queue says *that* an attempt ended, and is quick. Accounting says *how*, and can be late. So the event is
told with what is known by then, and the row is written again when accounting has spoken.

Of a requeued attempt the queue knows almost nothing, and a counter cannot be corrected downwards. Where
accounting is kept, such an attempt stays an OpenEnd, told but not counted, until its row comes or the row of
a later attempt shows that none will.
"""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import structs

from jobtail.model.attempts import AccountingRow, Accounts, Attempt
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, stage
from jobtail.model.tracked import OpenEnd, TrackedJob
from jobtail.tracking.jobs.causes import find_cause, has_succeeded, is_launch_failure
from jobtail.tracking.jobs.counting import JobCounters
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.merging import as_never_started, from_row, unseen_attempt, with_known
from jobtail.tracking.jobs.numbering import NumberedRows
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

# Called once for each attempt that is news, when it is counted.
AttemptListener: TypeAlias = Callable[[Attempt, Snapshot], None]

# A restart count can leap by any amount. All are counted, but only so many get a row with nothing in it.
MOST_UNSEEN_ATTEMPTS = 100


def is_final(row: AccountingRow) -> bool:
    """Has accounting said all that it will? A step's end can come some seconds after the job's."""
    is_running = any(step.state == "RUNNING" for step in row.steps)
    return row.job.state in ATTEMPT_ENDS and not row.is_stub and not is_running


class AttemptLog:
    def __init__(
        self,
        cluster: str,
        work: UnitOfWork,
        events: JobEvents,
        counters: JobCounters,
        listener: AttemptListener,
    ) -> None:
        self._cluster, self._work, self._listener = cluster, work, listener
        self._events, self._counters = events, counters

    def _record(self, entry: TrackedJob, job: Job) -> Attempt:
        number = (job.restarts or 0) + 1
        attempt = Attempt(self._cluster, entry.key, entry.incarnation, number, job, has_succeeded(job))
        self._work.record_attempt(attempt)
        return attempt

    def _count(self, attempt: Attempt, snapshot: Snapshot, is_requeued: bool) -> None:
        self._counters.attempt_end(attempt, is_requeued)
        self._listener(attempt, snapshot)

    def ended(self, entry: TrackedJob, job: Job, snapshot: Snapshot, is_news: bool) -> None:
        """Take the attempt with which the job has ended."""
        attempt = self._record(entry, job)
        if is_news:
            self._count(attempt, snapshot, is_requeued=False)

    def revise(self, entry: TrackedJob, job: Job) -> None:
        """Take more knowledge of the end that the entry holds."""
        if _outcome(job) != _outcome(entry.job):
            self._record(entry, job)
            self._counters.correct(entry.job, job)

    def requeued(
        self,
        entry: TrackedJob,
        now: Job,
        numbers: range,
        rows: NumberedRows,
        snapshot: Snapshot,
        accounts: Accounts | None,
        via: str | None,
    ) -> None:
        """Take the attempts `numbers`, which have ended since the entry's record and before `now`."""
        old, unseen_from = entry.job, numbers.start
        if old.state in END_STATES and entry.state is not None:  # that end has its row and its count
            self._events.requeue(old, now, snapshot, via, is_known=True)
            unseen_from += 1
        known = [
            n for n in sorted(rows) if unseen_from <= n < numbers.stop and rows[n].job.state in ATTEMPT_ENDS
        ]
        for number in (*known, numbers.stop):
            if unseen := range(unseen_from, number):
                self._requeued_unseen(entry, now, unseen, snapshot, accounts is not None, via)
            unseen_from = number + 1
            if number < numbers.stop:
                attempt = self._record(entry, _requeued_row(now, rows[number], number))
                if accounts is None or (attempt.job.end_time or snapshot.time) >= accounts.news_since:
                    self._events.requeue(attempt.job, now, snapshot, via, is_known=True)
                    self._count(attempt, snapshot, is_requeued=True)

    def _requeued_unseen(
        self,
        entry: TrackedJob,
        now: Job,
        numbers: range,
        snapshot: Snapshot,
        awaits_row: bool,
        via: str | None,
    ) -> None:
        jobs = [_as_the_queue_shows(entry, now, number) for number in numbers[-MOST_UNSEEN_ATTEMPTS:]]
        is_known = jobs[-1].exit_code is not None
        self._events.requeue(jobs[-1], now, snapshot, via, is_known=is_known, times=len(numbers))
        attempts = [self._record(entry, job) for job in jobs]
        if len(numbers) > len(jobs):
            self._counters.attempt_end(attempts[0], is_requeued=True, times=len(numbers) - len(jobs))
        if awaits_row:
            entry.open_ends += tuple(OpenEnd(attempt.number, attempt.job) for attempt in attempts)
            self.close(entry, numbers.stop - MOST_UNSEEN_ATTEMPTS, snapshot)
        else:
            for attempt in attempts:
                self._count(attempt, snapshot, is_requeued=True)

    def move_run_back(self, entry: TrackedJob, row: AccountingRow, snapshot: Snapshot) -> None:
        """The run that was told with the job's cancellation belongs to the attempt before, which is `row`."""
        number = entry.attempt_number - 1
        ran = _requeued_row(entry.job, row, number)
        entry.job = as_never_started(entry.job)
        self._record(entry, entry.job)
        entry.open_ends = tuple(end for end in entry.open_ends if end.number != number)
        # Its time has been counted already.
        self._count(self._record(entry, structs.replace(ran, run_time_seconds=0)), snapshot, is_requeued=True)
        self._record(entry, ran)

    def completed(self, entry: TrackedJob, rows: NumberedRows) -> NumberedRows:
        """The rows, with what is known of their attempts in place of any column that they lack."""
        if entry.state is None:
            return rows
        known = {entry.attempt_number: entry.job}
        if any(entry.accounted_number < number < entry.attempt_number for number in rows):
            stored = self._work.attempts_of(self._cluster, entry.key, entry.incarnation)
            known = {attempt.number: attempt.job for attempt in stored} | known
        return {n: with_known(row, known[n]) if n in known else row for n, row in rows.items()}

    def settle(
        self, entry: TrackedJob, rows: NumberedRows, snapshot: Snapshot, recorded: range = range(0)
    ) -> None:
        """Take accounting's rows for attempts that are known to have ended, but for those just `recorded`."""
        for number in sorted(rows):
            row, is_current = rows[number], number == entry.attempt_number
            if row.job.state not in ATTEMPT_ENDS or number > entry.attempt_number:
                continue
            if is_current and (entry.state not in END_STATES or row.job.state not in END_STATES):
                continue
            if number in recorded:
                pass
            elif is_current:
                job = from_row(entry.job, row, number)
                self.revise(entry, job)
                entry.job = as_announced(job, entry.job)
            elif number > entry.accounted_number:
                attempt = self._record(entry, _requeued_row(entry.job, row, number))
                if any(end.number == number for end in entry.open_ends):
                    entry.open_ends = tuple(end for end in entry.open_ends if end.number != number)
                    self._count(attempt, snapshot, is_requeued=True)
            if is_final(row) and number > entry.accounted_number:
                entry.accounted_number, entry.accounted_submit_time = number, row.job.submit_time or 0
                self.close(entry, number, snapshot)

    def close(self, entry: TrackedJob, below: int, snapshot: Snapshot) -> None:
        """Count, as they are, the open ends of attempts before `below`. No row will come for them."""
        for end in entry.open_ends:
            if end.number < below:
                self._count(self._record(entry, end.job), snapshot, is_requeued=True)
        entry.open_ends = tuple(end for end in entry.open_ends if end.number >= below)


def as_announced(job: Job, announced: Job) -> Job:
    """Accounting's record of an end, with the fields by which the queue's next records are recognised."""
    return structs.replace(
        job,
        state=announced.state,
        submit_time=announced.submit_time or job.submit_time,
        end_time=announced.end_time or job.end_time,
        captured_at=announced.captured_at,
    )


def _outcome(job: Job) -> Job:
    return structs.replace(job, captured_at=None, usage=None, eligible_time=None, suspend_time=None)


def _requeued_row(now: Job, row: AccountingRow, number: int) -> Job:
    job = from_row(now, row, number)
    if job.state == "REQUEUED" and number == now.restarts and is_launch_failure(now.reason):
        job.reason = now.reason
        job.cause, job.evidence = find_cause(job, row.steps)
    return job


def _as_the_queue_shows(entry: TrackedJob, now: Job, number: int) -> Job:
    """An attempt with no row in accounting, from the records before and after it."""
    old, job = entry.job, unseen_attempt(now, number)
    if entry.state is not None and number == entry.attempt_number:
        job.submit_time, job.eligible_time = old.submit_time, old.eligible_time
        if stage(old.state) == 1:
            job.start_time, job.node_list = old.start_time, old.node_list
            job.cpus, job.gpus, job.memory_bytes = old.cpus, old.gpus, old.memory_bytes
    if number != now.restarts:
        return job
    # A requeue resets the submit time, and the exit code stays in the record until the job starts again.
    if now.submit_time != job.submit_time:
        job.end_time = now.submit_time
    if job.start_time and job.end_time:
        job.run_time_seconds = max(0, job.end_time - job.start_time)
    if stage(now.state) == 0 and (now.is_cron or now.state == "SPECIAL_EXIT"):
        job.exit_code = now.exit_code
    if is_launch_failure(now.reason):
        job.reason = now.reason
    if job.exit_code is not None or job.reason:
        job.cause, job.evidence = find_cause(job)
    return job
