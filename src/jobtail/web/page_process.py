"""A child process that makes pages.

A page may take seconds and much memory. On a thread, it would share the interpreter with scrapes and with
tracking, and slow both. So a child makes it, which starts with the first request and ends when nobody has
asked for a while. The child ends when its input does, so it never outlives the daemon. One that has a
request and does no work on it, because it is stopped or hangs, is replaced.
"""

import asyncio
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

import structlog
from msgspec import Struct, msgpack

from jobtail.model.times import MINUTE
from jobtail.model.viewer import Viewer

LENGTH = struct.Struct("!I")  # each message is msgpack, after its length
_IDLE_SECONDS = 5 * MINUTE
_STUCK_SECONDS = 5
_PIPE_BYTES = 2**20

log = structlog.get_logger()


class PageRequest(Struct):
    page: str  # its name in pages/content.py or pages/data.py
    viewer: Viewer
    path: str
    pairs: list[tuple[str, str]]
    subject: str = ""  # the id or name in the path
    csv_file: str | None = None  # a download is written here, so that the daemon need not hold it


class PageResponse(Struct):
    status: int
    body: bytes
    content_type: str = "text/plain"
    fault: str | None = None  # for the daemon's log


def failure(cause: str) -> PageResponse:
    return PageResponse(500, b"the page could not be made; see the daemon's log\n", fault=cause)


def framed(message: PageRequest | PageResponse) -> bytes:
    data = msgpack.encode(message)
    return LENGTH.pack(len(data)) + data


class PageProcess:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._exchange: asyncio.Task[PageResponse] | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._stuck_until = 0.0

    @property
    def is_stuck(self) -> bool:
        """A child hung within the last minute, and none has answered since."""
        return time.monotonic() < self._stuck_until

    async def ask(self, request: PageRequest) -> PageResponse:
        """A client that gives up leaves the line. If its turn has come, the child's answer is still read."""
        await self._turn.acquire()
        self._exchange = asyncio.create_task(self._ask(request))
        self._exchange.add_done_callback(lambda _: self._turn.release())
        return await asyncio.shield(self._exchange)

    async def _ask(self, request: PageRequest) -> PageResponse:
        if self._idle_timer:
            self._idle_timer.cancel()
        try:
            response = await self._try(request) or await self._try(request) or failure("its process hangs")
        except (OSError, asyncio.IncompleteReadError) as error:
            self._stop()
            return failure(str(error) if isinstance(error, OSError) else "its process ended")
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._stop)
        return response

    async def _try(self, request: PageRequest) -> PageResponse | None:
        """None if the child had to be ended."""
        if self._child is None or self._child.returncode is not None:
            self._child = await self._start()
        child = self._child
        reading = asyncio.create_task(_exchange(child, request))
        try:
            used = None
            while used != (used := _cpu_time(child.pid)):
                await asyncio.wait([reading], timeout=_STUCK_SECONDS)
                if reading.done():
                    self._stuck_until = 0
                    return reading.result()
        finally:
            reading.cancel()
        log.warning("page_process_replaced", pid=child.pid, cause=f"it did no work for {_STUCK_SECONDS} s")
        self._stuck_until = time.monotonic() + MINUTE
        self._stop()
        return None

    async def _start(self) -> asyncio.subprocess.Process:
        # Both options keep it from importing whatever is in the working folder.
        isolation = "-I" if sys.flags.isolated else "-P"
        return await asyncio.create_subprocess_exec(
            *(sys.executable, isolation, "-m", "jobtail.web.pages.process", self._state_dir),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_PIPE_BYTES,
            start_new_session=True,  # a terminal's signals are for the daemon
        )

    def _stop(self) -> None:
        """It only reads, so it may be ended at any point."""
        if self._child:
            with suppress(ProcessLookupError):
                self._child.kill()
        self._child = None

    async def close(self) -> None:
        if self._exchange:
            self._exchange.cancel()
        if self._idle_timer:
            self._idle_timer.cancel()
        if child := self._child:
            self._stop()
            await child.wait()


async def _exchange(child: asyncio.subprocess.Process, request: PageRequest) -> PageResponse:
    assert child.stdin and child.stdout
    child.stdin.write(framed(request))
    (length,) = LENGTH.unpack(await child.stdout.readexactly(LENGTH.size))
    return msgpack.decode(await child.stdout.readexactly(length), type=PageResponse)


def _cpu_time(pid: int) -> int:
    return time.clock_gettime_ns((~pid << 3) | 2)  # Linux's id for a process's CPU clock
