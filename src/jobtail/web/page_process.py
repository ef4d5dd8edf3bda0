"""Child processes that make pages and answer questions.

A page may take seconds and much memory. On a thread it would hold the GIL, and slow scrapes and tracking.
A child starts with the first request, and is stopped after some idle minutes. It also ends when its input
closes, so it never outlives the daemon. A child that uses no CPU while it has a request is replaced.
"""

import asyncio
import struct
import sys
import time
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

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
    body: bytes = b""  # a question's request
    zone: str | None = None  # the $TZ of whoever asks it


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


class PagePool:
    """Each caller has one request served at a time, so that no caller can take every child."""

    def __init__(self, state_dir: Path, size: int) -> None:
        self._processes = [_PageProcess(state_dir) for _ in range(size)]
        self._exchanges: dict[_PageProcess, asyncio.Task[PageResponse]] = {}
        self._free = asyncio.Semaphore(size)
        self._turns: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    async def ask(self, caller: Hashable, request: PageRequest) -> PageResponse:
        """If the client gives up after its request was sent, the child's answer is still read and dropped."""
        turn = self._turns.setdefault(caller, asyncio.Lock())
        await turn.acquire()
        try:
            await self._free.acquire()
        except asyncio.CancelledError:
            turn.release()
            raise
        # Always the first free one, so that the others start only under load.
        process = next(one for one in self._processes if one not in self._exchanges)

        def release(_: object) -> None:
            del self._exchanges[process]
            self._free.release()
            turn.release()

        exchange = self._exchanges[process] = asyncio.create_task(process.ask(request))
        exchange.add_done_callback(release)
        return await asyncio.shield(exchange)

    async def close(self) -> None:
        for exchange in self._exchanges.values():
            exchange.cancel()
        await asyncio.gather(*(process.close() for process in self._processes))


class _PageProcess:
    def __init__(self, state_dir: Path) -> None:
        self._state_dir = state_dir
        self._child: asyncio.subprocess.Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def ask(self, request: PageRequest) -> PageResponse:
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
        """The child's response, or None if it hung and had to be ended."""
        if self._child is None or self._child.returncode is not None:
            self._child = await self._start()
        child = self._child
        reading = asyncio.create_task(_exchange(child, request))
        try:
            used = None
            while used != (used := _cpu_time(child.pid)):
                await asyncio.wait([reading], timeout=_STUCK_SECONDS)
                if reading.done():
                    return reading.result()
        finally:
            reading.cancel()
        log.warning("page_process_replaced", pid=child.pid, cause=f"it did no work for {_STUCK_SECONDS} s")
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
