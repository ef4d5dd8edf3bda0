"""Each node's state, since when it has held, and how often the node has gone out of service.

A record replaces the last one of its node. A change of state or of reason is an event. A source such as
sinfo prints only some fields, so what a record leaves unknown is taken from the one before it.
"""

from collections.abc import Collection

from msgspec import structs

from jobtail.model.attempts import Attempt
from jobtail.model.events import NodeEvent
from jobtail.model.metrics import counter
from jobtail.model.node_states import (
    FAULTY_STATES,
    UNAVAILABLE_STATES,
    UNSPECIFIED_FAULT,
    lasting_state,
    state_words,
    summary_state,
)
from jobtail.model.records import GpuGroup, Node
from jobtail.model.stored import NodeSpan, TrackedNode, capacity_space, node_space
from jobtail.model.times import DAY, MINUTE, iso
from jobtail.tracking.capacity import Capacity
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.suspects import SuspectTracker
from jobtail.tracking.unit_of_work import UnitOfWork

OUTAGES = counter("node_outages_total", "state", "Times that a working node went down, silent or to drain.")
_LONGEST_GAP = 15 * MINUTE  # between two looks at a node, for the second to date a change


class NodeTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.entries = work.table(node_space(cluster), TrackedNode)
        self._spans = work.table(capacity_space(cluster), list[NodeSpan])
        self.suspects = SuspectTracker(cluster, work)
        self.capacity = Capacity()
        self.troubled: dict[str, TrackedNode] = {}  # unavailable, or with outages: all that can have a series
        self.silent: set[str] = set()
        self._fingerprints: dict[int, str] = {}  # of the live records that the entries were made from
        self._fingerprint_of: dict[str, int] = {}
        self._listed_at: dict[str, int] = {}  # each live source's last whole list
        for entry in self.entries.live.values():
            self._count(entry)

    def unchanged(self, fingerprint: int) -> str | None:
        """The name of the node whose entry was made from a record with this fingerprint."""
        return self._fingerprints.get(fingerprint)

    def observe(self, node: Node, snapshot: Snapshot, fingerprint: int | None = None) -> None:
        earlier, source = self.entries.get(node.name), snapshot.origin.name
        in_sequence = snapshot.origin.live and earlier is not None and earlier.source == source
        if earlier and not in_sequence and snapshot.time < self._last_seen(earlier):
            return
        node = structs.replace(node, state=lasting_state(node.state), captured_at=None)
        if earlier and not snapshot.origin.live:
            _fill_unknown(node, earlier.node, is_same_snapshot=snapshot.time == earlier.observed_at)
        entry = TrackedNode(node, snapshot.time, source, _since(node, earlier, snapshot.time))
        was_watched = earlier is not None and snapshot.time - self._last_seen(earlier) <= _LONGEST_GAP
        if earlier and entry.since == earlier.since:
            entry.since_is_known = earlier.since_is_known
        else:
            entry.since_is_known = was_watched or entry.since == node.reason_time
        if earlier:
            entry.outages = self._outages(node, earlier, snapshot.time)
        else:
            self._start_counters()
        if earlier is None or _has_new_state(node, earlier.node) or _has_new_reason(node, earlier.node):
            when, previous = iso(snapshot.time), earlier.node.state if earlier else None
            origin = ("node_state_changed", source, self._cluster, 1, when, when)
            self._work.emit(
                NodeEvent(0, *origin, node.name, previous, node.state, node.reason, node.reason_by)
            )
        if node.name in self.entries.live:
            self._discount(self.entries.live[node.name])
        self.entries.put(node.name, entry)
        self._count(entry)
        self._note_capacity(entry, earlier)
        if fingerprint is not None:
            self._fingerprints[fingerprint], self._fingerprint_of[node.name] = node.name, fingerprint

    def attempt_ended(self, attempt: Attempt, snapshot: Snapshot) -> None:
        """Called once for each attempt that is news, in the order in which they are learnt."""
        self.suspects.attempt_ended(attempt, snapshot)

    def listed(self, snapshot: Snapshot, names: Collection[str]) -> None:
        """A live source's whole list had just these nodes."""
        self._listed_at[snapshot.origin.name] = snapshot.time
        self.keep_only(snapshot.origin.name, names)

    def keep_only(self, source: str, names: Collection[str]) -> None:
        """Drop the source's other nodes from the gauges."""
        for name in sorted(self.entries.live.keys() - names):
            if (entry := self.entries.live[name]).source == source:
                self._discount(entry)
                self.entries.retire(name, entry, seen_at := self._last_seen(entry))
                if spans := self._spans.live.get(name):
                    self._spans.put(name, [*spans, NodeSpan(max(seen_at, spans[-1].since), seen_at)])

    def _note_capacity(self, entry: TrackedNode, earlier: TrackedNode | None) -> None:
        """A node that drains is in service until its last job ends, as in sreport."""
        node, now = entry.node, entry.observed_at
        if node.cpus is None or "FUTURE" in (words := state_words(node.state)):
            return
        is_down = summary_state(node.state) in UNAVAILABLE_STATES and "DRAINING" not in words
        span = NodeSpan(now, now, node.cpus, node.gpus or 0, node.partitions or (), is_down)
        spans = self._spans.live.get(node.name, [])
        if spans and structs.astuple(spans[-1])[2:] == structs.astuple(span)[2:]:
            return
        if is_down and not (spans and earlier and summary_state(earlier.node.state) in UNAVAILABLE_STATES):
            span = structs.replace(span, since=entry.since or now)
            spans = spans or [structs.replace(span, is_down=False)]
        since = max(span.since, spans[-1].since) if spans else span.since
        self._spans.put(node.name, [*spans, structs.replace(span, since=since)])

    def _last_seen(self, entry: TrackedNode) -> int:
        return max(entry.observed_at, self._listed_at.get(entry.source, 0))

    def _outages(self, node: Node, earlier: TrackedNode, now: int) -> tuple[int, ...]:
        outages = earlier.outages and tuple(start for start in earlier.outages if start > now - DAY)
        state = summary_state(node.state)
        if state not in FAULTY_STATES or summary_state(earlier.node.state) in FAULTY_STATES:
            return outages
        self._work.counters.add(OUTAGES, (self._cluster, state))
        return (*outages, now)

    def _start_counters(self) -> None:
        if not self.entries.live:  # increase() cannot see a series that is born at 1
            for state in sorted(FAULTY_STATES - {UNSPECIFIED_FAULT, "ERROR"}):
                self._work.counters.add(OUTAGES, (self._cluster, state), 0)

    def _count(self, entry: TrackedNode) -> None:
        node = entry.node
        self.capacity.add(node, 1)
        if entry.outages or summary_state(node.state) in UNAVAILABLE_STATES:
            self.troubled[node.name] = entry
        if "NOT_RESPONDING" in state_words(node.state):
            self.silent.add(node.name)

    def _discount(self, entry: TrackedNode) -> None:
        name = entry.node.name
        self.capacity.add(entry.node, -1)
        self.troubled.pop(name, None)
        self.silent.discard(name)
        if name in self._fingerprint_of:
            self._fingerprints.pop(self._fingerprint_of.pop(name), None)


def _fill_unknown(node: Node, earlier: Node, is_same_snapshot: bool) -> None:
    """What a node has installed carries over. What is allocated on it does not, as that changes."""
    if node.state == UNSPECIFIED_FAULT and summary_state(earlier.state) in FAULTY_STATES:
        node.state = earlier.state
    if node.cpus is None:
        node.cpus = earlier.cpus
    if node.memory_bytes is None:
        node.memory_bytes = earlier.memory_bytes
    if node.gpus is None:
        node.gpus = earlier.gpus
        node.gpu_groups = tuple(GpuGroup(group.type, group.total, None) for group in earlier.gpu_groups)
    if node.partitions is None:
        node.partitions = earlier.partitions
    elif is_same_snapshot:  # sinfo prints a node once for each of its partitions
        node.partitions = tuple(dict.fromkeys((*(earlier.partitions or ()), *node.partitions)))
    if _is_cut_from(node.reason, earlier.reason):
        node.reason = earlier.reason
    keeps_reason = node.state == earlier.state or (_needs_reason(node) and _needs_reason(earlier))
    if keeps_reason and node.reason in (None, earlier.reason):
        node.reason = earlier.reason
        node.reason_by = node.reason_by or earlier.reason_by
        node.reason_time = node.reason_time or earlier.reason_time


def _needs_reason(node: Node) -> bool:
    """Whether Slurm gives a reason with this state, so that a record without one has only omitted it."""
    return not state_words(node.state).isdisjoint(("DOWN", "DRAIN", "FAIL", UNSPECIFIED_FAULT))


def _has_new_state(node: Node, earlier: Node) -> bool:
    is_only_named = earlier.state == UNSPECIFIED_FAULT and summary_state(node.state) in FAULTY_STATES
    return node.state != earlier.state and not is_only_named


def _is_cut_from(reason: str | None, whole: str | None) -> bool:
    """sinfo cuts a reason at its column's width, and the parser marks the place."""
    return bool(reason and whole and reason.endswith("…") and whole.startswith(reason[:-1]))


def _has_new_reason(node: Node, earlier: Node) -> bool:
    is_left_out = _needs_reason(node) and None in (node.reason, earlier.reason)
    return node.reason != earlier.reason and not (is_left_out or _is_cut_from(earlier.reason, node.reason))


def _since(node: Node, earlier: TrackedNode | None, now: int) -> int | None:
    if summary_state(node.state) not in UNAVAILABLE_STATES:
        if earlier is None:
            return None
        return earlier.since if earlier.node.state == node.state else now
    given = min(node.reason_time or now, now)
    if earlier is None:
        return given
    if summary_state(earlier.node.state) in UNAVAILABLE_STATES:
        return min(earlier.since or earlier.observed_at, given)
    return max(given, min(earlier.observed_at, now))
