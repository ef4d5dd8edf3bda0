"""`/profiles`: every MAQAO run, the newest first."""

from jobtail.outputs.pages.address import Form
from jobtail.outputs.pages.visit import Facts, Page, Visit
from jobtail.queries.profiles import profile_events


def _gather(visit: Visit) -> Facts:
    cluster = visit.wanted.cluster
    return {"profiles": visit.page_of(visit.read("runs", lambda store, _: profile_events(store, cluster)))}


PAGE = Page(Form(("cluster",), {"page": None}), _gather)
