"""The whole cost of a poll on real Slurm: jobtail, the commands that it starts, and the controller.

python -m benchmarks.whole_cost [--jobs 10000] [--polls 30] [--kind squeue] [--debian13 FOLDER]

It needs root. The last release and this checkout follow one queue, each with every query at its default.
Before each poll 1% of the jobs are submitted, started or cancelled, in equal parts. The daemons are
suspended between polls and woken in turn, so the controller's time can be put down to one of them.
"""

import argparse
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.releases import NOW, RELEASED, environments
from jobtail.store import StoreReader
from tests.labs.slurm import SlurmLab
from tests.support.process import RunningDaemon, cpu_seconds, peak_mib

# The other queries' defaults are multiples of this, so each keeps its share.
INTERVAL = 15
LONG_RUNNING = 15  # jobs for sstat to measure
# The lab's own wrappers cost more than the small commands do.
CLIENT = """#!/bin/sh
SLURM_CONF=/run/lab/etc/slurm.conf exec nsenter -t {lab} -m -u -n /usr/bin/{name} "$@"
"""
CLIENTS = ("squeue", "scontrol", "sacct", "sacctmgr", "sstat", "sdiag", "sshare")
SERVERS = {"slurmctld": "controller", "slurmdbd": "database", "mariadbd": "database"}


def children(pid: int) -> list[int]:
    return list(map(int, subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()))


def lab_init(lab: SlurmLab) -> int:
    return int((lab.folder / "lab.pid").read_text().split()[0])


def servers_of(lab: SlurmLab) -> dict[int, str]:
    names = {pid: Path(f"/proc/{pid}/comm").read_text().strip() for pid in children(lab_init(lab))}
    return {pid: SERVERS[name] for pid, name in names.items() if name in SERVERS}


def submit_held(lab: SlurmLab, count: int) -> None:
    script = f"seq {count} | xargs -P2 -I@ sbatch -Q --hold -J job@ --wrap 'sleep 9999'"
    lab.run("bash", "-c", script, timeout=3600)


class Workload:
    def __init__(self, lab: SlurmLab, size: int) -> None:
        self._lab, self._each = lab, size // 300
        submit_held(lab, size - len(self._ids("all")))
        self._held = self._ids("pending")
        self._start(LONG_RUNNING)
        self._running = self._start(self._each)
        # As on any real cluster, a job waits for nodes, so that priorities are asked for.
        lab.submit("true", "--nodes=3", "--exclusive", "--nice=100000")

    def _ids(self, state: str) -> list[str]:
        return self._lab.run("squeue", "--noheader", "--sort=-i", "--format=%A", f"--states={state}").split()

    def _start(self, count: int) -> list[str]:
        ids = [self._held.pop() for _ in range(count)]
        self._lab.run("scontrol", "release", ",".join(ids))
        return ids

    def change(self) -> None:
        self._lab.run("scancel", *self._running)
        self._running = self._start(self._each)
        submit_held(self._lab, self._each)


class Side:
    def __init__(self, daemon: RunningDaemon, servers: dict[int, str]) -> None:
        self.daemon, self._servers = daemon, servers
        self.costs: Counter[str] = Counter()
        self._told = 0
        self._finish_poll()

    def _last_event(self) -> int:
        with closing(StoreReader.open(self.daemon.state_dir)) as store:
            return store.last_event_id()

    def _clocks(self) -> Counter[str]:
        clocks = Counter(jobtail=self.daemon.cpu_seconds(), commands=self.daemon.children_cpu_seconds())
        for pid, part in self._servers.items():
            clocks[part] += cpu_seconds(pid)
        return clocks

    def _finish_poll(self) -> None:
        """Every poll has news."""
        while self._last_event() == self._told:
            assert "_failed" not in self.daemon.log(), self.daemon.log()
            time.sleep(0.1)
        self.daemon.wait_until_idle()
        while children(self.daemon.process.pid):
            self.daemon.wait_until_idle()
        self._told = self._last_event()
        self.daemon.process.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        self.daemon.process.send_signal(signal.SIGCONT)

    def poll(self) -> None:
        before = self._clocks()
        self.wake()
        self._finish_poll()
        self.costs += self._clocks() - before


def start_sides(lab: SlurmLab, kind: str, folder: Path, stack: ExitStack) -> dict[str, Side]:
    for name in CLIENTS:
        (folder / name).write_text(CLIENT.format(lab=lab_init(lab), name=name))
        (folder / name).chmod(0o755)
    config, path = (
        f'[[source]]\nkind = "{kind}"\ninterval = "{INTERVAL}s"\n',
        f"{folder}:{os.environ['PATH']}",
    )
    sides = {}
    for name, environment in environments(folder).items():
        (folder / name).mkdir()
        daemon = stack.enter_context(RunningDaemon(folder / name, config, path, environment=environment))
        sides[name] = Side(daemon, servers_of(lab))
        stack.callback(sides[name].wake)
    return sides


def measure(lab: SlurmLab, kind: str, size: int, polls: int) -> None:
    workload = Workload(lab, size)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        sides = start_sides(lab, kind, Path(folder), stack)
        for _ in range(polls):
            due = time.monotonic() + INTERVAL
            workload.change()
            time.sleep(max(0, due - time.monotonic() - 2))
            for side in sides.values():
                side.poll()
        for side in sides.values():
            ends = sum(event.get("to") == "CANCELLED" for event in side.daemon.events())
            assert ends >= (polls - 1) * (size // 300), f"it told only {ends} ends"
        print(f"{lab.run('squeue', '--version').strip()}, {size:,} jobs, {kind}: CPU for each poll")
        print_table(sides, polls)


def print_table(sides: dict[str, Side], polls: int) -> None:
    print(f"| | {RELEASED} | Now | Ratio |\n|---|---|---|---|")
    for parts in (["jobtail"], ["commands"], ["jobtail", "commands"], ["controller"], ["database"]):
        old, new = (sum(sides[name].costs[part] for part in parts) / polls for name in (RELEASED, NOW))
        print(f"| {' and '.join(parts)} | {old * 1e3:.0f} ms | {new * 1e3:.0f} ms | {new / old:.2f} |")
    old, new = (peak_mib(sides[name].daemon.process.pid) for name in (RELEASED, NOW))
    print(f"| jobtail's peak memory | {old:.0f} MiB | {new:.0f} MiB | {new / old:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--polls", type=int, default=30, help="a multiple of 30 gives each query its share")
    parser.add_argument("--kind", nargs="+", default=["squeue"], choices=["squeue", "scontrol"])
    parser.add_argument("--debian13", help="a folder for that system's files, to run Slurm 24.11")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        SlurmLab(Path(folder) / "lab", debian13=arguments.debian13) as lab,
    ):
        for kind in arguments.kind:
            measure(lab, kind, arguments.jobs, arguments.polls)


if __name__ == "__main__":
    main()
