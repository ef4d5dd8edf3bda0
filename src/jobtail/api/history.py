"""`history`: all the events of each job that has had an id, for `jobtail show`."""

from jobtail.api.events import History, split_by_job
from jobtail.api.notices import Reach, events_start, retention_notices
from jobtail.api.question import Answer, Request
from jobtail.api.stored_jobs import is_known, no_such_job, resolve
from jobtail.api.view import View
from jobtail.model.errors import NotFoundError
from jobtail.model.filter import Filter, JobId
from jobtail.model.tracked import NEVER


class Histories(Answer):
    jobs: list[tuple[JobId, History]]  # the oldest first, each with the id under which it is stored


class HistoryRequest(Request[Histories], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster counts."""

    job: JobId

    def reach(self, view: View, found: Histories) -> Reach:
        return {"events": min(history.incarnation for _, history in found.jobs)}


def answer(view: View, request: HistoryRequest) -> Histories:
    job, cluster = request.job, request.wanted.cluster
    found = []
    for named in resolve(view, job, cluster) or [job]:
        events = view.events(Filter(jobs=(named,), cluster=cluster), limit=NEVER)
        found += [(named, history) for history in reversed(split_by_job(view, events))]
    if found:
        return Histories(found)
    if is_known(view, job, cluster):
        error = NotFoundError(f"no event of job {job} is stored; `jobtail jobs {job}` has what is known")
        reach: Reach = {"events": events_start(view, Filter(jobs=(job,)))}
        error.notices = tuple(retention_notices(view, cluster, reach))
        raise error
    raise NotFoundError(f"no event of job {job} is stored: {no_such_job(view, job, cluster)}")
