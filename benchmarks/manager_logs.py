"""Replays a manager's logs at one size and at ten times that, and prints CPU time and peak memory.

python -m benchmarks.manager_logs [--tasks 20000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.manager_logs import TransactionLog, performance_log

WORKERS = 200


def write_transactions(path: Path, tasks: int) -> None:
    """All tasks are submitted first, so that all are open at once. One in a hundred fails."""
    log = TransactionLog().connect(*(f"w{number}" for number in range(WORKERS)))
    with path.open("w") as file:
        for task in range(tasks):
            file.write(log.submit(task).take())
        for task in range(tasks):
            log.at(1 + task / 600).send(task, f"w{task % WORKERS}").finish(task, code=int(task % 101 == 0))
            file.write(log.take())
        file.write(log.end().take())


def write_performance(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write(performance_log())
        for row in range(1, rows):
            figures = {"tasks_waiting": rows - row, "tasks_done": row, "workers_connected": WORKERS}
            file.write(performance_log((row / 600, figures)).split("\n", 2)[2])


def replay(path: Path) -> tuple[float, float]:
    command = [sys.executable, "-m", "jobtail", "replay", "--json", str(path)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=20_000)
    size = parser.parse_args().tasks
    with tempfile.TemporaryDirectory() as folder:
        for unit, write in (("tasks", write_transactions), ("performance rows", write_performance)):
            costs = []
            for count in (size, 10 * size):
                write(Path(folder, "log"), count)
                seconds, mebibytes = replay(Path(folder, "log"))
                costs.append(seconds)
                print(f"{count:,} {unit}: {seconds:.1f} s of CPU, {mebibytes:.0f} MiB", flush=True)
            print(f"ten times the {unit} take {costs[1] / costs[0]:.1f} times as long")
