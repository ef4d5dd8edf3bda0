"""`ends`: how the attempts of a period ended, counted as the report counts them."""

from msgspec import structs

from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import JobsRequest, each_job
from jobtail.api.question import Answer, Limit, Request
from jobtail.api.reach import Reach, period_start
from jobtail.api.sql import Where, matching, node_lists
from jobtail.api.view import View
from jobtail.model.filter import Filter, JobId
from jobtail.model.times import DAY, LATEST

_FAILURES_SEARCHED = 500


class Ends(Answer):
    completed: int
    by_cause: list[tuple[str | None, int]]  # the others, most first
    latest_failures: list[JobRow]


class EndsRequest(Request[Ends], frozen=True, kw_only=True):
    """Between the filter's times, or in the last day. Its job ids and `stalled` play no part."""

    failures: Limit  # how many of the latest to list

    def reach(self, view: View, found: Ends) -> Reach:
        return {"jobs": period_start(self.wanted, view.now - DAY)}


def answer(view: View, request: EndsRequest) -> Ends:
    wanted = request.wanted
    if wanted.since is None and wanted.until is None:
        wanted = structs.replace(wanted, since=view.now - DAY)
    plus = "+" if wanted.users else ""  # it hides the indexes by time, as users have a better one
    where = matching(wanted).also(
        f"{plus}ended_at BETWEEN ? AND ?", wanted.since or 0, wanted.until or LATEST
    )
    if wanted.nodes:
        where = where.among("node_list", node_lists(view, "attempts", where, wanted.nodes))
    failed = where.also(f"NOT {plus}succeeded")
    query = (
        f"SELECT cause, sum(task_count), count(*) FROM attempts WHERE {failed.sql} GROUP BY 1 ORDER BY 2 DESC"
    )
    causes = view.rows(query, failed.values)
    completed = 0
    if not wanted.failed:  # a row that completed is one attempt, so the index alone can count those
        ((rows,),) = view.rows(f"SELECT count(*) FROM attempts WHERE {where.sql}", where.values)
        completed = rows - sum(failed_rows for _, _, failed_rows in causes)
    latest = _latest_failures(view, wanted, failed, request.failures)
    return Ends(completed, [(cause, attempts) for cause, attempts, _ in causes], latest)


def _latest_failures(view: View, wanted: Filter, failed: Where, most: int) -> list[JobRow]:
    order = "+ended_at" if wanted.users else "ended_at"
    query = f"SELECT public_id FROM attempts WHERE {failed.sql} ORDER BY {order} DESC LIMIT ?"
    ids = dict.fromkeys(str(row[0]) for row in view.rows(query, (*failed.values, _FAILURES_SEARCHED)))
    # Some of them have been requeued since, so more are tried than are wanted.
    named = tuple(map(JobId, list(ids)[: 2 * most]))
    narrowed = structs.replace(wanted, jobs=named, failed=True)
    return list(each_job(view, JobsRequest(narrowed, sort="-end_time", limit=most))) if named else []
