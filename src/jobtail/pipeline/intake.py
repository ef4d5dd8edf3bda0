"""The pipeline's thread. All tracking and writing happens there, so the event loop only waits and serves."""

import threading
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import structlog

from jobtail.model.errors import StoreError
from jobtail.pipeline.core import Pipeline
from jobtail.threads import SerialExecutor

P = ParamSpec("P")
T = TypeVar("T")

_RETRY_SECONDS = 1.0
log = structlog.get_logger()


class Intake:
    def __init__(self, pipeline: Pipeline, thread: SerialExecutor) -> None:
        self.pipeline = pipeline
        self.write_error: str | None = None  # set while a write fails and intake is paused
        self.last_progress = time.monotonic()
        self._thread = thread
        self._stopping = threading.Event()
        pipeline.on_write_failure = self._wait_for_room

    async def run(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        def call() -> T:
            result = function(*args, **kwargs)
            if self.write_error:
                self.write_error = None
                log.info("store_resumed")
            self.last_progress = time.monotonic()
            return result

        return await self._thread.run(call)

    def _wait_for_room(self, error: StoreError) -> None:
        if not self.write_error:
            log.error("store_paused", error=str(error), mend="free some space; intake resumes by itself")
        self.write_error = str(error)
        self.last_progress = time.monotonic()  # a restart would not help
        if self._stopping.wait(_RETRY_SECONDS):
            raise error

    async def close(self) -> None:
        """What is not committed is read again at the next start."""
        self._stopping.set()
        await self._thread.run(self.pipeline.store.close)
        self._thread.shutdown()
