"""A real daemon in its own process, measured from outside."""

import http.client
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def peak_mib(pid: int, key: str = "VmHWM") -> float:
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


class RunningDaemon:
    def __init__(self, folder: Path, config: str, path: str | None = None) -> None:
        self.port, self.state_dir = free_port(), folder / "state"
        (folder / "config.toml").write_text(
            f'listen = "127.0.0.1:{self.port}"\nstate_dir = "state"\n{config}'
        )
        environment = {**os.environ, "TZ": "UTC", "PATH": path or os.environ["PATH"]}
        command = [sys.executable, "-m", "jobtail", "run", "--config", folder / "config.toml"]
        with open(folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stderr=log, env=environment)

    def __enter__(self) -> "RunningDaemon":
        for _ in range(3000):
            try:
                self.scrape()
            except OSError:
                time.sleep(0.02)
            else:
                return self
        raise TimeoutError("the daemon did not start")

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def scrape(self) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()
        finally:
            connection.close()

    def total(self, prefix: str) -> float:
        return sum(
            float(line.rpartition(" ")[2]) for line in self.scrape().split("\n") if line.startswith(prefix)
        )

    def cpu_seconds(self) -> float:
        """Of all its threads, to the nanosecond; not of its children."""
        return time.clock_gettime((~self.process.pid << 3) | 2)

    def children_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def wait_until_idle(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(0.3)
            if self.cpu_seconds() - before < 0.004:
                return
