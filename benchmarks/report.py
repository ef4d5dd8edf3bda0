"""Times `report` against an earlier tree, on a store that the earlier tree wrote, and checks its totals.

python -m benchmarks.report EARLIER_TREE FOLDER [--ended 1000000] [--queued 10000]

It makes two stores in FOLDER, or uses those that are there: one whose jobs end in 30 days, and one whose jobs
end in a year. This tree upgrades a copy of each. Each time is the least CPU time of the whole command.
"""

import argparse
import compileall
import json
import os
import resource
import shutil
import subprocess
import sys
import time
from datetime import date
from pathlib import Path

from jobtail.model.times import DAY
from jobtail.store import Store

_ENDED = "--state=COMPLETED,FAILED,CANCELLED,TIMEOUT,OUT_OF_MEMORY"


def run(tree: Path, *words: object) -> tuple[float, bytes]:
    environment = os.environ | {"PYTHONPATH": f"{tree}/src:{tree}"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", *map(str, words)]
    done = subprocess.run(command, cwd=tree, env=environment, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout


def report(tree: Path, store: Path, *options: str, times: int = 5) -> tuple[float, list[int]]:
    runs = [run(tree, "jobtail", "report", "--json", "--state-dir", store, *options) for _ in range(times)]
    rows = [json.loads(line) for line in runs[0][1].splitlines()]
    return min(seconds for seconds, _ in runs), [
        sum(row[f] for row in rows) for f in ("attempts", "cpu_seconds")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("earlier", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=10_000)
    given, here = parser.parse_args(), Path(__file__).parent.parent
    for tree in (given.earlier, here):
        compileall.compile_dir(tree / "src", quiet=1)
    for days in (30, 365):
        old, new = given.folder.absolute() / f"old{days}", given.folder.absolute() / f"new{days}"
        if not old.exists():
            sizes = (f"--ended={given.ended}", f"--queued={given.queued}", f"--days={days}")
            run(given.earlier, "benchmarks.big_store", old, *sizes)
        if not new.exists():
            Store.open(shutil.copytree(old, new)).close()
        totals = report(given.earlier, old, times=1)[1]
        assert report(here, new, _ENDED, times=1)[1] == totals
        age, midnight = f"{days}d", str(date.fromtimestamp(time.time() - (days - 1) * DAY))  # noqa: DTZ012
        for by, since, times in (("user", midnight, 5), ("user", age, 5), ("node", age, 2)):
            options = (f"--by={by}", f"--since={since}")
            was, _ = report(given.earlier, old, *options, times=2)
            now, _ = report(here, new, *options, times=times)
            print(
                f"report {' '.join(options)}: {was:.2f} s, now {now:.3f} s, {now / was:.3f} of it", flush=True
            )


if __name__ == "__main__":
    main()
