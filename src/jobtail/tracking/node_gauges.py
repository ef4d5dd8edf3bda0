"""Gauges for nodes and capacity. A healthy node has no series of its own."""

from collections import Counter

from jobtail.model.metrics import Family, Labels, Samples, gauge
from jobtail.model.node_states import FAULTY_STATES, UNAVAILABLE_STATES, summary_state
from jobtail.model.stored import OUTAGES_OF_FLAPPING
from jobtail.tracking.jobs.index import Totals
from jobtail.tracking.nodes import NodeTracker

_USES = "that are allocated, idle or unavailable"

NODES = gauge("nodes", "state", "Nodes by state.")
PARTITION_NODES = gauge("partition_nodes", "partition state", "A partition's nodes by state.")
IN_CLUSTER = {
    "cpus": gauge("node_cpus", "state", f"CPUs {_USES}."),
    "gpus": gauge("node_gpus", "state", f"GPUs {_USES}."),
    "memory": gauge("node_memory_bytes", "state", "Memory that is allocated, idle or unavailable."),
}
GPUS_BY_TYPE = gauge("gpus", "type state", f"GPUs {_USES}, by type.")
IN_PARTITION = {
    "cpus": gauge("partition_cpus", "partition state", f"A partition's CPUs {_USES}."),
    "gpus": gauge("partition_gpus", "partition type state", f"A partition's GPUs {_USES}, by type."),
    "memory": gauge(
        "partition_memory_bytes",
        "partition state",
        "A partition's memory that is allocated, idle or unavailable.",
    ),
}
# In the order of a row of Totals.
WAITING = (
    gauge("partition_waiting_jobs", "partition", "Jobs that wait only for nodes or for their turn."),
    gauge("partition_waiting_cpus", "partition", "The CPUs that those jobs ask for."),
    gauge("partition_waiting_gpus", "partition", "The GPUs that those jobs ask for."),
    gauge("partition_waiting_memory_bytes", "partition", "The memory that those jobs ask for."),
)
# More nodes would not start a job that is held, or that waits for another job, a limit or a licence.
_WAITS_FOR_NODES = frozenset({"Resources", "Priority", "None", "ReqNodeNotAvail", "NodeDown"})
UNAVAILABLE = gauge(
    "node_unavailable_since_timestamp_seconds", "node state", "Since when a node has been out of service."
)
REASON = gauge("node_reason_info", "node reason reason_by", "1 for such a node, with why and who said so.")
FLAPPING = gauge(
    "node_flapping_outages",
    "node",
    f"A node's outages in the last day, if it had {OUTAGES_OF_FLAPPING} or more.",
)
SUSPECT = gauge("node_suspect_since_timestamp_seconds", "node", "Since when a node has been suspect.")


def add_nodes(page: Samples, cluster: str, nodes: NodeTracker, now: float) -> None:
    _add_capacity(page, cluster, nodes)
    troubled = [(summary_state(entry.node.state), name, entry) for name, entry in nodes.troubled.items()]
    # Faults go first, so that the cap on series leaves out planned maintenance.
    for state, name, entry in sorted(troubled, key=lambda row: (row[0] not in FAULTY_STATES, row[1])):
        if state in UNAVAILABLE_STATES:
            page.set(UNAVAILABLE, (cluster, name, state), entry.since or entry.observed_at)
            if entry.node.reason:
                page.set(REASON, (cluster, name, entry.node.reason, entry.node.reason_by or ""), 1)
        if (outages := entry.outages_in_day(now)) >= OUTAGES_OF_FLAPPING:
            page.set(FLAPPING, (cluster, name), outages)
    for name, suspect in nodes.suspects.table.live.items():
        if suspect.cleared_at is None:
            page.set(SUSPECT, (cluster, name), suspect.named_at)


def add_demand(page: Samples, cluster: str, nodes: NodeTracker, waiting: Totals) -> None:
    """A job counts in each partition that it may run in, as a node does in each that it is in."""
    demand = {partition: [0] * len(WAITING) for partition in nodes.capacity.partitions()}
    for (reason, partitions), amounts in waiting.items():
        for partition in set(partitions.split(",")) if reason in _WAITS_FOR_NODES else ():
            if partition in demand:
                demand[partition] = [a + b for a, b in zip(demand[partition], amounts, strict=True)]
    for partition, amounts in demand.items():
        for family, amount in zip(WAITING, amounts, strict=True):
            page.set(family, (cluster, partition), amount)


def _add_capacity(page: Samples, cluster: str, nodes: NodeTracker) -> None:
    for (partition, state), count in nodes.capacity.nodes().items():
        if partition is None:
            page.set(NODES, (cluster, state), count)
        else:
            page.set(PARTITION_NODES, (cluster, partition, state), count)
    sums: Counter[tuple[Family, Labels]] = Counter()
    for partition, resource, gpu_type, use, amount in nodes.capacity.amounts():
        labels = (gpu_type, use) if resource == "gpus" else (use,)
        if partition is not None:
            sums[IN_PARTITION[resource], (cluster, partition, *labels)] += amount
            continue
        sums[IN_CLUSTER[resource], (cluster, use)] += amount
        if resource == "gpus":
            sums[GPUS_BY_TYPE, (cluster, *labels)] += amount
    for (family, series), amount in sums.items():
        page.set(family, series, amount)
