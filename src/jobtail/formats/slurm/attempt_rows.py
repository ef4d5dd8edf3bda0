"""Turns accounting's rows into attempts, whichever way they were printed."""

from collections.abc import Iterable

from jobtail.model.attempts import AccountingRow, JobRows
from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, RETRIED
from jobtail.model.times import DAY


def as_attempts(rows: Iterable[AccountingRow]) -> list[JobRows]:
    """The jobs that have had one id, oldest first, each with one row for each attempt."""
    jobs: list[JobRows] = []
    for row in sorted(rows, key=_order):
        if not jobs or _is_another_job(jobs[-1][-1].job, row.job):
            jobs.append([row])
        elif (before := jobs[-1][-1]).job.state == "RESIZING":
            # The row after a resize has the whole run time, and the time of the resize as its submit time.
            row.job.submit_time, row.job.eligible_time = before.job.submit_time, before.job.eligible_time
            row.steps = before.steps + row.steps
            jobs[-1][-1] = row
        else:
            jobs[-1].append(row)
    return jobs


def _order(row: AccountingRow) -> tuple[int, bool]:
    return row.job.submit_time or 0, row.job.state not in RETRIED and row.job.state != "RESIZING"


def _is_another_job(before: Job, after: Job) -> bool:
    if before.user and after.user and before.user != after.user:
        return True
    left_at = before.end_time or before.submit_time
    return bool(left_at and after.submit_time and after.submit_time - left_at >= DAY)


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
