"""Kills the daemon at random moments while captures grow, then compares its store with a clean replay.

python -m benchmarks.crashes [--kills 1000]
"""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model_queue import Queue
from tests.support import until
from tests.support.commands import jobtail, json_lines
from tests.support.managers import listing, status
from tests.support.process import RunningDaemon
from tests.support.slurm import T0

COUNTERS = ("jobtail_events_total", "jobtail_job_transitions", "jobtail_job_exits", "jobtail_job_cpu_seconds")


@dataclass
class Outcome:
    events: int
    lost: int
    repeated: int
    counters_agree: bool
    kills_after_news: int  # the daemon had stored something new since the kill before


def grow(folder: Path, done: threading.Event, pick: random.Random) -> None:
    queue = Queue(120, T0)
    with open(folder / "queue.txt", "ab", 0) as dumps, open(folder / "status.txt", "ab", 0) as pages:
        for minute in range(10**9):
            page = listing(status(minute, tasks_failed=minute // 2, workers_joined=minute))
            for file, data in ((dumps, queue.capture().encode()), (pages, page.encode())):
                cuts = sorted(pick.randrange(len(data)) for _ in range(3))
                for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
                    file.write(data[start:end])
                    time.sleep(pick.random() / 10)
            queue.advance(0.2)
            if done.is_set():
                return


def watch_log(log: Path) -> Callable[[], bool]:
    """Gives a test of whether an event has been logged since now."""
    start = log.stat().st_size

    def has_news() -> bool:
        with open(log, "rb") as file:
            file.seek(start)
            return b'"kind"' in file.read()

    return has_news


def tally(events: list[dict]) -> Counter:
    return Counter(repr({**event, "id": None, "source": None}) for event in events)


def counters(page: str) -> list[str]:
    return [line for line in page.splitlines() if line.startswith(COUNTERS)]


def run(folder: Path, kills: int, seed: int = 1) -> Outcome:
    captures, done, pick = folder / "captures", threading.Event(), random.Random(seed)
    captures.mkdir()
    writer = threading.Thread(target=grow, args=(captures, done, random.Random(seed)))
    with RunningDaemon(folder, '[[source]]\nkind = "file"\npath = "captures"\n') as daemon:
        writer.start()
        try:
            kills_after_news = 0
            for _ in range(kills):
                has_news, moment = watch_log(folder / "log"), pick.random()
                if moment > 0.1:  # the others fall in its start
                    daemon.started()
                if moment > 0.5:  # the others fall as it catches up
                    until(has_news)
                time.sleep(pick.random() * (0.1 if 0.1 < moment <= 0.5 else 0.4))
                daemon.crash()
                kills_after_news += has_news()
                daemon.start()
        finally:
            done.set()
            writer.join()
        files = sorted(captures.iterdir())
        clean = json_lines(jobtail("replay", "--json", *files).stdout)
        until(lambda: daemon.started().total("jobtail_events_total") >= len(clean), 600)
        daemon.wait_until_idle()
        found, page = tally(daemon.events()), daemon.scrape()
    agree = counters(page) == counters(jobtail("replay", "--metrics", *files).stdout)
    return Outcome(
        len(clean), (tally(clean) - found).total(), (found - tally(clean)).total(), agree, kills_after_news
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=1000)
    with tempfile.TemporaryDirectory() as name:
        print(run(Path(name), parser.parse_args().kills))
