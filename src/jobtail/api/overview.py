"""The front page's counts. With no filter but a cluster, none of them reads the queue's rows."""

from collections import Counter

from msgspec import Struct, structs

from jobtail.api.conditions import Where, matching, node_lists
from jobtail.api.job_parts import VANISHED
from jobtail.api.job_rows import JobRow
from jobtail.api.jobs import count_states, find_jobs
from jobtail.api.view import View
from jobtail.model.filter import Filter, JobId
from jobtail.model.node_states import summary_state
from jobtail.model.states import END_STATES, stage
from jobtail.model.stored import Suspect, TrackedNode, node_space, suspect_space
from jobtail.model.times import DAY, LATEST

_FAILURES_SEARCHED = 500


class Ends(Struct):
    """The attempts that ended in a stretch of time, as the report counts them."""

    completed: int
    by_cause: dict[str | None, int]  # the others, most first
    latest_failures: list[JobRow]


class NodeCounts(Struct):
    by_state: dict[str, int]
    suspects: list[str]


def is_plain(wanted: Filter) -> bool:
    return wanted == Filter(cluster=wanted.cluster)


def queue_counts(view: View, wanted: Filter, now: int) -> dict[str, int]:
    """By state. Slurm lists a job for some minutes after its end, and those are left out."""
    counts = Counter[str]()
    if is_plain(structs.replace(wanted, since=None)):
        for cluster, totals in view.queue_totals().items():
            counts.update(totals if wanted.cluster in (None, cluster) else ())
    else:
        counts.update(count_states(view, wanted, now, only_queued=True))
    states = sorted(
        counts.keys() - END_STATES - {VANISHED}, key=lambda state: (-stage(state), -counts[state])
    )
    return {state: counts[state] for state in states}


def ends(view: View, wanted: Filter, now: int, failures: int) -> Ends:
    """Between the filter's times, or in the last day. Its job ids and `stalled` play no part."""
    since = now - DAY if wanted.since is None and wanted.until is None else wanted.since or 0
    plus = "+" if wanted.users else ""  # it hides the indexes by time, as users have a better one
    where = matching(wanted).also(f"{plus}ended_at BETWEEN ? AND ?", since, wanted.until or LATEST)
    if wanted.nodes:
        where = where.among("node_list", node_lists(view, "attempts", where, wanted.nodes))
    failed = where.also(f"NOT {plus}succeeded")
    query = (
        f"SELECT cause, sum(task_count), count(*) FROM attempts WHERE {failed.sql} GROUP BY 1 ORDER BY 2 DESC"
    )
    causes = view.rows(query, failed.values)
    completed = 0
    if not wanted.failed:  # a row that completed is one attempt, so the index alone can count those
        ((rows,),) = view.rows(f"SELECT count(*) FROM attempts WHERE {where.sql}", where.values)
        completed = rows - sum(failed_rows for _, _, failed_rows in causes)
    latest = _latest_failures(view, wanted, failed, now, failures)
    return Ends(completed, {cause: attempts for cause, attempts, _ in causes}, latest)


def _latest_failures(view: View, wanted: Filter, failed: Where, now: int, most: int) -> list[JobRow]:
    order = "+ended_at" if wanted.users else "ended_at"
    query = f"SELECT public_id FROM attempts WHERE {failed.sql} ORDER BY {order} DESC LIMIT ?"
    ids = dict.fromkeys(str(row[0]) for row in view.rows(query, (*failed.values, _FAILURES_SEARCHED)))
    # Some of them have been requeued since, so more are tried than are wanted.
    named = tuple(map(JobId, list(ids)[: 2 * most]))
    since = now - DAY if wanted.since is None and wanted.until is None else wanted.since
    narrowed = structs.replace(wanted, jobs=named, failed=True, since=since)
    return find_jobs(view, narrowed, now, sort="-end_time", limit=most).rows if named else []


def node_counts(view: View, cluster: str | None) -> NodeCounts:
    states, suspects = Counter[str](), []
    for name in view.clusters() if cluster is None else [cluster]:
        nodes = view.space(node_space(name), TrackedNode).values()
        states.update(summary_state(entry.node.state) for entry in nodes)
        named = view.space(suspect_space(name), Suspect).items()
        suspects += [node for node, suspect in named if suspect.cleared_at is None]
    return NodeCounts(dict(states.most_common()), sorted(suspects))
