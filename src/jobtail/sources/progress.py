"""Measures whether running jobs are getting anywhere: by sstat, and by the size of their output."""

import asyncio
import getpass
import os
import re
from concurrent.futures import Future
from contextlib import suppress

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SSTAT_FIELDS, parse_sstat
from jobtail.model.records import Job
from jobtail.pipeline.intake import Intake
from jobtail.sources.command import Commands
from jobtail.threads import SerialExecutor
from jobtail.tracking.snapshot import Snapshot

Readings = dict[str, tuple[int, ...]]

_STAT_SECONDS = 5


class ProgressProbe:
    def __init__(self, commands: Commands, settings: SlurmSettings, intake: Intake) -> None:
        self._commands, self._settings, self._intake = commands, settings, intake
        self._files = SerialExecutor(f"output of {settings.origin.name}")
        self._last_stat: Future[Readings] | None = None
        self._last_key = ""

    async def measure(self) -> None:
        limits = self._intake.pipeline.tracker.limits
        if limits.no_progress is None and limits.no_output is None:
            return
        jobs = await self._intake.run(self._next_jobs)
        if jobs and limits.no_output is not None and not self._settings.command_prefix:
            await self._record("no_output", await self._output_sizes(jobs))
        if jobs and limits.no_progress is not None:
            ids = ",".join(job.job_id for job in jobs.values())
            command = [
                "sstat",
                "--allsteps",
                "--noheader",
                "--parsable2",
                f"--format={SSTAT_FIELDS}",
                f"--jobs={ids}",
            ]
            # A refusal exits 0 and prints no row, which leaves that job unmeasured.
            totals = parse_sstat(await self._commands.output(command, {}))
            await self._record(
                "no_progress", {k: totals[j.job_id] for k, j in jobs.items() if j.job_id in totals}
            )

    def _snapshot(self) -> Snapshot:
        return Snapshot(self._settings.origin, self._settings.origin.name, self._intake.pipeline.tick())

    def _next_jobs(self) -> dict[str, Job]:
        """sstat costs the controller a few requests a job, so each round takes only the next few."""
        settings = self._settings
        running = self._intake.pipeline.tracker.cluster(settings.origin.cluster).jobs.running(
            self._snapshot()
        )
        if os.geteuid() != 0 and not settings.command_prefix:  # Slurm refuses everyone else's
            own = getpass.getuser()
            running = [entry for entry in running if entry.job.user == own]
        running.sort(key=lambda entry: (entry.key <= self._last_key, entry.key))
        chosen = running[: settings.progress_jobs]
        self._last_key = chosen[-1].key if chosen else ""
        return {entry.key: entry.job for entry in chosen}

    async def _record(self, reason: str, readings: Readings) -> None:
        jobs = self._intake.pipeline.tracker.cluster(self._settings.origin.cluster).jobs
        await self._intake.run(lambda: jobs.measure(reason, readings, self._snapshot()))

    async def _output_sizes(self, jobs: dict[str, Job]) -> Readings:
        if self._last_stat and not self._last_stat.done():
            return {}  # a mount is hung
        self._last_stat = self._files.submit(_sizes, jobs)
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(self._last_stat), _STAT_SECONDS)
        return {}

    def close(self) -> None:
        self._files.shutdown()


def _sizes(jobs: dict[str, Job]) -> Readings:
    sizes: Readings = {}
    for key, job in jobs.items():
        if job.stdout_path and os.path.isabs(job.stdout_path):
            with suppress(OSError, ValueError):
                path = _expand(job.stdout_path, job)
                if os.path.isfile(path):
                    sizes[key] = (os.path.getsize(path),)
    return sizes


def _expand(pattern: str, job: Job) -> str:
    """Recent versions of squeue print sbatch's file name pattern as it was given."""
    array_id, task = (job.array.job_id, job.array.tasks) if job.array else (job.job_id, None)
    known = {"j": job.job_id, "A": array_id, "a": task, "u": job.user, "x": job.name, "%": "%"}
    return re.sub(
        r"%(\d?)(.)", lambda code: (known.get(code[2]) or code[0]).zfill(int(code[1] or 0)), pattern
    )
