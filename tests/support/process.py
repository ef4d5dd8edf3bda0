"""A real daemon in its own process, measured from outside."""

import http.client
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from jobtail.model.filter import Filter
from jobtail.store import StoreReader


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def peak_mib(pid: int, key: str = "VmHWM") -> float:
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def cpu_seconds(pid: int) -> float:
    """Of all its threads, to the nanosecond; not of its children."""
    return time.clock_gettime((~pid << 3) | 2)


class RunningDaemon:
    """`wrapper` goes before the command, as nsenter would."""

    def __init__(self, folder, config, path=None, wrapper=(), environment=None):
        self.folder, self.port, self.state_dir = folder, free_port(), folder / "state"
        self.configure(config)
        self._environment = {
            **os.environ,
            "TZ": "UTC",
            "PATH": path or os.environ["PATH"],
            **(environment or {}),
        }
        self._wrapper = wrapper
        self.start()

    def configure(self, config):
        (self.folder / "config.toml").write_text(
            f'listen = "127.0.0.1:{self.port}"\nstate_dir = "state"\n{config}'
        )

    def start(self):
        command = [
            *self._wrapper,
            sys.executable,
            "-m",
            "jobtail",
            "run",
            "--config",
            self.folder / "config.toml",
        ]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stderr=log, env=self._environment)

    def __enter__(self):
        return self.started()

    def started(self):
        for _ in range(3000):
            assert self.process.poll() is None, self.log()
            try:
                self.get("/healthz")
            except OSError:
                time.sleep(0.02)
            else:
                return self
        raise TimeoutError("the daemon did not start")

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def crash(self):
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.folder / "log").read_text()

    def events(self):
        with closing(StoreReader.open(self.state_dir)) as store:
            return list(store.events(Filter()))

    def get(self, path, **headers):
        if self._wrapper[:1] == ("nsenter",):
            fetch = [*self._wrapper, "curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{self.port}{path}"]
            reply = subprocess.run(fetch, capture_output=True, text=True)
            if reply.returncode:
                raise ConnectionError
            return 200, reply.stdout
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def scrape(self):
        return self.get("/metrics")[1]

    def total(self, prefix: str) -> float:
        return sum(
            float(line.rpartition(" ")[2]) for line in self.scrape().split("\n") if line.startswith(prefix)
        )

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.process.pid)

    def children_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def wait_until_idle(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(0.3)
            if self.cpu_seconds() - before < 0.004 and not self._waits_for_a_turn():
                return

    def _waits_for_a_turn(self) -> bool:
        """On a busy machine, a thread can have work and get no processor or disk for a while."""
        command = ["ps", "-L", "-o", "state=", "-p", str(self.process.pid)]
        return not {"R", "D"}.isdisjoint(subprocess.check_output(command, text=True))
