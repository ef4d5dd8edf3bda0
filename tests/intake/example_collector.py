"""A whole collector, as docs/architecture.md shows it: its interval, its metric and its query."""

from jobtail.intake.base import ReadingCollector
from jobtail.model.metrics import gauge

PARTITIONS = gauge("example_partitions", "", "How many partitions the cluster has.")


class PartitionCollector(ReadingCollector[int]):
    name = "partitions"
    reading_type = int

    @classmethod
    def interval(cls, settings, limits):
        return settings.interval if settings.nodes else None

    async def fetch(self):
        return len((await self.tools.commands.output(["sinfo", "-h", "-o", "%R"], {})).splitlines())

    @classmethod
    def fill_reading(cls, page, cluster, reading):
        page.set(PARTITIONS, (cluster,), reading)
