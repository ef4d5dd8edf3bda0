"""`status`: sources, stalls, the queue and the managers as of the last commit.

Nothing here reads the whole queue: its totals are stored at each commit, and stalled jobs have an index.
"""

from jobtail.api.managers import ManagerRow, all_runs, manager_row
from jobtail.api.nodes import count_nodes
from jobtail.api.notices import ALL_TOPICS, Topic
from jobtail.api.question import Answer, Request
from jobtail.api.sources import SourceRow, source_rows
from jobtail.api.stalls import Stall, find_stalls
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.states import stage


class Status(Answer):
    sources: list[SourceRow]
    stalls: list[Stall]
    jobs: dict[str, dict[str, int]]  # by cluster and state
    nodes: dict[str, dict[str, int]]
    managers: list[ManagerRow]


class StatusRequest(Request[Status], frozen=True):
    """Of `wanted`, only the cluster counts."""

    def topics(self) -> tuple[Topic, ...]:
        return ALL_TOPICS


def answer(view: View, request: StatusRequest) -> Status:
    only = request.wanted.cluster
    sources, totals = source_rows(view, only), view.queue_totals()
    runs = [stored for stored in all_runs(view, only) if stored.is_followed and stored.run.status != "gone"]
    status = Status(sources, find_stalls(view, Filter(cluster=only)), {}, {}, list(map(manager_row, runs)))
    for cluster in sorted({source.cluster for source in sources}):
        if jobs := totals.get(cluster):
            status.jobs[cluster] = dict(sorted(jobs.items(), key=lambda item: (stage(item[0]), item[0])))
        if nodes := count_nodes(view, [cluster]):
            status.nodes[cluster] = nodes
    return status
