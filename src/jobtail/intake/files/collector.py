"""Tails files, folders and globs: appended to, rewritten, rotated, or one new file per snapshot.

FileCollector finds what has changed and reads it, on the event loop. Tail is its half on the tracking thread.
"""

import asyncio
import os
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import Concatenate, ParamSpec, TypeVar

import structlog
from aiofiles.threadpool.binary import AsyncBufferedReader
from msgspec import Struct, structs

from jobtail.config import FileSettings
from jobtail.formats.capture import Bookmark
from jobtail.formats.capture.guessing import SNIFFED_BYTES, why_not_text
from jobtail.formats.capture.snapshot import Context
from jobtail.formats.zones import Zone
from jobtail.intake.base import Collector, CollectorResult, Tools
from jobtail.intake.files import compressed, scanning
from jobtail.intake.files.capture import CaptureFeed, family_of
from jobtail.intake.files.scanning import SAMPLE_BYTES, Cursor, Stat, checksum
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.processes import check_writers
from jobtail.machine import capture_zones
from jobtail.model.errors import SourceError
from jobtail.model.limits import CHUNK_BYTES
from jobtail.model.policy import Origin
from jobtail.model.text import printable
from jobtail.tracking.managers.presence import ProcessCheck
from jobtail.tracking.snapshot import file_lister
from jobtail.tracking.tracker import Tracker

_OPEN_FEEDS = 32
_MID_DUMP = re.compile(rb"[\0\s]*[A-Z][\w:/]*=")
P = ParamSpec("P")
T = TypeVar("T")

SETTLE_SECONDS = 0.2  # a file that is unchanged for this long holds a whole dump
QUIET_SECONDS = 2.0  # after this long, its last record is read even if it may lack lines
_ABANDONED_SECONDS = 60
_GRACE_SECONDS = 5  # a rotation leaves no file for a moment, and a first dump takes a while to begin
_SCAN_SHARE = 0.003  # of a core, however many files there are
_CHEAP_SCAN = 0.002
_LONGEST_PAUSE = 30
log = structlog.get_logger()


class _Open(Struct):
    feed: CaptureFeed
    head: bytes
    tail: bytes


class Tail:
    """A source's cursor in each of its files. A cursor is committed with the events that it gave."""

    def __init__(self, pipeline: Pipeline, origin: Origin, zones: tuple[Zone | None, Zone]) -> None:
        self._pipeline, self._origin, self._zones = pipeline, origin, zones
        self._table = pipeline.tracker.work.table(f"file/{origin.name}", Cursor)
        self._open: dict[str, _Open] = {}
        self._split_dumps: dict[str, Context] = {}
        self._unconcluded: defaultdict[str, set[str]] = defaultdict(set)
        self._moved: dict[str, Cursor | None] = {}
        self.cursors: dict[str, Cursor] = {}
        for cursor in self._table.live.values():
            self._note(os.fsdecode(cursor.path), cursor)

    @property
    def has_had_data(self) -> bool:
        return self._pipeline.tracker.health.of(self._origin).last_data is not None

    def moved_cursors(self) -> dict[str, Cursor | None]:
        """The cursors that have changed or gone since the last call, to update the collector's copy."""
        moved, self._moved = self._moved, {}
        return moved

    def abandon(self, paths: list[str]) -> None:
        """Stop following files that the source's path no longer names. Their jobs go with no event."""
        series = {self.cursors[path].series for path in paths}
        for path in paths:
            self._save(path, None)
        cluster = self._pipeline.tracker.cluster(self._origin.cluster)
        if not self.cursors:
            cluster.forget(self._origin.name)
        for name in series - {cursor.series for cursor in self.cursors.values()}:
            cluster.jobs.departures.forget(file_lister(self._origin.name, name))
        self._pipeline.commit()

    def _note(self, path: str, cursor: Cursor | None) -> None:
        self._moved[path] = cursor
        if old := self.cursors.pop(path, None):
            self._unconcluded[old.series].discard(path)
            if not self._unconcluded[old.series]:
                del self._unconcluded[old.series]
        if cursor:
            self.cursors[path] = cursor
            if not cursor.concluded:
                self._unconcluded[cursor.series].add(path)

    def _save(self, path: str, cursor: Cursor | None) -> None:
        self._note(path, cursor)
        key = ascii(path)
        if cursor:
            self._table.put(key, cursor)
        else:
            self._table.delete(key)

    def is_open(self, path: str) -> bool:
        return path in self._open

    def predecessors(self, path: str) -> list[str]:
        """The files that a new one at this path takes over from."""
        series = (family_of(printable(path)), printable(path))
        return sorted(other for name in series for other in self._unconcluded.get(name, ()) if other != path)

    def begin(self, path: str, stat: Stat, head: bytes = b"", tail: bytes = b"") -> int:
        """Get ready to read a file. Gives the offset to read from, which may be before `read_to`."""
        shown = printable(path)
        cursor = self.cursors.get(path)
        if cursor is None:
            carried = self._split_dumps.pop(family_of(shown), None)
            cursor = Cursor(
                os.fsencode(path),
                family_of(shown),
                stat,
                recognised=False,
                bookmark=Bookmark(0, 0, carried) if carried else None,
            )
        elif cursor.concluded and not cursor.rotated:
            # It still grows although a later file has begun, so the two are separate series.
            cursor = structs.replace(cursor, series=shown, concluded=False)
        self._save(path, cursor)
        while len(self._open) >= _OPEN_FEEDS:
            del self._open[next(iter(self._open))]
        feed = CaptureFeed(self._pipeline, self._origin, shown, cursor.series, self._zones, cursor.bookmark)
        feed.written_at = stat.mtime_ns // 10**9
        self._open[path] = _Open(feed, head, tail)
        return cursor.bookmark.offset if cursor.bookmark else 0

    def reread(self, path: str, chunk: bytes) -> None:
        self._open[path].feed.feed(chunk, again=True)

    def feed(self, path: str, chunk: bytes, stat: Stat) -> None:
        opened = self._open[path] = self._open.pop(path)
        opened.feed.written_at = stat.mtime_ns // 10**9
        opened.feed.feed(chunk)
        if len(opened.head) < SAMPLE_BYTES:
            opened.head = (opened.head + chunk)[:SAMPLE_BYTES]
        opened.tail = (opened.tail + chunk[-SAMPLE_BYTES:])[-SAMPLE_BYTES:]
        read_to = self.cursors[path].read_to + len(chunk)
        self._update(
            path, read_to=read_to, checksum=checksum(opened.head, opened.tail), stat=stat, settled=False
        )
        self._pipeline.checkpoint()

    def _update(self, path: str, **changes: object) -> None:
        if opened := self._open.get(path):
            changes |= {"bookmark": opened.feed.reader.bookmark, "series": opened.feed.series}
            if opened.feed.records or opened.feed.reader.recognised:
                changes["recognised"] = True
        self._save(path, structs.replace(self.cursors[path], **changes))

    def pause(self, path: str, quiet: bool) -> None:
        self._open[path].feed.pause(quiet)
        self._update(path)

    def settle(self, path: str, stat: Stat) -> None:
        self._update(path, stat=stat, settled=True)

    def drop_feed(self, path: str) -> None:
        self._open.pop(path, None)

    def conclude(self, path: str, successor_head: bytes, is_old: bool) -> None:
        """The next file has begun, so this one's last snapshot is complete."""
        cursor, opened = self.cursors[path], self._open.pop(path, None)
        if opened and (cursor.rotated or is_old or opened.feed.reader.is_between_records):
            self._finish(opened.feed, True, successor_head if cursor.rotated else b"")
        # Its bookmark stays before that snapshot, in case it grows after all.
        self._save(path, None if cursor.rotated else structs.replace(cursor, concluded=True))

    def _finish(self, feed: CaptureFeed, is_whole: bool, successor_head: bytes) -> None:
        """Copy-and-truncate can fall in mid-dump, and then neither half is the whole queue."""
        context = feed.reader.context
        is_split = not feed.reader.is_between_records or bool(
            context.dated and _MID_DUMP.match(successor_head)
        )
        feed.finish(is_whole and not is_split)
        if is_split and successor_head:
            self._split_dumps[family_of(feed.path)] = structs.replace(context, broken=True, suspect=False)

    def relocate(self, moves: dict[str, tuple[str, bool] | None], new_heads: dict[str, bytes]) -> None:
        """Moves the cursors of paths that no longer hold what was read from them.

        Each move gives the data's new path, and whether the source's path matches it. It is None if the data
        is gone.
        """
        old_entries = [(path, self.cursors[path], self._open.pop(path, None)) for path in moves]
        for path in moves:
            self._save(path, None)
        for path, cursor, opened in old_entries:
            if (move := moves[path]) is not None:
                new_path, is_matched = move
                if is_matched or not cursor.concluded:
                    self._save(
                        new_path, structs.replace(cursor, path=os.fsencode(new_path), rotated=not is_matched)
                    )
                if opened:
                    self._open[new_path] = opened
            elif opened and opened.feed.reader.is_between_records:
                # A last record that was cut short is dropped, as the rest of it is lost.
                self._finish(opened.feed, cursor.settled, new_heads.get(path, b""))

    def adopt(self, path: str, stat: Stat, like: str) -> None:
        """Take in a file that was written and rotated away, both while the daemon was down."""
        self._save(path, Cursor(os.fsencode(path), self.cursors[like].series, stat, rotated=True))


class FileCollector(Collector[FileSettings]):
    name = "files"
    kinds = ("file",)
    is_main = True

    def __init__(self, settings: FileSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._shown = printable(settings.path)
        self._tail_gate: Gate[Tail] | None = None
        self._cursors: dict[str, Cursor] = {}  # a copy of the Tail's, brought up to date by each call
        self._read_at: dict[str, float] = {}  # files that changed lately, and are still to be looked at again
        self._skipped: dict[str, Stat | None] = {}
        self._scan_cost = 0.0
        self._file_count: int | None = None
        self._has_had_data = False
        self._writer_pids: list[int] | None = None  # of the managers whose logs have not ended
        self._unreadable_since: float | None = None

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).forget(origin.name)

    @property
    def has_recognised(self) -> bool:
        return any(cursor.recognised for cursor in self._cursors.values())

    def close(self) -> None:
        self.tools.watcher.watch(self._wake, frozenset())

    def _wake(self) -> None:
        self.tools.wake(self.name, True)

    async def _tail(
        self, method: Callable[Concatenate[Tail, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        if self._tail_gate is None:
            zones = capture_zones(self.settings.timezone)
            self._tail_gate = await self.tools.gate.create(Tail, self.origin, zones)
        result, moved = await self._tail_gate.call(
            lambda tail: (method(tail, *args, **kwargs), tail.moved_cursors())
        )
        for path, cursor in moved.items():
            if cursor:
                self._cursors[path] = cursor
            else:
                self._cursors.pop(path, None)
        return result

    async def _file_io(self, operation: Awaitable[T]) -> T:
        return await self.tools.file_io(self._shown, operation)

    async def _blocking(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        # A future, since waiting on a coroutine would make a task at every idle poll.
        return await self._file_io(asyncio.wrap_future(self.tools.thread.submit(function, *args, **kwargs)))

    async def _scan(self) -> scanning.Scan:
        found, self._scan_cost = await self._blocking(_timed_scan, self.settings.path, list(self._cursors))
        return found

    async def _resume(self) -> None:
        """Resume from the stored cursors. Drop those of files that the source's path no longer matches."""
        self._has_had_data = await self._tail(lambda tail: tail.has_had_data)
        found = await self._scan() if self._cursors else scanning.Scan()
        if not found.faults and any(not self._cursors[path].rotated for path in found.unmatched):
            await self._tail(Tail.abandon, sorted(found.unmatched))
            self._has_had_data = bool(self._cursors)
        unconcluded = (path for path, cursor in self._cursors.items() if not cursor.concluded)
        self._read_at = dict.fromkeys(unconcluded, monotonic())

    async def collect(self) -> CollectorResult:
        if self._tail_gate is None:
            await self._resume()
        writers = await self._check_writers()
        found = await self._scan()
        self.tools.watcher.watch(self._wake, found.folders)
        await self._note_files(found)
        has_data = await self._read_changes(found)
        if writers or has_data or self._writer_pids is None:
            self._writer_pids = await self.tools.gate.call(_take_writers, self.origin, writers)
        self._check_readable(found)
        cost = self._scan_cost
        pause = max(self.settings.interval, min(cost / _SCAN_SHARE, _LONGEST_PAUSE))
        if self._read_at:
            pause = min(self.settings.interval, SETTLE_SECONDS) + 10 * cost
        mtimes = (cursor.stat.mtime_ns // 10**9 for cursor in self._cursors.values())
        data_time = max(mtimes, default=None) if has_data else None
        rest = min(pause, 10 * cost) if cost > _CHEAP_SCAN else 0  # or a busy folder would be scanned nonstop
        return CollectorResult(
            has_data=has_data, data_time=data_time, has_more=bool(self._read_at), again_in=pause, rest=rest
        )

    async def _check_writers(self) -> ProcessCheck | None:
        if not self._writer_pids:
            return None
        inodes = {cursor.stat.inode for cursor in self._cursors.values()}
        return await self._blocking(check_writers, self._writer_pids, inodes)

    def _check_readable(self, found: scanning.Scan) -> None:
        """A source whose files are gone, or hold nothing that can be read, is not up."""
        if self.has_recognised:
            self._has_had_data, why = True, None
        elif found.special or any(stat.size for stat in found.files.values()):
            why = f"nothing in {self._shown} can be read; `jobtail parse FILE` says why"
        elif self._has_had_data and not found.files:
            why = f"no file matches {self._shown} any more"
        else:
            why = None
        if why is None:
            self._unreadable_since = None
        elif self._unreadable_since is None:
            self._unreadable_since = monotonic()
        elif monotonic() - self._unreadable_since >= _GRACE_SECONDS:
            raise SourceError(why)

    async def _read_changes(self, found: scanning.Scan) -> bool:
        cursors = self._cursors
        changed = {
            path: stat
            for path, stat in found.files.items()
            if path in self._read_at
            or (stat != self._skipped.get(path) and not _is_read(cursors.get(path), stat))
        }
        has_data = await self._relocate(found, changed)
        for path in scanning.in_order(changed):
            try:
                has_data |= await self._read(path, changed[path])
            except (OSError, SourceError) as error:
                await self._tail(Tail.drop_feed, path)
                self._read_at.pop(path, None)
                if isinstance(error, SourceError):
                    found.faults[path] = f"{printable(path)}: {error}"
                elif not isinstance(error, FileNotFoundError):
                    found.faults[path] = scanning.fault(path, error)
        if found.faults:
            raise SourceError(min(found.faults.values()))
        if changed and not has_data:
            await self.tools.gate.call(Pipeline.commit)
        return has_data

    async def _note_files(self, found: scanning.Scan) -> None:
        self._skipped = {
            p: stat for p, stat in self._skipped.items() if p in found.files or p in found.special
        }
        for path in found.special - self._skipped.keys():
            self._skip(path, None, "it is not a regular file")
        if self._file_count != len(found.files):
            if not found.files:
                log.info("waiting_for_files", source=self.origin.name, path=printable(self.settings.path))
            self._file_count = len(found.files)
            await self.tools.gate.call(_note_file_count, self.origin, self._file_count)

    def _skip(self, path: str, stat: Stat | None, why: str) -> None:
        if path not in self._skipped:
            log.warning("file_skipped", source=self.origin.name, path=printable(path), reason=why)
        self._skipped[path] = stat

    async def _relocate(self, found: scanning.Scan, changed: dict[str, Stat]) -> bool:
        """Deal with the paths that no longer hold what was read from them."""
        cursors = self._cursors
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
                    heads[path] = (await self._blocking(scanning.samples, path, SNIFFED_BYTES))[0]
            except OSError as error:
                found.faults[path] = scanning.fault(path, error)
                del changed[path]
                lost.pop(path, None)
        if not lost:
            return False
        matched = {p: stat for p, stat in found.files.items() if not (p in cursors and cursors[p].rotated)}
        rotations = await self._blocking(scanning.find_rotations, lost, matched, cursors.keys() - lost.keys())
        for path in lost.keys() - rotations.keys() if len(lost) < scanning.MOST_ROTATED else ():
            await self._read_compressed_rotations(path)
        moves = {
            path: (rotations[path][0][0], rotations[path][0][0] in matched) if path in rotations else None
            for path in lost
        }
        await self._tail(Tail.relocate, moves, heads)
        for (new_path, _), *later in rotations.values():
            for path, stat in later if new_path in cursors else ():
                await self._tail(Tail.adopt, path, stat, new_path)
        for path in lost:
            self._read_at.pop(path, None)
            if lost[path].rotated:
                changed.pop(path, None)
        changed.update(item for chain in rotations.values() for item in chain if item[0] in cursors)
        return True

    async def _read_compressed_rotations(self, path: str) -> None:
        """Nothing is added to such files, so they are read at once, as if each were still at the path."""
        copies = await self._blocking(scanning.find_compressed_rotations, path, self._cursors[path])
        for place, (copy, stat) in enumerate(copies):
            if place:
                await self._tail(Tail.relocate, {path: None}, {})
            try:
                await self._catch_up(path, stat, copy)
            except compressed.DAMAGED as error:
                self._skip(copy, stat, f"its end cannot be read: {error}")

    async def _read(self, path: str, stat: Stat) -> bool:
        """Read what is new in a file. If nothing is, its last dump may now count as complete."""
        cursor = self._cursors.get(path)
        if cursor and cursor.read_to == stat.size:
            return await self._check_quiet_file(path, stat, cursor)
        if not (cursor and cursor.read_to):
            head = (await self._blocking(scanning.samples, path, SNIFFED_BYTES))[0] if stat.size else b""
            if not head or (why := why_not_text(head)):
                if head:
                    self._skip(path, stat, str(why))
                self._skipped[path] = stat
                return False
            self._skipped.pop(path, None)
            await self._conclude_predecessors(path, head)
        await self._catch_up(path, stat)
        await self._tail(Tail.pause, path, False)
        self._read_at[path] = monotonic()
        return True

    async def _check_quiet_file(self, path: str, stat: Stat, cursor: Cursor) -> bool:
        silence = monotonic() - self._read_at.get(path, float("-inf"))
        if silence >= SETTLE_SECONDS and not (cursor.settled and cursor.stat == stat):
            await self._tail(Tail.settle, path, stat)
        if silence >= QUIET_SECONDS or cursor.concluded:
            self._read_at.pop(path, None)
            if not cursor.concluded:
                await self._catch_up(path, stat)
                await self._tail(Tail.pause, path, True)
        return False

    async def _conclude_predecessors(self, path: str, head: bytes) -> None:
        for earlier in await self._tail(Tail.predecessors, path):
            if not self._cursors[earlier].read_to:
                continue  # it is still to be read
            is_old = False
            with suppress(OSError, SourceError):
                stat = Stat.of(await self._blocking(os.stat, earlier))
                if await self._blocking(scanning.holds, earlier, stat.size, self._cursors[earlier]):
                    await self._catch_up(earlier, stat)
                is_old = time.time() - stat.mtime_ns / 1e9 > _ABANDONED_SECONDS
            await self._tail(Tail.conclude, earlier, head, is_old)
            self._read_at.pop(earlier, None)

    async def _catch_up(self, path: str, stat: Stat, copy: str | None = None) -> None:
        """`copy` is a rotation of the path, which may be compressed, to read in its place."""
        source, unpack = copy or path, copy is not None
        read_to = position = self._cursors[path].read_to if path in self._cursors else 0
        if not await self._tail(Tail.is_open, path):
            sample = (
                await self._blocking(scanning.samples, source, read_to, unpack) if read_to else (b"", b"")
            )
            position = await self._tail(Tail.begin, path, stat, *sample)
        if position >= stat.size:
            return
        opened = await self._blocking(scanning.open_bytes, source, unpack)
        file = AsyncBufferedReader(opened, loop=asyncio.get_running_loop(), executor=self.tools.thread)
        try:
            await self._file_io(file.seek(position))
            while position < stat.size:
                end = read_to if position < read_to else stat.size
                if not (chunk := await self._file_io(file.read(min(CHUNK_BYTES, end - position)))):
                    break
                if position < read_to:
                    await self._tail(Tail.reread, path, chunk)
                else:
                    await self._tail(Tail.feed, path, chunk, stat)
                position += len(chunk)
        except Exception:
            await self._tail(Tail.drop_feed, path)  # it may have taken part of a chunk
            await self._file_io(file.close())
            raise
        await self._file_io(file.close())


def _is_read(cursor: Cursor | None, stat: Stat) -> bool:
    return cursor is not None and cursor.stat == stat and cursor.read_to == stat.size


def _is_replaced(path: str, stat: Stat, cursor: Cursor) -> bool:
    if not scanning.holds(path, stat.size, cursor):
        return True
    if stat.size != cursor.read_to or stat == cursor.stat or stat.size <= 2 * SAMPLE_BYTES:
        return False
    # It was written to, but has the same size, and the samples do not cover all of it. An append that is
    # still in progress looks the same, so look again.
    time.sleep(0.05)
    return os.stat(path).st_size == stat.size


def _timed_scan(pattern: str, followed: list[str]) -> tuple[scanning.Scan, float]:
    started = time.thread_time()
    return scanning.scan(pattern, followed), time.thread_time() - started


def _take_writers(pipeline: Pipeline, origin: Origin, check: ProcessCheck | None) -> list[int]:
    """Gives the processes to look for next time."""
    processes = pipeline.tracker.cluster(origin.cluster).managers.processes
    if check:
        processes.take(check, pipeline.snapshot(origin))
        if pipeline.tracker.work.pending:
            pipeline.commit()
    return processes.pids(origin.name)


def _note_file_count(pipeline: Pipeline, origin: Origin, count: int) -> None:
    pipeline.tracker.health.edit(origin).files = count
