"""Reads the two ends of one log.

The path is its owner's text and the file is theirs to change, so neither is trusted: only a regular file is
read, only a bounded part of it, and nothing that is shown from it can drive a terminal.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from jobtail.formats.job_log.messages import visible
from jobtail.model.limits import MIB
from jobtail.model.text import clip, printable

MOST_BYTES = MIB  # a quarter of them from the start of a larger file, and the rest from its end
MOST_COLUMNS = 300
_MOST_BYTES_COUNTED = 512 * MIB  # to number a line
_DISCARDED = "keeps nothing; name a file with --output to see what the job prints"


class Log(Struct, frozen=True):
    path: str
    lines: list[str] = []
    problem: str | None = None  # why it could not be read; it follows the path in a sentence
    modified_at: float = 0
    head_lines: int = 0  # if the middle is left out: how many of `lines` come before the gap
    tail_offset: int = 0  # if the middle is left out: the byte at which the remaining lines start

    def last_lines(self, count: int) -> tuple[list[str], bool]:
        """The last lines, made safe to print, and whether the file has earlier ones."""
        lines = self.lines[self.head_lines :]
        if self.tail_offset and lines:
            lines[0] = "…" + lines[0][-(MOST_COLUMNS - 1) :]
        return list(map(as_shown, lines[-count:])), len(lines) > count or bool(self.tail_offset)


class _RefusedError(Exception):
    pass


def as_shown(line: str) -> str:
    return clip(printable(visible(line).expandtabs(4)), MOST_COLUMNS)


def read_log(path: str, owner: int | None = None, most_bytes: int = MOST_BYTES) -> Log:
    """Read the whole file, or its two ends if it is large.

    A caller that passes the text on to someone else must give `owner`, the uid that the file has to belong
    to. Otherwise a job could name, or link to, any file that the caller can read.
    """
    if path == os.devnull:
        return Log(path, problem=_DISCARDED)
    try:
        with _opened(path, owner) as (descriptor, status):
            if status.st_size <= most_bytes:
                head, offset = [], 0
            else:
                head = _lines(os.pread(descriptor, most_bytes // 4, 0))
                offset = status.st_size - most_bytes * 3 // 4
            tail = _lines(os.pread(descriptor, status.st_size - offset, offset))
    except FileNotFoundError:
        return Log(path, problem="does not exist on this machine")
    except PermissionError:
        return Log(path, problem="is not yours to read")
    except OSError as error:
        return Log(path, problem=f"cannot be read ({error.strerror})")
    except _RefusedError as refusal:
        return Log(path, problem=str(refusal))
    except ValueError:  # a NUL in the path
        return Log(path, problem="is not a valid path")
    return Log(path, head + tail, None, status.st_mtime, len(head), offset)


def line_number(log: Log, index: int) -> int | None:
    """Counted by newlines from 1. None for a line so far into a file that counting would take long."""
    if not log.tail_offset or index < log.head_lines:
        return index + 1
    if log.tail_offset > _MOST_BYTES_COUNTED:
        return None
    try:
        with _opened(log.path, None) as (descriptor, _):
            before = sum(
                os.pread(descriptor, min(MIB, log.tail_offset - start), start).count(b"\n")
                for start in range(0, log.tail_offset, MIB)
            )
    except (OSError, _RefusedError):
        return None
    return before + index - log.head_lines + 1


def _lines(data: bytes) -> list[str]:
    text = data.decode("utf-8-sig", "replace").rstrip()
    return text.split("\n") if text else []


@contextmanager
def _opened(path: str, owner: int | None) -> Iterator[tuple[int, os.stat_result]]:
    # Opening a device or a pipe can have effects, so look first. Look again after, as it may be swapped.
    _check(os.stat(path), owner)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        _check(status, owner)
        yield descriptor, status
    finally:
        os.close(descriptor)


def _check(status: os.stat_result, owner: int | None) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise _RefusedError("is not a regular file, so it was not read")
    if owner is not None and status.st_uid != owner:
        raise _RefusedError("does not belong to the job's owner, so it was not read")
