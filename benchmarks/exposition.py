"""What a metrics page costs to render, beside prometheus-client's writer on the same samples.

python -m benchmarks.exposition
"""

import time
from collections.abc import Callable, Iterator
from itertools import count

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import GaugeMetricFamily

from jobtail.metrics.exposition import Exposition
from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import Samples, gauge

FAMILY = gauge("example", "user partition state", "An example.")
VALUES = {("lab", f"user{number}", "batch", "RUNNING"): number for number in range(SERIES_PER_METRIC)}
RISES = count()


class LibraryCollector:
    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily(FAMILY.name, FAMILY.help, labels=FAMILY.labels)
        for labels, value in VALUES.items():
            family.add_metric(labels, value)
        yield family


def own_page(writer: Exposition) -> bytes:
    """The worst case, in which every value has changed."""
    page, rise = Samples(), next(RISES)
    for labels, value in VALUES.items():
        page.set(FAMILY, labels, value + rise)
    return writer.write(page)


def least_seconds(render: Callable[[], bytes]) -> float:
    times = []
    for _ in range(20):
        started = time.process_time()
        render()
        times.append(time.process_time() - started)
    return min(times)


def main() -> None:
    registry, writer = CollectorRegistry(), Exposition()
    registry.register(LibraryCollector())
    library, own = least_seconds(lambda: generate_latest(registry)), least_seconds(lambda: own_page(writer))
    print(f"{len(VALUES):,} series: {own * 1e3:.1f} ms, 1/{library / own:.1f} of prometheus-client's")


if __name__ == "__main__":
    main()
