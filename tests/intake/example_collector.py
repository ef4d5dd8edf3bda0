"""A whole collector, as docs/architecture.md shows it: its settings, its metric and its query."""

from msgspec import Struct

from jobtail.config.types import Duration
from jobtail.intake.base import ReadingCollector
from jobtail.model.metrics import gauge

PARTITIONS = gauge("example_partitions", "", "How many partitions the cluster has.")


class PartitionOptions(Struct, frozen=True):
    count_partitions: bool = True
    count_partitions_interval: Duration = 300


class PartitionCollector(ReadingCollector[int]):
    name = "partitions"
    options = PartitionOptions
    reading_type = int

    @classmethod
    def interval(cls, settings, limits):
        options = settings.option(PartitionOptions)
        return options.count_partitions_interval if options.count_partitions else None

    async def fetch(self):
        return len((await self.tools.commands.output(["sinfo", "-h", "-o", "%R"], {})).splitlines())

    @classmethod
    def fill_reading(cls, page, cluster, reading):
        page.set(PARTITIONS, (cluster,), reading)
