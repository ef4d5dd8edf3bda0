"""`nodes`: each node's state, and how jobs fare on it.

A node is listed if Slurm has described it, if it is suspect, or if attempts ended on it in the time that
is asked about. So a replay of job captures alone has nodes too, whose state is unknown.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Final

from msgspec import Struct, structs

from jobtail.api import report
from jobtail.api.notices import Topic
from jobtail.api.question import Answer, Request
from jobtail.api.reach import Reach
from jobtail.api.view import View
from jobtail.model.filter import Filter, read_filter, read_flag
from jobtail.model.node_states import (
    STATE_WORDS,
    UNAVAILABLE_STATES,
    base_state,
    state_flags,
    state_words,
    summary_state,
)
from jobtail.model.stored import (
    EVIDENCE_SECONDS,
    OUTAGES_OF_FLAPPING,
    Suspect,
    TrackedNode,
    node_space,
    suspect_space,
)
from jobtail.model.text import quoted, suggest
from jobtail.model.times import iso

NODE_FLAGS: Final = ("unavailable", "suspect", "flapping")
NODE_FILTERS: Final = (
    "cluster",
    "node",
    "partition",
    "user",
    "account",
    "state",
    "since",
    "until",
    *NODE_FLAGS,
)


class NodeRow(Struct):
    cluster: str
    name: str
    state: str | None = None
    flags: list[str] | None = None
    reason: str | None = None
    reason_by: str | None = None
    since: str | None = None
    unavailable: bool | None = None
    attempts: int = 0
    unsuccessful: int = 0
    suspect: bool = False
    suspect_since: str | None = None
    evidence: dict[str, Any] | None = None  # as in the event that named it
    outages: int | None = None  # in the last day
    flapping: bool | None = None
    partitions: tuple[str, ...] | None = None
    cpus: int | None = None
    cpus_allocated: int | None = None
    gpus: int | None = None
    gpus_allocated: int | None = None
    memory_bytes: int | None = None
    memory_allocated_bytes: int | None = None


class NodeList(Answer):
    rows: list[NodeRow]
    attempts_since: int | None  # None if no attempt is stored
    example: str | None  # a node that is known, whatever the filter
    unknown: list[str]  # the names that were asked for, and are no node's
    notices: list[str]  # why states are missing


class NodesRequest(Request[NodeList], frozen=True, kw_only=True):
    """Users, accounts and times choose the attempts that are counted. The rest choose the nodes.

    With no `since`, attempts count for as long as they do towards suspicion, back from the latest.
    """

    states: frozenset[str] = frozenset()
    flags: tuple[str, ...] = ()  # of NODE_FLAGS

    is_one_read: ClassVar[bool] = False

    def topics(self) -> tuple[Topic, ...]:
        return ("jobs", "nodes")

    def reach(self, view: View, found: NodeList) -> Reach:
        return {"jobs": found.attempts_since or 0}


_EVIDENCE = (
    "attempts",
    "failures",
    "users",
    "attempts_elsewhere",
    "failures_elsewhere",
    "p_value",
)


def read_nodes_request(pairs: Iterable[tuple[str, str]], now: float) -> NodesRequest:
    """As `read_filter`, but a state is a node's, such as DRAIN."""
    pairs = list(pairs)
    wanted = read_filter((pair for pair in pairs if pair[0] not in ("state", *NODE_FLAGS)), now, NODE_FILTERS)
    flags = tuple(name for name, text in pairs if name in NODE_FLAGS and read_flag(name, text))
    return NodesRequest(
        wanted, states=read_states(text for name, text in pairs if name == "state"), flags=flags
    )


def read_states(texts: Iterable[str]) -> frozenset[str]:
    words = frozenset(word.strip() for text in texts for word in text.upper().split(",")) - {""}
    if unknown := words - STATE_WORDS:
        word = min(unknown)
        raise ValueError(f"{quoted(word)} is not a node state; {suggest(word, sorted(STATE_WORDS))}")
    return words


def answer(view: View, request: NodesRequest) -> NodeList:
    wanted = request.wanted
    counted = structs.replace(wanted, partitions=(), since=_first_counted(view, wanted))
    rows = {(row.cluster, row.name): row for row in view.read(lambda: list(_described(view, wanted)))}
    for sums in report.answer(view, report.ReportRequest(counted, by="node")).rows:
        if sums["node"] is not None:
            key = (sums["cluster"], sums["node"])
            row = rows.setdefault(key, NodeRow(*key))
            row.attempts, row.unsuccessful = sums["attempts"], sums["unsuccessful"]
    names = set(wanted.nodes)
    chosen = [row for row in rows.values() if (not names or row.name in names) and _matches(row, request)]
    chosen.sort(key=lambda row: (row.cluster, _in_counting_order(row.name)))
    unknown = sorted(names - {name for _, name in rows}, key=_in_counting_order)
    example = min((name for _, name in rows), default=None)
    return NodeList(chosen, counted.since, example, unknown, list(_notices(view, wanted.cluster)))


def _first_counted(view: View, wanted: Filter) -> int | None:
    if wanted.since is not None:
        return wanted.since
    latest = wanted.until or view.rows("SELECT max(ended_at) FROM attempts")[0][0]
    return None if latest is None else max(0, latest - EVIDENCE_SECONDS)


def _described(view: View, wanted: Filter) -> Iterator[NodeRow]:
    for cluster in view.clusters() if wanted.cluster is None else [wanted.cluster]:
        entries = view.space(node_space(cluster), TrackedNode)
        rows = {name: _row(cluster, entry, view.now) for name, entry in entries.items()}
        for name, suspect in view.space(suspect_space(cluster), Suspect).items():
            if suspect.cleared_at is None:
                row = rows.setdefault(name, NodeRow(cluster, name))
                row.suspect, row.suspect_since = True, iso(suspect.named_at)
                row.evidence = {field: getattr(suspect.evidence, field) for field in _EVIDENCE}
                row.evidence["failed_jobs"] = list(suspect.evidence.failed_jobs)
        yield from rows.values()


def _row(cluster: str, entry: TrackedNode, now: float) -> NodeRow:
    node, outages = entry.node, entry.outages_in_day(now)
    return NodeRow(
        cluster,
        node.name,
        state=base_state(node.state),
        flags=state_flags(node.state),
        reason=node.reason,
        reason_by=node.reason_by,
        since=iso(entry.since) if entry.since is not None and entry.since_is_known else None,
        unavailable=summary_state(node.state) in UNAVAILABLE_STATES,
        outages=outages,
        flapping=outages >= OUTAGES_OF_FLAPPING,
        partitions=node.partitions,
        cpus=node.cpus,
        cpus_allocated=node.cpus_allocated,
        gpus=node.gpus,
        gpus_allocated=0 if node.gpus == 0 else node.gpus_allocated,
        memory_bytes=node.memory_bytes,
        memory_allocated_bytes=node.memory_allocated_bytes,
    )


def count_nodes(view: View, clusters: Iterable[str]) -> dict[str, int]:
    """By state, most first."""
    nodes = [entry for cluster in clusters for entry in view.space(node_space(cluster), TrackedNode).values()]
    return dict(Counter(summary_state(entry.node.state) for entry in nodes).most_common())


def whole_state(row: NodeRow) -> str | None:
    """As scontrol prints it: "IDLE+DRAIN"."""
    return row.state and "+".join((row.state, *(row.flags or ())))


def _matches(row: NodeRow, request: NodesRequest) -> bool:
    if request.states and request.states.isdisjoint(state_words(whole_state(row) or "")):
        return False
    if request.wanted.partitions and set(request.wanted.partitions).isdisjoint(row.partitions or ()):
        return False
    return all(getattr(row, flag) for flag in request.flags if flag in NODE_FLAGS)


def _in_counting_order(name: str) -> list[tuple[int, str]]:
    """So that n9 comes before n10."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]


def _notices(view: View, cluster: str | None) -> Iterator[str]:
    for source, health in view.sources(cluster).items():
        if "nodes" in health.turned_off:
            yield f"Source {source} cannot ask for the nodes' states: {health.turned_off['nodes']}."
        elif health.polled_at and "nodes" not in health.queries and not _has_states(view, health.cluster):
            yield f"Source {source} has not asked for the nodes' states. It does with `nodes = true`."


def _has_states(view: View, cluster: str) -> bool:
    return bool(view.space(node_space(cluster), TrackedNode))
