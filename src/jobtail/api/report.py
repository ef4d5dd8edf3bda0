"""`report`: the time that was allocated inside a period, what became of it, and the attempts that ended.

Time is allocated time: CPUs or GPUs times run time, as in sreport. A job that is still running counts up to
the last poll. An attempt on several nodes counts on each of them, and they share its time equally.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise, zip_longest
from typing import Any, Final

from msgspec import structs

from jobtail.api import capacity
from jobtail.api.accounts import account_parents, ancestors, with_subaccounts
from jobtail.api.allocations import Allocations, Grouped, Sums
from jobtail.api.notices import Reach, only_own_jobs
from jobtail.api.question import Answer, Freshness, Request
from jobtail.api.view import View
from jobtail.model.calendar import UNITS, Period, divided
from jobtail.model.changes import UNSUMMED_SPACE
from jobtail.model.errors import RequestError
from jobtail.model.filter import Filter
from jobtail.model.hostlist import hosts
from jobtail.model.ratios import ratio
from jobtail.model.times import DAY, LATEST, MINUTE, iso, local_minute, local_time
from jobtail.model.waits import percentiles
from jobtail.words.units import amount, hours

GROUPINGS: Final = ("user", "account", "partition", "qos", "name", "node", "cause", *UNITS)
REPORT_FILTERS: Final = (
    *("cluster", "user", "account", "partition", "node", "name"),
    *("state", "cause", "failed", "since", "until"),
)
_PERCENTILES = (50, 90, 95, 99)
_OF_NODES = ("cluster", "partitions", "nodes", "since", "until")  # the filters that narrow capacity
_MOST_PERIODS = 5_000
_COLUMNS = {"node": ("node_list", "cluster"), "partition": ("partition", "cluster")}


class Report(Answer):
    fields: list[str]
    rows: list[dict[str, Any]]  # in the order of time, or most CPU time first; an account before those in it
    total: dict[str, Any]  # it counts each attempt once
    since: int  # as asked, or else from the first that is on record
    until: int
    first: int  # where the record begins, or else `since`
    is_from_sums: bool  # so retention has taken nothing from it
    days_since: int = 0  # of earlier times, only whole months may be known

    def depths(self) -> dict[str | None, int]:
        """How many accounts stand above each one in the rows."""
        depths: dict[str | None, int] = {}
        for row in self.rows:
            if row.get("parent"):
                depths[row["account"]] = depths.get(row["parent"], 0) + 1
        return depths

    def as_csv(self) -> tuple[list[str], list[dict[str, Any]]]:
        """A file is read far from the command that made it, so each of its rows has the period."""
        period = {"since": iso(self.since), "until": iso(self.until)}
        fields = sorted(self.fields, key=lambda name: name == "parent")  # older columns keep their places
        return [*fields, *period], [row | period for row in self.rows]


class ReportRequest(Request[Report], frozen=True, kw_only=True):
    works_without_daemon = True

    by: str = GROUPINGS[0]
    default_seconds: int | None = None  # the period, back from now, if the filter has no times
    is_all_on_record: bool = False  # the asker has just read the whole period from Slurm

    def reach(self, view: View, found: Report) -> Reach:
        is_limited = self.default_seconds and self.wanted.until is None
        return {} if found.is_from_sums else {"jobs": self.wanted.since or (found.since if is_limited else 0)}


def answer(view: View, request: ReportRequest) -> Report:
    wanted, by = request.wanted, request.by
    if request.default_seconds and wanted.since is None and wanted.until is None:
        wanted = structs.replace(wanted, since=view.now - request.default_seconds)
    if by not in GROUPINGS:
        raise RequestError(f"cannot report by {by!r}; use one of: {', '.join(GROUPINGS)}")
    if not all(0 <= time <= LATEST for time in (wanted.since or 0, wanted.until or 0)):
        raise RequestError("since and until must be between the years 1970 and 9999")
    return view.read(lambda: _report(view, wanted, by, request.is_all_on_record))


def _report(view: View, wanted: Filter, by: str, is_all_on_record: bool) -> Report:
    parents = account_parents(view, wanted.cluster) if wanted.accounts or by == "account" else {}
    wanted = structs.replace(wanted, accounts=with_subaccounts(wanted.accounts, parents))
    columns = ("cluster",) if by in UNITS else _COLUMNS.get(by, (by,))
    allocations = Allocations(view, wanted, columns, may_use_sums=by != "hour")
    nodes = capacity.Capacity(view, wanted)
    asked = Period(wanted.since or 0, LATEST if wanted.until is None else wanted.until + 1)
    whole = Period(allocations.edge(asked.since, is_start=True), allocations.edge(asked.before, False))
    # An end in the last second counts. That second's time does so only where it completes a minute or a day.
    stop = whole.before if whole.before % MINUTE == 0 else whole.before - 1
    # Capacity from before the record begins would look unused.
    first = allocations.first_time(whole.since, 0 if is_all_on_record else nodes.known_since or view.now)
    recorded = Period(first, max(first, min(stop, view.now)))
    periods = [whole]
    if by in UNITS:
        periods = _divided(view, allocations, Period(first, whole.before), by)
    grouped, total = allocations.during(periods, stop), Sums()
    for sums in grouped.values():
        total.add(sums)
    clipped = [Period(max(p.since, first), min(p.before, recorded.before), p.name) for p in periods]
    available = nodes.during([period for period in clipped if period.since < period.before], by)

    labels = [by, "cluster"] if by in _COLUMNS else [by, "parent"] if by == "account" else [by]
    groups, rows = _regrouped(grouped, by, wanted, parents), []
    has_own = by in UNITS or by in _COLUMNS
    if has_own and wanted == Filter(**{name: getattr(wanted, name) for name in _OF_NODES}):
        groups.update({key: Sums() for key in available if key and key not in groups})  # idle or down
    for key, sums in groups.items():
        own = key[:1] if by in UNITS else key[1:]
        row = dict(zip(labels, own, strict=True)) | _figures(sums)
        if key in available or any(row[name] for name in ("attempts", "cpu_seconds", "gpu_seconds")):
            rows.append(row | _against(row, available.get(key if has_own else ()), has_own))
    rows.sort(
        key=lambda row: row[by] if by in UNITS else (-row["cpu_seconds"], -row["attempts"], row[by] or "")
    )
    totals = _figures(total)
    totals |= _against(totals, available.get(()), is_own=True)
    notices = list(_notices(view, wanted, allocations, total))
    if view.viewer.user and not (view.viewer.sees_all_jobs or wanted.users or wanted.accounts):
        notices.append(only_own_jobs(view))  # or its share of the capacity would pass for the cluster's use
    if first < allocations.days_since and (whole != asked or by == "day"):
        notices.append(
            f"Only the sums of whole months are kept from before {local_time(allocations.days_since)[:10]}. "
            "Raise max_size under [retention] to keep more days."
        )
    if whole != asked:
        notices.append(
            "Only sums are kept of that time, so this covers whole days of the daemon's zone: "
            f"from {local_minute(max(whole.since, first))} until {local_minute(recorded.before)}."
        )
    if nodes.known_since and available and nodes.known_since - first > (recorded.before - first) / 20:
        notices.append(
            "With no daemon, the cluster is taken to have had the nodes that it has now."
            if is_all_on_record
            else f"The nodes were first seen at {local_minute(nodes.known_since)}. Before then, "
            "capacity is taken to have been the same, and downtime that had ended is not known."
        )
    since = whole.since if wanted.since is not None else first
    rows = _in_tree_order(rows) if by == "account" else rows
    fields, until = [*labels, *totals], min(stop, view.now)
    found = Report(fields, rows, totals, since, until, first, allocations.uses_sums, allocations.days_since)
    found.freshness = Freshness(notices=tuple(notices))
    return found


def _divided(view: View, allocations: Allocations, whole: Period, unit: str) -> list[Period]:
    """A capture's times may be later than now, so the last end on record is reached too."""
    last = max(view.now, view.rows("SELECT max(ended_at) FROM attempts")[0][0] or 0)
    within = Period(whole.since, min(whole.before, last + 1, LATEST - 40 * DAY))
    periods = list(islice(divided(within, unit), _MOST_PERIODS + 1))
    if len(periods) > _MOST_PERIODS:
        raise RequestError(f"that is more than {_MOST_PERIODS:,} {unit}s; choose a shorter period with since")
    edges = [allocations.edge(period.since, is_start=True) for period in periods] + [whole.before]
    # Where only a month is known, one row stands for its days.
    return [
        Period(since, before, period.name if since >= allocations.days_since else local_time(since + DAY)[:7])
        for (since, before), period in zip(pairwise(edges), periods, strict=True)
        if since < before
    ]


def _regrouped(grouped: Grouped, by: str, wanted: Filter, parents: Mapping[str, str]) -> Grouped:
    """An account has the sums of all the accounts below it too, as in sreport."""
    if by not in ("node", "account", *UNITS):
        return grouped
    found: Grouped = defaultdict(Sums)
    names = set(wanted.nodes)
    for (period, label, *cluster), sums in grouped.items():
        if by == "node":
            nodes: list[str | None] = [*hosts(label or "")] or [None]
            for node in (node for node in nodes if not names or node in names):
                found[period, node, *cluster].add(sums, 1 / len(nodes))
        elif by == "account":
            line = [
                name for name in ancestors(label, parents) if not wanted.accounts or name in wanted.accounts
            ]
            for account, parent in zip(line, [*line[1:], None], strict=True):
                found[period, account, parent].add(sums)
        else:
            found[period,].add(sums)
    return found


def _in_tree_order(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    children = defaultdict(list)
    for row in rows:
        children[row["parent"]].append(row)
    ordered, waiting = [], children.pop(None, [])[::-1]
    while waiting:
        ordered.append(waiting.pop())
        waiting += children.pop(ordered[-1]["account"], [])[::-1]
    return ordered


def _figures(sums: Sums) -> dict[str, Any]:
    """What went unused is None where no use was measured."""
    of_all, failed, vanished = sums.of(), sums.of("unsuccessful"), sums.of("vanished")
    measured = {name: _tidy(of_all[f"measured_{name}"]) for name in ("cpu", "gpu", "memory")}
    unused = {name: of_all[f"measured_{name}"] - of_all[f"used_{name}"] for name in measured}
    unused["cpu"] = of_all["unused_cpu"]  # one job's use above its share makes up for no other's
    unused = {name: _tidy(max(0.0, seconds)) for name, seconds in unused.items() if measured[name]}
    waits = percentiles(sums.waits, _PERCENTILES)
    return {
        "attempts": round(sums.of("completed")["ends"] + failed["ends"]),
        "unsuccessful": round(failed["ends"]),
        "cpu_seconds": _tidy(of_all["cpu"]),
        "gpu_seconds": _tidy(of_all["gpu"]),
        "wasted_cpu_seconds": _tidy(failed["cpu"]),
        "wasted_gpu_seconds": _tidy(failed["gpu"]),
        "cpu_efficiency": ratio(of_all["used_cpu"], measured["cpu"]),
        **{f"wait_p{p}_seconds": wait for p, wait in zip(_PERCENTILES, waits, strict=True)},
        "memory_byte_seconds": round(of_all["memory"]),
        "unused_cpu_seconds": unused.get("cpu"),
        "unused_gpu_seconds": unused.get("gpu"),
        "unused_memory_byte_seconds": round(unused["memory"]) if "memory" in unused else None,
        "gpu_efficiency": ratio(of_all["used_gpu"], measured["gpu"]),
        "memory_efficiency": ratio(of_all["used_memory"], measured["memory"]),
        "vanished": round(vanished["ends"]),
        "vanished_cpu_seconds": _tidy(vanished["cpu"]),
    }


def _tidy(seconds: float) -> float:
    return int(rounded) if (rounded := round(seconds, 3)) == int(rounded) else rounded


def _against(row: dict[str, Any], seconds: list[int] | None, is_own: bool) -> dict[str, Any]:
    """A user or an account has no capacity of its own, so its use is a share of the whole."""
    known = dict(zip_longest(capacity.FIELDS, seconds or ()))
    return {
        **{
            f"{n}_utilization": ratio(row[f"{n}_seconds"], known[f"{n}_capacity_seconds"])
            for n in ("cpu", "gpu")
        },
        **(known if is_own else dict.fromkeys(known)),
    }


def _notices(view: View, wanted: Filter, allocations: Allocations, total: Sums) -> Iterator[str]:
    vanished = total.of("vanished")
    if vanished["cpu"] or vanished["gpu"] or vanished["ends"]:
        jobs = amount(round(vanished["ends"]), "job") if vanished["ends"] else "Some jobs"
        yield (
            f"{jobs} vanished from the queue with no known end. The time in which they were seen to run, "
            f"{hours(vanished['cpu'])} CPU hours, is counted, and none of it as wasted."
        )
    lost = view.horizon(UNSUMMED_SPACE, wanted.cluster)
    if allocations.uses_sums and lost and (wanted.since or 0) <= lost[0]:
        until = local_minute(lost[0])
        yield f"Jobs up to {until} may be missing: they were deleted before daily sums were kept."
