"""`/manager/RUN`: one run of a manager. A project's name leads to its newest run."""

from jobtail.api import managers
from jobtail.api.view import View
from jobtail.api.why.managers import explain_run
from jobtail.model.filter import Filter
from jobtail.web.pages import events
from jobtail.web.pages.address import Form
from jobtail.web.pages.chart import chart
from jobtail.web.pages.visit import Facts, NotFoundError, Page, Visit

_CHARTS = {
    "Tasks in the queue": ("waiting", "running"),
    "Tasks finished": ("done", "failed"),
    "Workers": ("workers",),
}


def _gather(visit: Visit) -> Facts:
    name, wanted = visit.subject, visit.wanted

    def describe(store: View, now: int) -> Facts:
        if not (runs := managers.find_runs(store, name, wanted.cluster)):
            raise NotFoundError(f"no manager {name} is known; it may be too new, or too old")
        row, told = explain_run(store, runs[0], groups_shown=0)
        counts = managers.counts_over_time(store, runs[0])
        return {
            "row": row,
            "told": told,
            "namesakes": len(runs) - 1,
            "charts": [drawn for title, fields in _CHARTS.items() if (drawn := chart(title, counts, fields))],
            "failures": managers.failure_groups(runs[0].run),
            "categories": runs[0].run.manager.categories,
        }

    facts = visit.read("run", describe)
    own = Filter(cluster=facts["row"].cluster, manager_run=facts["row"].manager_run, failed=wanted.failed)
    return facts | {"events": events.event_page(visit, own)}


PAGE = Page(Form(("cluster", "failed"), events.OPTIONS), _gather)
