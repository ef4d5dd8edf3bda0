"""How long the commands take, beside a bare Python and a store with one job in the same run.

python -m benchmarks.commands [--ended 1000000] [--queued 100000] [--keep FOLDER]

Each figure is the least CPU time of a whole process over several runs, with its output going to a pipe. The
commands take turns, so that a busy moment on the machine costs them all alike.
"""

import argparse
import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Hashable, Mapping
from pathlib import Path

import jobtail
from benchmarks.big_store import FIRST_ID, big_array_id, build_store

JOBTAIL = str(Path(sys.executable).with_name("jobtail"))
SCALED = {
    "jobs --user": ["jobs", "--user", "user007"],
    "jobs JOB": ["jobs", str(FIRST_ID)],
    "why JOB": ["why", str(FIRST_ID)],
    "status": ["status"],
}


def cpu_seconds(command: list[str]) -> float:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with process.stdout:
        output = process.stdout.read()
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise SystemExit(f"{command} failed: {output.decode()}")
    return usage.ru_utime + usage.ru_stime


def least(commands: Mapping[Hashable, list[str]], runs: int) -> dict[Hashable, float]:
    rounds = [{name: cpu_seconds(command) for name, command in commands.items()} for _ in range(runs)]
    return {name: min(times[name] for times in rounds) for name in commands}


def on(store: Path, *arguments: object) -> list[str]:
    return [JOBTAIL, *map(str, arguments), "--state-dir", str(store)]


def say(name: str, seconds: float, ratio: float, of: str, bound: float | None = None) -> None:
    verdict = "" if bound is None else f"  (at most {bound:g}: {'met' if ratio <= bound else 'MISSED'})"
    print(f"{name:<28}{seconds * 1000:7.0f} ms {ratio:6.2f} times {of}{verdict}")


def start_up(full: Path) -> None:
    commands = {"--version": [JOBTAIL, "--version"], "jobs JOB": on(full, *SCALED["jobs JOB"])}
    times = least({"bare": [sys.executable, "-c", "pass"], **commands}, 25)
    for name, bound in (("--version", 5), ("jobs JOB", 8)):
        say(name, times[name], times[name] / times["bare"], "python -c pass", bound)


def scaling(empty: Path, tenth: Path, full: Path) -> None:
    for name, arguments in SCALED.items():
        times = least({store: on(store, *arguments) for store in (empty, tenth, full)}, 9)
        say(name, times[full], times[full] / times[empty], "a store with one job", 2)
        say("", times[full], times[full] / times[tenth], "a tenth of the rows", 1.5)


def big_array(full: Path, ended: int) -> None:
    array = big_array_id(ended)
    asked = ("jobs {}", "jobs {} --failed --tasks", "jobs {}_17", "why {}")
    commands = {text.format("ARRAY"): on(full, *text.format(array).split()) for text in asked}
    times = least({"one": on(full, *SCALED["jobs JOB"]), **commands}, 3)
    for name in commands:
        say(name, times[name], times[name] / times["one"], f"jobs JOB, for {ended // 10:,} tasks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="build the stores here, or use those of an earlier run")
    arguments = parser.parse_args()
    ended, queued = arguments.ended, arguments.queued
    compileall.compile_dir(jobtail.__path__[0], quiet=1)
    with tempfile.TemporaryDirectory() as scratch:
        stores = []
        for size in ((1, 0), (ended // 10, queued // 10), (ended, queued)):
            stores.append((arguments.keep or Path(scratch)) / "{}-{}".format(*size))
            if not stores[-1].exists():
                build_store(stores[-1], *size)
        print(f"{ended:,} ended jobs and {queued:,} queued")
        start_up(stores[-1])
        scaling(*stores)
        big_array(stores[-1], ended)


if __name__ == "__main__":
    main()
