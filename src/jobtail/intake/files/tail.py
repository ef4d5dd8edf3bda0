"""Where a file source has got to in each of its files. A position is committed with what it produced."""

import os
import re
import zlib
from collections import defaultdict

from msgspec import Struct, structs

from jobtail.formats.capture import Bookmark
from jobtail.formats.capture.snapshot import Context
from jobtail.formats.zones import Zone
from jobtail.intake.files.capture import CaptureFeed, family_of
from jobtail.intake.pipeline import Pipeline
from jobtail.model.policy import Origin
from jobtail.model.text import printable
from jobtail.tracking.snapshot import file_lister

SAMPLE_BYTES = 64 * 1024
_OPEN_FEEDS = 32
_MID_DUMP = re.compile(rb"[\0\s]*[A-Z][\w:/]*=")


class Stat(Struct, array_like=True, frozen=True):
    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Stat":
        return cls(found.st_ino, found.st_size, found.st_mtime_ns)


class Cursor(Struct, array_like=True, frozen=True):
    """Stored by position: add a field at the end."""

    path: bytes  # as the system spells it, which need not be UTF-8
    series: str
    stat: Stat
    read_to: int = 0
    checksum: int = 0  # of the first and last SAMPLE_BYTES before read_to
    bookmark: Bookmark | None = None
    settled: bool = False  # a later look found it unchanged, so its writer had finished
    concluded: bool = False  # the next file of its series has begun
    rotated: bool = False  # renamed to something that the source's path does not match
    recognised: bool = True  # something in it could be read


def checksum(head: bytes, tail: bytes) -> int:
    return zlib.crc32(tail, zlib.crc32(head))


class _Open(Struct):
    feed: CaptureFeed
    head: bytes
    tail: bytes


class Tail:
    def __init__(self, pipeline: Pipeline, origin: Origin, zones: tuple[Zone | None, Zone]) -> None:
        self._pipeline, self._origin, self._zones = pipeline, origin, zones
        self._table = pipeline.tracker.work.table(f"file/{origin.name}", Cursor)
        self._open: dict[str, _Open] = {}
        self._handover: dict[str, Context] = {}
        self._unconcluded: defaultdict[str, set[str]] = defaultdict(set)
        self._moved: dict[str, Cursor | None] = {}
        self.cursors: dict[str, Cursor] = {}
        for cursor in self._table.live.values():
            self._note(os.fsdecode(cursor.path), cursor)

    @property
    def has_had_data(self) -> bool:
        return self._pipeline.tracker.health.of(self._origin).last_data is not None

    def moved_cursors(self) -> dict[str, Cursor | None]:
        """Those that have changed or gone since the last call, for the collector's copy."""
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
            carried = self._handover.pop(family_of(shown), None)
            cursor = Cursor(
                os.fsencode(path),
                family_of(shown),
                stat,
                recognised=False,
                bookmark=Bookmark(0, 0, carried) if carried else None,
            )
        elif cursor.concluded and not cursor.rotated:
            # It grows beside the file that seemed to follow it, so each speaks for its own jobs.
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
        """The next file has begun, so this one's last snapshot is all there."""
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
            self._handover[family_of(feed.path)] = structs.replace(context, broken=True, suspect=False)

    def relocate(self, moves: dict[str, tuple[str, bool] | None], new_heads: dict[str, bytes]) -> None:
        """These paths no longer hold what was read from them. Each move says where that is now, and
        whether the source's path matches it there; None if it is nowhere."""
        lifted = [(path, self.cursors[path], self._open.pop(path, None)) for path in moves]
        for path in moves:
            self._save(path, None)
        for path, cursor, opened in lifted:
            if (move := moves[path]) is not None:
                heir, is_matched = move
                if is_matched or not cursor.concluded:
                    self._save(heir, structs.replace(cursor, path=os.fsencode(heir), rotated=not is_matched))
                if opened:
                    self._open[heir] = opened
            elif opened and opened.feed.reader.is_between_records:
                # Else the rest of its last record is lost, and what was written is not to be trusted.
                self._finish(opened.feed, cursor.settled, new_heads.get(path, b""))

    def adopt(self, path: str, stat: Stat, like: str) -> None:
        """Take in a file that was written and rotated away, both while the daemon was down."""
        self._save(path, Cursor(os.fsencode(path), self.cursors[like].series, stat, rotated=True))
