"""`nodes`: each node's state, and how jobs fare on it.

A node is listed if Slurm has described it, if it is suspect, or if attempts ended on it in the time that
is asked about. So a replay of job captures alone has nodes too, whose state is unknown.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Final

from msgspec import Struct, structs

from jobtail.api.job_selection import ended_attempts
from jobtail.api.notices import Reach, Topic
from jobtail.api.past import nodes_at
from jobtail.api.question import Answer, Freshness, Request
from jobtail.api.view import View
from jobtail.model.filter import Filter, read_filter, read_flag
from jobtail.model.hostlist import hosts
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
from jobtail.model.times import iso, local_minute

NODE_FLAGS: Final = ("unavailable", "suspect", "flapping")
NODE_FILTERS: Final = (
    *("cluster", "node", "partition", "user", "account", "state", "summary"),
    *("since", "until", "at", *NODE_FLAGS),
)
_EVIDENCE = ("attempts", "failures", "users", "attempts_elsewhere", "failures_elsewhere", "p_value")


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


class NodesRequest(Request[NodeList], frozen=True, kw_only=True):
    """Users, accounts and times choose the attempts that are counted. The rest choose the nodes.

    With no `since`, the last EVIDENCE_SECONDS count, up to `at` or to the latest attempt.
    """

    works_without_daemon = True

    states: frozenset[str] = frozenset()
    summaries: frozenset[str] = frozenset()  # the one state that a node is counted under
    flags: tuple[str, ...] = ()  # of NODE_FLAGS

    def topics(self) -> tuple[Topic, ...]:
        return ("jobs", "nodes")

    def reach(self, view: View, found: NodeList) -> Reach:
        jobs, at = found.attempts_since or 0, self.wanted.at
        return {"jobs": jobs} if at is None else {"jobs": jobs, "events": at}


def read_nodes_request(pairs: Iterable[tuple[str, str]], now: float) -> NodesRequest:
    """As `read_filter`, but a state is a node's, such as DRAIN."""
    pairs = list(pairs)
    own = ("state", "summary", *NODE_FLAGS)
    return NodesRequest(
        read_filter((pair for pair in pairs if pair[0] not in own), now, NODE_FILTERS),
        states=read_states(text for name, text in pairs if name == "state"),
        summaries=frozenset(text.strip().upper() for name, text in pairs if name == "summary") - {""},
        flags=tuple(name for name, text in pairs if name in NODE_FLAGS and read_flag(name, text)),
    )


def read_states(texts: Iterable[str]) -> frozenset[str]:
    words = frozenset(word.strip() for text in texts for word in text.upper().split(",")) - {""}
    if unknown := words - STATE_WORDS:
        word = min(unknown)
        raise ValueError(f"{quoted(word)} is not a node state; {suggest(word, sorted(STATE_WORDS))}")
    return words


def answer(view: View, request: NodesRequest) -> NodeList:
    wanted = request.wanted
    until = wanted.until or wanted.at
    counted = structs.replace(wanted, partitions=(), since=_first_counted(view, wanted), until=until)
    clusters = view.clusters(wanted.cluster)
    rows = {(row.cluster, row.name): row for name in clusters for row in _described(view, name, wanted.at)}
    notices = (*_notices(view, wanted.cluster), *_unknown_then(rows.values(), wanted.at))
    where = ended_attempts(view, counted)
    sums = "cluster, node_list, sum(task_count), sum(task_count * NOT succeeded)"
    query = f"SELECT {sums} FROM attempts WHERE {where.sql} GROUP BY +node_list, cluster"
    for cluster, node_list, attempts, unsuccessful in view.rows(query, where.values):
        for name in hosts(node_list or ""):
            row = rows.get((cluster, name)) or rows.setdefault((cluster, name), NodeRow(cluster, name))
            row.attempts += attempts
            row.unsuccessful += unsuccessful
    names = set(wanted.nodes)
    chosen = [row for row in rows.values() if (not names or row.name in names) and _matches(row, request)]
    chosen.sort(key=lambda row: (row.cluster, _natural_order(row.name)))
    unknown = sorted(names - {name for _, name in rows}, key=_natural_order)
    example = min((name for _, name in rows), default=None)
    return NodeList(chosen, counted.since, example, unknown, freshness=Freshness(notices=notices))


def _first_counted(view: View, wanted: Filter) -> int | None:
    if wanted.since is not None:
        return wanted.since
    latest = wanted.until or wanted.at or view.rows("SELECT max(ended_at) FROM attempts")[0][0]
    return None if latest is None else max(0, latest - EVIDENCE_SECONDS)


def _described(view: View, cluster: str, at: int | None) -> Iterable[NodeRow]:
    if at is None:
        entries = list(view.space(node_space(cluster), TrackedNode).values())
        suspects = view.space(suspect_space(cluster), Suspect).values()
        evidence = [
            structs.asdict(one.evidence) | {"time": iso(one.named_at)}
            for one in suspects
            if one.cleared_at is None
        ]
    else:
        entries, evidence = nodes_at(view, cluster, at)
    rows = {entry.node.name: _row(cluster, entry, view.now if at is None else None) for entry in entries}
    for event in evidence:
        row = rows.setdefault(event["name"], NodeRow(cluster, event["name"]))
        row.suspect, row.suspect_since = True, event["time"]
        row.evidence = {field: event[field] for field in _EVIDENCE}
        row.evidence["failed_jobs"] = list(event.get("failed_jobs", ()))
    return rows.values()


def _unknown_then(rows: Iterable[NodeRow], at: int | None) -> Iterator[str]:
    if at is not None and any(row.state is None for row in rows):
        yield f"Some nodes' states at {local_minute(at)} are not on record."


def _row(cluster: str, entry: TrackedNode, now: int | None) -> NodeRow:
    """`now` is None for a node as it was earlier, whose outages are not known."""
    node, outages = entry.node, None if now is None else entry.outages_in_day(now)
    return NodeRow(
        cluster,
        node.name,
        state=base_state(node.state) or None,
        flags=state_flags(node.state) if node.state else None,
        reason=node.reason,
        reason_by=node.reason_by,
        since=iso(entry.since) if entry.since is not None and entry.since_is_known else None,
        unavailable=summary_state(node.state) in UNAVAILABLE_STATES if node.state else None,
        outages=outages,
        flapping=None if outages is None else outages >= OUTAGES_OF_FLAPPING,
        partitions=node.partitions,
        cpus=node.cpus,
        cpus_allocated=node.cpus_allocated,
        gpus=node.gpus,
        gpus_allocated=0 if node.gpus == 0 else node.gpus_allocated,
        memory_bytes=node.memory_bytes,
        memory_allocated_bytes=node.memory_allocated_bytes,
    )


def count_nodes(view: View, clusters: Iterable[str]) -> dict[str, int]:
    """How many nodes are in each state, the commonest first."""
    nodes = [entry for cluster in clusters for entry in view.space(node_space(cluster), TrackedNode).values()]
    return dict(Counter(summary_state(entry.node.state) for entry in nodes).most_common())


def whole_state(row: NodeRow) -> str | None:
    """The state with its flags, as scontrol prints it: "IDLE+DRAIN"."""
    return row.state and "+".join((row.state, *(row.flags or ())))


def _matches(row: NodeRow, request: NodesRequest) -> bool:
    if request.states and request.states.isdisjoint(state_words(whole_state(row) or "")):
        return False
    if request.summaries and summary_state(whole_state(row) or "") not in request.summaries:
        return False
    if request.wanted.partitions and set(request.wanted.partitions).isdisjoint(row.partitions or ()):
        return False
    return all(getattr(row, flag) for flag in request.flags if flag in NODE_FLAGS)


def _natural_order(name: str) -> list[tuple[int, str]]:
    """A sort key that puts n9 before n10."""
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]


def _notices(view: View, cluster: str | None) -> Iterator[str]:
    for source, health in view.sources(cluster).items():
        if "nodes" in health.turned_off:
            yield f"Source {source} cannot ask for the nodes' states: {health.turned_off['nodes']}."
        elif health.polled_at and "nodes" not in health.queries and not _has_states(view, health.cluster):
            yield f"Source {source} has not asked for the nodes' states. It does with `nodes = true`."


def _has_states(view: View, cluster: str) -> bool:
    return bool(view.space(node_space(cluster), TrackedNode))
