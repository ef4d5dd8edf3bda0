"""Asks for the site's settings that decide which advice a job's owner can follow."""

from functools import partial

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import parse_policies
from jobtail.intake.base import ReadingCollector, UnavailableError
from jobtail.intake.slurm.clients import ask, ask_and_read
from jobtail.model.policy import StallLimits
from jobtail.model.records import Policies


class PolicyCollector(ReadingCollector[Policies]):
    name = "policies"
    reading_type = Policies
    without_it = "advice will not allow for a partition's limits"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return 30 * settings.interval

    async def fetch(self) -> Policies:
        parse = partial(parse_policies, await ask(self.tools, "scontrol", "show", "config"))
        try:
            return await ask_and_read(self.tools, parse, "scontrol", "--all", "show", "partition")
        except UnavailableError:  # PrivateData may hide the partitions, and never the rest
            return parse(b"No partitions in the system")
