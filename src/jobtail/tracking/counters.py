"""Counters and histograms. They are stored with the events that moved them, so restarts lose nothing."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from jobtail.model.limits import LARGEST_NUMBER, SERIES_PER_METRIC
from jobtail.model.metrics import (
    FAMILIES,
    OTHER,
    OVERFLOW,
    Family,
    Labels,
    Samples,
)

# Past the cap these labels keep their values, which are few; the others become OTHER.
_BOUNDED_LABELS = frozenset({"cluster", "source", "kind", "metric"})


class Series(Struct, array_like=True, eq=False):
    name: str
    labels: Labels
    values: list[int]  # a counter's one value; or a histogram's buckets, not cumulative, then its sum

    @property
    def key(self) -> str:
        return json.dumps([self.name, *self.labels])


class Counters:
    def __init__(self, stored: Iterable[Series]) -> None:
        self.by_name: defaultdict[str, dict[Labels, Series]] = defaultdict(dict)
        self._moved: set[Series] = set()
        for series in stored:
            self.by_name[series.name][series.labels] = series

    def add(self, family: Family, labels: Labels, amount: int = 1) -> None:
        series = self.by_name[family.name].get(labels) or self._create(family, labels)
        series.values[0] = min(series.values[0] + amount, LARGEST_NUMBER)
        self._moved.add(series)

    def observe(self, family: Family, labels: Labels, seconds: int, times: int = 1) -> None:
        series = self.by_name[family.name].get(labels) or self._create(family, labels)
        series.values[bisect_left(family.bounds, seconds)] += times
        series.values[-1] = min(series.values[-1] + seconds * times, LARGEST_NUMBER)
        self._moved.add(series)

    def _create(self, family: Family, labels: Labels) -> Series:
        existing = self.by_name[family.name]
        if len(existing) >= SERIES_PER_METRIC and family is not OVERFLOW:
            self.add(OVERFLOW, (labels[0], family.name))
            named = zip(family.labels, labels, strict=True)
            labels = tuple(value if name in _BOUNDED_LABELS else OTHER for name, value in named)
        width = len(family.bounds) + 2 if family.kind == "histogram" else 1
        return existing.setdefault(labels, Series(family.name, labels, [0] * width))

    def drain(self) -> set[Series]:
        moved, self._moved = self._moved, set()
        return moved

    def fill(self, page: Samples) -> None:
        for name, by_labels in self.by_name.items():
            family = FAMILIES[name]
            if family.kind == "histogram":
                page.histograms[family] = {labels: series.values for labels, series in by_labels.items()}
            else:
                page.values[family] = {labels: series.values[0] for labels, series in by_labels.items()}
