"""What following a large queue costs, beside a plain parser that reads the same jobs in the same run.

python -m benchmarks.speed [--sizes 1000 10000 100000] [--skip slurm replay]
"""

import argparse
import compileall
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
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model_queue import Queue
from tests.labs.slurm import SlurmLab
from tests.support.process import RunningDaemon, peak_mib

STEADY_POLLS = 5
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
    first: float
    steady: float
    peak_mib: float
    scrape_p99: float
    plain: float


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
    """Gives a daemon one snapshot at a time, by the road that its kind of source takes."""

    def __init__(self, kind: str, folder: Path) -> None:
        self.kind, self.folder = kind, folder
        self.config = f'[[source]]\nkind = "file"\npath = "{folder}/watched/capture.txt"\n'
        (folder / "watched").mkdir()
        if kind != "capture":
            os.mkfifo(folder / "go")
            (folder / kind).write_text(STAND_IN.format(folder=folder))
            (folder / kind).chmod(0o755)
            self.config = (
                f'[[source]]\nkind = "{kind}"\ninterval = "50ms"\ntimeout = "10m"\n'
                "nodes = false\naccounting = false\n[stall]\nno_progress = false\n"
            )

    def _await_question(self) -> None:
        while not (self.folder / "asked").exists():
            time.sleep(0.005)

    def prepare(self, queue: Queue) -> None:
        if self.kind == "capture":
            self._dump = queue.capture().encode()
            return
        self._await_question()
        time_format, layout = (self.folder / "asked").read_text().split("\n")[:2]
        (self.folder / "asked").unlink()
        rows = queue.squeue(layout) if self.kind == "squeue" else queue.scontrol(time_format[2:])
        with open(self.folder / "reply", "w") as reply:
            reply.writelines(rows)

    def deliver(self, daemon: RunningDaemon, is_scraped: bool) -> None:
        if self.kind != "capture":
            (self.folder / "go").write_text("\n")
            self._await_question()
            return
        before = daemon.total(TRANSITIONS) if is_scraped else 0
        with open(self.folder / "watched/capture.txt", "ab") as capture:
            capture.write(self._dump)
        if is_scraped:  # scrapes keep it from ever being idle
            while daemon.total(TRANSITIONS) == before:
                time.sleep(0.1)
            time.sleep(len(self._dump) / 3e8)
        else:
            daemon.wait_until_idle()


def measure(kind: str, size: int) -> Costs:
    queue = Queue(size, int(time.time()) - 600)
    cpu, plain, delays = [], [], []
    with tempfile.TemporaryDirectory() as name:
        rig = Rig(kind, Path(name))
        with RunningDaemon(Path(name), rig.config, f"{name}:{os.environ['PATH']}") as daemon:
            daemon.wait_until_idle()
            for _ in range(1 + STEADY_POLLS):
                plain.append(plain_parser_seconds(queue.capture().encode()))
                rig.prepare(queue)
                before = daemon.cpu_seconds()
                rig.deliver(daemon, is_scraped=False)
                cpu.append(daemon.cpu_seconds() - before)
                queue.advance()
            ends = daemon.total("jobtail_job_exits_total")
            assert ends == queue.ends * STEADY_POLLS // (STEADY_POLLS + 1), "the daemon missed an end"
            for _ in range(3):
                rig.prepare(queue)
                with scraping(daemon, delays):
                    rig.deliver(daemon, is_scraped=True)
                queue.advance()
            peak = peak_mib(daemon.process.pid)
    p99 = sorted(delays)[int(len(delays) * 0.99)] if delays else 0
    return Costs(cpu[0], statistics.median(cpu[1:]), peak, p99, statistics.median(plain))


def latency_and_idle() -> None:
    first_dump = SAMPLE.read_text().partition("UCT HPC clusterJOB")[0]
    with tempfile.TemporaryDirectory() as name:
        rig, delays = Rig("capture", Path(name)), []
        with RunningDaemon(Path(name), rig.config) as daemon:
            for number in range(1, 31):
                time.sleep(0.31)
                with open(rig.folder / "watched/capture.txt", "a") as capture:
                    capture.write(first_dump.replace("94200", str(number)))
                started = time.perf_counter()
                while daemon.total(TRANSITIONS) < number:
                    time.sleep(0.002)
                delays.append(time.perf_counter() - started)
            time.sleep(3)
            before = daemon.cpu_seconds()
            time.sleep(30)
            idle = (daemon.cpu_seconds() - before) / 30
    print(
        f"Append to metric: median {statistics.median(delays) * 1e3:.0f} ms, worst {max(delays) * 1e3:.0f} ms"
    )
    print(f"Idle, tailing a file: {idle:.2%} of a core")


def long_replay() -> None:
    for gigabytes in (0.2, 2):
        queue, written = Queue(10_000, 1_790_000_000), 0
        command = [sys.executable, "-m", "jobtail", "replay", "--json", "-"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as replay:
            while written < gigabytes * 1e9:
                written += replay.stdin.write(queue.capture().encode())
                queue.advance(0.1)
            peak = peak_mib(replay.pid)
        print(f"Replay of {gigabytes} GB, 10,000 live jobs, {queue.ends:,} ends: {peak:.0f} MiB")


def real_slurm(size: int = 10_000) -> None:
    with tempfile.TemporaryDirectory() as name, SlurmLab(Path(name) / "lab") as lab:
        submit = f"seq {size} | xargs -P4 -I@ sbatch -Q --hold -J job@ --wrap true"
        lab.run("bash", "-c", submit, timeout=1800)
        plain = statistics.median(
            plain_parser_seconds(lab.run("scontrol", "show", "job").encode()) for _ in range(3)
        )
        first = 1
        for kind in ("squeue", "scontrol"):
            folder = Path(name) / kind
            folder.mkdir()
            config = f'[[source]]\nkind = "{kind}"\ninterval = "6s"\nnodes = false\naccounting = false\n'
            with RunningDaemon(folder, config, lab.path) as daemon:
                steady, commands = [], []
                for _ in range(1 + STEADY_POLLS):
                    last = daemon.total("jobtail_source_last_data")
                    before = daemon.cpu_seconds(), daemon.children_cpu_seconds()
                    time.sleep(5.5 if last else 0)
                    while daemon.total("jobtail_source_last_data") == last:
                        time.sleep(0.5)
                    steady.append(daemon.cpu_seconds() - before[0])
                    commands.append(daemon.children_cpu_seconds() - before[1])
                    lab.run("scancel", *map(str, range(first, first + size // 100)))
                    first += size // 100
                cost, peak = statistics.median(steady[1:]), peak_mib(daemon.process.pid)
            print(
                f"Real Slurm, {size:,} held jobs, {kind}: steady poll {cost * 1e3:.0f} ms "
                f"(1/{plain / cost:.1f} of {plain:.2f} s), {peak:.0f} MiB; "
                f"the command itself {statistics.median(commands[1:]) * 1e3:.0f} ms"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="*", default=[1_000, 10_000, 100_000])
    parser.add_argument("--kinds", nargs="*", default=["squeue", "scontrol", "capture"])
    parser.add_argument("--skip", nargs="*", default=[], choices=["latency", "replay", "slurm"])
    arguments = parser.parse_args()
    compileall.compile_dir(SAMPLE.parents[1], quiet=1)  # as an installed package is
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(json.dumps([processor and processor[1], f"{os.cpu_count()} cores", platform.python_version()]))
    print("| Jobs | Source | Plain parser | Steady poll | First poll | Peak memory | Scrape p99 |")
    print("|---|---|---|---|---|---|---|")
    for size in arguments.sizes:
        for kind in arguments.kinds:
            costs = measure(kind, size)
            print(
                f"| {size:,} | {kind} | {costs.plain * 1e3:,.0f} ms "
                f"| {costs.steady * 1e3:,.0f} ms (1/{costs.plain / costs.steady:.1f}) "
                f"| {costs.first * 1e3:,.0f} ms ({costs.first / costs.plain:.2f}x) "
                f"| {costs.peak_mib:.0f} MiB | {costs.scrape_p99 * 1e3:.0f} ms |",
                flush=True,
            )
    for name, run in (("latency", latency_and_idle), ("replay", long_replay), ("slurm", real_slurm)):
        if name not in arguments.skip:
            run()


if __name__ == "__main__":
    main()
