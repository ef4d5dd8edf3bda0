"""`/`: the queue, what has gone wrong, and the latest events. What a filter cannot narrow is left out."""

from jobtail.api import managers, overview, timeline
from jobtail.api.job_parts import queues_seen_at
from jobtail.api.jobs import find_jobs
from jobtail.api.manager_list import matching_runs
from jobtail.api.stalls import find_stalls
from jobtail.api.view import View
from jobtail.web.pages import events
from jobtail.web.pages.address import Form
from jobtail.web.pages.visit import Facts, Page, Visit

_ROWS, _EVENTS = 5, 30


def _gather(visit: Visit) -> Facts:
    wanted = visit.wanted
    facts: Facts = dict.fromkeys(("queue", "ends", "nodes", "stalls", "latest", "managers"))
    facts["events"] = events.event_page(visit, wanted, _EVENTS)
    if wanted.kinds:
        return facts

    def latest_jobs(store: View, now: int) -> Facts:
        rows, seen = find_jobs(store, wanted, now, sort="-job_id", limit=_ROWS).rows, queues_seen_at(store)
        lines = [timeline.of_row(row, seen.get(row.cluster, 0) if row.followed else 0) for row in rows]
        return {"latest": list(zip(rows, lines, strict=True))}

    def current_managers(store: View, _: int) -> Facts:
        runs = matching_runs(store, wanted)
        current = [run for run in runs if run.state in ("active", "silent")]
        return {"managers": list(map(managers.row_of, current[:_ROWS])), "manager_count": len(runs)}

    facts |= visit.read("jobs", latest_jobs) | visit.read("managers", current_managers)
    facts["queue"] = visit.read("queue", lambda store, now: overview.queue_counts(store, wanted, now))
    facts["stalls"] = visit.read("stalls", lambda store, now: find_stalls(store, wanted, now, _ROWS))
    if not (wanted.jobs or wanted.stalled):
        facts["ends"] = visit.read("ends", lambda store, now: overview.ends(store, wanted, now, _ROWS))
    if overview.is_plain(wanted):
        facts["nodes"] = visit.read("nodes", lambda store, _: overview.node_counts(store, wanted.cluster))
    return facts


PAGE = Page(Form(events.FILTERS, events.OPTIONS, is_lenient=True), _gather)
