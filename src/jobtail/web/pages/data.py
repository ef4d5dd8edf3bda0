"""Rows for programs: the JSON routes, and the pages' downloads.

Each function raises ValueError, which says what to write, for a request that deserves status 400.
"""

import time
from collections.abc import Callable, Iterable
from typing import Final, TextIO

from msgspec import structs

from jobtail.api.client import Client, StoreClient
from jobtail.api.events import EventsRequest
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import LIST_FLAGS, JobsRequest, stream_jobs
from jobtail.api.nodes import NodeRow, read_nodes_request
from jobtail.api.report import GROUPINGS, REPORT_FILTERS, ReportRequest
from jobtail.model.errors import RequestError
from jobtail.model.filter import EVENT_FILTERS, JOB_FILTERS, read_filter, read_flag
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.text import quoted
from jobtail.model.times import iso
from jobtail.web.pages.address import Pairs, read_common
from jobtail.web.pages.content import jobs_request, report_request
from jobtail.web.pages.page import Context, searched_by_id
from jobtail.words.rows import write_csv

JOBS_PER_PAGE = 1_000
MOST_JOBS_PER_PAGE = 10_000
MOST_CSV_ROWS = 250_000
_PAGING = (*LIST_FLAGS, "sort", "limit", "offset", "after")
_OF_JOBS = (*JOB_FILTERS, "search", "at", *_PAGING)


def jobs_json(client: Client, pairs: Pairs) -> dict[str, object]:
    paging = {name: text for name, text in pairs if name in _PAGING}
    tasks, attempts, queued = (read_flag(flag, paging.get(flag, "false")) for flag in LIST_FLAGS)
    filters = searched_by_id(client, [pair for pair in pairs if pair[0] not in paging])
    request = JobsRequest(
        read_common(filters, time.time(), _OF_JOBS),
        tasks=tasks,
        attempts=attempts,
        queued=queued,
        after=paging.get("after"),
        sort=paging.get("sort") or "job_id",
        limit=_number(paging, "limit", JOBS_PER_PAGE, range(1, MOST_JOBS_PER_PAGE + 1)),
        offset=_number(paging, "offset", 0, range(2**31)),
    )
    page = client.ask(request)
    next_offset = request.offset + len(page.rows) if page.more else None
    return {
        "jobs": page.rows,
        "more": page.more,
        "next_offset": next_offset,
        "next_after": page.next_after,
        "notices": page.freshness.notices,
    }


def _number(paging: dict[str, str], name: str, default: int, allowed: range) -> int:
    text = paging.get(name, "").strip() or str(default)
    if not (text.isdecimal() and len(text) <= 19 and int(text) in allowed):
        raise ValueError(f"{name} must be a number from {allowed[0]} to {allowed[-1]}; write {name}=100")
    return int(text)


def events_json(client: Client, pairs: Pairs) -> dict[str, object]:
    """This route passes over parameters that it does not know, and says so."""
    unknown = sorted(dict(pairs).keys() - {*EVENT_FILTERS, "after", "limit"})
    ignored = [f"There is no filter {quoted(name)}, so that has no effect." for name in unknown]
    request = EventsRequest(
        read_filter([pair for pair in pairs if pair[0] in EVENT_FILTERS], time.time(), EVENT_FILTERS),
        after=_number(dict(pairs), "after", 0, range(10**18)),
        limit=_number(dict(pairs), "limit", 100, range(1, EVENTS_PER_PAGE + 1)),
        by_job=True,
    )
    try:
        page = client.ask(request)
    except RequestError as error:  # on this route, a cluster that is not known yet just has no events
        return {"events": [], "next_after": request.after, "more": False, "notices": [str(error)]}
    reply = {
        "events": page.events,
        "next_after": page.events[-1]["id"] if page.events else request.after,
        "more": page.more,
        "notices": [*page.freshness.notices, *ignored],
    }
    if request.wanted.jobs:  # an id can name several jobs, so say which events are whose
        reply["jobs"] = [
            {
                "cluster": history.cluster,
                "job_id": history.job_id,
                "submit_time": iso(history.incarnation) if history.incarnation else None,
                "event_ids": [event["id"] for event in history.events],
            }
            for history in page.histories
        ]
    return reply


def nodes_json(client: Client, pairs: Pairs) -> dict[str, object]:
    found = client.ask(read_nodes_request(pairs, time.time()))
    since = None if found.attempts_since is None else iso(found.attempts_since)
    return {
        "nodes": found.rows,
        "attempts_since": since,
        "notices": found.freshness.notices,
    }


def report_json(client: Client, pairs: Pairs) -> dict[str, object]:
    wanted = read_filter((pair for pair in pairs if pair[0] != "by"), time.time(), (*REPORT_FILTERS, "by"))
    found = client.ask(ReportRequest(wanted, by=dict(pairs).get("by") or GROUPINGS[0]))
    return {
        "rows": found.rows,
        "total": found.total,
        "since": iso(found.since),
        "until": iso(found.until),
        "notices": found.freshness.notices,
    }


def _jobs_csv(client: StoreClient, page: Context, file: TextIO) -> None:
    def write(rows: Iterable[JobRow]) -> None:
        file.seek(0)  # it may be called again
        file.truncate()
        write_csv(file, JobRow.__struct_fields__, map(structs.asdict, rows))

    page.ask(structs.replace(jobs_request(page), limit=0))  # for its notices
    stream_jobs(client.view(), jobs_request(page), MOST_CSV_ROWS, write)


def _nodes_csv(client: Client, page: Context, file: TextIO) -> None:
    found = page.ask(read_nodes_request(page.address.filters, page.now))
    write_csv(file, NodeRow.__struct_fields__, map(structs.asdict, found.rows))


def _report_csv(client: Client, page: Context, file: TextIO) -> None:
    write_csv(file, *page.ask(report_request(page)).as_csv())


JSON_ROUTES: Final = {
    "api_report": report_json,
    "api_events": events_json,
    "api_jobs": jobs_json,
    "api_nodes": nodes_json,
}
DOWNLOADS: Final[dict[str, Callable[[StoreClient, Context, TextIO], None]]] = {
    "jobs": _jobs_csv,
    "nodes": _nodes_csv,
    "report": _report_csv,
}
