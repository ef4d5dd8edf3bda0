"""What the scheduler lends a collector. Every way to wait on the outside world here has its timeout."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import ParamSpec, TypeVar
from urllib.parse import urlsplit

from jobtail.config import FileSettings, SlurmSettings, SourceSettings
from jobtail.intake.commands import Commands
from jobtail.intake.files.watcher import Watcher
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.model.errors import SourceError
from jobtail.model.limits import MIB, REPLY_BYTES
from jobtail.threads import SerialExecutor

P = ParamSpec("P")
T = TypeVar("T")

_LEAST_CLOCK_STEP = 5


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
    """`wake(name, is_due)` runs a collector of the same source now; with `is_due`, as if its time had come.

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

    async def patiently(self, what: str, operation: Awaitable[T]) -> T:
        """A call on a hung mount cannot be ended, so report it at each timeout and go on waiting."""
        task = asyncio.ensure_future(operation)
        try:
            while not (await asyncio.wait([task], timeout=self._timeout))[0]:
                await self._report_hang(f"{what} does not answer")
            return task.result()
        finally:
            task.cancel()

    async def download(self, what: str, url: str) -> bytes:
        """Redirects are not followed, as they would lead to an address that nobody configured."""
        import aiohttp

        where, reply = f"{what} at {urlsplit(url).hostname}", bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=self._timeout)) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                if response.status != 200:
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
