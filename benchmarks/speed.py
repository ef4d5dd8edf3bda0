"""What following a large queue costs, beside the last release and a plain parser in the same run.

python -m benchmarks.speed [--sizes 1000 10000 100000] [--kinds squeue] [--skip latency replay]

The two releases take each snapshot in turn, so that a busy moment on the machine costs them alike.
"""

import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from benchmarks.model_queue import Queue
from benchmarks.releases import NOW, RELEASED, Sides, environments
from tests.support.cluster import ONLY_JOBS
from tests.support.process import RunningDaemon, cpu_seconds, peak_mib

STEADY_POLLS = 7
SAMPLE = Path(__file__).parents[1] / "src/jobtail/demo/job-page.txt"
TRANSITIONS = "jobtail_job_transitions_total"
# Stands in for the scheduler: says what it was asked, then prints what the benchmark prepares.
STAND_IN = """#!/bin/sh
printf '%s\\n%s\\n' "$SLURM_TIME_FORMAT" "$SQUEUE_FORMAT2" >{folder}/asked.new
mv {folder}/asked.new {folder}/asked
read go <{folder}/go
exec cat {folder}/reply
"""


@dataclass
class Costs:
    polls: list[float] = field(default_factory=list)
    scrapes: list[float] = field(default_factory=list)
    peak_mib: float = 0


def plain_parser_seconds(text: bytes) -> float:
    """The baseline: split on blank lines, then on white space, and partition each word into a dict."""
    started = time.process_time()
    for record in text.decode().split("\n\n"):
        fields = {}
        for word in record.split():
            key, _, value = word.partition("=")
            fields[key] = value
    return time.process_time() - started


@contextmanager
def scraping(daemon: RunningDaemon, delays: list[float]) -> Iterator[None]:
    done = threading.Event()

    def scrape() -> None:
        while not done.wait(0.005):
            started = time.perf_counter()
            daemon.scrape()
            delays.append(time.perf_counter() - started)

    thread = threading.Thread(target=scrape)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Rig:
    """Gives one side's daemon a snapshot at a time, by the road that its kind of source takes."""

    def __init__(self, kind: str, side: str, environment: dict[str, str], stack: ExitStack) -> None:
        self.kind, self.costs = kind, Costs()
        folder = self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = f'[[source]]\nkind = "file"\npath = "{folder}/watched/capture.txt"\n'
        (folder / "watched").mkdir()
        if kind != "capture":
            os.mkfifo(folder / "go")
            (folder / kind).write_text(STAND_IN.format(folder=folder))
            (folder / kind).chmod(0o755)
            only_jobs = ONLY_JOBS + "priorities = false\n" * (side == NOW)
            config = (
                f'[[source]]\nkind = "{kind}"\ncluster = "lab"\ninterval = "50ms"\ntimeout = "30m"\n'
                f"{only_jobs}accounting = false\n[stall]\nno_progress = false\n"
            )
        path = f"{folder}:{os.environ['PATH']}"
        self.daemon = stack.enter_context(RunningDaemon(folder, config, path, environment=environment))
        self.daemon.wait_until_idle()

    def _await_question(self) -> None:
        while not (self.folder / "asked").exists():
            time.sleep(0.005)

    def _prepare(self, queue: Queue) -> None:
        if self.kind == "capture":
            self._dump = queue.capture().encode()
            return
        self._await_question()
        time_format, layout = (self.folder / "asked").read_text().split("\n")[:2]
        (self.folder / "asked").unlink()
        rows = queue.squeue(layout) if self.kind == "squeue" else queue.scontrol(time_format[2:])
        with open(self.folder / "reply", "w") as reply:
            reply.writelines(rows)

    def time_poll(self, queue: Queue) -> None:
        self._prepare(queue)
        before = self.daemon.cpu_seconds()
        self._deliver()
        self.costs.polls.append(self.daemon.cpu_seconds() - before)

    def time_scrapes(self, queue: Queue) -> None:
        self._prepare(queue)
        with scraping(self.daemon, self.costs.scrapes):
            self._deliver(is_scraped=True)

    def _deliver(self, is_scraped: bool = False) -> None:
        if self.kind != "capture":
            (self.folder / "go").write_text("\n")
            self._await_question()
            return
        daemon = self.daemon
        before, cpu = daemon.total(TRANSITIONS) if is_scraped else 0, daemon.cpu_seconds()
        with open(self.folder / "watched/capture.txt", "ab") as capture:
            capture.write(self._dump)
        if is_scraped:  # scrapes keep it from ever being idle
            while daemon.total(TRANSITIONS) == before:
                time.sleep(0.1)
            time.sleep(len(self._dump) / 3e8)
        else:
            while daemon.cpu_seconds() - cpu < 0.005:
                time.sleep(0.05)
            daemon.wait_until_idle()


def measure(kind: str, size: int, sides: Sides) -> tuple[float, list[Costs]]:
    """The plain parser's time, and each side's costs."""
    queue, plain = Queue(size, int(time.time()) - 600), []
    with ExitStack() as stack:
        rigs = [Rig(kind, *side, stack) for side in sides.items()]
        for _ in range(1 + STEADY_POLLS):
            plain.append(plain_parser_seconds(queue.capture().encode()))
            for rig in rigs:
                rig.time_poll(queue)
            ends = queue.ends
            queue.advance()
        for rig in rigs:
            assert rig.daemon.total("jobtail_job_exits_total") == ends, "the daemon missed an end"
        for _ in range(3):
            for rig in rigs:
                rig.time_scrapes(queue)
            queue.advance()
        for rig in rigs:
            rig.costs.peak_mib = peak_mib(rig.daemon.process.pid)
    return statistics.median(plain), [rig.costs for rig in rigs]


def print_row(kind: str, size: int, sides: Sides) -> None:
    plain, both = measure(kind, size, sides)
    old, new = (
        (statistics.median(costs.polls[1:]), costs.polls[0], costs.peak_mib, p99(costs.scrapes))
        for costs in both
    )
    steady, first, peak, scrape = new
    figures = (
        f"{steady * 1e3:,.0f} ms, 1/{plain / steady:.1f}",
        f"{first * 1e3:,.0f} ms, {first / plain:.1f}x",
        f"{peak:.0f} MiB",
        f"{scrape * 1e3:.0f} ms",
    )
    cells = (f"{text} ({now / then:.2f})" for text, now, then in zip(figures, new, old, strict=True))
    print(f"| {size:,} | {kind} | {plain * 1e3:,.0f} ms | {' | '.join(cells)} |", flush=True)


def p99(delays: list[float]) -> float:
    return sorted(delays)[int(len(delays) * 0.99)]


def latency_and_idle(sides: Sides) -> None:
    first_dump = SAMPLE.read_text().partition("UCT HPC clusterJOB")[0]
    with ExitStack() as stack:
        rigs = {side: Rig("capture", side, environment, stack) for side, environment in sides.items()}
        delays = {side: [] for side in sides}
        for number, (side, rig) in product(range(1, 31), rigs.items()):
            time.sleep(0.31)
            with open(rig.folder / "watched/capture.txt", "a") as capture:
                capture.write(first_dump.replace("94200", str(number)))
            started = time.perf_counter()
            while rig.daemon.total(TRANSITIONS) < number:
                time.sleep(0.002)
            delays[side].append(time.perf_counter() - started)
        time.sleep(3)
        before = {side: rig.daemon.cpu_seconds() for side, rig in rigs.items()}
        time.sleep(30)
        for side, rig in rigs.items():
            median, worst = statistics.median(delays[side]), max(delays[side])
            idle = (rig.daemon.cpu_seconds() - before[side]) / 30
            print(
                f"{side}: append to metric, median {median * 1e3:.0f} ms, worst {worst * 1e3:.0f} ms; "
                f"idle, tailing a file, {idle:.2%} of a core and {peak_mib(rig.daemon.process.pid):.0f} MiB"
            )


def long_replay(sides: Sides) -> None:
    command = [sys.executable, "-m", "jobtail", "replay", "--json", "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    queue, written = Queue(10_000, 1_790_000_000), 0
    with ExitStack() as stack:
        replays = {
            side: stack.enter_context(subprocess.Popen(command, env=os.environ | environment, **pipes))
            for side, environment in sides.items()
        }
        for gigabytes in (0.2, 2):
            while written < gigabytes * 1e9:
                dump = queue.capture().encode()
                for replay in replays.values():
                    replay.stdin.write(dump)
                written += len(dump)
                queue.advance(0.1)
            for side, replay in replays.items():
                print(
                    f"{side}: replay of {gigabytes} GB, 10,000 live jobs, {queue.ends:,} ends: "
                    f"{cpu_seconds(replay.pid):.1f} s, {peak_mib(replay.pid):.0f} MiB"
                )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1_000, 10_000, 100_000])
    parser.add_argument("--kinds", nargs="*", default=["squeue", "scontrol", "capture"])
    parser.add_argument("--skip", nargs="*", default=[], choices=["latency", "replay"])
    arguments = parser.parse_args()
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(json.dumps([processor and processor[1], f"{os.cpu_count()} cores", platform.python_version()]))
    print(f"In brackets: as a multiple of {RELEASED}'s figure.")
    print("| Jobs | Source | Plain parser | Steady poll | First poll | Peak memory | Scrape p99 |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        sides = environments(Path(folder))
        for size, kind in product(arguments.sizes, arguments.kinds):
            print_row(kind, size, sides)
        for name, run in (("latency", latency_and_idle), ("replay", long_replay)):
            if name not in arguments.skip:
                run(sides)


if __name__ == "__main__":
    main()
