"""The demo: real captures, and a small made-up queue, appended to files that the daemon tails."""

import asyncio
import re
import shlex
import shutil
import sys
import time
from datetime import datetime, timedelta, timezone
from importlib import resources
from pathlib import Path

from jobtail.config import Config, FileSettings
from jobtail.demo.queue import ARRAY_ID, JOBS, NEVER, MadeUpHour, log_name
from jobtail.model.policy import Origin

_BEAT_SECONDS = 0.5
_ASK_FIRST = 7112
_PROJECT = "yolo-random-5m6-suser1"  # of the bundled status page
_LAST_CAPTURE = datetime(2025, 3, 11, 14, 58, 34, tzinfo=timezone(timedelta(hours=2)))  # of the job page
_SOURCES = ("job-page", "queue", "accounting", "work-queue", "profiles")


def demo_config(folder: Path, listen: tuple[str, int] | None) -> Config:
    sources = tuple(FileSettings(Origin(name, "demo"), str(folder / f"{name}.txt")) for name in _SOURCES)
    return Config(listen=listen or Config().listen, state_dir=folder / "state", sources=sources, socket=None)


def _bundled(name: str) -> str:
    return (resources.files(__name__) / name).read_text("utf-8")


def _status_pages(now: int) -> list[str]:
    """The bundled page, moved to the present, and then a minute on with two workers lost."""
    started = now - 11_000
    page = _bundled("status-page.txt").replace("1679014728", str(started))
    later = page
    changes = {"time_polling": 60 * 10**6, "workers_removed": 2, "tasks_waiting": 2}
    changes |= dict.fromkeys(
        ("workers", "workers_connected", "workers_busy", "tasks_running", "tasks_on_workers"), -2
    )
    for key, rise in changes.items():
        later = _raised(later, key, rise)
    return [page, later]


def _raised(page: str, key: str, rise: int) -> str:
    """Both the manager's own figure and its categories'."""
    return re.sub(rf'(\| {key} \| |"{key}":)(\d+)', lambda found: f"{found[1]}{int(found[2]) + rise}", page)


def _job_page(now: int) -> str:
    """The bundled page, moved so that its last capture is of the present."""
    shift = datetime.fromtimestamp(now, _LAST_CAPTURE.tzinfo) - _LAST_CAPTURE

    def moved(found: re.Match[str]) -> str:
        layout = "%a %b %d %H:%M:%S SAST %Y" if "SAST" in found[0] else "%Y-%m-%dT%H:%M:%S"
        return (datetime.strptime(found[0], layout).replace(tzinfo=_LAST_CAPTURE.tzinfo) + shift).strftime(
            layout
        )

    return re.sub(r"(?<=captured ).*|\d{4}-\d\d-\d\dT[\d:]{8}", moved, _bundled("job-page.txt"))


def script(now: int, folder: Path) -> dict[str, list[str]]:
    """What is appended to each source's file, beat by beat."""
    job_page, hour = _job_page(now), MadeUpHour(now, folder)
    dumps = hour.queue_dumps()
    return {
        "job-page": [dump for dump in re.split(r"(?=UCT HPC cluster)", job_page) if dump],
        "queue": dumps,
        "accounting": [*[""] * len(dumps), hour.accounting()],
        "work-queue": ["", *_status_pages(now)],
        "profiles": ["", "", _bundled("topology.txt")],
    }


def invitation(config: Config) -> str:
    """Commands that work as they stand, also from a virtual environment that is not activated."""
    program = "jobtail" if shutil.which("jobtail") else f"{shlex.quote(sys.executable)} -m jobtail"
    state = f"--state-dir {shlex.quote(str(config.state_dir))}"
    questions = (f"why {_ASK_FIRST}", f"why {ARRAY_ID}", f"why {_PROJECT}", "jobs")
    commands = "".join(f"  {program} {question} {state}\n" for question in questions)
    return f"\nWhile this runs, try these in another terminal. The last lists more jobs.\n\n{commands}"


async def play(folder: Path) -> None:
    for job in JOBS:
        if job.started != NEVER and (log := folder / log_name(job)).parent.exists():
            log.write_text(job.log, "utf-8")
    parts = script(int(time.time()), folder)
    for beat in range(max(map(len, parts.values()))):
        for name, texts in parts.items():
            with open(folder / f"{name}.txt", "a", encoding="utf-8") as file:
                file.write("".join(texts[beat : beat + 1]))
        await asyncio.sleep(_BEAT_SECONDS)
