"""`report`: sums over the attempts that ended in a stretch of time.

SQLite does the sums, a day at a time so that no read is long. Time is allocated time: an attempt's CPUs or
GPUs times its run time, as sacct's CPUTimeRAW. An attempt on several nodes counts on each of them, and its
time is shared equally between them.
"""

from collections import defaultdict
from collections.abc import Iterator
from math import ceil
from typing import Any, ClassVar, Final

from msgspec import Struct, field, json, structs

from jobtail.api.question import Answer, Request
from jobtail.api.reach import Reach
from jobtail.api.sql import Where, matching, node_lists
from jobtail.api.view import View
from jobtail.model.errors import RequestError
from jobtail.model.filter import Filter
from jobtail.model.hostlist import hosts
from jobtail.model.ratios import ratio
from jobtail.model.times import DAY, LATEST

GROUPINGS: Final = ("user", "account", "partition", "node", "cause")
REPORT_FILTERS: Final = (
    *("cluster", "user", "account", "partition", "node", "name"),
    *("state", "cause", "failed", "since", "until"),
)
_PERCENTILES = (50, 90, 95, 99)
_CPU = "task_count * cpus * run_time_seconds"
_GPU = "task_count * gpus * run_time_seconds"
# An attempt waits from when it may start. One that was cancelled as it waited has no node, and no wait.
_WAIT = "CASE WHEN node_list IS NOT NULL THEN max(0, start_time - coalesce(eligible_time, submit_time)) END"
_SUMS = f"""
    sum(task_count), sum(task_count * NOT succeeded),
    total({_CPU}), total({_GPU}),
    total(CASE WHEN NOT succeeded THEN {_CPU} END), total(CASE WHEN NOT succeeded THEN {_GPU} END),
    total(CASE WHEN {_CPU} THEN cpu_seconds_used END),
    total(CASE WHEN cpu_seconds_used IS NOT NULL THEN {_CPU} END),
    group_concat({_WAIT})
"""


class Report(Answer):
    fields: list[str]
    rows: list[dict[str, Any]]  # most CPU time first
    total: dict[str, Any]  # it counts each attempt once, and has no percentiles
    first_end: int | None  # of all stored attempts in that time, which may begin later than was asked
    since: int | None
    until: int | None


class ReportRequest(Request[Report], frozen=True, kw_only=True):
    by: str = GROUPINGS[0]
    default_seconds: int | None = None  # the period, back from now, if the filter has no times

    is_one_read: ClassVar[bool] = False

    def reach(self, view: View, found: Report) -> Reach:
        return {"jobs": found.since or 0}


class _Sums(Struct):
    attempts: int = 0
    unsuccessful: int = 0
    # Allocated to CPUs and to GPUs; wasted of each; used, and allocated where the use is known.
    seconds: list[float] = field(default_factory=lambda: [0.0] * 6)
    waits: list[int] = field(default_factory=list)

    def add(self, attempts: int, unsuccessful: int, seconds: list[float], waits: list[int]) -> None:
        self.attempts += attempts
        self.unsuccessful += unsuccessful
        self.seconds = [a + b for a, b in zip(self.seconds, seconds, strict=True)]
        self.waits += waits

    def as_row(self) -> dict[str, Any]:
        *allocated, used, measured = self.seconds
        names = ("cpu_seconds", "gpu_seconds", "wasted_cpu_seconds", "wasted_gpu_seconds")
        waits = sorted(self.waits)
        return {
            "attempts": self.attempts,
            "unsuccessful": self.unsuccessful,
            **{
                name: int(s) if s.is_integer() else round(s, 3)
                for name, s in zip(names, allocated, strict=True)
            },
            "cpu_efficiency": ratio(used, measured),
            **{
                f"wait_p{p}_seconds": waits[ceil(len(waits) * p / 100) - 1] if waits else None
                for p in _PERCENTILES
            },
        }


def answer(view: View, request: ReportRequest) -> Report:
    """Nodes and partitions belong to a cluster, so their rows name it."""
    wanted, by = request.wanted, request.by
    if request.default_seconds and wanted.since is None and wanted.until is None:
        wanted = structs.replace(wanted, since=view.now - request.default_seconds)
    if by not in GROUPINGS:
        raise RequestError(f"cannot report by {by!r}; use one of: {', '.join(GROUPINGS)}")
    labels = [by, "cluster"] if by in ("node", "partition") else [by]
    columns = ", ".join("node_list" if label == "node" else f'"{label}"' for label in labels)
    where = matching(wanted).also("NOT succeeded") if wanted.failed else matching(wanted)
    grouped: defaultdict[tuple[str | None, ...], _Sums] = defaultdict(_Sums)
    total = _Sums()
    for piece in _pieces(view, where, wanted):
        if wanted.nodes:
            piece = piece.among("node_list", node_lists(view, "attempts", piece, wanted.nodes))
        query = f"SELECT {columns}, {_SUMS} FROM attempts WHERE {piece.sql} GROUP BY +{columns}"
        for row in view.rows(query, piece.values):
            attempts, unsuccessful, *seconds, waits = row[len(labels) :]
            grouped[row[: len(labels)]].add(attempts, unsuccessful, seconds, json.decode(f"[{waits or ''}]"))
    for sums in grouped.values():
        total.add(sums.attempts, sums.unsuccessful, sums.seconds, [])
    groups = _by_node(grouped, set(wanted.nodes)) if by == "node" else grouped
    rows: list[dict[str, Any]] = [
        dict(zip(labels, key, strict=True)) | sums.as_row() for key, sums in groups.items()
    ]
    rows.sort(key=lambda row: (-row["cpu_seconds"], -row["attempts"], row[by] or ""))
    first_end = _next_end(view, wanted.since or 0)
    return Report([*labels, *total.as_row()], rows, total.as_row(), first_end, wanted.since, wanted.until)


def _next_end(view: View, since: int) -> int | None:
    moment: int | None = view.rows("SELECT min(ended_at) FROM attempts WHERE ended_at >= ?", (since,))[0][0]
    return moment


def _pieces(view: View, where: Where, wanted: Filter) -> Iterator[Where]:
    since, until = wanted.since or 0, LATEST if wanted.until is None else wanted.until
    if wanted.users:  # they have an index of their own, which is not in the order of time
        yield where.also("+ended_at BETWEEN ? AND ?", since, until)
        return
    while (start := _next_end(view, since)) is not None and start <= until:
        since = start + DAY
        yield where.also("ended_at BETWEEN ? AND ?", start, min(since - 1, until))


def _by_node(
    by_list: dict[tuple[str | None, ...], _Sums], wanted: set[str]
) -> dict[tuple[str | None, ...], _Sums]:
    by_node: defaultdict[tuple[str | None, ...], _Sums] = defaultdict(_Sums)
    for (node_list, cluster), sums in by_list.items():
        nodes: list[str | None] = [*hosts(node_list or "")] or [None]
        share = [seconds / len(nodes) for seconds in sums.seconds]
        for node in nodes:
            if not wanted or node in wanted:
                by_node[node, cluster].add(sums.attempts, sums.unsuccessful, share, sums.waits)
    return by_node
