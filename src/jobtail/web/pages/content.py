"""What each page's address may hold, and the questions whose answers its template shows."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Final
from urllib.parse import unquote

from msgspec import structs

from jobtail.api import timeline
from jobtail.api.ends import EndsRequest
from jobtail.api.job import JOBS_PER_PAGE, JobRequest
from jobtail.api.job_order import SORT_KEYS
from jobtail.api.jobs import LIST_FLAGS, JobsRequest
from jobtail.api.manager import ManagerRequest
from jobtail.api.managers import MANAGER_FILTERS, ManagersRequest
from jobtail.api.nodes import NODE_FILTERS, NODE_FLAGS, NodeRow, NodesRequest, read_nodes_request, whole_state
from jobtail.api.notices import ALL_TOPICS
from jobtail.api.overview import OverviewRequest
from jobtail.api.profiles import ProfilesRequest
from jobtail.api.recent_events import EventPage, RecentEventsRequest
from jobtail.api.report import GROUPINGS, REPORT_FILTERS, ReportRequest
from jobtail.api.stalls import StallsRequest
from jobtail.model.calendar import UNITS
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.filter import EVENT_FILTERS, JOB_FILTERS, NODE_KINDS, Filter, read_job_id
from jobtail.model.node_states import UNAVAILABLE_STATES, summary_state
from jobtail.model.policy import StallLimits
from jobtail.model.states import JOB_STATES, VANISHED, stage
from jobtail.model.text import quoted
from jobtail.model.times import DAY
from jobtail.web.pages.address import Form
from jobtail.web.pages.charts import chart, trend
from jobtail.web.pages.page import ROWS_PER_PAGE, Context, Page, Rows, Values

_OVERVIEW_ROWS, _OVERVIEW_EVENTS = 5, 30
_NODE_ROWS = 20
_ON_A_NODE = tuple(sorted(state for state in JOB_STATES - {VANISHED} if stage(state) == 1))
# In "1_[1-100%20]", as pasted from squeue, the %20 is no escaped space.
_THROTTLE = re.compile(r"%\d+(?=\]|%5[Dd])")
_JOB_SORTS = (*SORT_KEYS, *(f"-{key}" for key in SORT_KEYS))
# Rows come in the order of their names, which a sort keeps among equals.
_NODE_SORTS: dict[str, Callable[[NodeRow], tuple[int, ...]]] = {
    "trouble": lambda row: (not row.suspect, not row.unavailable, not row.flapping),
    "name": lambda _: (),
    "-attempts": lambda row: (-row.attempts,),
    "-unsuccessful": lambda row: (-row.unsuccessful,),
}
_REPORT_SORTS = (
    *("-cpu_seconds", "-attempts", "-unsuccessful"),
    *(
        "-wasted_cpu_seconds",
        "-unused_cpu_seconds",
        "-gpu_seconds",
        "-unused_gpu_seconds",
        "-wait_p50_seconds",
    ),
)
_CHARTS = {
    "Tasks in the queue": ("waiting", "running"),
    "Tasks finished": ("done", "failed"),
    "Workers": ("workers",),
}


def _overview(page: Context) -> Values:
    """What a filter cannot narrow is left out."""
    wanted = page.wanted
    values: Values = dict.fromkeys(("counts", "ends", "stalls", "latest", "managers"))
    values["events"] = _event_page(page, wanted, _OVERVIEW_EVENTS)
    if wanted.kinds:
        return values
    jobs = page.ask(JobsRequest(wanted, sort="-job_id", limit=_OVERVIEW_ROWS))
    runs = page.ask(ManagersRequest(wanted)).rows
    if not (wanted.failed or wanted.causes):  # these ask only about what has ended
        values["counts"] = page.ask(OverviewRequest(wanted))
        values["stalls"] = page.ask(StallsRequest(wanted, limit=_OVERVIEW_ROWS))
    if not (wanted.jobs or wanted.stalled):
        values["ends"] = page.ask(EndsRequest(wanted, failures=_OVERVIEW_ROWS))
    return values | {
        "latest": [
            (row, timeline.of_row(row, jobs.seen_at.get(row.cluster, 0) if row.followed else 0))
            for row in jobs.rows
        ],
        "managers": [row for row in runs if row.state in ("active", "silent")][:_OVERVIEW_ROWS],
        "manager_count": len(runs),
    }


def _event_page(page: Context, wanted: Filter, size: int = ROWS_PER_PAGE) -> EventPage:
    before, after = page.address.number("before"), page.address.number("after")
    return page.ask(RecentEventsRequest(wanted, limit=size, before=before, after=after))


def _events(page: Context) -> Values:
    return {"events": _event_page(page, page.wanted)}


def jobs_request(page: Context) -> JobsRequest:
    tasks, attempts, queued = (bool(page.address.get(flag)) for flag in LIST_FLAGS)
    sort = page.address.get("sort") or ("-end_time" if attempts else "-job_id")
    return JobsRequest(page.wanted, tasks=tasks, attempts=attempts, queued=queued, sort=sort)


def _jobs(page: Context) -> Values:
    """The count is asked for apart, so that the rows stay fresh while a slow count is kept."""
    request, after = jobs_request(page), page.address.get("after")
    offset, is_past = 0 if after else page.offset(), request.wanted.at is not None
    of_page = structs.replace(request, limit=ROWS_PER_PAGE, offset=offset, after=after, with_counts=is_past)
    try:
        found = counted = page.ask(of_page)
    except RequestError as error:
        raise NotFoundError(str(error)) from None
    if not is_past:
        counted = page.ask(structs.replace(request, sort="job_id", limit=0, with_counts=True))
    rows = Rows(found.rows, page.page_number, page.offset(), found.more, counted.total, found.next_after)
    return {"jobs": rows, "sort": request.sort, "counts": counted.counts}


def _job(page: Context) -> Values:
    address, offset = page.address, page.offset(JOBS_PER_PAGE)
    try:
        job = read_job_id(unquote(_THROTTLE.sub("", address.path.removeprefix("/job/"))))
    except ValueError as error:
        raise NotFoundError(str(error)) from None
    incarnation, before = address.number("submitted"), address.number("before")
    found = page.ask(JobRequest(page.wanted, job=job, incarnation=incarnation, before=before, offset=offset))
    rows = Rows(found.jobs, page.page_number, offset, found.total > offset + JOBS_PER_PAGE, found.total)
    return {"job": str(job), "page": rows, "are_components": found.are_components}


def _stalls(page: Context) -> Values:
    reason = page.address.get("reason")
    wanted = structs.replace(page.wanted, reasons=(reason,) if reason else ())
    found = page.ask(StallsRequest(wanted, limit=page.offset() + ROWS_PER_PAGE))
    return {
        "stalls": page.page_of(found.rows, total=sum(found.by_reason.values())),
        "by_reason": found.by_reason,
    }


def _nodes(page: Context) -> Values:
    """By default, the nodes that need attention come first."""
    found = page.ask(read_nodes_request(page.address.filters, page.now))
    sort = page.address.get("sort") or "trouble"
    states = Counter(summary_state(whole_state(row) or "") for row in found.rows if row.state)
    return {
        "nodes": page.page_of(sorted(found.rows, key=_NODE_SORTS[sort])),
        "found": found,
        "sort": sort,
        "by_state": dict(states.most_common()),
        "by_flag": {flag: sum(bool(getattr(row, flag)) for row in found.rows) for flag in NODE_FLAGS},
    }


def _node(page: Context) -> Values:
    found = page.ask(NodesRequest(Filter(cluster=page.wanted.cluster, nodes=(page.subject,))))
    if not found.rows:
        raise NotFoundError(f"no node {quoted(page.subject)} is known")
    row = found.rows[0]
    own = Filter(cluster=row.cluster, nodes=(row.name,))
    states = tuple(sorted(UNAVAILABLE_STATES)) if page.address.get("unavailable") else ()
    running = JobsRequest(structs.replace(own, states=_ON_A_NODE), tasks=True, queued=True, with_counts=True)
    ended = JobsRequest(structs.replace(own, since=found.attempts_since), attempts=True, sort="-end_time")
    return {
        "row": row,
        "found": found,
        "namesakes": [other.cluster for other in found.rows[1:]],
        "events": _event_page(page, structs.replace(own, kinds=NODE_KINDS, states=states), _NODE_ROWS),
        "running": page.ask(structs.replace(running, limit=_NODE_ROWS)),
        "on_a_node": ",".join(_ON_A_NODE),
        "ended": page.ask(structs.replace(ended, limit=_NODE_ROWS)),
    }


def report_request(page: Context) -> ReportRequest:
    return ReportRequest(page.wanted, by=page.address.get("by") or GROUPINGS[0], default_seconds=DAY)


def _report(page: Context) -> Values:
    """Unless they are sorted, days stay in their order and accounts under their parents."""
    request, sort = report_request(page), page.address.get("sort") or ""
    sums = page.ask(request)
    length = sums.until - sums.since
    unit = "hour" if length <= 2 * DAY else "day" if length <= 100 * DAY else "month"
    unit = request.by if request.by in UNITS else unit
    unit = "month" if unit == "day" and sums.first < sums.days_since else unit
    over_time = sums if unit == request.by else page.ask(structs.replace(request, by=unit))
    rows = sorted(sums.rows, key=lambda row: -(row[sort[1:]] or 0)) if sort else sums.rows
    return {
        "rows": page.page_of(rows),
        "sums": sums,
        "by": request.by,
        "sort": sort,
        "groupings": GROUPINGS,
        "depths": {} if sort else sums.depths(),
        "trends": [drawn for name in ("cpu", "gpu") if (drawn := trend(over_time, unit, name))],
    }


def _managers(page: Context) -> Values:
    return {"managers": page.page_of(page.ask(ManagersRequest(page.wanted)).rows)}


def _manager(page: Context) -> Values:
    """A project's name leads to its newest run."""
    found = page.ask(ManagerRequest(Filter(cluster=page.wanted.cluster), name=page.subject))
    run = found.runs[0]
    own = Filter(cluster=run.row.cluster, manager_run=run.row.manager_run, failed=page.wanted.failed)
    return structs.asdict(run) | {
        "namesakes": found.total - 1,
        "charts": [drawn for title, fields in _CHARTS.items() if (drawn := chart(title, run.counts, fields))],
        "events": _event_page(page, own),
    }


def _profiles(page: Context) -> Values:
    return {"profiles": page.page_of(page.ask(ProfilesRequest(page.wanted)).events)}


def _profile(page: Context) -> Values:
    found = page.ask(ProfilesRequest(page.wanted, run=page.subject))
    processes = sorted(found.profile.processes if found.profile else (), key=lambda process: -process.seconds)
    return {
        "run": found.events[0],
        "profile": found.profile,
        "match": found.match,
        "processes": page.page_of(processes),
    }


_BY_NUMBER = {"page": None}
_BY_EVENT = {"before": None, "after": None}
_OF_JOB_LISTS = {"sort": _JOB_SORTS, **dict.fromkeys((*LIST_FLAGS, "after"), ()), **_BY_NUMBER}

# By the name of the template. web/routes.py gives each its address.
PAGES: Final = {
    "overview": Page(Form(("search", *EVENT_FILTERS), _BY_EVENT, is_lenient=True), _overview, ALL_TOPICS),
    "events": Page(Form(("search", *EVENT_FILTERS), _BY_EVENT), _events, ALL_TOPICS),
    "jobs": Page(Form(("search", *JOB_FILTERS, "at"), _OF_JOB_LISTS), _jobs),
    "job": Page(Form(("cluster",), {"before": None, "submitted": None, **_BY_NUMBER}, is_lenient=True), _job),
    "stalls": Page(
        Form(("search", *JOB_FILTERS), {"reason": StallLimits.__struct_fields__, **_BY_NUMBER}),
        _stalls,
        ("jobs", "managers"),
    ),
    "nodes": Page(
        Form(NODE_FILTERS, {"sort": tuple(_NODE_SORTS), **_BY_NUMBER}, read_nodes_request),
        _nodes,
        ("jobs", "nodes"),
    ),
    "node": Page(Form(("cluster",), {"unavailable": (), **_BY_EVENT}), _node, ("jobs", "nodes")),
    "report": Page(
        Form(("search", *REPORT_FILTERS), {"by": GROUPINGS, "sort": _REPORT_SORTS, **_BY_NUMBER}), _report
    ),
    "managers": Page(Form(("search", *MANAGER_FILTERS), _BY_NUMBER), _managers, ("managers",)),
    "manager": Page(Form(("cluster", "failed"), _BY_EVENT), _manager, ("managers",)),
    "profiles": Page(Form(("cluster",), _BY_NUMBER), _profiles),
    "profile": Page(Form(("cluster",), _BY_NUMBER), _profile),
}
