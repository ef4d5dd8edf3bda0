"""Node states."""

import re
from functools import lru_cache

from msgspec import Struct, structs

from jobtail.model.attempts import Attempt
from jobtail.model.events import NodeEvent
from jobtail.model.records import Node
from jobtail.model.times import iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

# These come and go with every job, and whether a poll catches one is luck.
_PASSING_FLAGS = re.compile(r"\+(?:COMPLETING|PLANNED)\b|-$")
# For gauges, a node counts under the first of these that it has, or else under its base state.
_CONDITIONS = (
    ("NOT_RESPONDING", ("NOT_RESPONDING", "*")),
    ("DOWN", ("DOWN",)),
    ("FAIL", ("FAIL", "INVALID")),
    ("DRAIN", ("DRAIN",)),
    ("MAINTENANCE", ("MAINT", "$")),
    ("POWERED_DOWN", ("POWERED_DOWN", "POWERING_DOWN", "~", "%")),
    ("RESERVED", ("RESERVED",)),
)
USABLE_STATES = frozenset({"IDLE", "MIXED", "ALLOCATED", "COMPLETING"})


@lru_cache(maxsize=256)
def summary_state(state: str) -> str:
    flags = set(re.findall(r"[A-Z_]+|[^A-Z_+]", state))
    for name, signs in _CONDITIONS:
        if any(flag.startswith(signs) for flag in flags):
            return name
    return re.split(r"[^A-Z_]", state)[0]


class TrackedNode(Struct, array_like=True):
    node: Node
    observed_at: int
    source: str


class NodeTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.entries = work.table(f"node/{cluster}", TrackedNode)
        self.silent = frozenset(name for name, entry in self.entries.live.items() if _is_silent(entry.node))

    def observe(self, node: Node, snapshot: Snapshot) -> None:
        entry = self.entries.get(node.name)
        in_sequence = snapshot.origin.live and entry is not None and entry.source == snapshot.origin.name
        if entry and snapshot.time < entry.observed_at and not in_sequence:
            return
        node = structs.replace(node, state=_PASSING_FLAGS.sub("", node.state), captured_at=None)
        if entry and entry.node == node and in_sequence and node.name in self.entries.live:
            entry.observed_at = snapshot.time
            return
        previous = entry.node.state if entry else None
        if previous != node.state:
            when = iso(snapshot.time)
            origin = ("node_state_changed", snapshot.origin.name, self._cluster, 1, when, when)
            self._work.emit(NodeEvent(0, *origin, node.name, previous, node.state, node.reason))
        self.entries.put(node.name, TrackedNode(node, snapshot.time, snapshot.origin.name))
        if _is_silent(node) != (node.name in self.silent):
            self.silent ^= {node.name}

    def attempt_ended(self, attempt: Attempt, snapshot: Snapshot) -> None:
        """Called once for each attempt that is news, in the order in which they are learnt."""

    def keep_only(self, source: str, names: set[str]) -> None:
        """Drop the source's other nodes from the gauges."""
        for name, entry in list(self.entries.live.items()):
            if entry.source == source and name not in names:
                self.entries.retire(name, entry, entry.observed_at)
                self.silent -= {name}


def _is_silent(node: Node) -> bool:
    return summary_state(node.state) == "NOT_RESPONDING"
