"""The loop that every source runs: poll, report, wait, and back off after a failure."""

import asyncio
import time

import structlog

from jobtail.model.errors import SourceError, StoreError
from jobtail.model.policy import Origin
from jobtail.pipeline.intake import Intake
from jobtail.threads import SerialExecutor

_LONGEST_BACKOFF = 120  # well under Slurm's default MinJobAge
_LEAST_CLOCK_STEP = 5
log = structlog.get_logger()


class Source:
    report_every: float = 0  # while polls succeed and bring nothing

    def __init__(self, origin: Origin, interval: float, intake: Intake) -> None:
        self.origin, self.interval, self.intake = origin, interval, intake
        self.thread = SerialExecutor(f"source {origin.name}")
        self.turns = 0
        self.failures = 0
        self.error: str | None = None
        self.is_first = True  # no poll has been taken in since the daemon started
        self._clock_offset = time.time() - time.monotonic()
        self._reported_at = float("-inf")

    async def poll(self) -> bool:
        """Look once, and say whether there was data. Raises SourceError if there was no answer."""
        raise NotImplementedError

    def clock_step(self) -> int:
        """How far the wall clock has jumped since the last poll that was taken in."""
        step = round(time.time() - time.monotonic() - self._clock_offset)
        return step if abs(step) >= _LEAST_CLOCK_STEP else 0

    def taken_in(self) -> None:
        self.is_first = False
        self._clock_offset = time.time() - time.monotonic()

    def pause_after(self, duration: float) -> float:
        if self.failures:
            longest = max(self.interval, min(8 * self.interval, _LONGEST_BACKOFF))
            return float(min(self.interval * 2 ** min(self.failures - 1, 8), longest))
        # A slow scheduler is never asked again at once.
        return max(self.interval - duration, self.interval / 2)

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def turn(self) -> float:
        """One poll and its report. Gives how long it took."""
        started = time.monotonic()
        try:
            has_data = await self.poll()
        except StoreError:
            raise
        except SourceError as error:
            await self.report_failure(str(error), time.monotonic() - started)
        except Exception as error:  # a fault of jobtail's own must not take the other sources with it
            if self.error != repr(error):
                log.exception("source_crashed", source=self.origin.name)
            await self.report_failure(repr(error), time.monotonic() - started)
        else:
            if self.failures:
                log.info("source_recovered", source=self.origin.name)
            if has_data or self.failures or started - self._reported_at >= self.report_every:
                self._reported_at = started
                await self.intake.run(
                    self.intake.pipeline.succeeded, self.origin, time.monotonic() - started, has_data
                )
            self.failures, self.error = 0, None
        self.turns += 1
        return time.monotonic() - started

    async def report_failure(self, error: str, duration: float) -> None:
        if error != self.error:
            log.warning("source_failed", source=self.origin.name, error=error)
        self.failures, self.error = self.failures + 1, error
        await self.intake.run(self.intake.pipeline.failed, self.origin, duration, error)

    async def run(self) -> None:
        def note_interval() -> None:
            self.intake.pipeline.tracker.health.edit(self.origin).interval = self.interval

        try:
            await self.intake.run(note_interval)
            while True:
                await self.wait(self.pause_after(await self.turn()))
        finally:
            self.close()

    def close(self) -> None:
        self.thread.shutdown()
