"""Asks in which order Slurm will consider the waiting jobs.

Priorities move all the time, so a poll of the queue ignores them. This query costs the controller as much as
that poll does. It is sent only while a job waits for nodes, and by default as often as Slurm itself works out
priorities again: every five minutes.
"""

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import PRIORITY_COLUMNS, parse_priorities
from jobtail.intake.base import CollectorResult, ReadingCollector
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.policy import StallLimits
from jobtail.model.records import WaitingJob

Lines = dict[str, list[WaitingJob]]  # by partition


class PriorityCollector(ReadingCollector[Lines]):
    name = "priorities"
    reading_type = Lines
    without_it = "a job's place in line will go by its time of submission"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.priorities_interval or 10 * settings.interval) if settings.priorities else None

    async def collect(self) -> CollectorResult:
        if await self.tools.gate.call(self._has_line):
            return await super().collect()
        await self.tools.gate.call(self.keep, Lines())
        return CollectorResult(asked=False, again_in=self.settings.interval)

    def _has_line(self, pipeline: Pipeline) -> bool:
        waiting = pipeline.tracker.cluster(self.origin.cluster).jobs.index.totals.pending()
        return any(reason in ("Priority", "Resources") for reason, _ in waiting)

    async def fetch(self) -> Lines:
        options = ["--all", "--local", "--noheader", "--states=PD", "--priority", "--sort=-p,i"]
        return await ask_and_read(
            self.tools, parse_priorities, "squeue", *options, f"--Format={PRIORITY_COLUMNS}"
        )
