"""Gauges for nodes."""

from collections import Counter

from jobtail.model.metrics import (
    Family,
    Samples,
    gauge,
)
from jobtail.tracking.nodes import USABLE_STATES, NodeTracker, summary_state

NODES = gauge("nodes", "state", "Nodes by state.")
NODE_CPUS = gauge("node_cpus", "state", "CPUs that are allocated, idle or unavailable.")
NODE_GPUS = gauge("node_gpus", "state", "GPUs that are allocated, idle or unavailable.")
NODE_MEMORY = gauge("node_memory_bytes", "state", "Memory that is allocated, idle or unavailable.")


def add_nodes(page: Samples, cluster: str, nodes: NodeTracker) -> None:
    amounts: Counter[tuple[Family, str]] = Counter()
    for entry in nodes.entries.live.values():
        node = entry.node
        state = summary_state(node.state)
        amounts[NODES, state] += 1
        for family, total, allocated in (
            (NODE_CPUS, node.cpus, node.cpus_allocated),
            (NODE_GPUS, node.gpus, node.gpus_allocated),
            (NODE_MEMORY, node.memory_bytes, node.memory_allocated_bytes),
        ):
            if total and allocated is None:
                amounts[family, "unknown"] += total
            elif total and allocated is not None:
                free, is_usable = max(0, total - allocated), state in USABLE_STATES
                amounts[family, "allocated"] += allocated
                amounts[family, "idle"] += free * is_usable
                amounts[family, "unavailable"] += free * (not is_usable)
    for (family, state), amount in amounts.items():
        page.set(family, (cluster, state), amount)
