"""Measures whether running jobs are getting anywhere: by sstat, and by the size of their output."""

import asyncio
import copy
import getpass
import os
import re
from concurrent.futures import Future
from contextlib import suppress

from jobtail.collectors.base import SLURM_KINDS, Collector, Outcome
from jobtail.collectors.tools import Tools
from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SSTAT_FIELDS, parse_sstat
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.pipeline.core import Pipeline
from jobtail.threads import SerialExecutor
from jobtail.tracking.snapshot import Snapshot

Readings = dict[str, tuple[int, ...]]

_STAT_SECONDS = 5
_POLLS_BETWEEN_READINGS = 10


class ProgressCollector(Collector[SlurmSettings]):
    name = "sstat"
    kinds = SLURM_KINDS
    without_it = "no_progress cannot be judged"

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._files = SerialExecutor(f"output of {settings.origin.name}")
        self._last_stat: Future[Readings] | None = None
        self._last_key = ""

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        thresholds = [limit for limit in (limits.no_progress, limits.no_output) if limit is not None]
        if not thresholds:
            return None
        thirds = [limit / 3 for limit in thresholds if limit]
        pace = settings.progress_interval or min([_POLLS_BETWEEN_READINGS * settings.interval, *thirds])
        return max(pace, settings.interval)

    async def collect(self) -> Outcome:
        gate = self.tools.gate
        limits, jobs = await gate.call(self._next_jobs, self._last_key)
        self._last_key = next(reversed(jobs), "")
        if jobs and limits.no_output is not None and not self.settings.command_prefix:
            await gate.call(self._record, "no_output", await self._output_sizes(jobs))
        if jobs and limits.no_progress is not None:
            ids = ",".join(job.job_id for job in jobs.values())
            options = ["--allsteps", "--noheader", "--parsable2", f"--format={SSTAT_FIELDS}", f"--jobs={ids}"]
            # A refusal exits 0 and prints no row, which leaves that job unmeasured.
            totals = parse_sstat(await self.tools.commands.output(["sstat", *options], {}))
            readings: Readings = {
                key: totals[job.job_id] for key, job in jobs.items() if job.job_id in totals
            }
            await gate.call(self._record, "no_progress", readings)
        return Outcome()

    def _snapshot(self, pipeline: Pipeline) -> Snapshot:
        return Snapshot(self.origin, self.origin.name, pipeline.tick())

    def _next_jobs(self, pipeline: Pipeline, last_key: str) -> tuple[StallLimits, dict[str, Job]]:
        """sstat costs the controller a few requests a job, so each round takes only the next few."""
        running = pipeline.tracker.cluster(self.origin.cluster).jobs.running(self._snapshot(pipeline))
        if os.geteuid() != 0 and not self.settings.command_prefix:  # Slurm refuses everyone else's
            own = getpass.getuser()
            running = [entry for entry in running if entry.job.user == own]
        running.sort(key=lambda entry: (entry.key <= last_key, entry.key))
        chosen = running[: self.settings.progress_jobs]
        return pipeline.tracker.limits, {entry.key: copy.copy(entry.job) for entry in chosen}

    def _record(self, pipeline: Pipeline, reason: str, readings: Readings) -> None:
        pipeline.tracker.cluster(self.origin.cluster).jobs.measure(reason, readings, self._snapshot(pipeline))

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
