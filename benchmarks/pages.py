"""What each page costs on a large store against one of 1,000 jobs, and what pages do to a scrape.

python -m benchmarks.pages [--ended 1000000] [--queued 100000] [--large FOLDER]

A page's figure is the least CPU time that making it took, with nothing kept from before ("first"), and with
the results of a first visit kept ("again"). Then a daemon runs on a copy of the large store, and is scraped
in turns while nobody and while several clients ask for the slowest pages. Its source fails, so its
queue stays.
"""

import argparse
import shutil
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from benchmarks.big_store import CLUSTER, FIRST_ID, SOURCE, big_array_id, build_store
from jobtail.api.cache import Cache
from jobtail.model.viewer import Viewer
from jobtail.store import StoreReader
from jobtail.web.page_process import PageRequest
from jobtail.web.pages.process import respond
from tests.support.process import RunningDaemon, peak_mib
from tests.support.scheduler import Scheduler

SMALL_ENDED, SMALL_QUEUED = 900, 100
PAGES = (
    *("/", "/?user=user007", "/jobs", "/jobs?page=10", "/jobs?user=user007", "/jobs?state=PENDING"),
    *("/jobs?search=run_1", "/jobs?failed=true", "/jobs?sort=-run_time_seconds"),
    *("/jobs?attempts=true", "/jobs?at=3d", "/nodes?at=3d"),
    *("/job/{job}", "/job/{small_array}", "/job/{array}_3", "/job/{array}"),
    *("/stalls", "/nodes", "/report", "/managers", "/profiles", "/events"),
)
SLOWEST = ("/jobs.csv", "/report?since=7d", "/jobs?sort=name&until=1m", "/job/{array}?before={now}")
CONFIG = f'[[source]]\nname = "{SOURCE}"\ncluster = "{CLUSTER}"\nkind = "squeue"\n'


def ids_in(store: Path, ended: int) -> dict[str, int]:
    first = "SELECT public_id FROM jobs WHERE public_id >= ? AND array_id {} ORDER BY public_id LIMIT 1"
    ((job,),), ((small_array,),) = (
        StoreReader.open(store).rows(first.format(test), (FIRST_ID,)) for test in ("IS NULL", "NOT NULL")
    )
    return {"job": job, "small_array": small_array, "array": big_array_id(ended)}


def cpu_seconds(store: Path, target: str, kept: Cache) -> float:
    address = urlsplit(target)
    page, _, subject = address.path[1:].partition("/")
    request = PageRequest(
        page or "overview", Viewer.operator(), address.path, parse_qsl(address.query), subject
    )
    started = time.thread_time()
    reply = respond(request, store, kept)
    if reply.status != 200:
        raise SystemExit(f"{target} gave {reply.status}: {reply.fault}")
    return time.thread_time() - started


def first_and_again(store: Path, target: str) -> tuple[float, float]:
    kept = Cache(store)
    return cpu_seconds(store, target, kept), cpu_seconds(store, target, kept)


def print_pages(stores: dict[Path, int], runs: int) -> None:
    print("| Page | 1,000 jobs | Large, first | Ratio | Large, again | Ratio |\n|---|---|---|---|---|---|")
    ids = {store: ids_in(store, ended) for store, ended in stores.items()}
    for page in PAGES:
        rounds = [
            [cost for store in stores for cost in first_and_again(store, page.format(**ids[store]))]
            for _ in range(runs)
        ]
        small, _, first, again = map(min, zip(*rounds, strict=True))
        cells = " | ".join(f"{cost * 1e3:,.1f} ms | {cost / small:.1f}" for cost in (first, again))
        print(f"| `{page}` | {small * 1e3:,.1f} ms | {cells} |", flush=True)


def scrape_seconds(daemon: RunningDaemon, count: int) -> list[float]:
    times = []
    for _ in range(count):
        started = time.perf_counter()
        daemon.scrape()
        times.append(time.perf_counter() - started)
        time.sleep(0.05)
    return times


def print_scrapes(folder: Path, large: Path, ended: int) -> None:
    shutil.copytree(large, folder / "state")
    ids, slurm = ids_in(large, ended), Scheduler(folder / "bin")
    for client in ("squeue", "scontrol", "sacct"):
        slurm.script(client, "exit 1")

    def keep_asking(page: str, stop: threading.Event) -> None:
        while not stop.is_set():  # each address is new, so that no result is kept for it
            status, _ = daemon.get(page.format(now=time.time_ns() // 10**6, **ids))
            assert status == 200

    times: dict[str, list[float]] = {"Nobody asks for pages": [], f"{len(SLOWEST)} clients ask": []}
    with RunningDaemon(folder, CONFIG, slurm.path) as daemon:
        daemon.wait_until_idle()
        before = peak_mib(daemon.process.pid)
        for _ in range(3):
            for title, pages in zip(times, ((), SLOWEST), strict=True):
                with ThreadPoolExecutor(len(SLOWEST)) as clients:
                    stop = threading.Event()
                    asking = [clients.submit(keep_asking, page, stop) for page in pages]
                    times[title] += scrape_seconds(daemon, 100)
                    stop.set()
                    for client in asking:
                        client.result()
        after = peak_mib(daemon.process.pid)
    print("\n| Scrapes while | Median | 99th percentile |\n|---|---|---|")
    for title, own in times.items():
        middle, slow = statistics.median(own), statistics.quantiles(own, n=100)[98]
        print(f"| {title} | {middle * 1e3:.1f} ms | {slow * 1e3:.1f} ms |")
    print(f"\nThe daemon's peak memory: {before:.0f} MiB before any page, {after:.0f} MiB after")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--queued", type=int, default=100_000)
    parser.add_argument(
        "--large", type=Path, help="a store of that size from benchmarks.big_store; it is only read"
    )
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--no-scrapes", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        small, large = Path(name) / "small", arguments.large or Path(name) / "large"
        build_store(small, SMALL_ENDED, SMALL_QUEUED)
        if not arguments.large:
            build_store(large, arguments.ended, arguments.queued)
        print_pages({small: SMALL_ENDED, large: arguments.ended}, arguments.runs)
        if not arguments.no_scrapes:
            print_scrapes(Path(name), large, arguments.ended)


if __name__ == "__main__":
    main()
