"""Measures running jobs: whether they are getting anywhere, and how much memory they hold.

sstat costs the controller up to three requests a job. Where Slurm limits each user's rate, the default is a
burst of 30 and then 2 a second, and the user's own sbatch shares it. So a round of jobs is measured a few at
a time, within half of that.
"""

import asyncio
import getpass
import os
import time
from concurrent.futures import Future
from contextlib import suppress

from msgspec import structs

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.accounting import SSTAT_FIELDS, parse_sstat
from jobtail.intake.base import SLURM_KINDS, Collector, CollectorResult, Tools
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.clients import other_cluster
from jobtail.intake.slurm.policies import PolicyCollector
from jobtail.intake.slurm.privacy import privacy_table
from jobtail.model.job_use import Progress
from jobtail.model.log_paths import path_of
from jobtail.model.policy import StallLimits
from jobtail.model.records import Job
from jobtail.model.tracked import TrackedJob
from jobtail.threads import SerialExecutor

Readings = dict[str, tuple[int, ...]]

_STAT_SECONDS = 5
_POLLS_BETWEEN_READINGS = 10
_JOBS_PER_CALL = 5
_SECONDS_PER_JOB = 3


class ProgressCollector(Collector[SlurmSettings]):
    name = "sstat"
    kinds = SLURM_KINDS
    without_it = "no_progress cannot be judged"

    def __init__(self, settings: SlurmSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._files = SerialExecutor(f"output of {settings.origin.name}")
        self._last_stat: Future[Readings] | None = None
        self._last_key = ""
        self._unmeasured: list[str] = []  # the keys that this round has yet to come to
        self._round_ends_at = 0.0

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        wanted = (limits.no_progress, limits.no_output, limits.idle_gpus)
        thresholds = [limit for limit in wanted if limit is not None]
        if not thresholds:
            return None
        thirds = [limit / 3 for limit in thresholds if limit]
        pace = settings.progress_interval or min([_POLLS_BETWEEN_READINGS * settings.interval, *thirds])
        return max(pace, settings.interval)

    async def collect(self) -> CollectorResult:
        if not self._unmeasured:
            await self._begin_round()
        keys, self._unmeasured = self._unmeasured[:_JOBS_PER_CALL], self._unmeasured[_JOBS_PER_CALL:]
        if ids := await self.tools.gate.call(self._still_running, keys):
            options = ["--allsteps", "--noheader", "--parsable2", f"--format={SSTAT_FIELDS}"]
            # A refusal exits 0 and prints no row, which leaves that job unmeasured.
            reply = await self.tools.commands.output(["sstat", *options, f"--jobs={','.join(ids)}"], {})
            measured = {ids[job_id]: used for job_id, used in parse_sstat(reply).items() if job_id in ids}
            await self.tools.gate.call(self._record_progress, measured)
        rest = _SECONDS_PER_JOB * len(ids)
        again_in = 0 if self._unmeasured else self._round_ends_at - time.monotonic()
        return CollectorResult(has_more=bool(self._unmeasured), again_in=max(again_in, rest), rest=rest)

    async def _begin_round(self) -> None:
        limits, jobs = await self.tools.gate.call(self._next_jobs, self._last_key)
        self._round_ends_at = time.monotonic() + (self.interval(self.settings, limits) or 0)
        self._last_key = next(reversed(jobs), "")
        if jobs and limits.no_output is not None and not self.settings.command_prefix:
            await self.tools.gate.call(self._record_sizes, await self._output_sizes(jobs))
        # sstat cannot be steered to another cluster. It would measure the local jobs that have these ids.
        if (limits.no_progress, limits.idle_gpus) != (None, None) and not other_cluster(self.settings):
            self._unmeasured = list(jobs)

    def _next_jobs(self, pipeline: Pipeline, last_key: str) -> tuple[StallLimits, dict[str, Job]]:
        cluster = pipeline.tracker.cluster(self.origin.cluster)
        cluster.use.drop_ended_sstat_figures()
        jobs = cluster.jobs
        user, privacy = getpass.getuser(), privacy_table(pipeline.tracker).live.get(self.origin.name)
        # Slurm refuses everyone else another user's job, its operators too.
        sees_all = (
            os.geteuid() == 0 or self.settings.command_prefix or (privacy and privacy.slurm_user == user)
        )
        running = jobs.watcher.running(self.origin.name, None if sees_all else user)
        limits = pipeline.tracker.limits
        if limits.no_progress is None and limits.no_output is None:
            running = [entry.key for entry in jobs.index.entries.live.picked(running, _holds_gpus)]
        running.sort(key=lambda key: (key <= last_key, key))
        chosen = (jobs.index.entries.live[key] for key in running[: self.settings.progress_jobs])
        return limits, {entry.key: structs.replace(entry.job) for entry in chosen}

    def _still_running(self, pipeline: Pipeline, keys: list[str]) -> dict[str, str]:
        """Their keys, by the ids that sstat takes."""
        live = pipeline.tracker.cluster(self.origin.cluster).jobs.index.entries.live
        return {live[key].job.job_id: key for key in keys if key in live and live[key].state == "RUNNING"}

    def _record_progress(self, pipeline: Pipeline, measured: dict[str, Progress]) -> None:
        cluster = pipeline.tracker.cluster(self.origin.cluster)
        # A job that reads much fills its limit with cached files, and comes to no harm.
        policies = PolicyCollector.readings(pipeline.tracker, self.origin.cluster).live.get(self.origin.name)
        if policies is None or policies.memory_includes_cache:
            measured = {key: used._replace(memory_bytes=0) for key, used in measured.items()}
        interval = self.interval(self.settings, pipeline.tracker.limits) or 1
        cluster.use.take_sstat(measured, interval, pipeline.snapshot(self.origin))
        cluster.jobs.watcher.measure_memory(
            {key: used.memory_bytes for key, used in measured.items()}, pipeline.snapshot(self.origin)
        )

    def _record_sizes(self, pipeline: Pipeline, sizes: Readings) -> None:
        watcher = pipeline.tracker.cluster(self.origin.cluster).jobs.watcher
        watcher.measure("no_output", sizes, pipeline.snapshot(self.origin))

    async def _output_sizes(self, jobs: dict[str, Job]) -> Readings:
        if self._last_stat and not self._last_stat.done():
            return {}  # a mount is hung
        self._last_stat = self._files.submit(_sizes, jobs)
        with suppress(TimeoutError):
            async with asyncio.timeout(_STAT_SECONDS):
                return await asyncio.wrap_future(self._last_stat)
        return {}

    def close(self) -> None:
        self._files.shutdown()


def _holds_gpus(entry: TrackedJob) -> bool:
    return bool(entry.job.gpus)


def _sizes(jobs: dict[str, Job]) -> Readings:
    sizes: Readings = {}
    for key, job in jobs.items():
        if job.stdout_path and (path := path_of(job.stdout_path, job)):
            with suppress(OSError, ValueError):
                if os.path.isfile(path):
                    sizes[key] = (os.path.getsize(path),)
    return sizes
