"""The demo: real captures, and a small made-up queue, appended to files that the daemon tails."""

import asyncio
import re
import time
from importlib import resources
from pathlib import Path

from jobtail.config import Config, FileSettings
from jobtail.demo.queue import queue_dumps
from jobtail.model.policy import Origin

_BEAT_SECONDS = 1.0
_SOURCES = ("job-page", "queue", "work-queue", "profiles")


def demo_config(folder: Path, listen: tuple[str, int] | None) -> Config:
    sources = tuple(FileSettings(Origin(name, "demo"), str(folder / f"{name}.txt")) for name in _SOURCES)
    return Config(listen=listen or Config().listen, state_dir=folder / "state", sources=sources)


def _bundled(name: str) -> str:
    return (resources.files(__name__) / name).read_text("utf-8")


def _status_pages(now: int) -> list[str]:
    """The bundled page, moved to the present, and then a minute on with two workers lost."""
    started = now - 11_000
    page = _bundled("status-page.txt").replace("1679014728", str(started))
    later = page
    changes = {"time_polling": 60 * 10**6, "workers_removed": 2, "tasks_waiting": 2, "tasks_failed": 1}
    changes |= dict.fromkeys(
        ("workers", "workers_connected", "workers_busy", "tasks_running", "tasks_on_workers"), -2
    )
    for key, rise in changes.items():
        before = re.search(rf"\| {key} \| (\d+) \|", later)
        assert before is not None
        later = later.replace(before[0], f"| {key} | {int(before[1]) + rise} |")
    return [page, later]


def script(now: int) -> dict[str, list[str]]:
    """What is appended to each source's file, beat by beat."""
    job_page = _bundled("job-page.txt")
    return {
        "job-page": [dump for dump in re.split(r"(?=UCT HPC cluster)", job_page) if dump],
        "queue": queue_dumps(now),
        "work-queue": ["", *_status_pages(now)],
        "profiles": ["", "", _bundled("topology.txt")],
    }


async def play(folder: Path) -> None:
    parts = script(int(time.time()))
    for beat in range(max(map(len, parts.values()))):
        for name, texts in parts.items():
            with open(folder / f"{name}.txt", "a", encoding="utf-8") as file:
                file.write("".join(texts[beat : beat + 1]))
        await asyncio.sleep(_BEAT_SECONDS)
