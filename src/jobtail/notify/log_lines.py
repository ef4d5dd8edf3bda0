"""Adds the end of a job's log to a message, where the daemon runs as that job's owner. It is never stored."""

import asyncio
import os
import pwd

from jobtail.job_logs import read_log_tail
from jobtail.model.records import Job
from jobtail.notify.message import defuse
from jobtail.notify.one_off import in_own_thread
from jobtail.notify.summary import Summary

_PATIENCE_SECONDS = 5


def daemon_user() -> str | None:
    """Whose logs may be read. None for root, who could be led to read anything."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name if os.geteuid() else None
    except KeyError:
        return None


async def with_log_lines(summary: Summary, count: int, recipient: str | None = None) -> str:
    """The summary's text. Logs come last, so that they are the first to go where room is short.

    A message for one owner has no log of another's, such as that of a job which theirs depended on.
    """
    lines = [summary.text]
    if count:
        jobs = [job for job in summary.logs_of if recipient in (None, job.user)]
        for tail in await asyncio.gather(*(_tail(job, count) for job in jobs)):
            lines += map(defuse, tail)
    return "\n".join(lines)


async def _tail(job: Job, count: int) -> list[str]:
    def read() -> list[str]:
        is_own = job.user is not None and job.user == daemon_user()
        tail = read_log_tail(job, count, owner=os.geteuid()) if is_own else None
        if tail is None:
            return []
        if tail.problem:
            return ["", f"The log {tail.path} {tail.problem}."]
        return ["", f"The end of {tail.path}:", *(f"  {line}" for line in tail.lines)]

    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await in_own_thread(read)
    except TimeoutError:
        return ["", f"The log of job {job.job_id} could not be read in {_PATIENCE_SECONDS} s."]
