"""Joins what different records say of one job. Nothing here has state.

The queue forgets a dependency once it is met, accounting may keep no paths, and a captured table has few
columns. So a field that a record lacks keeps its known value.

The queue numbers attempts by its restart count. Accounting does not number them, and lacks a row for some, so
counting rows is not enough. But each attempt has a submit time of its own, which both give. Rows with a known
submit time take that attempt's number, and the others fill the gaps between them in order.

Now and then Slurm runs a job again under its old submit time, as when its node is set down during the
requeue. Accounting then writes the new attempt over the old row, so the start time says whose the row is.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import TypeAlias

from msgspec import structs

from jobtail.model.attempts import AccountingRow, JobRows
from jobtail.model.causes import complete_exit_code, find_cause, is_launch_failure, whole_exit_code
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, FINAL_ENDS, PHASES, RETRIED, stage
from jobtail.model.text import true_spelling
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.tracking.jobs.order import may_be_a_zone

NumberedRows: TypeAlias = dict[int, AccountingRow]


# True of the job through all its attempts.
_OF_JOB = (
    "name", "user", "account", "partition", "cpus", "gpus", "memory_bytes", "het_job_id", "qos",
    "dependency", "licenses", "work_dir", "stdout_path", "stderr_path", "comment", "script_path",
    "nodes", "memory_is_per", "array_throttle", "is_interactive",
)  # fmt: skip
# In a whole record these are None for a reason, such as a time limit that was lifted.
_OF_SUBMISSION = ("restarts", "time_limit_seconds", "submit_time", "eligible_time")
_OF_RUN = ("start_time", "node_list", "gpu_efficiency")
_OF_END = (
    "exit_code", "run_time_seconds", "end_time", "cancelled_by", "derived_exit_code", "cpu_seconds_used",
    "max_rss_bytes", "usage",
)  # fmt: skip


def _fill(job: Job, known: Job, fields: Iterable[str]) -> None:
    for field in fields:
        if getattr(job, field) is None:
            setattr(job, field, getattr(known, field))


def _fill_identity(job: Job, known: Job) -> None:
    _fill(job, known, _OF_JOB)
    if job.name != known.name or job.work_dir != known.work_dir:
        job.name = true_spelling(job.name, known.name)
        job.work_dir = true_spelling(job.work_dir, known.work_dir)


def _drop_run_time_of_lost_start(row: Job, known: Job) -> None:
    """If accounting missed the start, its run time of 0 means unknown."""
    if known.node_list and not (row.start_time or row.run_time_seconds):
        row.run_time_seconds = None


def drop_empty_reason(job: Job) -> None:
    """Slurm prints "None" where there is no reason."""
    if job.reason == "None":
        job.reason = None


def carry_over(known: Job, job: Job) -> Job:
    """A newer record from a queue, with what it lacks taken from the known one."""
    merged = structs.replace(job, is_cron=job.is_cron or known.is_cron)
    _fill_identity(merged, known)
    # During a requeue's cleanup, the record has the next attempt's count and the last one's node.
    is_same_attempt = job.restarts is None or (job.restarts == known.restarts and known.state not in PHASES)
    if is_same_attempt and stage(known.state) == 1 <= stage(job.state):
        _fill(merged, known, (*_OF_RUN, "eligible_time"))
    if job.restarts is None or (is_same_attempt and job.submit_time is None):  # a table with few columns
        _fill(merged, known, _OF_SUBMISSION)
        if job.state == known.state:
            _fill(merged, known, ("reason",))
        if job.array and known.array and job.job_id == job.array.job_id:
            merged.job_id = known.job_id  # a table does not give a task's own id
    drop_empty_reason(merged)
    return merged


def is_cancelled_in_cleanup(known: Job, job: Job, rows: JobRows) -> bool:
    """Was the job cancelled after a requeue, but before Slurm had cleared its record for the next attempt?

    The restart count has then risen, while the node and the submit time are still the last attempt's.
    """
    if job.state != "CANCELLED" or not (job.restarts and job.node_list and job.submit_time):
        return False
    if known.restarts == job.restarts and stage(known.state) == 1 and known.state not in PHASES:
        return False  # it was seen to run again
    earlier = [row.job for row in rows if row.job.state in RETRIED]
    if known.restarts is not None and known.restarts < job.restarts:
        earlier.append(known)
    has_lost_start = job.start_time is None and job.run_time_seconds in (0, job.end_time)
    return has_lost_start or any(one.submit_time == job.submit_time for one in earlier)


def as_never_started(job: Job) -> Job:
    """The record of a job cancelled in its cleanup, without the last attempt's node and times."""
    submitted = max(job.end_time or 0, (job.submit_time or 0) + 1)
    return structs.replace(
        job,
        submit_time=submitted,
        eligible_time=None,
        start_time=None,
        node_list=None,
        run_time_seconds=0,
        exit_code="0:0",
    )


def same_end(known: Job, job: Job, is_accounted: bool) -> Job:
    """Merge two records of one end. Accounting's fields win, even over a later record from a queue."""
    first, second = (known, job) if is_accounted else (job, known)
    merged = structs.replace(first, restarts=known.restarts, captured_at=job.captured_at, array=job.array)
    _fill_identity(merged, second)
    _fill(merged, second, (*_OF_SUBMISSION, *_OF_RUN, *_OF_END, "reason"))
    merged.canceller_may_be_owner = (first if first.cancelled_by else second).canceller_may_be_owner
    clues = ("exit_code", "cancelled_by", "derived_exit_code")
    is_unchanged = all(getattr(merged, clue) == getattr(known, clue) for clue in clues)
    merged.exit_may_be_cut = (first if first.exit_code else second).exit_may_be_cut
    if not second.exit_may_be_cut:
        complete_exit_code(merged, second.exit_code)
    if (known.cause or is_accounted) and known.cause != "exit_status" and is_unchanged:
        # The cause may rest on steps, which are not kept.
        merged.cause, merged.evidence = known.cause, known.evidence
    else:
        merged.cause, merged.evidence = find_cause(merged)
    return merged


def with_known(row: AccountingRow, known: Job) -> AccountingRow:
    """A row, with what it lacks taken from an earlier record of the same attempt."""
    job = structs.replace(row.job)
    if known.state in END_STATES:
        _drop_run_time_of_lost_start(job, known)
    _fill(job, known, ("time_limit_seconds", "submit_time", "eligible_time"))
    if known.node_list:  # a waiting job's start is a forecast
        _fill(job, known, _OF_RUN)
    if known.state in ATTEMPT_ENDS and job.state in ATTEMPT_ENDS:
        _fill(job, known, ("end_time", "run_time_seconds", "exit_code"))
    return AccountingRow(job, row.steps, row.is_stub)


def from_row(known: Job, row: AccountingRow, number: int) -> Job:
    """Attempt `number` as accounting has it, with its cause, and with what only the queue knew."""
    job = structs.replace(
        row.job, array=known.array, restarts=number - 1, is_cron=row.job.is_cron or known.is_cron
    )
    _fill_identity(job, known)
    if known.stdout_path:  # the queue's are exact, and those from a command line may be cut at a space
        job.stdout_path, job.stderr_path = known.stdout_path, known.stderr_path or job.stderr_path
    job.comment = known.comment or job.comment
    if row.is_stub:
        _fill(job, known, ("time_limit_seconds",))
    is_same_end = known.state in END_STATES and job.restarts == (known.restarts or 0)
    if is_same_end:
        _drop_run_time_of_lost_start(job, known)
        _fill(job, known, (*_OF_END, "reason"))
    if job.restarts == (known.restarts or 0):  # a captured table may lack these columns
        _fill(job, known, (*_OF_SUBMISSION, *_OF_RUN) if known.node_list else _OF_SUBMISSION)
    # The queue keeps an attempt's exit code until the job starts again.
    is_in_queue = is_same_end or (known.restarts == number and not stage(known.state))
    if is_in_queue and not known.exit_may_be_cut:
        complete_exit_code(job, known.exit_code)
    # A script mostly ends with its last srun's status, which is 128 + N if a signal ended the step.
    status, signal = map(int, (job.derived_exit_code or "0:0").split(":"))
    if status or signal:
        complete_exit_code(job, f"{status or 128 + signal}:0")
    if any(step.name == "batch" and (step.state, step.exit_code) == ("FAILED", "0:0") for step in row.steps):
        complete_exit_code(job, "128:0")
    steps = [
        structs.replace(step, exit_code=whole_exit_code(step.exit_code, job.derived_exit_code))
        for step in row.steps
    ]
    job.cause, job.evidence = find_cause(job, steps)
    return job


def as_announced(job: Job, announced: Job) -> Job:
    """Accounting's record of an end, with the queue's values for the fields that `order` compares."""
    return structs.replace(
        job,
        state=announced.state,
        submit_time=announced.submit_time or job.submit_time,
        end_time=announced.end_time or job.end_time,
        captured_at=announced.captured_at,
    )


def from_requeued_row(now: Job, row: AccountingRow, number: int) -> Job:
    """`now` is the job's latest record. Only its reason says that a launch failed."""
    job = from_row(now, row, number)
    if job.state == "REQUEUED" and number == now.restarts and is_launch_failure(now.reason):
        job.reason = now.reason
        job.cause, job.evidence = find_cause(job, row.steps)
    return job


def attempt_without_row(entry: TrackedJob, now: Job, number: int) -> Job:
    """An attempt with no row in accounting, from the records before and after it."""
    old = entry.job
    job = Job(now.job_id, "REQUEUED", restarts=number - 1, array=now.array, is_cron=now.is_cron)
    _fill(job, now, (*_OF_JOB, "time_limit_seconds"))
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


def as_last_seen(job: Job, seen_at: int) -> Job:
    """A running job's record is not stored again as its run time grows, so this brings that up to date."""
    if job.state != "RUNNING" or job.captured_at is None or job.run_time_seconds is None:
        return job
    later = max(0, seen_at - job.captured_at)
    return structs.replace(
        job, captured_at=job.captured_at + later, run_time_seconds=job.run_time_seconds + later
    )


def adds_nothing(known: Job, job: Job) -> bool:
    """Is this the known record again, but for the time that has passed?"""
    if job.state != known.state or job.restarts != known.restarts:
        return False
    if job.state in END_STATES:
        return (job.submit_time, job.end_time) == (known.submit_time, known.end_time)
    again = structs.replace(
        job,
        reason=None if job.reason == "None" else job.reason,
        run_time_seconds=known.run_time_seconds,
        captured_at=known.captured_at,
        cause=known.cause,
        evidence=known.evidence,
    )
    return again == known or carry_over(known, again) == known


def number_rows(entry: TrackedJob, rows: JobRows, newer: Job | None = None) -> NumberedRows:
    """Give each row its attempt's number. Of the rows that were applied before, only the last is kept.

    `newer` is a record from the queue that the entry has yet to take.
    """
    rows = [row for row in rows if (row.job.submit_time or 0) >= entry.accounted_submit_time]
    if not rows:
        return {}
    known = _known_numbers(entry, rows, newer)
    times = [row.job.submit_time or 0 for row in rows]
    is_cron = entry.job.is_cron or any(row.job.is_cron for row in rows)
    current = newer or entry.job
    is_unplaced = not is_cron and not entry.accounted_number and known.keys().isdisjoint(times)
    if is_unplaced and not _is_earlier_attempt(rows[-1].job, current):
        # The times do not compare, as for a capture in an unknown zone, so the last row is taken as current.
        # In a requeue's cleanup, the count has already risen.
        may_be_requeued = current.state in PHASES and rows[-1].job.state not in FINAL_ENDS
        last = max(len(rows), (current.restarts or 0) + (not may_be_requeued))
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


def _is_earlier_attempt(row: Job, current: Job) -> bool:
    """While accounting is behind, an earlier attempt's row has no end yet."""
    if row.end_time is not None:
        return row.end_time <= (current.submit_time or 0)
    shift = current.submit_time - row.submit_time if current.submit_time and row.submit_time else 0
    return bool(current.restarts) and shift > 0 and not may_be_a_zone(shift)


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
    """A waiting job's submit time. If no queue showed the wait, the next row has the exact one."""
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
