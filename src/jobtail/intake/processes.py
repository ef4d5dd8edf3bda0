"""Finds the processes of managers that run on this machine, through /proc. All of it can block."""

import os
import socket
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

from jobtail.host.users import user_name
from jobtail.model.managers import Listener
from jobtail.tracking.managers.presence import ProcessCheck

_owner_name = cache(user_name)

# By the log that a manager writes


def check_writers(pids: Iterable[int], inodes: Collection[int]) -> ProcessCheck:
    """Look for the processes that write managers' logs, if they are this user's and on this machine.

    A manager that only waits logs nothing, and nor does one that was killed. Its process tells them apart.
    The log may be another machine's, so the process must also have one of the source's files open.
    """
    found = ProcessCheck(_process_table(), {}, set())
    for pid in pids:
        try:
            descriptors = os.listdir(f"/proc/{pid}/fd")
            if not descriptors:  # a zombie
                found.absent.add(pid)
            elif any(_inode(f"/proc/{pid}/fd/{name}") in inodes for name in descriptors):
                found.owners[pid] = _owner_name(os.stat(f"/proc/{pid}").st_uid)
        except (FileNotFoundError, ProcessLookupError):
            found.absent.add(pid)
        except OSError:
            continue  # another user's
    return found


def _inode(descriptor: str) -> int | None:
    with suppress(OSError):
        if os.readlink(descriptor).startswith("/"):
            return os.stat(descriptor).st_ino
    return None


@cache
def _process_table() -> str:
    return f"{socket.gethostname()} {os.path.realpath('/proc/self/ns/pid').rpartition('/')[2]}"


# By the port that it listens on


def find_listener(host: str, port: int) -> Listener:
    """Linux tells anyone who owns a socket, and tells that user which process has it."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError:
        found = []
    addresses = sorted({(family, str(address[0])) for family, _, _, _, address in found})
    listener = Listener(host, port, (host, *(address for _, address in addresses)))
    if any(_is_own_address(*address) for address in addresses) and (listening := _listening_socket(port)):
        uid, listener.socket = listening
        listener.names += (socket.gethostname(),)
        listener.owner = _owner_name(uid)
        listener.pid, listener.process_start = _process_with_socket(uid, listener.socket)
    return listener


def _is_own_address(family: int, address: str) -> bool:
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.bind((address, 0))
        return True
    return False


def _listening_socket(port: int) -> tuple[int, int] | None:
    """The owner's uid and the inode of the socket that listens on a port."""
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        with suppress(OSError), open(table) as lines:
            for cells in map(str.split, lines):
                if cells[3] == "0A" and cells[1].endswith(f":{port:04X}"):
                    return int(cells[7]), int(cells[9])
    return None


@lru_cache
def _process_with_socket(uid: int, inode: int) -> tuple[int | None, int]:
    """The pid of the process that holds a socket, and a time just before its start.

    Children inherit the socket, so the oldest holder is taken.
    """
    holders = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if process.stat().st_uid == uid and f"socket:[{inode}]" in _open_files(process):
                ticks = int((process / "stat").read_bytes().rpartition(b")")[2].split()[19])
                holders.append((ticks, int(process.name)))
    if not holders:
        return None, 0
    ticks, pid = min(holders)
    booted_at = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return pid, int(booted_at + ticks / os.sysconf("SC_CLK_TCK")) - 1


def _open_files(process: Path) -> set[str]:
    files = set()
    for descriptor in (process / "fd").iterdir():
        with suppress(OSError):  # it was closed meanwhile
            files.add(os.readlink(descriptor))
    return files
