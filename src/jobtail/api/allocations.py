"""Adds up the time that was allocated inside some periods.

Whole days come from the store's sums, in as few blocks as cover them. The attempts themselves give the rest:
parts of days, the latest ends, and whatever goes by name or node. Jobs with no end come from their own rows.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from typing import Any, TypeAlias

from msgspec import Struct, field

from jobtail.api.sql import Where, matching
from jobtail.api.stored_jobs import queues_seen_at
from jobtail.api.view import View
from jobtail.model.calendar import Period, day_of, midnight
from jobtail.model.changes import JOB_SPACE
from jobtail.model.filter import Filter
from jobtail.model.times import DAY, HOUR, LATEST
from jobtail.model.tracked import NEVER
from jobtail.model.waits import Waits, add_waits, read_waits
from jobtail.store import sums
from jobtail.store.functions import json_list
from jobtail.store.sums import AMOUNTS, BEGAN, HAS_VANISHED, IS_LONG, LONG_RUN

_HOLDS_NODES = (
    f"present_until = {NEVER} AND +state IN "
    "('RUNNING', 'CONFIGURING', 'SUSPENDED', 'STOPPED', 'COMPLETING', 'STAGE_OUT', 'SIGNALING', 'RESIZING')"
)
_FARTHEST_ZONE = 13 * HOUR


class Sums(Struct):
    amounts: dict[str, list[float]] = field(default_factory=dict)  # by outcome, in the order of AMOUNTS
    waits: Waits = field(default_factory=dict)

    def add(self, other: "Sums", share: float = 1) -> None:
        """`share` is of the time alone. The ends, which come first, count whole."""
        for outcome, amounts in other.amounts.items():
            if share != 1:
                amounts = [amounts[0], *(amount * share for amount in amounts[1:])]
            if own := self.amounts.get(outcome):
                amounts = [a + b for a, b in zip(own, amounts, strict=True)]
            self.amounts[outcome] = amounts
        add_waits(self.waits, other.waits.items())

    def of(self, *outcomes: str) -> dict[str, float]:
        """The amounts of these outcomes added up. With none named, all count."""
        chosen = (amounts for name, amounts in self.amounts.items() if not outcomes or name in outcomes)
        return dict(zip(AMOUNTS, map(sum, zip([0.0] * len(AMOUNTS), *chosen, strict=True)), strict=True))


Grouped: TypeAlias = defaultdict[tuple[Any, ...], Sums]  # by a period's name, and then the labels


class Allocations:
    """Its reads must all be in one `view.read`."""

    def __init__(self, view: View, wanted: Filter, labels: Sequence[str], may_use_sums: bool = True) -> None:
        self._view, self._wanted, self._labels = view, wanted, ", ".join(labels)
        self._where = matching(wanted)
        if wanted.nodes:
            self._where = self._where.also("on_any_node(node_list, ?)", json_list(wanted.nodes))
        has_sums = not (wanted.nodes or wanted.names) and set(labels) <= set(sums.LABELS)
        self.uses_sums = may_use_sums and has_sums
        self.days_since, self._mark, self._midnights = view.summed_days() if self.uses_sums else (0, 0, {})
        self._days, self._times = list(self._midnights), list(self._midnights.values())
        self._deleted_until = (view.horizon(JOB_SPACE, wanted.cluster) or (-1,))[0]
        self._has_few_users = bool(wanted.users) or not (view.viewer.sees_all_jobs or view.viewer.accounts)
        cases = (f"WHEN x'{name.encode().hex()}' THEN {at:d}" for name, at in queues_seen_at(view).items())
        self._seen_at = f"CASE CAST(cluster AS BLOB) WHEN NULL THEN 0 {' '.join(cases)} ELSE 0 END"
        self._grouped: Grouped = defaultdict(Sums)

    def edge(self, moment: int, is_start: bool) -> int:
        """Where the attempts are gone only whole days or months are known, so a period ends with one.

        Midnight in another zone becomes the daemon's nearest. Any other time takes in the rest of its block.
        """
        later = bisect_left(self._times, moment)
        if moment > self._deleted_until or not 0 < later < len(self._times):
            return moment
        before, after = self._times[later - 1 : later + 1]
        if after == moment or (after - before > 2 * DAY and after > self.days_since):
            return moment
        nearest = before if moment - before < after - moment else after
        if moment == midnight(day_of(moment)) and abs(nearest - moment) < _FARTHEST_ZONE:
            return nearest
        return before if is_start else after

    def first_time(self, since: int, known: int) -> int:
        """When the earliest run on record began, whatever the filter, but between `since` and `known`."""
        first_end = "(SELECT min(ended_at) FROM attempts)"
        queries = [
            f"SELECT {first_end}",
            f"SELECT min({BEGAN}) FROM attempts WHERE ended_at <= {first_end} + {LONG_RUN}",
            f"SELECT min({BEGAN}) FROM attempts WHERE {IS_LONG}",
            *(
                f"SELECT min(began) FROM ({sums.unended_runs('user', which, self._seen_at)})"
                for which in (HAS_VANISHED, _HOLDS_NODES)
            ),
        ]
        if self._times and self._deleted_until >= 0:
            block, length = ("block || '-01'", 7) if self.days_since else ("block", 10)
            query = f"SELECT {block} FROM sums WHERE length(block) = {length} ORDER BY block LIMIT 1"
            known = min([known, *(self._midnights[date.fromisoformat(d)] for (d,) in self._view.rows(query))])
        for query in queries:
            if known > since:
                known = min(known, self._view.rows(query)[0][0] or known)
        return max(since, known)

    def during(self, periods: Sequence[Period], stop: int) -> Grouped:
        """No time after `stop` counts."""
        self._grouped = defaultdict(Sums)
        for period in periods:
            blocks, gaps = self._cover(period)
            self._add_blocks(period, blocks)
            for gap in gaps:
                self._add_attempts(gap, stop, 0, self._mark)
            self._add_attempts(period, stop, self._mark, LATEST)
        for which in (_HOLDS_NODES, HAS_VANISHED) if periods and not self._wanted.failed else ():
            shown = periods
            if len(periods) > 1:  # each row is compared with each period, so the fewer the better
                first = self._view.rows(*self._unended("SELECT min(began) FROM ({})", which))[0][0]
                shown = [period for period in periods if first is not None and period.before > first]
            if shown:
                self._add(shown, *self._unended(sums.summed("{}", self._labels, shown, stop), which))
        return self._grouped

    def _unended(self, query: str, which: str) -> tuple[str, tuple[object, ...]]:
        """`query` has {} in the place of the runs."""
        where = Where(which).unindexed(self._where)
        return query.replace("{}", sums.unended_runs(self._labels, where.sql, self._seen_at)), where.values

    def _cover(self, period: Period) -> tuple[list[str], list[Period]]:
        """The blocks that lie inside the period, and what they leave of it."""
        blocks, gaps, covered = [], [], period.since
        inside = slice(bisect_left(self._times, period.since), bisect_right(self._times, period.before))
        for day, time in zip(self._days[inside], self._times[inside], strict=True):
            for name, first, after in sums.blocks_of(day) if time >= covered else ():
                if first == day and (end := self._midnights.get(after, NEVER)) <= period.before:
                    blocks.append(name)
                    gaps.append(Period(covered, time, period.name))
                    covered = end
                    break
        gaps.append(Period(covered, period.before, period.name))
        return blocks, [gap for gap in gaps if gap.since < gap.before]

    def _add_blocks(self, period: Period, blocks: list[str]) -> None:
        if not blocks:
            return
        where = Where().among("block", blocks).unindexed(self._where)
        if self._wanted.failed:
            where = where.also("outcome = 'unsuccessful'")
        query = (
            f"SELECT 0, {self._labels}, outcome, {', '.join(f'total({name})' for name in AMOUNTS)}, "
            f"group_concat(waits) FROM sums WHERE {where.sql} GROUP BY {self._labels}, outcome"
        )
        self._add([period], query, where.values)

    def _add_attempts(self, period: Period, stop: int, ended_from: int, ended_before: int) -> None:
        """One that ran in the period and ended well after it is long, and long ones have an index."""
        ended_from, late = max(ended_from, period.since), period.before + LONG_RUN
        for where, since, before in (
            (Where(), ended_from, min(late, ended_before)),
            (Where(IS_LONG).also(f"{BEGAN} < ?", period.before), max(late, ended_from), ended_before),
        ):
            if since < before:
                # Users have an index of their own, which is not in the order of time.
                is_by_user = self._has_few_users and not self._mark and period.before - period.since > 2 * DAY
                plus = "+" if is_by_user else ""
                where = where.also(f"{plus}ended_at >= ? AND {plus}ended_at < ?", since, before)
                if self._wanted.failed:
                    where = where.also(f"NOT {plus}succeeded")
                where = where.also(f"{'' if is_by_user else '+'}({self._where.sql})", *self._where.values)
                runs = sums.attempt_runs(self._labels, where.sql)
                self._add([period], sums.summed(runs, self._labels, [period], stop), where.values)

    def _add(self, periods: Sequence[Period], query: str, values: Sequence[object]) -> None:
        """The sums have an empty label where an attempt has none."""
        for position, *row, waits in self._view.rows(query, values):
            *labels, outcome = row[: -len(AMOUNTS)]
            key = (periods[position].name, *(label or None for label in labels))
            self._grouped[key].add(Sums({outcome: row[-len(AMOUNTS) :]}))
            add_waits(self._grouped[key].waits, read_waits(waits))
