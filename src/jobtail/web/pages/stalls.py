"""`/stalls`: every job and manager that is stalled."""

from jobtail.api.stalls import find_stalls
from jobtail.model.filter import JOB_FILTERS
from jobtail.model.policy import StallLimits
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import ROWS_PER_PAGE, Facts, Page, Visit


def _gather(visit: Visit) -> Facts:
    wanted, reason, limit = visit.wanted, visit.address.get("reason"), visit.page_number * ROWS_PER_PAGE
    found = visit.read((reason, limit), lambda store, now: find_stalls(store, wanted, now, limit, reason))
    return {
        "stalls": visit.page_of(found.rows, total=sum(found.by_reason.values())),
        "by_reason": found.by_reason,
    }


PAGE = Page(Form(("search", *JOB_FILTERS), {"reason": StallLimits.__struct_fields__, "page": None}), _gather)
