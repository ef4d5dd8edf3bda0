"""Prometheus's text format. prometheus-client's own writer is too slow to run at every change."""

import zlib
from collections import Counter
from collections.abc import Collection
from itertools import accumulate
from operator import attrgetter

from jobtail.model.limits import LABEL_CHARACTERS
from jobtail.model.metrics import OVERFLOW, Family, Labels, Samples
from jobtail.model.text import printable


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
    """Writes samples as text. It remembers each series' spelling from one page to the next."""

    def __init__(self) -> None:
        self._left_out_before: Counter[tuple[str, str]] = Counter()
        self._overflow: Counter[tuple[str, str]] = Counter()
        self._spellings: dict[Family, dict[Labels, str]] = {}

    def write(self, page: Samples) -> bytes:
        self._overflow += page.left_out - self._left_out_before
        self._left_out_before = page.left_out
        for labels, count in self._overflow.items():
            page.values[OVERFLOW][labels] = page.values[OVERFLOW].get(labels, 0) + count
        filled = [family for table in (page.values, page.histograms) for family in table if table[family]]
        self._spellings = {family: self._spellings.get(family, {}) for family in filled}
        lines: list[str] = []
        for family in sorted(filled, key=attrgetter("name")):
            lines.append(f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}\n")
            if family.kind == "histogram":
                lines += self._histogram(family, page.histograms[family])
            else:
                lines += self._plain(family, page.values[family])
        return "".join(lines).encode()

    def _spell(self, family: Family, series: Collection[Labels]) -> dict[Labels, str]:
        """Each series' labels as text, in order."""
        known = self._spellings[family]
        if known.keys() != series:
            known = self._spellings[family] = {
                labels: known.get(labels) or _label_text(family, labels) for labels in sorted(series)
            }
        return known

    def _plain(self, family: Family, values: dict[Labels, float]) -> list[str]:
        name, spelt = family.name, self._spell(family, values.keys())
        return [f"{name}{{{text}}} {values[labels]}\n" for labels, text in spelt.items()]

    def _histogram(self, family: Family, series: dict[Labels, list[int]]) -> list[str]:
        lines, name = [], family.name
        bounds = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
        for labels, text in self._spell(family, series.keys()).items():
            *buckets, total = series[labels]
            for bound, count in zip(bounds, accumulate(buckets), strict=True):
                lines.append(f'{name}_bucket{{{text},le="{bound}"}} {count}\n')
            lines.append(f"{name}_sum{{{text}}} {total}\n{name}_count{{{text}}} {sum(buckets)}\n")
        return lines
