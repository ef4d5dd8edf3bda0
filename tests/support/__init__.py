import functools
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CAPTURES = ROOT / "tests/captures"
JOB_PAGE = (CAPTURES / "samples/uct-job-page.txt").read_text()
STATUS_PAGE = (CAPTURES / "samples/wq-status-page.txt").read_text()
TOPOLOGY = (CAPTURES / "samples/maqao-topology.txt").read_text("utf-8")


def require(*programs, root=False, users=False):
    """Skip on a machine that lacks these; in CI, fail. With `users`, the test runs jobtail as other users."""
    lacking = [program for program in programs if not shutil.which(program)]
    lacking += ["root"] * ((root or users) and os.geteuid() != 0)
    if users and not lacking and not _others_can_run_jobtail():
        lacking.append("a Python and a checkout that ordinary users can read")
    if lacking:
        lacks(", ".join(lacking))


@functools.cache
def _others_can_run_jobtail():
    nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    command = [*nobody, sys.executable, "-m", "jobtail", "--version"]
    return subprocess.run(command, cwd="/", capture_output=True).returncode == 0


@contextmanager
def as_user(uid):
    """The kernel takes the sockets that are connected meanwhile for that user's."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def lacks(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def until(condition, seconds=30):
    """The condition's first true value. The limit only ends a test that would hang."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def of_kind(events, kind, **fields):
    return [
        e for e in events if e["kind"] == kind and all(e.get(key) == value for key, value in fields.items())
    ]


def story(events):
    """Each event in a few words, such as "7 RUNNING>FAILED" or "7 stalled suspended"."""

    def tell(event):
        kind = event["kind"]
        if not kind.startswith("job_"):
            return " ".join(
                filter(None, (kind, event.get("reason"), event["count"] > 1 and str(event["count"])))
            )
        job = (
            f"{event['array_job_id']}_{event['array_tasks']}" if "array_job_id" in event else event["job_id"]
        )
        if kind == "job_state_changed":
            return f"{job} {event['from'] or ''}>{event['to']}"
        return f"{job} {kind[4:]}" + (
            f" {event['reason']}" if kind in ("job_stalled", "job_recovered") else ""
        )

    return [tell(event) for event in events]


def samples(page, name, **labels):
    """The values of a metric's series that have these labels."""
    lines = (line for line in page.split("\n") if line.startswith((f"{name}{{", f"{name} ")))
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    return [float(line.rpartition(" ")[2]) for line in lines if all(label in line for label in wanted)]
