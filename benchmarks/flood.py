"""One user floods the socket in several ways, while another asks and the daemon polls. Then many users wait.

python -m benchmarks.flood [--seconds 8] [--waits 1000] [KIND...]

It needs root. Slurm is a stand-in, with 2,000 running jobs. The daemon's CPU time shows a flood's cost best,
as the flooding process itself takes a processor from the others.
"""

import argparse
import os
import signal
import socket
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jobtail.api.jobs import JobsRequest
from jobtail.api.question import to_json
from jobtail.api.remote import RemoteClient
from jobtail.api.wait import WaitRequest
from jobtail.model.filter import Filter, JobId
from tests.support import as_user, until
from tests.support.cluster import ONLY_JOBS
from tests.support.process import RunningDaemon
from tests.support.scheduler import Scheduler
from tests.support.slurm import J

FLOODER, ASKER, FIRST_WAITER = 20_001, 20_002, 30_000
CONFIG = (
    f'socket = "sock"\n[access]\nvisible = "all"\n[[source]]\nkind = "squeue"\ninterval = "1s"\n'
    f"accounting = false\n{ONLY_JOBS}[stall]\nno_progress = false\n"
)


def post(question: str, body: bytes) -> bytes:
    head = f"POST /api/v1/ask/{question} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


# What each connection sends, and how many of them stay open.
FLOODS = {
    "none": None,
    "reports": (post("report", b"{}") * 20, 300),
    "healthz": (b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n" * 100, 300),
    "close": (b"", 0),
    "idle": (b"", 3000),
    "malformed": (b"\0 no request\r\n\r\n", 300),
    "long-malformed": (b"\xff" * 100_000, 300),
    "bad-json": (post("jobs", b"{") * 20, 300),
}


def connect(path: str, request: bytes) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        connection.connect(path)
        connection.send(request, socket.MSG_DONTWAIT)
    return connection


def flood(path: str, request: bytes, kept: int) -> None:
    os.setuid(FLOODER)
    held = []
    while True:
        held.append(connect(path, request))
        if len(held) > kept:
            held.pop(0).close()


def in_child(work: Callable[[], None]) -> int:
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    return pid


def spread(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1000:4.0f} ms, at most {max(seconds) * 1000:4.0f}"


def measure(daemon: RunningDaemon, name: str, seconds: float) -> None:
    client, answers, polls = RemoteClient(str(daemon.folder / "sock")), [], []
    began, before = time.monotonic(), daemon.cpu_seconds()
    while (start := time.monotonic()) < began + seconds:
        with as_user(ASKER):
            assert client.ask(JobsRequest(Filter(jobs=(JobId("1"),)))).rows
        answers.append(time.monotonic() - start)
        if len(answers) % 10 == 1:
            polls.append(daemon.total("jobtail_source_poll_duration_seconds"))
        time.sleep(0.05)
    share = (daemon.cpu_seconds() - before) / (time.monotonic() - began)
    print(
        f"{name:15} answer {spread(answers)}; poll {spread(polls)}; daemon {share:4.0%} of a core", flush=True
    )


def wait_as_many(daemon: RunningDaemon, users: int, seconds: float) -> None:
    held = []
    for user in range(users):
        request = WaitRequest(Filter(jobs=(JobId(str(user + 1)),)), hold_seconds=1800)
        with as_user(FIRST_WAITER + user):
            held.append(connect(str(daemon.folder / "sock"), post("wait", to_json(request))))
    measure(daemon, "waits start", seconds)
    measure(daemon, f"{users} waits", seconds)
    still = 0
    for connection in held:
        try:
            connection.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            still += isinstance(error, BlockingIOError)
    print(f"{still} of them are still held")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=FLOODS)
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--waits", type=int, default=1000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, now = Path(name), int(time.time())
        folder.chmod(0o755)
        slurm = Scheduler(folder / "slurm")
        slurm.hold(*(J(n + 1, submit=now, start=now) for n in range(2000)))
        with RunningDaemon(folder, CONFIG, slurm.path) as daemon:
            until(lambda: len(daemon.events()) >= 2000)
            RemoteClient(str(folder / "sock")).ask(JobsRequest())  # starts the process that answers
            for kind in arguments.kinds:
                pid = FLOODS[kind] and in_child(lambda kind=kind: flood(str(folder / "sock"), *FLOODS[kind]))
                try:
                    measure(daemon, kind, arguments.seconds)
                finally:
                    if pid:
                        os.kill(pid, signal.SIGKILL)
                        os.waitpid(pid, 0)
            if arguments.waits:
                wait_as_many(daemon, arguments.waits, arguments.seconds)


if __name__ == "__main__":
    main()
