"""CPUs, GPUs and memory by partition, kept up to date one node at a time.

Nodes are first summed by kind: their partitions and their state. There are few kinds, so spreading the
sums over the partitions at each reading costs little, however many nodes there are.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, TypeAlias

from jobtail.model.node_states import USABLE_STATES, summary_state
from jobtail.model.records import Node

UNTYPED = "(none)"

Resource: TypeAlias = Literal["cpus", "memory", "gpus"]
# For each resource: the total, how much is used, and how much more a job could have.
_Amounts: TypeAlias = dict[tuple[Resource, str, bool], list[int]]  # by whether use is known


class _Kind:
    def __init__(self) -> None:
        self.nodes = 0
        self.amounts: _Amounts = defaultdict(lambda: [0, 0, 0])

    def add(
        self,
        resource: Resource,
        gpu_type: str,
        total: int | None,
        used: int | None,
        sign: int,
        usable: int | None = None,
    ) -> None:
        if total:
            amounts = self.amounts[resource, gpu_type, used is not None]
            amounts[0] += sign * max(total, used or 0)
            amounts[1] += sign * (used or 0)
            amounts[2] += sign * max(min(usable or total, total) - (used or 0), 0)


class Capacity:
    def __init__(self) -> None:
        self._kinds: defaultdict[tuple[tuple[str, ...], str], _Kind] = defaultdict(_Kind)

    def add(self, node: Node, sign: int) -> None:
        key = (node.partitions or (), summary_state(node.state))
        kind = self._kinds[key]
        kind.nodes += sign
        kind.add("cpus", "", node.cpus, node.cpus_allocated, sign, node.cpus_effective)
        kind.add("memory", "", node.memory_bytes, node.memory_allocated_bytes, sign)
        for group in node.gpu_groups:
            kind.add("gpus", group.type or UNTYPED, group.total, group.allocated, sign)
        if not node.gpu_groups:
            kind.add("gpus", UNTYPED, node.gpus, node.gpus_allocated, sign)
        if not kind.nodes:
            del self._kinds[key]

    def partitions(self) -> list[str]:
        return sorted({partition for partitions, _ in self._kinds for partition in partitions})

    def nodes(self) -> Counter[tuple[str | None, str]]:
        """How many nodes each partition has in each state.

        The partition None is the whole cluster, where a node counts once.
        """
        counts: Counter[tuple[str | None, str]] = Counter()
        for (partitions, state), kind in self._kinds.items():
            for partition in (None, *partitions):
                counts[partition, state] += kind.nodes
        return counts

    def amounts(self) -> Iterator[tuple[str | None, Resource, str, str, int]]:
        """Partition, resource, type of GPU, use and amount. Equal labels come again, to be added up."""
        for (partitions, state), kind in self._kinds.items():
            for (resource, gpu_type, is_known), (total, used, free) in kind.amounts.items():
                idle = free * (state in USABLE_STATES)
                uses = {"allocated": used, "idle": idle, "unavailable": total - used - idle}
                for use, amount in (uses if is_known else {"unknown": total}).items() if total else ():
                    for partition in (None, *partitions):
                        yield partition, resource, gpu_type, use, amount
