"""`/api/v1/jobs`: the rows of `jobtail jobs`, a page at a time."""

import time
from collections.abc import Iterable

import msgspec

from jobtail.api.job_lookup import check_cluster
from jobtail.api.jobs import find_jobs
from jobtail.api.view import View
from jobtail.model.filter import JOB_FILTERS, read_filter, read_flag

JOBS_PER_PAGE = 1_000
MOST_JOBS_PER_PAGE = 10_000
_PAGING = ("tasks", "sort", "limit", "offset")


def jobs_reply(store: View, pairs: Iterable[tuple[str, str]]) -> dict[str, object]:
    """Raises ValueError, with the mend, for a query that deserves a 400."""
    pairs, now = list(pairs), time.time()
    paging = {name: text for name, text in pairs if name in _PAGING}
    wanted = read_filter((pair for pair in pairs if pair[0] not in paging), now, (*JOB_FILTERS, *_PAGING))
    check_cluster(store, wanted.cluster)
    offset = _number(paging, "offset", 0, range(2**31))
    page = find_jobs(
        store,
        wanted,
        now,
        tasks=read_flag("tasks", paging.get("tasks", "false")),
        sort=paging.get("sort") or "job_id",
        limit=_number(paging, "limit", JOBS_PER_PAGE, range(1, MOST_JOBS_PER_PAGE + 1)),
        offset=offset,
    )
    next_offset = offset + len(page.rows) if page.more else None
    return {"jobs": msgspec.to_builtins(page.rows), "more": page.more, "next_offset": next_offset}


def _number(paging: dict[str, str], name: str, default: int, allowed: range) -> int:
    text = paging.get(name) or str(default)
    if not (text.isdecimal() and len(text) <= 10 and int(text) in allowed):
        raise ValueError(f"{name} must be a number from {allowed[0]} to {allowed[-1]}; write {name}=100")
    return int(text)
