"""Tails files, folders and globs: appended to, rewritten, rotated, or one new file per snapshot."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

import aiofiles
import structlog

from jobtail.config import FileSettings
from jobtail.formats.capture.binary import HEAD_BYTES, why_not_text
from jobtail.model.errors import SourceError
from jobtail.model.limits import CHUNK_BYTES
from jobtail.model.text import printable
from jobtail.pipeline.intake import Intake
from jobtail.pipeline.tail import SAMPLE_BYTES, Cursor, Stat, Tail
from jobtail.sources import scanning
from jobtail.sources.base import Source
from jobtail.sources.machine import capture_zones
from jobtail.sources.watcher import Watcher

P = ParamSpec("P")
T = TypeVar("T")

SETTLE_SECONDS = 0.2  # unchanged for this long, a file's writer has finished its dump
QUIET_SECONDS = 2.0  # and for this long, a last record that may lack its final lines is read as it is
_ABANDONED_SECONDS = 60
_SCAN_SHARE = 0.003  # of a core, however many files there are
_CHEAP_SCAN = 0.002
_LONGEST_PAUSE = 30
log = structlog.get_logger()


class FileSource(Source):
    report_every = 15

    def __init__(self, settings: FileSettings, intake: Intake, watcher: Watcher) -> None:
        super().__init__(settings.origin, settings.interval, intake)
        self._settings, self._watcher = settings, watcher
        self.path = settings.path
        self._loaded: Tail | None = None
        self._wake = asyncio.Event()
        self._read_at: dict[str, float] = {}  # files that changed lately, and are still to be looked at again
        self._scan_cost = 0.0
        self._file_count: int | None = None
        self.skipped: dict[str, Stat | None] = {}
        self.monotonic: Callable[[], float] = time.monotonic

    @property
    def _tail(self) -> Tail:
        assert self._loaded is not None
        return self._loaded

    def pause_after(self, duration: float) -> float:
        if self._read_at:
            return min(self.interval, SETTLE_SECONDS) + 10 * self._scan_cost
        return max(super().pause_after(0), min(self._scan_cost / _SCAN_SHARE, _LONGEST_PAUSE))

    async def wait(self, seconds: float) -> None:
        if self._scan_cost > _CHEAP_SCAN:  # a busy folder must not keep a long scan going
            await asyncio.sleep(min(seconds, 10 * self._scan_cost))
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()
        self._wake.clear()

    def close(self) -> None:
        self._watcher.watch(self._wake.set, frozenset())
        super().close()

    async def _patiently(self, operation: Awaitable[T]) -> T:
        """A call on a hung mount cannot be ended, so report it and go on waiting."""
        task, timeout = asyncio.ensure_future(operation), self._settings.timeout
        try:
            while not (await asyncio.wait([task], timeout=timeout))[0]:
                await self.report_failure(f"{printable(self.path)} does not answer", timeout)
            return task.result()
        finally:
            task.cancel()

    async def _blocking(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        # Not thread.run: waiting on a coroutine would make a task at every idle poll.
        return await self._patiently(asyncio.wrap_future(self.thread.submit(function, *args, **kwargs)))

    def _scan(self, followed: list[str]) -> scanning.Scan:
        started = time.thread_time()
        found = scanning.scan(self.path, followed)
        self._scan_cost = time.thread_time() - started
        return found

    async def poll(self) -> bool:
        if self._loaded is None:
            zones = capture_zones(self._settings.timezone)
            self._loaded = await self.intake.run(Tail, self.intake.pipeline, self.origin, zones)
            self._read_at = dict.fromkeys(
                (p for p, c in self._tail.cursors.items() if not c.concluded), self.monotonic()
            )
        cursors = self._tail.cursors
        found = await self._blocking(self._scan, list(cursors))
        self._watcher.watch(self._wake.set, found.folders)
        await self._take_stock(found)
        changed = {
            path: stat
            for path, stat in found.files.items()
            if path in self._read_at
            or (stat != self.skipped.get(path) and not _is_read(cursors.get(path), stat))
        }
        has_data = await self._relocate(found, changed)
        for path in scanning.in_order(changed):
            try:
                has_data |= await self._read(path, changed[path])
            except (OSError, SourceError) as error:
                await self.intake.run(self._tail.drop_feed, path)
                self._read_at.pop(path, None)
                if isinstance(error, SourceError):
                    found.faults[path] = f"{printable(path)}: {error}"
                elif not isinstance(error, FileNotFoundError):
                    found.faults[path] = scanning.fault(path, error)
        if found.faults:
            raise SourceError(min(found.faults.values()))
        if changed and not has_data:
            await self.intake.run(self.intake.pipeline.commit)
        return has_data

    async def _take_stock(self, found: scanning.Scan) -> None:
        self.skipped = {p: stat for p, stat in self.skipped.items() if p in found.files or p in found.special}
        for path in found.special - self.skipped.keys():
            self._skip(path, None, "it is not a regular file")
        if self._file_count != len(found.files):
            if not found.files:
                log.info("waiting_for_files", source=self.origin.name, path=printable(self.path))
            self._file_count, health = len(found.files), self.intake.pipeline.tracker.health
            await self.intake.run(lambda: setattr(health.edit(self.origin), "files", len(found.files)))

    def _skip(self, path: str, stat: Stat | None, why: str) -> None:
        if path not in self.skipped:
            log.warning("file_skipped", source=self.origin.name, path=printable(path), reason=why)
        self.skipped[path] = stat

    async def _relocate(self, found: scanning.Scan, changed: dict[str, Stat]) -> bool:
        """Deal with the paths that no longer hold what was read from them."""
        cursors = self._tail.cursors
        lost = {
            path: cursor
            for path, cursor in cursors.items()
            if path not in found.files and path not in found.faults
        }
        heads: dict[str, bytes] = {}
        for path in [path for path in changed if path in cursors]:
            try:
                if await self._blocking(_is_replaced, path, changed[path], cursors[path]):
                    lost[path] = cursors[path]
                    heads[path] = (await self._blocking(scanning.samples, path, HEAD_BYTES))[0]
            except OSError as error:
                found.faults[path] = scanning.fault(path, error)
                del changed[path]
                lost.pop(path, None)
        if not lost:
            return False
        matched = {p: stat for p, stat in found.files.items() if not (p in cursors and cursors[p].rotated)}
        heirs = await self._blocking(scanning.find_heirs, lost, matched, cursors.keys() - lost.keys())
        moves = {
            path: (heirs[path][0][0], heirs[path][0][0] in matched) if path in heirs else None
            for path in lost
        }

        def relocate() -> None:
            self._tail.relocate(moves, heads)
            for (heir, _), *later in heirs.values():
                for path, stat in later if heir in cursors else ():
                    self._tail.adopt(path, stat, heir)

        await self.intake.run(relocate)
        for path in lost:
            self._read_at.pop(path, None)
            if lost[path].rotated:
                changed.pop(path, None)
        changed.update(item for chain in heirs.values() for item in chain if item[0] in cursors)
        return True

    async def _read(self, path: str, stat: Stat) -> bool:
        """Read what is new in a file; or if nothing is, take its silence as the end of what it holds."""
        tail = self._tail
        cursor = tail.cursors.get(path)
        if cursor and cursor.read_to == stat.size:
            return await self._look_again(path, stat, cursor)
        if not (cursor and cursor.read_to):
            head = (await self._blocking(scanning.samples, path, HEAD_BYTES))[0] if stat.size else b""
            if not head or (why := why_not_text(head)):
                if head:
                    self._skip(path, stat, str(why))
                self.skipped[path] = stat
                return False
            self.skipped.pop(path, None)
            await self._conclude_predecessors(path, head)
        await self._catch_up(path, stat)
        await self.intake.run(tail.pause, path, False)
        self._read_at[path] = self.monotonic()
        return True

    async def _look_again(self, path: str, stat: Stat, cursor: Cursor) -> bool:
        tail = self._tail
        silence = self.monotonic() - self._read_at.get(path, float("-inf"))
        if silence >= SETTLE_SECONDS and not (cursor.settled and cursor.stat == stat):
            await self.intake.run(tail.settle, path, stat)
        if silence >= QUIET_SECONDS or cursor.concluded:
            self._read_at.pop(path, None)
            if not cursor.concluded:
                await self._catch_up(path, stat)
                await self.intake.run(tail.pause, path, True)
        return False

    async def _conclude_predecessors(self, path: str, head: bytes) -> None:
        for earlier in self._tail.predecessors(path):
            if not self._tail.cursors[earlier].read_to:
                continue  # its turn is still to come
            is_old = False
            with suppress(OSError, SourceError):
                stat = Stat.of(await self._blocking(os.stat, earlier))
                if await self._blocking(scanning.holds, earlier, stat.size, self._tail.cursors[earlier]):
                    await self._catch_up(earlier, stat)
                is_old = time.time() - stat.mtime_ns / 1e9 > _ABANDONED_SECONDS
            await self.intake.run(self._tail.conclude, earlier, head, is_old)
            self._read_at.pop(earlier, None)

    async def _catch_up(self, path: str, stat: Stat) -> None:
        tail = self._tail
        read_to = position = tail.cursors[path].read_to if path in tail.cursors else 0
        if not tail.is_open(path):
            sample = await self._blocking(scanning.samples, path, read_to) if read_to else (b"", b"")
            position = await self.intake.run(tail.begin, path, stat, *sample)
        if position >= stat.size:
            return
        opening = aiofiles.open(
            path, "rb", buffering=0, opener=scanning.open_without_blocking, executor=self.thread
        )
        file = await self._patiently(opening)
        try:
            await self._patiently(file.seek(position))
            while position < stat.size:
                end = read_to if position < read_to else stat.size
                if not (chunk := await self._patiently(file.read(min(CHUNK_BYTES, end - position)))):
                    break
                if position < read_to:
                    await self.intake.run(tail.reread, path, chunk)
                else:
                    await self.intake.run(tail.feed, path, chunk, stat)
                position += len(chunk)
        except Exception:
            await self.intake.run(tail.drop_feed, path)  # it may have taken part of a chunk
            await self._patiently(file.close())
            raise
        await self._patiently(file.close())


def _is_read(cursor: Cursor | None, stat: Stat) -> bool:
    return cursor is not None and cursor.stat == stat and cursor.read_to == stat.size


def _is_replaced(path: str, stat: Stat, cursor: Cursor) -> bool:
    if not scanning.holds(path, stat.size, cursor):
        return True
    if stat.size != cursor.read_to or stat == cursor.stat or stat.size <= 2 * SAMPLE_BYTES:
        return False
    # Written to but no longer, and the samples do not cover it all. An append in progress looks the same.
    time.sleep(0.05)
    return os.stat(path).st_size == stat.size
