"""Many job lifecycles on a simulated clock, through the squeue reader, tracking, the store and the metrics.

python -m benchmarks.soak [--lifecycles 1000000]
"""

import argparse
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model_queue import Queue
from jobtail.intake.metrics_page import MetricsPage
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.queue import SlurmPoll
from jobtail.model.policy import MetricSettings, Origin, StallLimits
from jobtail.model.times import HOUR
from jobtail.store import Store
from tests.support.process import peak_mib
from tests.support.slurm import T0


@dataclass
class Reading:
    lifecycles: int
    memory_mib: float
    series: int
    open_files: int
    store_mib: float
    jobs_in_memory: int


def run(folder: Path, lifecycles: int, queue_size: int = 2000, kept: int = 2 * HOUR) -> Iterator[Reading]:
    """Ten readings, evenly spaced."""
    queue, origin, page = Queue(queue_size, T0), Origin("soak", live=True), MetricsPage(MetricSettings())
    with closing(Store.open(folder)) as store:
        pipeline = Pipeline(store, StallLimits(), lambda: queue.now)
        for tenth in range(1, 11):
            while queue.ends < lifecycles * tenth // 10:
                queue.advance(0.3)
                poll = SlurmPoll(pipeline, origin, "squeue", f"{queue.now:x}", has_accounting=False)
                reply = "".join(queue.squeue(poll.reader.environment["SQUEUE_FORMAT2"])).encode()
                poll.finish(poll.reader.feed(reply))
                poll.accept(False, 0)
                while poll.apply_some():
                    pass
                poll.close()
                pipeline.tracker.expire()
                pipeline.succeeded(origin, 0, has_data=True)
                page.render(pipeline.tracker)
                while store.prune(queue.now - kept, 2**40):
                    pass
            exits = [line for line in page.body.splitlines() if line.startswith(b"jobtail_job_exits_total")]
            assert sum(int(line.split()[-1]) for line in exits) == queue.ends + queue.cancelled_tasks
            yield Reading(
                queue.ends,
                round(peak_mib(os.getpid(), "VmRSS"), 1),
                page.body.count(b"\njobtail_"),
                len(os.listdir("/proc/self/fd")),
                round(store.size / 2**20, 1),
                len(pipeline.tracker.cluster("default").jobs.index.entries.live),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--lifecycles", type=int, default=1_000_000)
    with tempfile.TemporaryDirectory() as name:
        for reading in run(Path(name), parser.parse_args().lifecycles):
            print(reading, flush=True)
