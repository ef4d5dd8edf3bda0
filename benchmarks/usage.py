"""What the usage collector adds to the daemon's CPU time, at the default intervals.

python -m benchmarks.usage [--running 20000] [--gpus 4000] [--rounds 2] 2>events.log

A real Prometheus holds each running job's series, as cgroup_exporter and dcgm-exporter give them, and one job
in 50 is idle. The daemon polls a queue in which a third of the jobs run, and 2,000 nodes. It has no
accounting and no other query, which would make the share smaller. Prometheus and Slurm are not counted.
"""

import argparse
import asyncio
import gc
import os
import tempfile
import threading
import time
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.cluster_view import PLACEHOLDER, SQUEUE, node_reply
from benchmarks.model_queue import POLL_SECONDS, Job, Queue
from jobtail import daemon_log
from jobtail.config import load_config
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.publisher import Callbacks, Publisher
from jobtail.intake.scheduler import Runner, assignments, configure
from jobtail.intake.slurm.queue import SlurmPoll
from jobtail.model.job_use import HISTORY_POINTS, UseGroup, use_space
from jobtail.threads import SerialExecutor
from tests.support.cluster import Controller
from tests.support.exporters import OnNode
from tests.support.measuring import Past, ask_at
from tests.support.scheduler import Scheduler

CONFIG = 'state_dir = "state"\n[[source]]\nkind = "squeue"\ncluster = "lab"\nusage = "{url}"\n'
POLLS_PER_ROUND, NODES, IDLE_ONE_IN = 10, 2000, 50


def past_of(queue: Queue, polls: int, has_gpu) -> Past:
    past = Past()
    for poll in range(-12, polls + 1):
        for job in queue.jobs.values() if poll % 4 == 0 else ():
            if job.state == "RUNNING":
                works, at = job.id % IDLE_ONE_IN != 1, queue.now + min(poll, 0) * POLL_SECONDS
                gpus = (works * (0.5 + (job.id + poll) % 40 / 100),) * has_gpu(job)
                part = OnNode(str(job.id), f"node{job.id % NODES:04}", works * (at % 10**6) * 0.9137, gpus)
                past.scrape(at, "dcgm", part, cluster="lab")
        if poll >= 0:
            queue.advance()
    return past


async def measure(folder: Path, running: int, gpus: int, rounds: int) -> None:
    def has_gpu(job: Job) -> bool:
        return job.id % (running // gpus) == 1

    def tres(job: Job) -> str:
        return f"cpu={job.cpus},mem={4 * job.cpus}G,node=1" + ",gres/gpu=1" * has_gpu(job)

    polls, start = (rounds + 1) * POLLS_PER_ROUND, int(time.time()) - 3600
    scheduler = Scheduler(folder / "bin")
    controller, queue = Controller(scheduler), Queue(3 * running, start)
    scheduler.script("squeue", SQUEUE.format(placeholder=PLACEHOLDER, reply=folder / "queue"))
    os.environ["PATH"], pages, costs = scheduler.path, {}, Counter()
    with (
        past_of(Queue(3 * running, start), polls, has_gpu).served(folder) as url,
        patch.object(Queue, "_tres", staticmethod(tres)),
    ):
        (folder / "config.toml").write_text(CONFIG.format(url=url))
        config = load_config(folder / "config.toml")
        listener = Callbacks(partial(pages.__setitem__, "last"), *[lambda _: None] * 3)
        pipeline = Publisher(config, listener, threading.Event()).pipeline
        pipeline.clock = lambda: queue.now
        wanted = assignments(config.sources[0], config.stall)
        wanted = [one for one in wanted if one.collector.is_main or one.collector.name in ("nodes", "usage")]
        configure(pipeline, wanted, config.stall)
        gate = Gate(pipeline, SerialExecutor("tracking"))
        runners = [Runner(*one, gate, Watcher(), lambda name, is_due: None) for one in wanted]
        ask_at(runners[-1].collector.tools, pipeline.clock)
        layout = SlurmPoll(pipeline, runners[0].origin, "squeue", PLACEHOLDER).reader.environment[
            "SQUEUE_FORMAT2"
        ]
        for poll in range(polls - POLLS_PER_ROUND + 1):
            (folder / "queue").write_text("".join(queue.squeue(layout)))
            controller.answer(nodes=node_reply(queue, NODES, poll))
            gc.freeze()  # the model's own objects must not slow the garbage collector
            for runner in runners:
                if poll * POLL_SECONDS % runner.interval == 0:
                    started = time.process_time()
                    await runner.collect_once()
                    await asyncio.sleep(0.1)  # the log's thread catches up
                    costs[runner.collector.name] += (time.process_time() - started) * (poll > 0)
                    assert runner.error is None, runner.error
            if poll == 0:  # as after some hours
                for group in pipeline.tracker.work.table(use_space("lab"), UseGroup).live.values():
                    for use in group.values():
                        use.history *= HISTORY_POINTS
            queue.advance()
    print(runners[-1].collector.summary)
    print(", ".join(f"{name} {seconds:.2f} s" for name, seconds in costs.items()), f"in {rounds} rounds")
    print(f"usage adds {costs['usage'] / (costs.total() - costs['usage']):.1%}")
    print(pages["last"].count(b"jobtail_stalled_jobs{"), "series name a stalled job")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--running", type=int, default=20_000)
    parser.add_argument("--gpus", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    daemon_log.configure(readable=False)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), arguments.running, arguments.gpus, arguments.rounds))


if __name__ == "__main__":
    main()
