"""The stalls that alerts fire on.

As with ends, a series stands for a job, an array or a heterogeneous job. Of one user's that stall alike, the
oldest are named and the rest share a series whose job is OTHER, so one user cannot fill the cap.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from msgspec import Struct

from jobtail.model.hostlist import hosts
from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import OTHER, Samples, gauge
from jobtail.model.stored import Health
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.recent_ends import NAMED_JOBS, known_as
from jobtail.tracking.jobs.stalls import is_own_limit
from jobtail.tracking.jobs.totals import UNKNOWN, home_partition, normalise_reason
from jobtail.tracking.snapshot import source_of

JOB_STALLED = gauge("job_stalled_since_timestamp_seconds", "job_id user reason", "Start of a job's stall.")
STALLED_JOBS = gauge(
    "stalled_jobs",
    "job_id user account partition reason source",
    "How many jobs or tasks such a stall stands for, unless they wait on their own limit.",
)
ON_OWN_LIMIT = gauge(
    "job_waiting_on_own_limit",
    "job_id user limit",
    "1 for a stalled job that waits on a limit of its QOS or association, as the site meant it to.",
)
STUCK_ON_NODE = gauge("node_stuck_jobs", "node", "Jobs that a node has failed to start, stop or clean up.")

_NODES_FAULT = frozenset({"stuck_completing", "stuck_configuring", "stuck_in_prolog", "over_time_limit"})


class _Kind(NamedTuple):
    user: str
    reason: str
    is_own_limit: bool


class _Stall(Struct):
    since: int
    count: int
    entry: TrackedJob  # it gives the labels


def add_stalls(
    page: Samples,
    cluster: str,
    entries: Iterable[TrackedJob],
    silent_nodes: Set[str],
    sources: Mapping[str, Health],
) -> None:
    kinds: dict[_Kind, dict[str, _Stall]] = {}
    stuck: Counter[str] = Counter()
    for entry in entries:
        for timer in entry.timers:
            if not timer.announced:
                continue
            job = entry.job
            is_limited = timer.reason == "pending_too_long" and is_own_limit(job.reason)
            stalls = kinds.setdefault(_Kind(job.user or UNKNOWN, timer.reason, is_limited), {})
            stall = stalls.setdefault(known_as(job), _Stall(timer.since, 0, entry))
            stall.since = min(stall.since, timer.since)
            stall.count = 1 if job.het_job_id else stall.count + entry.count
            if entry.key < stall.entry.key:
                stall.entry = entry
            if timer.reason in _NODES_FAULT and job.node_list:
                stuck[_blamed_node(job.node_list, silent_nodes)] += entry.count
    named = min(NAMED_JOBS, max(0, SERIES_PER_METRIC // (len(kinds) or 1) - 1))
    for kind, stalls in kinds.items():
        oldest_first = sorted(stalls.items(), key=lambda item: (item[1].since, len(item[0]), item[0]))
        shown, rest = oldest_first[:named], [stall for _, stall in oldest_first[named:]]
        if rest:
            shown.append((OTHER, _Stall(rest[0].since, sum(stall.count for stall in rest), rest[0].entry)))
            page.leave_out(cluster, JOB_STALLED, len(rest))
        for job_id, stall in shown:
            _add_stall(page, cluster, job_id, kind, stall, sources)
    for node, count in stuck.items():
        page.set(STUCK_ON_NODE, (cluster, node), count)


def _add_stall(
    page: Samples, cluster: str, job_id: str, kind: _Kind, stall: _Stall, sources: Mapping[str, Health]
) -> None:
    job, whose = stall.entry.job, (cluster, job_id, kind.user)
    series = (*whose, kind.reason)
    page.set(JOB_STALLED, series, min(stall.since, page.values[JOB_STALLED].get(series, stall.since)))
    if kind.is_own_limit:
        page.set(ON_OWN_LIMIT, (*whose, OTHER if job_id == OTHER else normalise_reason(job.reason)), 1)
        return
    # The labels of the folded series must not change as its jobs come and go, or its alert is sent again.
    place = (OTHER, OTHER) if job_id == OTHER else (job.account or UNKNOWN, home_partition(job.partition))
    page.set(STALLED_JOBS, (*whose, *place, kind.reason, _witness(stall.entry, sources)), stall.count)


def _witness(entry: TrackedJob, sources: Mapping[str, Health]) -> str:
    """A source that lists the job, and one that answers if any does."""
    names = sorted(map(source_of, entry.listers))
    return min(names, key=lambda name: name not in sources or sources[name].announced_down)


def _blamed_node(node_list: str, silent_nodes: Set[str]) -> str:
    """The job's node that does not respond, or else all of its nodes, as Slurm lists them."""
    silent = (node for node in hosts(node_list) if node in silent_nodes) if silent_nodes else iter(())
    return next(silent, node_list)
