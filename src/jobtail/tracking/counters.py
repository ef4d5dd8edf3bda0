"""Counters and histograms. They are stored with the events that moved them, so restarts lose nothing.

Each stored series carries its label names and bucket bounds, so a store outlives changes to the code.
A series whose family is not declared is kept and not shown. One whose family has changed is refitted.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from math import inf

from msgspec import Struct

from jobtail.model.limits import LARGEST_NUMBER, SERIES_PER_METRIC
from jobtail.model.metrics import FAMILIES, OTHER, OVERFLOW, Family, Labels, Samples
from jobtail.tracking.tables import Table

# Past the cap these labels keep their values, which are few; the others become OTHER.
_BOUNDED_LABELS = frozenset({"cluster", "source", "kind", "metric"})


class Series(Struct, array_like=True, eq=False):
    """Stored by position: add a field at the end."""

    name: str
    labels: Labels
    values: list[int]  # a counter's one value; or a histogram's buckets, not cumulative, then its sum
    label_names: Labels
    bounds: tuple[float, ...]

    @property
    def key(self) -> str:
        return json.dumps([self.name, *self.labels])


def _empty_series(family: Family, labels: Labels) -> Series:
    width = len(family.bounds) + 2 if family.kind == "histogram" else 1
    return Series(family.name, labels, [0] * width, family.labels, family.bounds)


class Counters:
    def __init__(self, table: Table[Series]) -> None:
        self.by_name: defaultdict[str, dict[Labels, Series]] = defaultdict(dict)
        self._table = table
        self._moved: set[Series] = set()
        # A family is declared when its module is imported, which may be later than this.
        self._unclaimed: defaultdict[str, list[Series]] = defaultdict(list)
        for series in table.live.values():
            self._unclaimed[series.name].append(series)
        self._claim_declared()

    def _claim_declared(self) -> None:
        for name in self._unclaimed.keys() & FAMILIES.keys():
            self._claim(FAMILIES[name])

    def _claim(self, family: Family) -> None:
        series_of = self.by_name[family.name]
        changed = []
        for stored in self._unclaimed.pop(family.name):
            if (stored.label_names, stored.bounds) == (family.labels, family.bounds):
                series_of[stored.labels] = stored
            else:
                changed.append(stored)
        for stored in changed:
            self._table.delete(stored.key)
            self._refit(stored, family)

    def _refit(self, stored: Series, family: Family) -> None:
        """A new label is empty, series that only a removed label told apart are summed, and what a bucket
        held goes to the new bucket that holds its upper bound."""
        values = dict(zip(stored.label_names, stored.labels, strict=False))
        labels = tuple(values.get(name, "") for name in family.labels)
        series = self.by_name[family.name].setdefault(labels, _empty_series(family, labels))
        self._moved.add(series)
        if (len(stored.values) > 1) != (family.kind == "histogram"):
            return  # it is another kind of metric now, so it starts from zero
        for bound, count in zip((*stored.bounds, inf), stored.values[:-1], strict=False):
            series.values[bisect_left(family.bounds, bound)] += count
        series.values[-1] = min(series.values[-1] + stored.values[-1], LARGEST_NUMBER)

    def add(self, family: Family, labels: Labels, amount: int = 1) -> None:
        series = self.by_name[family.name].get(labels) or self._create(family, labels)
        total = series.values[0] + amount
        series.values[0] = total if total < LARGEST_NUMBER else LARGEST_NUMBER
        self._moved.add(series)

    def observe(self, family: Family, labels: Labels, seconds: int, times: int = 1) -> None:
        series = self.by_name[family.name].get(labels) or self._create(family, labels)
        series.values[bisect_left(family.bounds, seconds)] += times
        series.values[-1] = min(series.values[-1] + seconds * times, LARGEST_NUMBER)
        self._moved.add(series)

    def _create(self, family: Family, labels: Labels) -> Series:
        if family.name in self._unclaimed:
            self._claim(family)
        existing = self.by_name[family.name]
        if labels not in existing and len(existing) >= SERIES_PER_METRIC and family is not OVERFLOW:
            self.add(OVERFLOW, (labels[0], family.name))
            named = zip(family.labels, labels, strict=True)
            labels = tuple(value if name in _BOUNDED_LABELS else OTHER for name, value in named)
        return existing.setdefault(labels, _empty_series(family, labels))

    def save(self) -> None:
        """Put the series that have moved into the table, ahead of a commit."""
        for series in self._moved:
            self._table.put(series.key, series)
        self._moved = set()

    def fill(self, page: Samples) -> None:
        self._claim_declared()
        for name, by_labels in self.by_name.items():
            family = FAMILIES[name]
            if family.kind == "histogram":
                page.histograms[family] = {labels: series.values for labels, series in by_labels.items()}
            else:
                page.values[family] = {labels: series.values[0] for labels, series in by_labels.items()}
