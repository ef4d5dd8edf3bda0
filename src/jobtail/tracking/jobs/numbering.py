"""Matches accounting's rows to a job's attempts.

The queue numbers attempts by its restart count. Accounting does not number them, and lacks a row for some, so
counting rows is not enough. But each attempt has a submit time of its own, which both give. Rows with a known
submit time take that attempt's number, and the others fill the gaps between them in order.

Now and then Slurm runs a job again under its old submit time, as when its node is set down during the
requeue. Accounting then writes the new attempt over the old row, so the start time says whose the row is.
"""

from bisect import bisect_left
from typing import TypeAlias

from msgspec import structs

from jobtail.model.attempts import AccountingRow, JobRows
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, PHASES, RETRIED, stage
from jobtail.model.tracked import NEVER, TrackedJob

NumberedRows: TypeAlias = dict[int, AccountingRow]


def number_rows(entry: TrackedJob, rows: JobRows, newer: Job | None = None) -> NumberedRows:
    """Rows that accounting has already settled, but for the last, are left out.

    `newer` is a record from the queue that the entry has yet to take.
    """
    rows = [row for row in rows if (row.job.submit_time or 0) >= entry.accounted_submit_time]
    if not rows:
        return {}
    known = _known_numbers(entry, rows, newer)
    times = [row.job.submit_time or 0 for row in rows]
    is_cron = entry.job.is_cron or any(row.job.is_cron for row in rows)
    current = newer or entry.job
    if not is_cron and not entry.accounted_number and known.keys().isdisjoint(times):
        # The times do not compare, as for a capture in an unknown zone, or else every row is an earlier one.
        ended_at = rows[-1].job.end_time
        if ended_at is None or ended_at > (current.submit_time or 0):
            is_in_cleanup = current.state in PHASES and rows[-1].job.state in RETRIED  # the count has risen
            last = max(len(rows), (current.restarts or 0) + (not is_in_cleanup))
            return dict(enumerate(rows, last - len(rows) + 1))
    known_times = sorted(known)
    numbered: NumberedRows = {}
    previous = 0
    for position, (row, time) in enumerate(zip(rows, times, strict=True)):
        number = known.get(time)
        if number is None:
            later = bisect_left(known_times, time)
            number = max(previous, known[known_times[later - 1]] if later else 0) + 1
            if later < len(known_times):
                ceiling = known[known_times[later]]
                if is_cron and not later:  # its earlier runs are too many to have been asked for
                    number = max(number, ceiling - (bisect_left(times, known_times[0]) - position))
                if number >= ceiling:
                    continue
        elif (current.restarts or 0) >= number and time == current.submit_time:
            number, row = _of_shared_row(number, row, current, entry.job)
        numbered[number], previous = row, number
    return numbered


def _of_shared_row(number: int, row: AccountingRow, later: Job, known: Job) -> tuple[int, AccountingRow]:
    """`later` is the queue's record of an attempt after `number`, with the same submit time."""
    written, has_ended = row.job, later.state in END_STATES
    if later.state in PHASES | RETRIED or written.start_time is None:
        return number, row
    if stage(later.state) == 0:
        is_overwritten = written.start_time > (later.captured_at or NEVER)
    else:
        is_overwritten = written.start_time == later.start_time and not (
            has_ended and written.state in RETRIED
        )
    if is_overwritten:
        return (later.restarts or 0) + 1, row
    if written.start_time == written.end_time and written.node_list == later.node_list:
        # The new start and node have come, and the state is still the old attempt's.
        job = structs.replace(written, start_time=None, node_list=None, run_time_seconds=None)
        if known.restarts == number - 1 and stage(known.state) == 1 and known.start_time and job.end_time:
            job.start_time, job.node_list = known.start_time, known.node_list
            job.run_time_seconds = max(0, job.end_time - known.start_time)
        return number, structs.replace(row, job=job)
    return number, row


def _submit_time(job: Job, rows: JobRows) -> int | None:
    """A wait that no queue has shown is dated by the last attempt's end. Slurm dates it after the cleanup."""
    if job.state != "PENDING" or job.captured_at or not (job.restarts and job.submit_time):
        return job.submit_time
    later = (row.job for row in rows if (row.job.submit_time or 0) > job.submit_time)
    is_exact = any(row.job.submit_time == job.submit_time != row.job.end_time for row in rows)
    return job.submit_time if is_exact else next(later, job).submit_time


def _known_numbers(entry: TrackedJob, rows: JobRows, newer: Job | None) -> dict[int, int]:
    """Numbers by submit time. Slurm raises the count first, so of two with one time the first wins."""
    pairs: list[tuple[int | None, int]] = [(entry.accounted_submit_time, entry.accounted_number)]
    pairs += [(end.job.submit_time, end.number) for end in entry.open_ends]
    if entry.state is not None:
        pairs.append((_submit_time(entry.job, rows), entry.attempt_number))
    if newer is not None:
        pairs.append((newer.submit_time, (newer.restarts or 0) + 1))
    return {time: number for time, number in reversed(pairs) if time}
