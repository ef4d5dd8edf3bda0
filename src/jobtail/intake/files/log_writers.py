"""Finds the process that writes a manager's log, if it is on this machine and belongs to this user.

A manager that only waits logs nothing, and nor does one that was killed. Its process tells them apart.
The log's process id alone proves nothing, as the log may be another machine's: the process must have
one of the source's files open.
"""

import os
import pwd
import socket
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cache

from jobtail.tracking.managers.processes import ProcessCheck


def check_writers(pids: Iterable[int], inodes: Collection[int]) -> ProcessCheck:
    found = ProcessCheck(_process_table(), {}, set())
    for pid in pids:
        try:
            descriptors = os.listdir(f"/proc/{pid}/fd")
            if not descriptors:  # it has ended, and its parent has not yet asked how
                found.absent.add(pid)
            elif any(_inode(f"/proc/{pid}/fd/{name}") in inodes for name in descriptors):
                found.owners[pid] = user_name(os.stat(f"/proc/{pid}").st_uid)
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


@cache
def user_name(uid: int) -> str | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return None
