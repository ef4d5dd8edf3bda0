"""The usage collector on a Bench's clock, asking a real Prometheus that holds a made-up past."""

import subprocess
from collections import defaultdict
from contextlib import contextmanager

from jobtail.config import load_config
from jobtail.intake.gate import Gate
from jobtail.intake.scheduler import Runner
from jobtail.intake.slurm.usage import UsageCollector
from jobtail.threads import SerialExecutor
from tests.labs.monitoring import plain_prometheus
from tests.support import require
from tests.support.exporters import series, spelt


class Past:
    """Samples, which must be added in the order of their times. They have no marks of staleness."""

    def __init__(self):
        self._lines = defaultdict(list)

    def scrape(self, time, family, part, **target):
        for name, labels, value in series(family, part):
            self.add(time, name, {**labels, "instance": f"{part.node}:9100", **target}, value)

    def add(self, time, name, labels, value):
        self._lines[spelt(name, {key: text for key, text in labels.items() if text})].append(
            f"{value} {time}"
        )

    @contextmanager
    def served(self, folder):
        """Gives Prometheus's address."""
        require("promtool")
        lines = (f"{name} {sample}\n" for name, samples in self._lines.items() for sample in samples)
        (folder / "past.txt").write_text("".join(lines) + "# EOF\n")
        load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=1000h"]
        subprocess.run([*load, folder / "past.txt", folder / "series"], check=True, capture_output=True)
        with plain_prometheus(folder) as url:
            yield url


def ask_at(tools, clock):
    """Have a collector's queries be of the clock's time. Gives the list in which they are noted."""
    download, queries = tools.download, []

    def dated(what, url, form, *others):
        queries.append(form["query"])
        return download(what, url, {**form, "time": str(clock())}, *others)

    tools.download = dated
    return queries


class Rounds:
    """The collector of the Bench's source "live"."""

    def __init__(self, bench, folder, keys):
        (folder / "usage.toml").write_text(f'[[source]]\nname = "live"\nkind = "squeue"\n{keys}\n')
        settings, self._bench = load_config(folder / "usage.toml").sources[0], bench
        gate = Gate(bench.pipeline, SerialExecutor("test"))
        interval = UsageCollector.interval(settings, bench.limits)
        self.runner = Runner(UsageCollector, settings, interval, gate, None, None)
        self.queries = ask_at(self.runner.collector.tools, lambda: bench.now)

    async def take(self):
        """Gives the new events."""
        before = len(self._bench.events)
        await self.runner.collect_once()
        return self._bench.events[before:]
