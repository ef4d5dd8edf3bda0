"""Prometheus's text format. prometheus-client's own writer is too slow to run at every change."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import accumulate

from jobtail.model import metrics
from jobtail.model.limits import LABEL_CHARACTERS, SERIES_PER_METRIC
from jobtail.model.metrics import DURATION_BUCKETS, Family, Labels
from jobtail.model.text import printable

_BOUNDS = (*(f"{bound}.0" for bound in DURATION_BUCKETS), "+Inf")


def _label_value(value: str) -> str:
    shown = printable(value)
    if shown != value or len(shown) > LABEL_CHARACTERS:
        # Two values must not become one: Prometheus would drop the second series.
        shown = f"{shown[: LABEL_CHARACTERS - 9]}~{zlib.crc32(value.encode(errors='surrogatepass')):08x}"
    return shown.replace("\\", "\\\\").replace('"', '\\"')


def _label_text(family: Family, labels: Labels) -> str:
    return ",".join(
        f'{name}="{_label_value(value)}"' for name, value in zip(family.labels, labels, strict=True)
    )


class Exposition:
    """Gathers samples, then writes them. It remembers each series' spelling from one page to the next."""

    def __init__(self) -> None:
        self.samples: defaultdict[Family, dict[Labels, float]] = defaultdict(dict)
        self.histograms: defaultdict[Family, dict[Labels, list[int]]] = defaultdict(dict)
        self._left_out: Counter[tuple[str, str]] = Counter()
        self._left_out_before: Counter[tuple[str, str]] = Counter()
        self._overflow: Counter[tuple[str, str]] = Counter()
        self._spellings: dict[Family, dict[Labels, str]] = {}

    def set(self, family: Family, labels: Labels, value: float | None) -> None:
        """An unknown value is left out, never shown as 0."""
        if value is not None:
            series = self.samples[family]
            if len(series) < SERIES_PER_METRIC or labels in series:
                series[labels] = value
            else:
                self.leave_out(labels[0], family)

    def leave_out(self, cluster: str, family: Family, count: int = 1) -> None:
        self._left_out[cluster, family.name] += count

    def write(self) -> bytes:
        self._overflow += self._left_out - self._left_out_before
        self._left_out_before, self._left_out = self._left_out, Counter()
        for labels, count in self._overflow.items():
            self.samples[metrics.OVERFLOW][labels] = self.samples[metrics.OVERFLOW].get(labels, 0) + count
        lines: list[str] = []
        for family in metrics.FAMILIES.values():
            if self.samples.get(family) or self.histograms.get(family):
                lines.append(f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}\n")
                lines += self._histogram(family) if family.kind == "histogram" else self._plain(family)
            else:
                self._spellings.pop(family, None)
        self.samples.clear()
        self.histograms.clear()
        return "".join(lines).encode()

    def _spell(self, family: Family, series: Collection[Labels]) -> dict[Labels, str]:
        """Each series' labels as text, in order."""
        known = self._spellings.get(family, {})
        if known.keys() != series:
            known = self._spellings[family] = {
                labels: known.get(labels) or _label_text(family, labels) for labels in sorted(series)
            }
        return known

    def _plain(self, family: Family) -> list[str]:
        samples, name = self.samples[family], family.name
        spelt = self._spell(family, samples.keys())
        return [f"{name}{{{text}}} {samples[labels]}\n" for labels, text in spelt.items()]

    def _histogram(self, family: Family) -> list[str]:
        lines, name = [], family.name
        for labels, text in self._spell(family, self.histograms[family].keys()).items():
            *buckets, total = self.histograms[family][labels]
            for bound, count in zip(_BOUNDS, accumulate(buckets), strict=True):
                lines.append(f'{name}_bucket{{{text},le="{bound}"}} {count}\n')
            lines.append(f"{name}_sum{{{text}}} {total}\n{name}_count{{{text}}} {sum(buckets)}\n")
        return lines
