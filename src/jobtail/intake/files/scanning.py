"""Lists a source's files, and finds where they were rotated to. It can block, so it runs on a thread."""

import glob
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from msgspec import Struct, field, structs

from jobtail.formats.capture import Bookmark
from jobtail.host.filesystems import is_local
from jobtail.intake.files import compressed
from jobtail.intake.files.watcher import Folder
from jobtail.model.text import printable
from jobtail.store.schema import FILE_NAME

SAMPLE_BYTES = 64 * 1024
MOST_ROTATED = 50  # if more files than this go at once, they were deleted, not rotated
_MOST_WATCHED = 64
_SAME_MOMENT_NS = 10**9
_ROTATED = re.compile(r"(.+)\.(\d{1,4})")
# TaskVine keeps a run's logs in vine-run-info/RUN/vine-logs/. Its `debug` is of no use, and can be gigabytes.
_LOG_FOLDER = "vine-logs"
_LOGS = ("performance", "transactions")


class Stat(Struct, array_like=True, frozen=True):
    inode: int
    size: int
    mtime_ns: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Stat":
        return cls(found.st_ino, found.st_size, found.st_mtime_ns)


class Cursor(Struct, array_like=True, frozen=True):
    """How far one file has been read. It is stored by position: add a field at the end."""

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


class Scan(Struct):
    files: dict[str, Stat] = field(default_factory=dict)
    unmatched: set[str] = field(default_factory=set)  # still followed, but the pattern no longer matches
    special: set[str] = field(default_factory=set)  # pipes and devices, which could block for ever
    faults: dict[str, str] = field(default_factory=dict)  # paths that cannot be looked at just now
    folders: frozenset[Folder] = frozenset()


def fault(path: str, error: OSError) -> str:
    return f"cannot read {printable(path)}: {error.strerror}"


def open_without_blocking(path: str, flags: int) -> int:
    """So that it cannot hang if the file has been replaced by a pipe since the scan."""
    return os.open(path, flags | os.O_NONBLOCK)


def scan(pattern: str, followed: Iterable[str]) -> Scan:
    """`followed` paths are checked too: glob hides a permission error, and a rotated file does not match."""
    found = Scan()
    is_glob = glob.has_magic(pattern) and not os.path.lexists(pattern)
    root = os.path.dirname(re.split(r"[*?\[]", pattern)[0]) if is_glob else pattern
    paths = glob.glob(pattern, recursive=True) if is_glob else [pattern]
    try:
        if is_glob:
            os.scandir(root).close()
        else:
            paths = files_of(root)
    except (FileNotFoundError, NotADirectoryError):
        root = os.path.dirname(root)
    except OSError as error:
        found.faults[root] = fault(root, error)
    for path in {*paths, *followed}:
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            found.faults[path] = fault(path, error)
            continue
        if stat.S_ISREG(status.st_mode):
            if not os.path.basename(path).startswith(FILE_NAME):
                found.files[path] = Stat.of(status)
        elif not stat.S_ISDIR(status.st_mode):
            found.special.add(path)
    found.unmatched = found.files.keys() - paths
    folders = [root, *sorted({os.path.dirname(path) for path in found.files}, reverse=True)[:_MOST_WATCHED]]
    found.folders = frozenset(filter(None, map(_watchable, folders)))
    return found


def _watchable(folder: str) -> Folder | None:
    with suppress(OSError):
        status = os.stat(folder)
        real = _local_path(folder, status.st_dev, status.st_ino)
        return (real, status.st_ino) if real else None
    return None


@lru_cache(maxsize=1024)
def _local_path(folder: str, device: int, inode: int) -> str | None:
    return os.path.realpath(folder) if is_local(folder) else None


def open_bytes(path: str, unpack: bool = False) -> io.BufferedReader:
    """With `unpack`, a compressed file gives its text."""
    if unpack and path.endswith(compressed.SUFFIXES):
        return compressed.open_unpacked(path)
    return open(path, "rb", opener=open_without_blocking)


def samples(path: str, end: int, unpack: bool = False) -> tuple[bytes, bytes]:
    """The first and the last bytes before `end`."""
    with open_bytes(path, unpack) as file:
        head = file.read(length := min(end, SAMPLE_BYTES))
        file.seek(end - length)
        return head, file.read(length)


def holds(path: str, size: int, cursor: Cursor) -> bool:
    """Whether the file begins with the bytes that the cursor has read."""
    try:
        return size >= cursor.read_to and checksum(*samples(path, cursor.read_to)) == cursor.checksum
    except FileNotFoundError:
        return False


def find_rotations(
    lost: dict[str, Cursor], matched: dict[str, Stat], taken: set[str]
) -> dict[str, list[tuple[str, Stat]]]:
    """For each cursor: the file that now holds its bytes, if any, then any later rotations of its path."""
    rotations: dict[str, list[tuple[str, Stat]]] = {}
    by_inode = {found.inode: path for path, found in matched.items()}
    listings: dict[str, dict[str, int]] = {}
    for path, cursor in lost.items():
        folder, name = os.path.split(os.path.realpath(path))
        if folder not in listings:
            listings[folder] = _inodes(folder)
            by_inode = {inode: f"{folder}/{entry}" for entry, inode in listings[folder].items()} | by_inode
        paths = [by_inode.get(cursor.stat.inode)]
        if len(lost) < MOST_ROTATED:  # when many files go at once they were deleted, and have no copies
            names = (entry for entry in listings[folder] if entry.startswith(name) and entry != name)
            paths += (
                os.path.join(os.path.dirname(path), one)
                for one in names
                if not one.endswith(compressed.SUFFIXES)
            )
        candidates = _regular_files(one for one in paths if one and one != path and one not in taken)
        if holder := _holder(cursor, candidates):
            found = candidates[holder]
            later = {
                other: seen
                for other, seen in candidates.items()
                if other != holder and other not in matched and seen.mtime_ns >= found.mtime_ns
                if _ROTATED.fullmatch(other) or seen.mtime_ns > found.mtime_ns
            }
            ordered = in_order({holder: found, **later, path: found})
            rotations[path] = [(p, candidates[p]) for p in ordered[ordered.index(holder) :] if p != path]
            taken.add(holder)
    return rotations


def _regular_files(paths: Iterable[str]) -> dict[str, Stat]:
    files = {}
    for path in paths:
        with suppress(OSError):
            if stat.S_ISREG((status := os.stat(path)).st_mode):
                files[path] = Stat.of(status)
    return files


def _holder(cursor: Cursor, candidates: dict[str, Stat]) -> str | None:
    """The first of the files that begins with what the cursor has read."""
    for path, found in candidates.items():
        if cursor.read_to and found.mtime_ns >= cursor.stat.mtime_ns and holds(path, found.size, cursor):
            return path
    return None


def find_compressed_rotations(path: str, cursor: Cursor) -> list[tuple[str, Stat]]:
    """The compressed file that now holds the cursor's bytes, if any, then any later rotations of its path.

    Failing that, a recent one that cannot be unpacked, so that reading it reports what may be lost.
    """
    siblings = _regular_files(glob.glob(f"{glob.escape(path)}?*")) if cursor.read_to else {}
    recent = {
        sibling: structs.replace(found, size=sys.maxsize)  # so that it is read to its end
        for sibling, found in siblings.items()
        if found.mtime_ns >= cursor.stat.mtime_ns
    }
    ordered = sorted(recent.items(), key=lambda item: item[1].mtime_ns)
    unreadable = []
    for place, (sibling, found) in enumerate(ordered):
        if sibling.endswith(compressed.SUFFIXES):
            try:
                if checksum(*samples(sibling, cursor.read_to, True)) == cursor.checksum:
                    return ordered[place:]
            except compressed.DAMAGED:
                unreadable.append((sibling, found))
    return unreadable[:1]


def _inodes(folder: str) -> dict[str, int]:
    with suppress(OSError), os.scandir(folder) as entries:
        return {entry.name: entry.inode() for entry in entries}
    return {}


def in_order(files: dict[str, Stat]) -> list[str]:
    """Sort files by the time of their last write.

    Files written at the same moment, as by a copy, go by name.
    """

    def by_name(path: str) -> tuple[list[str], int]:
        rotated = _ROTATED.fullmatch(path)
        base, age = (rotated[1], int(rotated[2])) if rotated and rotated[1] in files else (path, 0)
        return [piece.zfill(24) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", base)], -age

    groups: list[list[str]] = []
    previous = None
    for path in sorted(files, key=lambda path: files[path].mtime_ns):
        if previous is None or files[path].mtime_ns - previous > _SAME_MOMENT_NS:
            groups.append([])
        groups[-1].append(path)
        previous = files[path].mtime_ns
    return [path for group in groups for path in sorted(group, key=by_name)]


def files_of(folder: str) -> list[str]:
    """What to read in a folder: its entries, and the logs of each run in it, which may not exist yet."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith(".")]
    if os.path.basename(os.path.normpath(folder)) == _LOG_FOLDER:
        return [os.path.join(folder, name) for name in _LOGS]
    # `most-recent` is a link to one of the runs.
    runs = [folder, *sorted(entry.path for entry in entries if entry.is_dir(follow_symlinks=False))]
    log_folders = [path for run in runs if os.path.isdir(path := os.path.join(run, _LOG_FOLDER))]
    logs = [os.path.join(path, name) for path in log_folders for name in _LOGS]
    return [entry.path for entry in entries] + logs
