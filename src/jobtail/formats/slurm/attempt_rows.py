"""Turns accounting's rows into attempts, whichever way they were printed."""

from collections.abc import Iterable

from jobtail.model.attempts import AccountingRow, JobRows, differ
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, RETRIED
from jobtail.model.times import DAY

_A_FEW_SAMPLES = 120  # seconds; by default Slurm takes one in 30


def as_attempts(rows: Iterable[AccountingRow], has_all_columns: bool = False) -> list[JobRows]:
    """The jobs that have had one id, oldest first, each with one row for each attempt."""
    jobs: list[JobRows] = []
    for row in sorted(rows, key=_order):
        if not jobs:
            jobs.append([row])
        elif _is_another_job(before := jobs[-1][-1], row, has_all_columns):
            before.is_superseded, row.job.restarts = True, row.job.restarts or 0
            jobs.append([row])
        elif before.job.state == "RESIZING":
            # The row after a resize has the whole run time, and the time of the resize as its submit time.
            row.job.submit_time, row.job.eligible_time = before.job.submit_time, before.job.eligible_time
            row.steps = before.steps + row.steps
            jobs[-1][-1] = row
        else:
            jobs[-1].append(row)
    return jobs


def _order(row: AccountingRow) -> tuple[int, bool]:
    return row.job.submit_time or 0, row.job.state not in RETRIED and row.job.state != "RESIZING"


def _is_another_job(earlier: AccountingRow, later: AccountingRow, has_all_columns: bool) -> bool:
    """Guesses whether a later row is a new job with a reused id. Rows do not mark that, or a requeue."""
    before, after = earlier.job, later.job
    if differ(before.user, after.user):
        return True
    if not (before.submit_time and after.submit_time) or after.submit_time == before.submit_time:
        return False
    gap = after.submit_time - (before.end_time or before.submit_time)
    if gap >= DAY:
        return True
    if before.state == "RESIZING" or earlier.is_stub or later.is_stub:
        return False
    if before.array and after.array and before.array.job_id != after.array.job_id:
        return True
    is_unlike = differ(before.name, after.name) or differ(before.work_dir, after.work_dir)
    is_first = after.restarts == 0
    if before.state in RETRIED or before.state not in END_STATES:  # a requeue is the likely reason
        return is_first and is_unlike and gap > 1
    # A job that has ended can be requeued by hand, but that is rare. It is rarer still to hold it then.
    is_unlike |= has_all_columns and (before.array is None) != (after.array is None)
    never_ran = has_all_columns and not (before.node_list and after.eligible_time)
    return is_first or is_unlike or never_ran


def mark_refusal(job: Job) -> None:
    """Marks a row with no node as a refused submission, if it looks like one. Accounting drops that reason.

    A row that has lost its start has no node either, but it ends later than it was submitted.
    """
    is_at_once = not (job.submit_time and job.end_time) or job.end_time - job.submit_time <= 1
    if job.state == "FAILED" and job.exit_code in ("1:0", "0:1") and is_at_once and not job.run_time_seconds:
        job.reason = "BadConstraints"


def add_usage(row: AccountingRow) -> None:
    """Give the job what its steps used, as seff counts it: the sum of CPU time, and the largest memory."""
    job, steps = row.job, row.steps
    if job.state not in ATTEMPT_ENDS or any(step.state == "RUNNING" for step in steps):
        return
    cpu = [step.cpu_seconds for step in steps if step.cpu_seconds is not None]
    memory = [step.memory_bytes for step in steps if step.memory_bytes]
    if cpu:
        job.cpu_seconds_used = round(sum(cpu), 3)
    if memory:
        job.max_rss_bytes = min(max(memory), LARGEST_NUMBER)
    # Accounting keeps only the peak use. That gives the mean only if it is 0.
    peaks = {step.gpu_peak for step in steps if step.name != "extern"}
    if job.gpus and peaks == {0} and (job.run_time_seconds or 0) >= _A_FEW_SAMPLES:
        job.gpu_efficiency = 0.0
