"""What the store costs in bytes, and what a tenfold history does to the time of each kind of work.

python -m benchmarks.store [--ended 1000000] [--queued 100000] [--keep FOLDER] [--version-1 FOLDER]

Both stores have the same queue. Times are the least CPU time of several runs, inside this process.
--version-1 also times the reading and the upgrade of a copy of that state folder.
"""

import argparse
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks.big_store import build_store
from jobtail.intake.pipeline import Pipeline
from jobtail.model.filter import Filter, read_job_id
from jobtail.model.limits import MIB
from jobtail.model.policy import StallLimits
from jobtail.store import Store, StoreReader
from jobtail.store.backup import back_up
from jobtail.store.schema import FILE_NAME
from tests.support.questions import status_of


def cpu_seconds(work: Callable[[], object], runs: int = 1) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(runs))


def start(folder: Path) -> None:
    with closing(Store.open(folder)) as store:
        Pipeline(store, StallLimits())


def find_nothing(wanted: Filter, folder: Path) -> None:
    assert StoreReader.open(folder).page(wanted) == ([], None)


WORK = {
    "Open the store": lambda folder: Store.open(folder).close(),
    "Open it and load the queue": start,
    "Status": lambda folder: status_of(StoreReader.open(folder)),
    "Events of an unknown user": partial(find_nothing, Filter(users=("nobody",))),
    "Events of an unknown job": partial(find_nothing, Filter(jobs=(read_job_id("7"),))),
    "Events of a kind that never came": partial(find_nothing, Filter(kinds=("source_down",))),
    "Events since tomorrow": partial(find_nothing, Filter(since=int(time.time()) + 86400)),
    "Events of a known user in another's account": partial(
        find_nothing, Filter(users=("user007",), accounts=("group08",))
    ),
}


def print_sizes(folder: Path, jobs: int) -> None:
    query = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1"
    tables = dict(StoreReader.open(folder).rows(query))
    parts = ", ".join(f"{name} {tables[name] / jobs:,.0f}" for name in ("events", "jobs", "attempts"))
    print(f"Bytes for each job: {(folder / FILE_NAME).stat().st_size / jobs:,.0f} ({parts})")


def print_upgrade(original: Path, folder: Path) -> None:
    shutil.copytree(original, folder)
    events, before = StoreReader.open(folder).last_event_id(), (folder / FILE_NAME).stat().st_size
    status = cpu_seconds(lambda: status_of(StoreReader.open(folder)))
    upgrade = cpu_seconds(lambda: Store.open(folder).close())
    print(
        f"Version 1, {events:,} events: status beforehand {status:.1f} s, the upgrade {upgrade:.1f} s, "
        f"{before / MIB:,.0f} to {(folder / FILE_NAME).stat().st_size / MIB:,.0f} MiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="keep the stores here, and use them again")
    parser.add_argument("--version-1", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sizes = (arguments.ended // 10, arguments.ended)
        folders = [(arguments.keep or Path(name)) / f"{ended}-{arguments.queued}" for ended in sizes]
        for ended, folder in zip(sizes, folders, strict=True):
            if not folder.exists():
                build_store(folder, ended, arguments.queued)
        print(f"| Work | {sizes[0]:,} ended | {sizes[1]:,} ended | Ratio |\n|---|---|---|---|")
        for title, work in WORK.items():
            few, many = (cpu_seconds(partial(work, folder), runs=3) for folder in folders)
            print(f"| {title} | {few * 1e3:,.1f} ms | {many * 1e3:,.1f} ms | {many / few:.2f} |", flush=True)
        print_sizes(folders[1], arguments.ended + arguments.queued)
        backup = cpu_seconds(lambda: back_up(folders[1] / FILE_NAME, Path(name) / "backup.db"))
        print(f"Backup of the larger: {backup:.1f} s")
        if arguments.version_1:
            print_upgrade(arguments.version_1, Path(name) / "version-1")


if __name__ == "__main__":
    main()
