"""A job of each of many owners fails at once, and each is mailed through a real SMTP server.

python -m benchmarks.owners [100 1000 10000]

It prints the daemon's CPU time for each owner, which should not grow with their number, and how long scrapes
take meanwhile, beside those of the same daemon once it is idle.
"""

import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from aiosmtpd.controller import Controller

from tests.support.process import RunningDaemon, free_port, peak_mib
from tests.support.slurm import T0, J, dump

CONFIG = """
[[source]]
kind = "file"
path = "*.txt"
[[notify]]
apprise = "mailto://127.0.0.1:{port}?from=jobtail@mail.test&to={{user}}@mail.test"
"""
# Apprise loads the system's certificates for every mail, which would take most of the time that is measured.
NO_AUTHORITIES = {"SSL_CERT_FILE": os.devnull}


class Inboxes(Counter):
    async def handle_DATA(self, server, session, envelope):
        self.update(envelope.rcpt_tos)
        return "250 OK"


def scrape_ms(daemon: RunningDaemon) -> float:
    time.sleep(0.25)
    start = time.perf_counter()
    daemon.scrape()
    return (time.perf_counter() - start) * 1000


def spread(times: list[float]) -> str:
    return f"median {statistics.median(times):.0f} ms, longest {max(times):.0f} ms"


def run(owners: int) -> None:
    inboxes, port = Inboxes(), free_port()
    server = Controller(
        inboxes, hostname="127.0.0.1", port=port, server_hostname="mail.test", ready_timeout=60
    )
    server.start()
    with (
        tempfile.TemporaryDirectory() as name,
        RunningDaemon(Path(name), CONFIG.format(port=port), environment=NO_AUTHORITIES) as daemon,
    ):
        daemon.wait_until_idle()
        now, before, busy = int(time.time()), daemon.cpu_seconds(), []
        failed = J(1, "FAILED", "1:0", submit=now - 60, start=now - 30, end=now)
        jobs = (failed.but(id=n + 1, user=f"user{n}", node=f"node{n % 500}") for n in range(owners))
        (daemon.folder / "queue.txt").write_text(dump((now - T0) / 60, *jobs))
        while len(inboxes) < owners:
            busy.append(scrape_ms(daemon))
        cpu, seconds = daemon.cpu_seconds() - before, time.time() - now
        idle = [scrape_ms(daemon) for _ in range(40)]  # a mail too many would come meanwhile
        print(f"{owners} owners: {inboxes.total()} mails in {seconds:.0f} s")
        print(f"  CPU: {cpu:.1f} s, {cpu / owners * 1000:.1f} ms for each owner")
        print(f"  peak memory: {peak_mib(daemon.process.pid):.0f} MiB")
        print(f"  scrapes meanwhile: {spread(busy)}; when idle: {spread(idle)}", flush=True)
    server.stop()


if __name__ == "__main__":
    for count in sys.argv[1:] or (100, 1000, 10_000):
        run(int(count))
