"""What a collector is.

A collector is one thing that is asked of a source: Slurm's queue, its nodes, a catalog, a folder of
captures. It says which settings it has, how it fetches, how it applies the reply, which metrics it fills
and what it forgets when it is turned off. It does not say when it runs or how long it may take, and it
does not report its own health: the scheduler does those, in the same way for all.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, TypeVar

from msgspec import Struct

from jobtail.config import SlurmSettings, SourceSettings
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.tools import Tools
from jobtail.model.errors import SourceError
from jobtail.model.metrics import Samples
from jobtail.model.policy import Origin, StallLimits
from jobtail.tracking.tables import Table
from jobtail.tracking.tracker import Tracker

Settings = TypeVar("Settings", bound=SourceSettings)
Reading = TypeVar("Reading")

SLURM_KINDS = ("squeue", "scontrol")


class UnavailableError(SourceError):
    """The site lacks or forbids this query. The collector is turned off, and tried again once an hour."""


class BusyError(SourceError):
    """Asking again soon would do harm, so the scheduler backs off for much longer than usual."""


class Outcome(Struct, frozen=True):
    """What one collection came to. Most give the default."""

    asked: bool = True  # False: there was nothing to ask, so the collector's health is as it was
    has_data: bool = True
    data_time: int | None = None  # when the data was written, if not just now
    again_in: float | None = None  # in place of the interval, for this one pause
    rest: float = 0  # not even a wake-up runs it again before this many seconds


class Collector(ABC, Generic[Settings]):
    name: ClassVar[str]  # its `query` label
    kinds: ClassVar[tuple[str, ...]]  # of the sources that have it
    is_main: ClassVar[bool] = False  # each kind has one main collector, whose health is the source's
    options: ClassVar[type[Struct] | None] = None  # its fields are further keys of a [[source]]
    without_it: ClassVar[str] = ""  # what is lost while it fails, as in "there will be no node metrics"

    def __init__(self, settings: Settings, tools: Tools) -> None:
        self.settings, self.tools = settings, tools
        self.origin: Origin = settings.origin
        self.caution: str | None = None  # what `check` should say even though the collection works

    @classmethod
    def interval(cls, settings: Settings, limits: StallLimits) -> float | None:
        """The seconds between collections that the settings ask for, or None if they turn it off."""
        return settings.interval

    @abstractmethod
    async def collect(self) -> Outcome:
        """Fetch through `tools`, and apply the reply through `tools.gate`. The scheduler commits.

        Raises SourceError if there was no usable answer.
        """

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        """Add the gauges that only this collector knows. Runs on the tracking thread."""

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        """Drop what it learnt from this source, with no event. Runs on the tracking thread."""

    def close(self) -> None:
        """Give back whatever it holds besides its tools."""


class ReadingCollector(Collector[SlurmSettings], Generic[Reading]):
    """A collector that keeps only its latest reading, in the state space "NAME/CLUSTER", by source."""

    kinds = SLURM_KINDS
    reading_type: ClassVar[type[Any]]

    @abstractmethod
    async def fetch(self) -> Reading: ...

    @classmethod
    @abstractmethod
    def fill_reading(cls, page: Samples, cluster: str, reading: Reading) -> None: ...

    @classmethod
    def readings(cls, tracker: Tracker, cluster: str) -> Table[Reading]:
        return tracker.work.table(f"{cls.name}/{cluster}", cls.reading_type)

    async def collect(self) -> Outcome:
        await self.tools.gate.call(self.keep, await self.fetch())
        return Outcome()

    def keep(self, pipeline: Pipeline, reading: Reading) -> None:
        readings = self.readings(pipeline.tracker, self.origin.cluster)
        if readings.live.get(self.origin.name) != reading:
            readings.put(self.origin.name, reading)

    @classmethod
    def fill(cls, tracker: Tracker, page: Samples) -> None:
        for source, health in tracker.health.table.live.items():
            reading = cls.readings(tracker, health.cluster).live.get(source)
            if reading is not None and health.queries.get(cls.name, True):  # an old reading is not shown
                cls.fill_reading(page, health.cluster, reading)

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        cls.readings(tracker, origin.cluster).delete(origin.name)
