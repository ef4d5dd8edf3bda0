"""`/profiles`: every MAQAO run, the newest first."""

from jobtail.api.profiles import profile_events
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, Page, Visit


def _gather(visit: Visit) -> Facts:
    cluster = visit.wanted.cluster
    return {"profiles": visit.page_of(visit.read("runs", lambda store, _: profile_events(store, cluster)))}


PAGE = Page(Form(("cluster",), {"page": None}), _gather)
