"""What the cluster last said of the things that a job competes for, and of its own limits."""

from typing import TypeVar

from jobtail.api.stored_jobs import Submission
from jobtail.api.view import View
from jobtail.model.records import Node, Partition, Policies
from jobtail.model.resource_limits import Limit, ResourceLimits
from jobtail.model.stored import SweepState, TrackedNode, node_space, sweep_space
from jobtail.store.job_rows import StoredJob

T = TypeVar("T")


def latest_reading(view: View, query: str, cluster: str, kind: type[T]) -> T | None:
    """A query's latest reading, or None if it has failed since: an old reading is no evidence."""
    sources = view.sources()
    for source, reading in view.space(f"{query}/{cluster}", kind).items():
        if source in sources and sources[source].queries.get(query, True):
            return reading
    return None


def policies_of(view: View, cluster: str) -> Policies:
    """Settings seldom change, so old ones will do."""
    return next(iter(view.space(f"policies/{cluster}", Policies).values()), Policies())


def may_lack_tasks(view: View, array: Submission) -> bool:
    """Whether some of its tasks may have left the queue before the first poll, and are not on record."""
    sweeps = view.space(sweep_space(array.cluster), SweepState).values()
    if not sweeps or not all(array.public_id in (sweep.unread_arrays or ()) for sweep in sweeps):
        return False
    kept = policies_of(view, array.cluster).ends_kept_seconds  # 0 keeps every end
    return kept != 0 and array.incarnation + (kept or 0) <= min(sweep.news_since for sweep in sweeps)


def partition_of(view: View, stored: StoredJob) -> Partition | None:
    return policies_of(view, stored.cluster).partitions.get(stored.entry.job.partition or "")


def limits_on(view: View, stored: StoredJob) -> list[Limit]:
    """The limits of its QOS and its account that are known to hold for the job."""
    limits = latest_reading(view, "resource_limits", stored.cluster, ResourceLimits)
    partition = partition_of(view, stored)  # its QOS may override any other limit
    return limits.on(stored.entry.job, partition.qos) if limits and partition else []


def nodes_for(view: View, stored: StoredJob) -> list[Node]:
    """The nodes of the job's partitions.

    The list is empty if they are not known, or are hidden from the viewer.
    """
    wanted, sources = set(stored.entry.job.partitions), view.sources()
    return [
        tracked.node
        for tracked in view.space(node_space(stored.cluster), TrackedNode).values()
        if not wanted.isdisjoint(tracked.node.partitions or ())
        if tracked.source not in sources or sources[tracked.source].queries.get("nodes", True)
    ]
