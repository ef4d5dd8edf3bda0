"""Which folders are on this machine's own disks.

Elsewhere inotify misses other hosts' writes and can hang, and SQLite's write-ahead log is unsafe.
"""

import os
import re
from pathlib import Path

_LOCAL_TYPES = frozenset(
    {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "ramfs", "overlay", "rootfs"}
)


def is_local(folder: str | Path) -> bool:
    try:
        mounts = Path("/proc/self/mounts").read_text(errors="surrogateescape")
    except OSError:
        return False
    return filesystem_type(os.path.realpath(folder), mounts) in _LOCAL_TYPES


def filesystem_type(path: str, mounts: str) -> str | None:
    found, depth = None, -1
    for line in mounts.splitlines():
        _, escaped, kind, *_ = line.split(" ")
        point = Path(re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), escaped))
        if Path(path).is_relative_to(point) and len(point.parts) >= depth:
            found, depth = kind, len(point.parts)
    return found
