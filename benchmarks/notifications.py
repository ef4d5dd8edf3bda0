"""Counts what a running daemon sends for a flood, a big array, and many owners behind a dead receiver.

python -m benchmarks.notifications [--jobs 50000]

Each case runs with no rule and then with its rules, so that the cost of notifying is a ratio of one run.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support.process import RunningDaemon, peak_mib
from tests.support.slurm import T0, J, dump
from tests.support.web_server import WebServer

OWNERS = 200
FILES = '[[source]]\nkind = "file"\npath = "*.txt"\n'
RULES = {"events": "", "chat": "every_event = false", "owners/{user}": "every_event = false", "dead": ""}


def flood(jobs: int) -> list[J]:
    """One user cancels everything. Another's job fails in the middle."""
    ends = [J(number, "CANCELLED", user="bob") for number in range(1, jobs + 1)]
    ends.insert(jobs // 2, J(jobs + 1, "FAILED", "1:0", user="ann"))
    return ends


def big_array(jobs: int) -> list[J]:
    """Every tenth task fails."""
    return [
        J(task + 2, *(("COMPLETED",) if task % 10 else ("FAILED", "1:0")), array=(1, str(task)))
        for task in range(jobs)
    ]


def many_owners(jobs: int) -> list[J]:
    return [J(number, "FAILED", "1:0", user=f"user{number % OWNERS}") for number in range(1, jobs + 1)]


def waiting(ends: list[J], submitted: int) -> list[J]:
    """An array is in the queue, as one record, before its tasks end."""
    return [J(1, "PENDING", array=(1, f"0-{len(ends) - 1}"), submit=submitted)] if ends[0].array else []


def run(ends: list[J], server: WebServer | None) -> tuple[float, float]:
    """The daemon's CPU seconds and peak MiB, until each live receiver has been told of everything."""
    wanted = [job for job in ends if job.state != "COMPLETED"]
    owners = len({job.user for job in wanted})
    rules = [
        f'[[notify]]\nwebhook = "{server.url}/{path}"\n{keys}\n' for path, keys in RULES.items() if server
    ]
    with tempfile.TemporaryDirectory() as name, RunningDaemon(Path(name), FILES + "".join(rules)) as daemon:
        now, before = int(time.time()), daemon.cpu_seconds()
        text = dump((now - 40 - T0) / 60, *waiting(ends, now - 60)) + dump(
            (now - T0) / 60, *(job.but(submit=now - 60, start=now - 30, end=now) for job in ends)
        )
        (daemon.folder / "queue.txt").write_text(text)
        while daemon.total("jobtail_job_exits_total") < len(ends):
            time.sleep(1)
        while server and not (
            len(event_ids(server)) >= len(wanted)
            and taken(server, "chat")
            and len(taken(server, "owners")) >= owners
        ):
            time.sleep(1)
        time.sleep(10)  # for a message too many
        return daemon.cpu_seconds() - before, peak_mib(daemon.process.pid)


def taken(server: WebServer, path: str) -> list:
    return [request for request in list(server.requests) if request.path.startswith(f"/{path}")]


def event_ids(server: WebServer) -> list[int]:
    return [event["id"] for request in taken(server, "events") for event in request.message["events"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=50_000)
    jobs = parser.parse_args().jobs
    for case in (flood, big_array, many_owners):
        ends = case(jobs)
        bare_cpu, bare_mib = run(ends, None)
        with WebServer() as server:
            server.judge = lambda request: 503 if request.path == "/dead" else 200
            cpu, mib = run(ends, server)
        ids, pieces = Counter(event_ids(server)), taken(server, "events")
        chat, owners = taken(server, "chat"), Counter(request.path for request in taken(server, "owners"))
        print(f"{case.__name__}: {len(ends)} jobs")
        print(f"  chat: {len(chat)} messages, {chat[0].message['title']!r}")
        print(f"  owners: {len(owners)}, with at most {max(owners.values())} messages each")
        print(
            f"  webhook: {len(ids)} events, {ids.total() - len(ids)} repeated, in {len(pieces)} pieces "
            f"of at most {max(piece.size for piece in pieces)} bytes"
        )
        print(f"  CPU: {cpu:.1f} s, {cpu / bare_cpu:.2f} times that with no rule")
        print(f"  peak memory: {mib:.0f} MiB, against {bare_mib:.0f}")
        print("".join(f"  | {line[:150]}\n" for line in chat[0].message["text"].splitlines()[:8]), flush=True)


if __name__ == "__main__":
    main()
