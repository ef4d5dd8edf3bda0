"""`/profile/RUN`: one MAQAO run, its processes, and its job."""

from jobtail.api.profiles import jobs_of, profile_events, profile_of
from jobtail.api.view import View
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, NotFoundError, Page, Visit
from jobtail.words.labels import job_label


def _gather(visit: Visit) -> Facts:
    run, cluster = visit.subject, visit.wanted.cluster

    def describe(store: View, _: int) -> Facts:
        event = next((event for event in profile_events(store, cluster) if event["run"] == run), None)
        if event is None:
            raise NotFoundError(f"no profile {run} is known; it may be too new, or too old")
        profile = profile_of(store, event)
        return {"run": event, "profile": profile, "match": profile and jobs_of(store, event, profile)}

    facts = visit.read("run", describe)
    processes = facts["profile"].processes if facts["profile"] else ()
    slowest_first = sorted(processes, key=lambda process: -process.seconds)
    return facts | {"processes": visit.page_of(slowest_first), "label": job_label}


PAGE = Page(Form(("cluster",), {"page": None}), _gather)
