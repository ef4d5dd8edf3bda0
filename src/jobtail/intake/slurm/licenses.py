"""Asks for the licences that Slurm counts."""

from jobtail.config import SlurmSettings
from jobtail.formats.slurm.resources import parse_licenses
from jobtail.intake.base import ReadingCollector
from jobtail.intake.slurm.clients import ask_and_read
from jobtail.model.metrics import Samples, gauge
from jobtail.model.policy import StallLimits
from jobtail.model.records import License

LICENSES = gauge("licenses", "license state", "Licences that are used or free.")
RESERVED = gauge(
    "licenses_reserved", "license", "Licences that reservations hold. Slurm counts them as free."
)


class LicenseCollector(ReadingCollector[list[License]]):
    name = "licenses"
    reading_type = list[License]
    without_it = "there will be no licence metrics"

    @classmethod
    def interval(cls, settings: SlurmSettings, limits: StallLimits) -> float | None:
        return (settings.licenses_interval or 2 * settings.interval) if settings.licenses else None

    def interval_while_empty(self) -> float:
        return self.settings.licenses_interval or 20 * self.settings.interval

    async def fetch(self) -> list[License]:
        return await ask_and_read(self.tools, parse_licenses, "scontrol", "show", "licenses")

    @classmethod
    def fill_reading(cls, page: Samples, cluster: str, reading: list[License]) -> None:
        for one in reading:
            page.set(LICENSES, (cluster, one.name, "used"), one.used)
            page.set(LICENSES, (cluster, one.name, "free"), one.free)
            page.set(RESERVED, (cluster, one.name), one.reserved)
