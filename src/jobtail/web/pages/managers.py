"""`/managers`: every run of a Work Queue or TaskVine manager, the active ones first."""

from jobtail.api.manager_list import MANAGER_FILTERS, matching_runs
from jobtail.api.managers import row_of
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, Page, Visit


def _gather(visit: Visit) -> Facts:
    wanted = visit.wanted
    rows = visit.read("runs", lambda store, _: list(map(row_of, matching_runs(store, wanted))))
    return {"managers": visit.page_of(rows)}


PAGE = Page(Form(("search", *MANAGER_FILTERS), {"page": None}), _gather)
