"""`overview`: the queue and the nodes, counted by state. With no filter but a cluster, it reads no job."""

from collections import Counter

from jobtail.api.job_selection import count_states, select_jobs
from jobtail.api.nodes import count_nodes
from jobtail.api.question import Answer, Request
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.states import ENDED_OR_VANISHED, stage
from jobtail.model.stored import Suspect, suspect_space


class Overview(Answer):
    queue: dict[str, int]
    # These are empty if the filter has more than a cluster.
    nodes: dict[str, int]
    suspects: int


class OverviewRequest(Request[Overview], frozen=True):
    pass


def answer(view: View, request: OverviewRequest) -> Overview:
    wanted = request.wanted
    clusters = view.clusters(wanted.cluster)
    with_nodes = clusters if wanted == Filter(cluster=wanted.cluster) else []
    suspects = [
        suspect for name in with_nodes for suspect in view.space(suspect_space(name), Suspect).values()
    ]
    current = sum(suspect.cleared_at is None for suspect in suspects)
    return Overview(_count_queue(view, wanted), count_nodes(view, with_nodes), current)


def _count_queue(view: View, wanted: Filter) -> dict[str, int]:
    """Slurm lists a job for some minutes after its end, and those are left out."""
    counts = Counter[str]()
    if wanted == Filter(cluster=wanted.cluster, since=wanted.since):
        for cluster, totals in view.queue_totals().items():
            counts.update(totals if wanted.cluster in (None, cluster) else ())
    else:
        counts.update(count_states(view, select_jobs(view, wanted, only_queued=True)))
    states = sorted(counts.keys() - ENDED_OR_VANISHED, key=lambda state: (-stage(state), -counts[state]))
    return {state: counts[state] for state in states}
