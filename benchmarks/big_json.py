"""Tails Slurm's JSON just below the size limit and far past it, and prints what that costs the daemon.

A scrape's wait is given in the daemon's CPU time, which other load on the machine does not stretch.

python -m benchmarks.big_json [--mib 120 400]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from tests.support.captures import content
from tests.support.process import RunningDaemon, peak_mib


def write_document(path: Path, mib: int, indent: int | None) -> int:
    """Gives the number of jobs."""
    document = json.loads(content("field/gres-cnt-a.json"))
    job = document["jobs"][0] | {"job_id": 987654321}
    head, tail = json.dumps(document | {"jobs": ["JOBS"]}, indent=indent).split('"JOBS"')
    line_start = "\n    " if indent else ""
    member = json.dumps(job, indent=indent).replace("\n", line_start)
    count = (mib << 20) // (len(member) + len(line_start) + 1)
    with path.open("w") as file:
        file.write(head)
        for number in range(count):
            file.write(f",{line_start}" * bool(number) + member.replace("987654321", str(10**8 + number)))
        file.write(f"{tail}\n")
    return count


def timed_scrape(daemon: RunningDaemon) -> float:
    began = daemon.cpu_seconds()
    daemon.scrape()
    return daemon.cpu_seconds() - began


def measure(folder: Path, mib: int, indent: int | None) -> str:
    jobs = write_document(folder / "waiting", mib, indent)
    with RunningDaemon(folder, f'[[source]]\nkind = "file"\npath = "{folder}/*.json"\n') as daemon:
        before, longest = daemon.cpu_seconds(), 0.0
        (folder / "waiting").rename(folder / "queue.json")
        while "is over" not in daemon.log() and daemon.total("jobtail_jobs{") < jobs:
            longest = max(longest, timed_scrape(daemon))
            time.sleep(0.05)
        outcome = "refused" if "is over" in daemon.log() else f"{jobs:,} jobs"
        cpu, peak = daemon.cpu_seconds() - before, peak_mib(daemon.process.pid)
    return f"{outcome}, {cpu:.1f} s of CPU, {peak:.0f} MiB, longest scrape {longest:.2f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mib", type=int, nargs="+", default=[120, 400])
    for mib in parser.parse_args().mib:
        for indent in (2, None):
            with tempfile.TemporaryDirectory() as folder:
                layout = "indented" if indent else "one line"
                print(f"{mib} MiB, {layout}: {measure(Path(folder), mib, indent)}", flush=True)
