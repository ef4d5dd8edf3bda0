"""How a metric is declared and filled. Each family is declared beside the code that fills it.

Declaring a family adds it to FAMILIES, which docs/metrics.md is checked against. Every family's first
label is `cluster`.
"""

from collections import Counter, defaultdict
from typing import Literal

from msgspec import Struct

from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.times import DAY, HOUR, MINUTE

Kind = Literal["gauge", "counter", "histogram"]
Labels = tuple[str, ...]

OTHER = "(other)"  # stands in for label values past a cap
DURATION_BUCKETS = (10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY)


class Family(Struct, eq=False):
    name: str
    kind: Kind
    labels: Labels
    help: str
    bounds: tuple[float, ...] = ()  # of a histogram's buckets


FAMILIES: dict[str, Family] = {}


def _declare(name: str, kind: Kind, labels: str, help: str, bounds: tuple[float, ...] = ()) -> Family:
    family = Family(f"jobtail_{name}", kind, ("cluster", *labels.split()), help, bounds)
    FAMILIES[family.name] = family
    return family


def gauge(name: str, labels: str, help: str) -> Family:
    return _declare(name, "gauge", labels, help)


def counter(name: str, labels: str, help: str) -> Family:
    return _declare(name, "counter", labels, help)


def histogram(name: str, labels: str, help: str, bounds: tuple[float, ...]) -> Family:
    return _declare(name, "histogram", labels, help, bounds)


OVERFLOW = counter("series_overflow_total", "metric", "Series folded or left out by a cap.")


class Samples:
    """The values for one rendering of the metrics page."""

    def __init__(self) -> None:
        self.values: defaultdict[Family, dict[Labels, float]] = defaultdict(dict)
        # Each series' buckets, not cumulative, and then its sum.
        self.histograms: defaultdict[Family, dict[Labels, list[int]]] = defaultdict(dict)
        self.left_out: Counter[tuple[str, str]] = Counter()  # by cluster and family

    def set(self, family: Family, labels: Labels, value: float | None) -> None:
        """An unknown value is left out, never shown as 0."""
        if value is not None:
            series = self.values[family]
            if len(series) < SERIES_PER_METRIC or labels in series:
                series[labels] = value
            else:
                self.leave_out(labels[0], family)

    def leave_out(self, cluster: str, family: Family, count: int = 1) -> None:
        self.left_out[cluster, family.name] += count
