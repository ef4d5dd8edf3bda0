"""Moves one job from its last record to the next. Each attempt that ends gets one row, event and count.

A rise in the restart count means that attempts have ended, and a new state is a change. The record may come
from a queue or from accounting. Callers have judged it to be newer, and have lifted the entry from the index.

The queue says *that* an attempt ended, and is quick. Accounting says *how*, and can be late. So the event has
what is known by then, and the row is written again when accounting has answered.

Of a requeued attempt the queue knows almost nothing, and a counter cannot be corrected downwards. Where
accounting is kept, such an attempt stays an OpenEnd, reported but not counted, until its row comes or the row
of a later attempt shows that none will.
"""

from collections.abc import Callable
from typing import TypeAlias

from msgspec import structs

from jobtail.model.attempts import Accounting, AccountingRow, Attempt, JobRows
from jobtail.model.causes import find_cause, has_succeeded
from jobtail.model.job_use import UseGroup, find_use, use_group, use_space
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, REJECTED, REVOKED
from jobtail.model.tracked import NEVER, OpenEnd, StallTimer, TrackedJob
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.merging import (
    NumberedRows,
    as_announced,
    as_never_started,
    attempt_without_row,
    carry_over,
    drop_empty_reason,
    from_requeued_row,
    from_row,
    is_cancelled_in_cleanup,
    number_rows,
    same_end,
    with_known,
)
from jobtail.tracking.jobs.order import restarts_rise
from jobtail.tracking.jobs.stalls import REQUEUES_IN_A_LOOP, is_eligible
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

# Called once for each attempt that is news, when it is counted.
AttemptListener: TypeAlias = Callable[[Attempt, Snapshot], None]

# A restart count can leap by any amount. All are counted, but only so many get a row with nothing in it.
_MOST_UNSEEN_ATTEMPTS = 100


def _is_final(row: AccountingRow) -> bool:
    """Has accounting said all that it will? A step's end can come some seconds after the job's."""
    is_running = any(step.state == "RUNNING" for step in row.steps)
    return row.job.state in ATTEMPT_ENDS and not row.is_stub and not is_running


class Lifecycle:
    def __init__(self, cluster: str, work: UnitOfWork, events: JobEvents, listener: AttemptListener) -> None:
        self._cluster, self._work, self._listener = cluster, work, listener
        self._events, self._counters = events, events.counters
        self._uses = work.table(use_space(cluster), UseGroup)

    def take_record(self, entry: TrackedJob, job: Job, snapshot: Snapshot) -> bool:
        """Take a record from a queue that is in no phase. Did the state, the phase or the attempt change?"""
        if entry.job is job:
            drop_empty_reason(job)
        else:
            job = carry_over(entry.job, job)
        found = snapshot.accounting and snapshot.accounting.rows.get(job.job_id)
        own = _own_rows(found, job) if found else []
        if not (job.restarts and is_cancelled_in_cleanup(entry.job, job, own)):
            rows = number_rows(entry, own, job) if own else {}
        else:
            rows = number_rows(entry, own, structs.replace(job, restarts=job.restarts - 1))
            job = as_never_started(job)
        return self.advance(entry, job, rows, snapshot)

    def advance(self, entry: TrackedJob, job: Job, rows: NumberedRows, snapshot: Snapshot) -> bool:
        old, previous, was_in_phase = entry.job, entry.state, entry.phase is not None
        recorded = self.take_requeues(entry, job, rows, snapshot) if job.restarts else range(0)
        requeued = bool(recorded) and previous is not None
        # A job that is requeued and ends the same way again has a second end.
        changed = previous != job.state or (requeued and job.state in END_STATES)
        if job.state not in END_STATES:
            if job.reason == "DependencyNeverSatisfied":
                job.cause, job.evidence = find_cause(job)
            if old.state == "PENDING" and not requeued and is_eligible(job) and not is_eligible(old):
                entry.waiting_since = snapshot.time
            if changed:
                self._events.state_change(previous, job, snapshot, requeued)
        elif changed:
            job = self._end(entry, job, rows, snapshot, requeued)
            number = job.attempt_number
            recorded = range(recorded.start if recorded else number, number + 1)
        else:
            job = same_end(old, job, entry.accounted_number >= entry.attempt_number)
            self._revise(entry, job)
        entry.job, entry.state, entry.phase = job, job.state, None
        entry.presumed_end, entry.is_end_presumed = None, False
        if rows:
            self.settle(entry, rows, snapshot, recorded)
        if changed or requeued:
            entry.state_lister = snapshot.lister
        return changed or requeued or was_in_phase

    def take_requeues(self, entry: TrackedJob, job: Job, rows: NumberedRows, snapshot: Snapshot) -> range:
        """Take the attempts that ended before this record's, and give their numbers."""
        job.is_cron = job.is_cron or any(row.job.is_cron for row in rows.values())
        numbers = _requeued_since(entry, job, rows, snapshot.accounting)
        if numbers:
            self._requeued(entry, job, numbers, rows, snapshot)
            if entry.state is not None:
                times = [snapshot.time] * min(len(numbers), REQUEUES_IN_A_LOOP)
                entry.requeues = (*entry.requeues, *times)[-REQUEUES_IN_A_LOOP:]
            # What was measured of the last attempt says nothing of this one, so only a stall's name stays.
            entry.timers = tuple(
                StallTimer(old.reason, old.since, True) for old in entry.timers if old.announced
            )
            entry.near_limits = ()
        return numbers

    def _end(
        self, entry: TrackedJob, job: Job, rows: NumberedRows, snapshot: Snapshot, requeued: bool
    ) -> Job:
        """The event has the queue's exit code, and the row has accounting's."""
        number = job.attempt_number
        row = rows.get(number)
        if row is not None and row.job.state in END_STATES:
            if snapshot.via:  # the queue never showed this end
                job.exit_code = None
            attempt = from_row(job, row, number)
            job.exit_code = job.exit_code or attempt.exit_code
            job.cause, job.evidence, job.cancelled_by = attempt.cause, attempt.evidence, attempt.cancelled_by
        else:
            attempt = job
            if job.cause is None:
                job.cause, job.evidence = find_cause(job)
        # A job that was followed gets an event for its end, whenever that was.
        is_past = entry.state is None and snapshot.is_history(job)
        if snapshot.accounting is None and entry.open_ends:
            self.close(entry, number, snapshot)
        recorded = self._record(entry, attempt)
        if not is_past:
            self._events.state_change(entry.state, job, snapshot, requeued)
            self._count(recorded, snapshot, is_requeued=False)
        return job if attempt is job else as_announced(attempt, job)

    def leave(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """The job has left the queue with no end of its own, and nothing more will be heard of it."""
        if (end := entry.presumed_end) is not None:
            job = carry_over(
                entry.job, structs.replace(end, array=entry.job.array, restarts=entry.job.restarts)
            )
            self.advance(entry, job, {}, structs.replace(snapshot, accounting=None))
            entry.is_end_presumed = True
        elif entry.state != REVOKED:
            self._events.vanish(entry, snapshot)
            entry.vanished = True
        self.close(entry, entry.attempt_number, snapshot)

    def _record(self, entry: TrackedJob, job: Job) -> Attempt:
        number = job.attempt_number
        if job.gpus and job.node_list and (measured := self._gpu_efficiency(entry, number)) is not None:
            job.gpu_efficiency = measured
        attempt = Attempt(self._cluster, entry.key, entry.incarnation, number, job, has_succeeded(job))
        if job.cause != REJECTED:  # nothing was attempted
            self._work.record_attempt(attempt)
        return attempt

    def _gpu_efficiency(self, entry: TrackedJob, number: int) -> float | None:
        """The attempt's GPU use as it was measured while it ran. Neither the queue nor accounting has it."""
        if number > entry.attempt_number:
            return None
        if number == entry.attempt_number:
            use = find_use(self._uses.live.get(use_group(entry.job.job_id)), entry.job)
            return use.gpu_efficiency if use else entry.job.gpu_efficiency
        stored = self._work.attempts_of(self._cluster, entry.key, entry.incarnation)
        return next((attempt.job.gpu_efficiency for attempt in stored if attempt.number == number), None)

    def _count(self, attempt: Attempt, snapshot: Snapshot, is_requeued: bool) -> None:
        if attempt.job.cause != REJECTED:
            self._counters.attempt_end(attempt, is_requeued)
            self._listener(attempt, snapshot)

    def _revise(self, entry: TrackedJob, job: Job) -> None:
        """Update the entry's end with a later record of the same end."""
        if _outcome(job) != _outcome(entry.job):
            self._record(entry, job)
            self._counters.correct(entry.job, job)

    def _requeued(
        self, entry: TrackedJob, now: Job, numbers: range, rows: NumberedRows, snapshot: Snapshot
    ) -> None:
        """Take the attempts `numbers`, which have ended since the entry's record and before `now`."""
        old, unseen_from = entry.job, numbers.start
        if old.state in END_STATES and entry.state is not None:  # that end has its row and its count
            self._events.requeue(old, now, snapshot, is_known=True)
            unseen_from += 1
        known = [
            n for n in sorted(rows) if unseen_from <= n < numbers.stop and rows[n].job.state in ATTEMPT_ENDS
        ]
        for number in (*known, numbers.stop):
            if unseen := range(unseen_from, number):
                self._requeued_unseen(entry, now, unseen, snapshot)
            unseen_from = number + 1
            if number < numbers.stop:
                attempt = self._record(entry, from_requeued_row(now, rows[number], number))
                if (attempt.job.end_time or snapshot.time) >= snapshot.news_since:
                    self._events.requeue(attempt.job, now, snapshot, is_known=True)
                    self._count(attempt, snapshot, is_requeued=True)

    def _requeued_unseen(self, entry: TrackedJob, now: Job, numbers: range, snapshot: Snapshot) -> None:
        jobs = [attempt_without_row(entry, now, number) for number in numbers[-_MOST_UNSEEN_ATTEMPTS:]]
        is_known = jobs[-1].exit_code is not None
        self._events.requeue(jobs[-1], now, snapshot, is_known=is_known, times=len(numbers))
        attempts = [self._record(entry, job) for job in jobs]
        if len(numbers) > len(jobs):
            self._counters.attempt_end(attempts[0], is_requeued=True, times=len(numbers) - len(jobs))
        if snapshot.accounting is not None:
            entry.open_ends += tuple(OpenEnd(attempt.number, attempt.job) for attempt in attempts)
            self.close(entry, numbers.stop - _MOST_UNSEEN_ATTEMPTS, snapshot)
        else:
            for attempt in attempts:
                self._count(attempt, snapshot, is_requeued=True)

    def move_run_back(self, entry: TrackedJob, row: AccountingRow, snapshot: Snapshot) -> None:
        """The run in the job's cancelled record belongs to the attempt before, which is `row`."""
        number = entry.attempt_number - 1
        ran = from_requeued_row(entry.job, row, number)
        entry.job = as_never_started(entry.job)
        self._record(entry, entry.job)
        entry.open_ends = tuple(end for end in entry.open_ends if end.number != number)
        # Its time has been counted already.
        self._count(self._record(entry, structs.replace(ran, run_time_seconds=0)), snapshot, is_requeued=True)
        self._record(entry, ran)

    def filled_in(self, entry: TrackedJob, rows: NumberedRows) -> NumberedRows:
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
        """Apply accounting's rows to the attempts that have ended, except for those just `recorded`."""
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
                self._revise(entry, job)
                entry.job = as_announced(job, entry.job)
            elif number > entry.accounted_number:
                attempt = self._record(entry, from_requeued_row(entry.job, row, number))
                if any(end.number == number for end in entry.open_ends):
                    entry.open_ends = tuple(end for end in entry.open_ends if end.number != number)
                    self._count(attempt, snapshot, is_requeued=True)
            if _is_final(row) and number > entry.accounted_number:
                entry.accounted_number, entry.accounted_submit_time = number, row.job.submit_time or 0
                self.close(entry, number, snapshot)

    def close(self, entry: TrackedJob, below: int, snapshot: Snapshot) -> None:
        """Stop waiting for the rows of attempts numbered under `below`, and count those attempts."""
        for end in entry.open_ends:
            if end.number < below:
                self._count(self._record(entry, end.job), snapshot, is_requeued=True)
        entry.open_ends = tuple(end for end in entry.open_ends if end.number >= below)


def _outcome(job: Job) -> Job:
    return structs.replace(job, captured_at=None, usage=None, eligible_time=None, suspend_time=None)


def _own_rows(rows: JobRows, job: Job) -> JobRows:
    """This job's rows. While accounting is behind, the rows of a reused id may be an earlier job's."""
    since = (job.restarts == 0 and job.submit_time) or 0
    return [row for row in rows if row.job.user in (job.user, None) and (row.job.submit_time or 0) >= since]


def _requeued_since(entry: TrackedJob, job: Job, rows: NumberedRows, accounting: Accounting | None) -> range:
    old, current = entry.job, job.attempt_number
    if entry.state is not None:
        is_same_end = old.state in END_STATES and (old.state, old.end_time) == (job.state, job.end_time)
        if is_same_end or restarts_rise(old, job) <= 0:
            return range(0)
        return range(entry.attempt_number, current)
    # The job is new, or has only been heard of. Its requeues are news if they came while jobtail followed it.
    if accounting is None or (job.submit_time or 0) < accounting.news_since:
        return range(0)
    # A row with no end is one on which accounting is behind.
    past = [
        n for n, row in rows.items() if n < current and (row.job.end_time or NEVER) < accounting.news_since
    ]
    first = min(rows, default=current) if job.is_cron else 1
    return range(max(first, entry.accounted_number + 1, max(past, default=0) + 1), current)
