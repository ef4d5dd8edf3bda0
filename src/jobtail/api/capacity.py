"""How much CPU and GPU time the nodes had in some periods, and for how much of it they were out of service.

Nothing is known of the nodes before jobtail first saw them. Those that it saw then are taken to have been
there all along, and to have been in service until the time of their reason.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

from jobtail.api.stored_jobs import queues_seen_at
from jobtail.api.view import View
from jobtail.model.calendar import Period
from jobtail.model.filter import Filter
from jobtail.model.stored import NodeSpan, TrackedNode, capacity_space, node_space

FIELDS: Final = ("cpu_capacity_seconds", "cpu_down_seconds", "gpu_capacity_seconds", "gpu_down_seconds")


class Capacity:
    def __init__(self, view: View, wanted: Filter) -> None:
        self._wanted, self._seen_at = wanted, queues_seen_at(view)
        clusters = view.clusters(wanted.cluster)
        self._nodes = {cluster: view.space(capacity_space(cluster), list[NodeSpan]) for cluster in clusters}
        self._first_seen = {
            cluster: min(spans[0].seen_at for spans in nodes.values())
            for cluster, nodes in self._nodes.items()
            if nodes
        }
        for cluster in self._first_seen:
            if not self._seen_at.get(cluster):  # captures that hold no whole queue
                nodes = view.space(node_space(cluster), TrackedNode).values()
                self._seen_at[cluster] = max((node.observed_at for node in nodes), default=0)
        self.known_since = max(self._first_seen.values(), default=None)

    def during(self, periods: Sequence[Period], by: str) -> dict[tuple[Any, ...], list[int]]:
        """The amounts of FIELDS, with the total under the key ().

        Any other key is a period's name. By node or by partition, that name and the cluster follow it.
        """
        found: defaultdict[tuple[Any, ...], list[int]] = defaultdict(lambda: [0] * len(FIELDS))
        ends = [period.before for period in periods]
        for (labels, since, before), amounts in self._stretches(by).items():
            for period in periods[bisect_right(ends, since) :]:
                if (seconds := min(before, period.before) - max(since, period.since)) < 0:
                    break
                for key in [(period.name, *own) for own in labels] + [()]:
                    found[key] = [a + b * seconds for a, b in zip(found[key], amounts, strict=True)]
        return dict(found)

    def _stretches(self, by: str) -> dict[tuple[tuple[tuple[str, ...], ...], int, int], list[int]]:
        """Most nodes have the same history, so they are added up first."""
        names, partitions = set(self._wanted.nodes), set(self._wanted.partitions)
        found: defaultdict[Any, list[int]] = defaultdict(lambda: [0] * len(FIELDS))
        for cluster, nodes in self._nodes.items():
            for name, spans in nodes.items():
                starts = [span.since for span in spans]
                if spans[0].seen_at == self._first_seen[cluster]:
                    starts[0] = 0
                last = self._seen_at[cluster]
                for span, since, before in zip(spans, starts, [*starts[1:], last], strict=True):
                    own = [one for one in span.partitions if not partitions or one in partitions]
                    if (names and name not in names) or (partitions and not own) or since >= before:
                        continue
                    groups = {"node": [name], "partition": own}.get(by)
                    labels = ((),) if groups is None else tuple((group, cluster) for group in groups)
                    amounts = (span.cpus, span.cpus * span.is_down, span.gpus, span.gpus * span.is_down)
                    key = (labels, since, min(before, last))
                    found[key] = [a + b for a, b in zip(found[key], amounts, strict=True)]
        return found
