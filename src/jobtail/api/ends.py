"""`ends`: how the attempts of a period ended. Each task of an array counts."""

from msgspec import Struct, structs

from jobtail.api.job_rows import JobRow, job_row, task_rows
from jobtail.api.job_selection import ended_attempts
from jobtail.api.notices import Reach, period_start
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.sql import Where
from jobtail.api.stored_jobs import ONE_JOB
from jobtail.api.view import View
from jobtail.model.times import DAY

_FAILURES_SEARCHED = 500


class Failure(Struct):
    """A job's or an array's latest attempt that did not complete."""

    row: JobRow
    others: int  # how many more of its attempts in the period did not


class Ends(Answer):
    completed: int
    by_cause: list[tuple[str | None, int]]  # the others, most first
    latest_failures: list[Failure]


class EndsRequest(Request[Ends], frozen=True, kw_only=True):
    """Between the filter's times, or in the last day."""

    failures: Limit  # how many of the latest to list

    def reach(self, view: View, found: Ends) -> Reach:
        return {"jobs": period_start(self.wanted, view.now - DAY)}


def answer(view: View, request: EndsRequest) -> Ends:
    wanted = request.wanted
    where, failed = ended_attempts(view, wanted), ended_attempts(view, structs.replace(wanted, failed=True))
    query = (
        f"SELECT cause, sum(task_count), count(*) FROM attempts WHERE {failed.sql} GROUP BY 1 ORDER BY 2 DESC"
    )
    causes = view.rows(query, failed.values)
    # A row that completed is one attempt, so the index alone can count those.
    ((rows,),) = view.rows(f"SELECT count(*) FROM attempts WHERE {where.sql}", where.values)
    completed = rows - sum(failed_rows for _, _, failed_rows in causes)
    order = "+ended_at" if wanted.users else "ended_at"
    query = f"SELECT public_id, cluster, incarnation FROM attempts WHERE {failed.sql} ORDER BY {order} DESC"
    jobs = list(dict.fromkeys(view.rows(f"{query} LIMIT ?", (*failed.values, _FAILURES_SEARCHED))))
    latest = [_latest(view, Where(ONE_JOB, job).unindexed(failed)) for job in jobs[: request.failures]]
    return Ends(completed, [(cause, attempts) for cause, attempts, _ in causes], latest)


def _latest(view: View, where: Where) -> Failure:
    found = view.attempts(f"{where.sql} ORDER BY +ended_at DESC LIMIT 1", where.values)
    ((count,),) = view.rows(f"SELECT sum(task_count) FROM attempts WHERE {where.sql}", where.values)
    return Failure(next(task_rows(found, None, {}), None) or job_row(found[0], {}), count - 1)
