"""What a collector is, and the tools that it is given.

A collector is one thing that is asked of a source: Slurm's queue, its nodes, a catalog, a folder of
captures. It says which settings it has, how it fetches, how it applies the reply, which metrics it fills
and what it forgets when it is turned off. It does not say when it runs or how long it may take, and it
does not report its own health: the scheduler does those, in the same way for all.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar
from urllib.parse import urlsplit

from msgspec import Struct

from jobtail.config import FileSettings, SlurmSettings, SourceSettings
from jobtail.intake.commands import Commands
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.model.errors import SourceError
from jobtail.model.limits import MIB, REPLY_BYTES
from jobtail.model.metrics import Samples
from jobtail.model.policy import Origin, StallLimits
from jobtail.threads import SerialExecutor
from jobtail.tracking.tables import Table
from jobtail.tracking.tracker import Tracker

P = ParamSpec("P")
T = TypeVar("T")

_LEAST_CLOCK_STEP = 5
Settings = TypeVar("Settings", bound=SourceSettings)
Reading = TypeVar("Reading")

SLURM_KINDS = ("squeue", "scontrol")


class WallClock:
    """Notices when the wall clock jumps, so that a jump is not taken for time spent waiting."""

    def __init__(self) -> None:
        self.settle()

    def settle(self) -> None:
        self._offset = time.time() - time.monotonic()

    def step(self) -> int:
        """How far it has jumped since `settle`."""
        step = round(time.time() - time.monotonic() - self._offset)
        return step if abs(step) >= _LEAST_CLOCK_STEP else 0


class Tools:
    """A collector's ways to run commands, read files and download. Each has a timeout.

    `wake(name, is_due)` runs a collector of the same source now; with `is_due`, as if its time had come.
    `report_hang(error)` records a failure while the collection goes on waiting.
    """

    def __init__(
        self,
        name: str,
        settings: SourceSettings,
        gate: Gate[Pipeline],
        watcher: Watcher,
        wake: Callable[[str, bool], None],
        report_hang: Callable[[str], Awaitable[None]],
    ) -> None:
        self.gate, self.watcher, self.wake = gate, watcher, wake
        self.thread = SerialExecutor(f"{name} of {settings.origin.name}")  # for calls that can hang
        prefix = () if isinstance(settings, FileSettings) else settings.command_prefix
        environment = {} if isinstance(settings, FileSettings) else dict(settings.environment)
        if isinstance(settings, SlurmSettings):
            environment = {"SLURM_BITSTR_LEN": "0", **environment}
        self.commands = Commands(prefix, environment, settings.timeout, self.thread)
        self.clock = WallClock()
        self.is_due = True  # False in a collection that a wake-up began ahead of its time
        self.follows_gap = True  # the daemon has just started, or the last collection failed
        self._timeout, self._report_hang = settings.timeout, report_hang

    async def file_io(self, what: str, operation: Awaitable[T]) -> T:
        """A call on a hung mount cannot be ended, so report it at each timeout and go on waiting."""
        task = asyncio.ensure_future(operation)
        try:
            while not (await asyncio.wait([task], timeout=self._timeout))[0]:
                await self._report_hang(f"{what} does not answer")
            return task.result()
        finally:
            task.cancel()

    async def download(
        self,
        what: str,
        url: str,
        form: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        other_statuses: Collection[int] = (),
    ) -> bytes:
        """Get a URL, or post `form` to it.

        Redirects are not followed, as nobody configured the address they give.
        """
        import aiohttp

        where, reply = f"{what} at {urlsplit(url).hostname}", bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=self._timeout)) as session,
                session.request(
                    "POST" if form else "GET", url, data=form, headers=headers, allow_redirects=False
                ) as response,
            ):
                if response.status not in (200, *other_statuses):
                    raise SourceError(f"{where} answered with status {response.status}")
                async for chunk in response.content.iter_any():
                    reply += chunk
                    if len(reply) > REPLY_BYTES:
                        raise SourceError(f"{where} sent over {REPLY_BYTES // MIB} MiB")
        except TimeoutError:
            raise SourceError(f"{where} gave no answer in {self._timeout:g} s") from None
        except aiohttp.ClientError as error:
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            raise SourceError(f"cannot read {where}: {cause}") from None
        return bytes(reply)


class UnavailableError(SourceError):
    """The site lacks or forbids this query. The collector is turned off, and tried again once an hour."""


class BusyError(SourceError):
    """Asking again soon would do harm, so the scheduler backs off for much longer than usual."""


class CollectorResult(Struct, frozen=True):
    """What one collection came to. Most give the default."""

    asked: bool = True  # False: there was nothing to ask, so the collector's health is as it was
    has_data: bool = True
    data_time: int | None = None  # when the data was written, if not just now
    has_more: bool = False  # it has left a part of its work to the next collection
    again_in: float | None = None  # in place of the interval, for this one pause
    rest: float = 0  # not even a wake-up runs it again before this many seconds


class Collector(ABC, Generic[Settings]):
    name: ClassVar[str]  # its `query` label
    kinds: ClassVar[tuple[str, ...]]  # of the sources that have it
    is_main: ClassVar[bool] = False  # each kind has one main collector, whose health is the source's
    without_it: ClassVar[str] = ""  # what is lost while it fails, as in "there will be no node metrics"

    def __init__(self, settings: Settings, tools: Tools) -> None:
        self.settings, self.tools = settings, tools
        self.origin: Origin = settings.origin
        self.caution: str | None = None  # what `check` should say even though the collection works
        self.summary: str | None = None  # what `check` should say that it found

    @classmethod
    def interval(cls, settings: Settings, limits: StallLimits) -> float | None:
        """The seconds between collections that the settings ask for, or None if they turn it off."""
        return settings.interval

    @abstractmethod
    async def collect(self) -> CollectorResult:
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
    def fill_reading(cls, page: Samples, cluster: str, reading: Reading) -> None:
        """Add its gauges, if it has any."""

    @classmethod
    def readings(cls, tracker: Tracker, cluster: str) -> Table[Reading]:
        return tracker.work.table(f"{cls.name}/{cluster}", cls.reading_type)

    async def collect(self) -> CollectorResult:
        reading = await self.fetch()
        await self.tools.gate.call(self.keep, reading)
        return CollectorResult(again_in=None if reading else self.interval_while_empty())

    def interval_while_empty(self) -> float | None:
        """The interval to use after a reply that lists nothing, or None for the usual one."""
        return None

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
