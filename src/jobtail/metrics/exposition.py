"""Prometheus's text format. prometheus-client's own writer is too slow to run at every change."""

import zlib
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import accumulate
from operator import attrgetter

from jobtail.model.limits import LABEL_CHARACTERS
from jobtail.model.metrics import OVERFLOW, Family, Labels, Samples
from jobtail.model.text import printable


@lru_cache(maxsize=4096)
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


class _FamilyText:
    """One family's lines. Between two pages few values change, so only those are spelt again."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self._heading = f"# HELP {family.name} {family.help}\n# TYPE {family.name} {family.kind}\n"
        self._values: Mapping[Labels, object] = {}
        self._lines: dict[Labels, str] = {}
        self._text = b""

    def of_values(self, values: dict[Labels, float]) -> bytes:
        if values != self._values:
            lines, name = self._lines, self._family.name
            for labels in self._changed(values):
                line = lines.get(labels)
                series = line.rpartition(" ")[0] if line else f"{name}{{{_label_text(self._family, labels)}}}"
                lines[labels] = f"{series} {values[labels]}\n"
            self._join(values)
        return self._text

    def of_histograms(self, series: dict[Labels, list[int]]) -> bytes:
        if series != self._values:
            for labels in self._changed(series):
                self._lines[labels] = _histogram(self._family, labels, series[labels])
            # They are copied, because the caller goes on counting in its lists.
            self._join({labels: list(counts) for labels, counts in series.items()})
        return self._text

    def _changed(self, values: Mapping[Labels, object]) -> list[Labels]:
        before = self._values.get
        return [labels for labels, value in values.items() if before(labels) != value]

    def _join(self, values: Mapping[Labels, object]) -> None:
        if len(self._lines) > len(values):
            for labels in self._lines.keys() - values.keys():
                del self._lines[labels]
        self._values, self._text = values, "".join([self._heading, *sorted(self._lines.values())]).encode()


def _histogram(family: Family, labels: Labels, counts: list[int]) -> str:
    name, text, (*buckets, total) = family.name, _label_text(family, labels), counts
    bounds = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
    lines = (
        f'{name}_bucket{{{text},le="{bound}"}} {count}\n'
        for bound, count in zip(bounds, accumulate(buckets), strict=True)
    )
    return f"{''.join(lines)}{name}_sum{{{text}}} {total}\n{name}_count{{{text}}} {sum(buckets)}\n"


class Exposition:
    """Writes samples as text. It keeps what it is given, so that must not be changed afterwards."""

    def __init__(self) -> None:
        self._left_out_before: Counter[tuple[str, str]] = Counter()
        self._overflow: Counter[tuple[str, str]] = Counter()
        self._texts: dict[Family, _FamilyText] = {}

    def write(self, page: Samples) -> bytes:
        self._overflow += page.left_out - self._left_out_before
        self._left_out_before = page.left_out
        for labels, count in self._overflow.items():
            page.values[OVERFLOW][labels] = page.values[OVERFLOW].get(labels, 0) + count
        filled = [family for table in (page.values, page.histograms) for family in table if table[family]]
        filled.sort(key=attrgetter("name"))
        self._texts = {family: self._texts.get(family) or _FamilyText(family) for family in filled}
        return b"".join(
            text.of_histograms(page.histograms[family])
            if family.kind == "histogram"
            else text.of_values(page.values[family])
            for family, text in self._texts.items()
        )
