"""The queue and the nodes as they were at an earlier time.

A job's attempts say when it waited and where it ran, and its events say when it was suspended or held. The
jobs of that time are put in a scratch store, where they are filtered, folded and sorted like any others.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec import structs

from jobtail.api.job_selection import named_tasks
from jobtail.api.sql import Where, matching
from jobtail.api.stored_jobs import ONE_JOB, submission_of
from jobtail.api.timeline import start_of
from jobtail.api.view import View
from jobtail.model.changes import EVENT_SPACE
from jobtail.model.events import StoredEvent
from jobtail.model.filter import NODE_KINDS, Filter
from jobtail.model.records import Job, Node
from jobtail.model.states import END_STATES, WAITING_STATES, stage
from jobtail.model.stored import TrackedNode, node_space
from jobtail.model.times import iso, unix_time
from jobtail.model.tracked import NEVER, TrackedJob
from jobtail.model.viewer import Viewer
from jobtail.store import Store
from jobtail.store.functions import event_field
from jobtail.store.job_rows import StoredJob, write_jobs


@contextmanager
def queue_at(view: View, wanted: Filter, at: int) -> Iterator[View]:
    """A view of the queue at that time. It is built from the jobs that the viewer may see."""
    lasting = Filter(cluster=wanted.cluster, users=wanted.users, accounts=wanted.accounts, names=wanted.names)
    where = matching(lasting).also("present_until >= ?", at)
    if wanted.jobs:
        where = Where().among("public_id", list(named_tasks(view, wanted)[0])).unindexed(where)
    # A job that was first seen after a requeue is older than its incarnation.
    requeued = "SELECT public_id FROM attempts WHERE NOT succeeded AND ended_at > ? AND submit_time <= ?"
    where = where.also(f"incarnation <= ? OR +public_id IN ({requeued})", at, at, at)
    entries = defaultdict(list)
    for stored in view.jobs(where.sql, where.values):
        if job := _job_at(view, stored, at):
            entry = TrackedJob(stored.entry.key, job, job.state, at, incarnation=stored.entry.incarnation)
            entries[stored.cluster].append(entry)
    with closing(Store.scratch()) as store:
        for cluster, own in entries.items():
            _take_pauses(view, cluster, [entry.job for entry in own], at)
            store.with_connection(lambda to: write_jobs(to, cluster, own, None, are_new=True))  # noqa: B023
        yield View(store, Viewer.operator(), at)


def _job_at(view: View, stored: StoredJob, at: int) -> Job | None:
    """The job as it was then, with what became known later removed. None if it had already ended."""
    job = stored.entry.job
    start = None if job.state in WAITING_STATES else start_of(job)
    where = f"{ONE_JOB} AND key = ? AND +ended_at > ? ORDER BY number LIMIT 1"
    if job.restarts and (later := view.attempts(where, (*submission_of(stored), stored.entry.key, at))):
        job = structs.replace(later[0].job, restarts=later[0].number - 1, array=job.array)
        start = start_of(job)
    elif job.state in END_STATES and (job.end_time or stored.entry.observed_at) <= at:
        return None
    if min(job.submit_time or 0, stored.entry.incarnation) > at:
        return None
    start = start if start and start <= at else None
    return structs.replace(
        job,
        state="RUNNING" if start else "PENDING",
        start_time=start,
        node_list=job.node_list if start else None,
        run_time_seconds=at - start if start else 0,
        **dict.fromkeys(("reason", "cause", "end_time", "captured_at")),
        **dict.fromkeys(("cpu_seconds_used", "max_rss_bytes", "gpu_efficiency")),
    )


def _take_pauses(view: View, cluster: str, jobs: list[Job], at: int) -> None:
    """Sets the states that only events record, such as SUSPENDED and SPECIAL_EXIT."""
    begun = {job.job_id: job for job in jobs if job.start_time or job.restarts}
    where = Where().among("job_id", begun).also("+cluster = ? AND kind = 'job_state_changed'", cluster)
    state = event_field("to")
    query = f"SELECT job_id, time, {state}, max(id) FROM events WHERE {where.sql} AND time <= ? GROUP BY 1"
    for job_id, time, latest, _ in view.rows(query, (*where.values, iso(at))):
        job = begun[job_id]
        if stage(latest) == stage(job.state) and unix_time(time) >= (job.start_time or job.submit_time or 0):
            job.state = latest


def nodes_at(view: View, cluster: str, at: int) -> tuple[list[TrackedNode], list[StoredEvent]]:
    """Each node, with an empty state where that is not known; and the events that named the suspect ones.

    A node's state is that of its last event. Where that has been deleted, it is the state that it left next.
    """
    entries, before = view.space(node_space(cluster), TrackedNode), _node_events(view, cluster, at, False)
    last = _state_changes(before)
    horizon = view.horizon(EVENT_SPACE, cluster)
    is_kept_since = horizon is not None and horizon[0] < at
    following = _state_changes(_node_events(view, cluster, at, True)) if is_kept_since else {}
    found = []
    for name in entries.keys() | last.keys():
        entry = entries.get(name) or TrackedNode(Node(name, ""), at, "")
        since = entry.since if entry.since_is_known and (entry.since or NEVER) <= at else None
        node = structs.replace(
            entry.node, cpus_allocated=None, gpus_allocated=None, memory_allocated_bytes=None
        )
        if event := last.get(name):
            node.state, node.reason, node.reason_by = event["to"], event["reason"], event.get("reason_by")
            since = since or (event["from"] and unix_time(event["time"]))
        elif not since and (name in following or not is_kept_since):
            node.state, node.reason, node.reason_by = following.get(name, {}).get("from") or "", None, None
        found.append(TrackedNode(node, at, entry.source, since))
    return found, [event for event in before if event["kind"] == "node_suspect"]


def _state_changes(events: list[StoredEvent]) -> dict[str, StoredEvent]:
    return {event["name"]: event for event in events if event["kind"] == "node_state_changed"}


def _node_events(view: View, cluster: str, at: int, is_after: bool) -> list[StoredEvent]:
    """For each node, the nearest event on one side of a time: one of its state, and one of suspicion."""
    nearest, side = ("min", ">") if is_after else ("max", "<=")
    query = (
        f"SELECT {nearest}(id) FROM events WHERE kind IN {NODE_KINDS} AND cluster = ? AND time {side} ? "
        f"GROUP BY {event_field('name')}, kind = 'node_state_changed'"
    )
    return view.events_where(f"id IN ({query})", (cluster, iso(at)))
