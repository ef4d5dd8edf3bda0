"""What the cluster view adds to the daemon's CPU time, at the default intervals.

python -m benchmarks.cluster_view [--nodes 10000] [--jobs 100000] [--polls 10] 2>events.log

Two sets of collectors, each with a store, take the same queue in turn. One has only the queue. The other
also has nodes, sdiag, shares, licences and reservations, and looks for suspect nodes. Neither has accounting
or progress checks, which would make the share smaller. Slurm's clients are not counted.
"""

import argparse
import asyncio
import gc
import os
import tempfile
import threading
import time
from collections import Counter
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarks.model_queue import PARTITIONS, POLL_SECONDS, Queue
from jobtail import daemon_log
from jobtail.config import load_config
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.publisher import Callbacks, Publisher
from jobtail.intake.scheduler import Runner, assignments, configure
from jobtail.intake.slurm.queue import SlurmPoll
from jobtail.threads import SerialExecutor
from jobtail.tracking.suspects import SuspectTracker
from tests.support import CAPTURES, samples
from tests.support.cluster import ONLY_JOBS, Controller, node_record, sdiag_report
from tests.support.scheduler import Scheduler

CONFIG = """state_dir = "state"
[stall]
no_progress = false
[[source]]
kind = "squeue"
cluster = "lab"
accounting = false
"""
PLACEHOLDER = "f" * 16
# The reply is made once for both sides, and each poll's own secret is put into it.
SQUEUE = """secret=$(echo "$SQUEUE_FORMAT2" | grep -oE '[0-9a-f]{{16}}' | head -1)
exec sed "s/{placeholder}/$secret/g" {reply}"""
DRAINED_NODES = 50


def node_reply(queue: Queue, nodes: int, poll: int) -> str:
    """Every node's load and power change at each poll, and its allocation when a job starts or ends there."""
    cpus: Counter[int] = Counter()
    for job in queue.jobs.values():
        cpus[job.id % nodes] += job.state == "RUNNING"

    def record(number: int) -> str:
        used, is_drained = min(32, 4 * cpus[number]), number < DRAINED_NODES
        state = ("IDLE" if not used else "MIXED" if used < 32 else "ALLOCATED") + "+DRAIN" * is_drained
        partitions = f"batch,{PARTITIONS[1 + number % 7]}"
        gpus = {"gres": "gpu:a100:8", "used": f"gpu:a100:{used // 4}(IDX:0)"} if "gpu" in partitions else {}
        reason = "waits for a part" if is_drained else None
        load = (number + poll) % 200
        return node_record(
            f"node{number:04}", state, reason, partitions=partitions, cpus=used, load=load, **gpus
        )

    return "".join(map(record, range(nodes)))


def controller_replies(now: int, poll: int) -> dict[str, str]:
    """sdiag's tables are full, and there are 2,000 users in 200 accounts."""
    calls = [(f"REQUEST_{number}", number, poll + 1, (poll + 1) * number) for number in range(100)]
    users = [(f"user{uid:03}", uid, poll + 1, (poll + 1) * uid) for uid in range(200)]
    shares = (
        f" group{number // 11}|{f'user{number}' * bool(number % 11)}||0.005000|0.00{poll % 10}000||{poll}\n"
        for number in range(2200)
    )
    real = {
        name: (CAPTURES / f"slurm/24.11.5/cluster/{name}.txt").read_text()
        for name in ("licenses", "reservations")
    }
    return {"sdiag": sdiag_report(now, calls=calls, users=users), "sshare": "".join(shares), **real}


class Side:
    """The daemon's own collectors, store, event log and metrics page, on a clock that does not wait."""

    def __init__(self, folder: Path, has_view: bool) -> None:
        folder.mkdir()
        (folder / "config.toml").write_text(CONFIG + ("" if has_view else ONLY_JOBS))
        config, self.page, self._has_view = load_config(folder / "config.toml"), b"", has_view
        listener = Callbacks(partial(setattr, self, "page"), *[lambda _: None] * 3)
        self.pipeline = Publisher(config, listener, threading.Event()).pipeline
        wanted = assignments(config.sources[0], config.stall)
        configure(self.pipeline, wanted, config.stall)
        gate = Gate(self.pipeline, SerialExecutor(folder.name))
        self.runners = [Runner(*one, gate, Watcher(), lambda name, is_due: None) for one in wanted]

    async def cpu_of_poll(self, poll: int) -> Counter[str]:
        blind = patch.object(SuspectTracker, "attempt_ended", lambda *_: None)
        with nullcontext() if self._has_view else blind:
            costs: Counter[str] = Counter()
            for runner in self.runners:
                if poll * POLL_SECONDS % runner.interval == 0:
                    started = time.process_time()
                    await runner.collect_once()
                    await asyncio.sleep(0.1)  # the log's thread catches up
                    costs[runner.collector.name] = time.process_time() - started
                    assert runner.error is None, runner.error
            return costs


async def measure(folder: Path, nodes: int, jobs: int, polls: int) -> None:
    scheduler = Scheduler(folder / "bin")
    controller, queue = Controller(scheduler), Queue(jobs, int(time.time()) - POLL_SECONDS * polls)
    scheduler.script("squeue", SQUEUE.format(placeholder=PLACEHOLDER, reply=folder / "queue"))
    os.environ["PATH"] = scheduler.path
    sides = plain, full = Side(folder / "plain", has_view=False), Side(folder / "full", has_view=True)
    reader = SlurmPoll(plain.pipeline, plain.runners[0].origin, "squeue", PLACEHOLDER).reader
    costs = []
    for poll in range(polls + 1):
        (folder / "queue").write_text("".join(queue.squeue(reader.environment["SQUEUE_FORMAT2"])))
        controller.answer(nodes=node_reply(queue, nodes, poll), **controller_replies(queue.now, poll))
        gc.freeze()  # the model's own objects must not slow either side's garbage collection
        costs.append([await side.cpu_of_poll(poll) for side in sides])
        queue.advance()
    page = full.page.decode()
    assert sum(samples(page, "jobtail_nodes")) == nodes
    assert sum(samples(page, "jobtail_jobs")) >= jobs
    steady = [sum(side, Counter()) for side in zip(*costs[1:], strict=True)]
    for what, (without, with_view) in (("First poll", costs[0]), (f"The next {polls}", steady)):
        before, after = without.total(), with_view.total()
        print(f"{what}: {before:.2f} s of CPU without, {after:.2f} s with: {after / before - 1:+.1%}")
        print("   ", ", ".join(f"{name} {seconds:.3f}" for name, seconds in with_view.items()))
    named = page.count('node="')
    print(f"{nodes:,} nodes, of which {DRAINED_NODES} are drained: {named} series name a node")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=10_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument(
        "--polls", type=int, default=10, help="A multiple of 10 gives each query its true share."
    )
    arguments = parser.parse_args()
    daemon_log.configure(readable=False)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(measure(Path(folder), arguments.nodes, arguments.jobs, arguments.polls))


if __name__ == "__main__":
    main()
