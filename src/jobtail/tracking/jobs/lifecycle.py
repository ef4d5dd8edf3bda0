"""Moves one job from its last record to the next, and tells what happened between them.

A rise in the restart count means that attempts have ended, and a new state is a change. The record may come
from a queue or from accounting. Callers have judged it to be newer, and have lifted the entry from the index.
"""

from msgspec import structs

from jobtail.model.attempts import Accounts, JobRows
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, REVOKED
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.jobs.attempts import AttemptLog, as_announced
from jobtail.tracking.jobs.causes import find_cause
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.merging import (
    as_never_started,
    carry_over,
    drop_empty_reason,
    from_row,
    is_cancelled_in_cleanup,
    same_end,
)
from jobtail.tracking.jobs.numbering import NumberedRows, number_rows
from jobtail.tracking.jobs.order import restarts_rise
from jobtail.tracking.jobs.stalls import REQUEUES_IN_A_LOOP, is_eligible
from jobtail.tracking.snapshot import Snapshot

VIA_ACCOUNTING = "sacct"


class Lifecycle:
    def __init__(self, events: JobEvents, attempts: AttemptLog) -> None:
        self._events, self._attempts = events, attempts

    def take_record(self, entry: TrackedJob, job: Job, snapshot: Snapshot, accounts: Accounts | None) -> bool:
        """Take a record from a queue that is in no phase. Did the state, the phase or the attempt change?"""
        if entry.job is job:
            drop_empty_reason(job)
        else:
            job = carry_over(entry.job, job)
        found = accounts and accounts.rows.get(job.job_id)
        own = _of_owner(found, job) if found else []
        if not (job.restarts and is_cancelled_in_cleanup(entry.job, job, own)):
            rows = number_rows(entry, own, job) if own else {}
        else:
            rows = number_rows(entry, own, structs.replace(job, restarts=job.restarts - 1))
            job = as_never_started(job)
        return self.advance(entry, job, rows, snapshot, accounts, None)

    def advance(
        self,
        entry: TrackedJob,
        job: Job,
        rows: NumberedRows,
        snapshot: Snapshot,
        accounts: Accounts | None,
        via: str | None,
    ) -> bool:
        old, previous, was_in_phase = entry.job, entry.state, entry.phase is not None
        recorded = self.take_requeues(entry, job, rows, snapshot, accounts, via) if job.restarts else range(0)
        requeued = bool(recorded) and previous is not None
        # A job that is requeued and ends the same way again has a second end.
        changed = previous != job.state or (requeued and job.state in END_STATES)
        if job.state not in END_STATES:
            if job.reason == "DependencyNeverSatisfied":
                job.cause, job.evidence = find_cause(job)
            if old.state == "PENDING" and not requeued and is_eligible(job) and not is_eligible(old):
                entry.waiting_since = snapshot.time
            if changed:
                self._events.state_change(previous, job, snapshot, requeued, via)
        elif changed:
            job = self._end(entry, job, rows, snapshot, accounts, requeued, via)
            number = (job.restarts or 0) + 1
            recorded = range(recorded.start if recorded else number, number + 1)
        else:
            job = same_end(old, job, entry.accounted_number >= entry.attempt_number)
            self._attempts.revise(entry, job)
        entry.job, entry.state, entry.phase = job, job.state, None
        entry.presumed_end, entry.is_end_presumed = None, False
        if rows:
            self._attempts.settle(entry, rows, snapshot, recorded)
        if changed or requeued:
            entry.state_lister = snapshot.lister
        return changed or requeued or was_in_phase

    def take_requeues(
        self,
        entry: TrackedJob,
        job: Job,
        rows: NumberedRows,
        snapshot: Snapshot,
        accounts: Accounts | None,
        via: str | None,
    ) -> range:
        """Take the attempts that ended before this record's, and give their numbers."""
        job.is_cron = job.is_cron or any(row.job.is_cron for row in rows.values())
        numbers = _requeued_since(entry, job, rows, accounts)
        if numbers:
            self._attempts.requeued(entry, job, numbers, rows, snapshot, accounts, via)
            if entry.state is not None:
                times = [snapshot.time] * min(len(numbers), REQUEUES_IN_A_LOOP)
                entry.requeues = (*entry.requeues, *times)[-REQUEUES_IN_A_LOOP:]
            entry.timers = tuple(timer for timer in entry.timers if timer.announced)
            entry.near_limits = ()
        return numbers

    def _end(
        self,
        entry: TrackedJob,
        job: Job,
        rows: NumberedRows,
        snapshot: Snapshot,
        accounts: Accounts | None,
        requeued: bool,
        via: str | None,
    ) -> Job:
        """The event has the queue's exit code, and the row has accounting's."""
        number = (job.restarts or 0) + 1
        row = rows.get(number)
        if row is not None and row.job.state in END_STATES:
            if via:  # the queue never showed this end
                job.exit_code = None
            attempt = from_row(job, row, number)
            job.exit_code = job.exit_code or attempt.exit_code
            job.cause, job.evidence, job.cancelled_by = attempt.cause, attempt.evidence, attempt.cancelled_by
        else:
            attempt = job
            if job.cause is None:
                job.cause, job.evidence = find_cause(job)
        # A job that was followed has its end told, whenever that was.
        is_past = (
            via and accounts and entry.state is None and (job.end_time or snapshot.time) < accounts.news_since
        )
        if accounts is None and entry.open_ends:
            self._attempts.close(entry, number, snapshot)
        if not is_past:
            self._events.state_change(entry.state, job, snapshot, requeued, via)
        self._attempts.ended(entry, attempt, snapshot, is_news=not is_past)
        return job if attempt is job else as_announced(attempt, job)

    def leave(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """The job has left the queue with no end of its own, and nothing more will be heard of it."""
        if (end := entry.presumed_end) is not None:
            job = carry_over(
                entry.job, structs.replace(end, array=entry.job.array, restarts=entry.job.restarts)
            )
            self.advance(entry, job, {}, snapshot, None, None)
            entry.is_end_presumed = True
        elif entry.state != REVOKED:
            self._events.vanish(entry, snapshot)
            entry.vanished = True
        self._attempts.close(entry, entry.attempt_number, snapshot)


def _of_owner(rows: JobRows, job: Job) -> JobRows:
    """While accounting is behind, a recycled id's rows are an earlier job's."""
    return [row for row in rows if row.job.user in (job.user, None)]


def _requeued_since(entry: TrackedJob, job: Job, rows: NumberedRows, accounts: Accounts | None) -> range:
    old, current = entry.job, (job.restarts or 0) + 1
    if entry.state is not None:
        is_same_end = old.state in END_STATES and (old.state, old.end_time) == (job.state, job.end_time)
        if is_same_end or restarts_rise(old, job) <= 0:
            return range(0)
        return range(entry.attempt_number, current)
    # The job is new, or has only been heard of. Its requeues are news if they came while jobtail followed it.
    if accounts is None or (job.submit_time or 0) < accounts.news_since:
        return range(0)
    # A row with no end is one on which accounting is behind.
    past = [n for n, row in rows.items() if n < current and (row.job.end_time or NEVER) < accounts.news_since]
    first = min(rows, default=current) if job.is_cron else 1
    return range(max(first, entry.accounted_number + 1, max(past, default=0) + 1), current)
