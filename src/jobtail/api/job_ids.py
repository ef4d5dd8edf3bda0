"""`job_ids`: the ids of the newest jobs in the queue and of the last day, for a shell to complete."""

from jobtail.api.question import Answer, Request
from jobtail.api.view import View
from jobtail.model.times import DAY

_MOST_JOBS = 100


class JobIds(Answer):
    ids: list[str]


class JobIdsRequest(Request[JobIds], frozen=True, kw_only=True):
    works_without_daemon = True

    prefix: str = ""


def answer(view: View, request: JobIdsRequest) -> JobIds:
    query = (
        "SELECT DISTINCT public_id FROM jobs WHERE present_until >= ? AND instr(public_id, ?) = 1 "
        "ORDER BY +public_id DESC LIMIT ?"
    )
    return JobIds(
        [str(job_id) for (job_id,) in view.rows(query, (view.now - DAY, request.prefix, _MOST_JOBS))]
    )
