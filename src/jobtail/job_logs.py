"""The last lines of a job's log, for whoever asked `why`: a command or the notifier. No question reads one.

The path is its owner's text and the file is theirs to change, so neither is trusted: only a regular file is
read, only its end, and nothing in it can drive a terminal. It is read with the asker's permissions, and
what it holds is never stored or served.
"""

import os
import posixpath
import re
import stat

from msgspec import Struct, structs

from jobtail.model.hostlist import hosts
from jobtail.model.records import Job
from jobtail.model.text import clip, printable

LINES = 10
MOST_LINES = 1_000
MOST_BYTES = 64 * 1024
MOST_COLUMNS = 300

_PATTERN = re.compile(r"%(\d{0,9})(.)", re.ASCII)
_WIDEST_PADDING = 10  # Slurm pads no further, whatever is asked
_NO_TASK = "4294967294"  # what %a stands for outside an array
_EMPTY, _DISCARDED = "is empty", "keeps nothing; name a file with --output to see what the job prints"
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}[mK]")


class LogTail(Struct, frozen=True):
    """The path and the lines are safe to print."""

    path: str
    lines: tuple[str, ...] = ()
    more: bool = False  # the file has earlier lines
    problem: str | None = None  # why there are no lines; it follows the path in a sentence


def log_path(job: Job) -> str | None:
    """Where the job's errors went, if that is known. Without a file of their own they go with its output."""
    pattern = job.stderr_path or job.stdout_path
    if not pattern:
        return None
    path = posixpath.join(job.work_dir or "", _expand(pattern, job))
    return path if posixpath.isabs(path) else None


def _expand(pattern: str, job: Job) -> str:
    """As Slurm names the file of a batch script."""
    if "\\" in pattern:  # sbatch's way to turn patterns off
        return pattern.replace("\\", "")
    task = job.array.tasks if job.array else _NO_TASK
    numbers = {"j": job.job_id, "J": job.job_id, "n": "0", "t": "0"}
    numbers["A"] = job.array.job_id if job.array else job.job_id
    if task.isdecimal():
        numbers |= {"a": task, "b": task[-1]}
    words = {"%": "%", "s": "batch", "x": job.name, "u": job.user}
    words["N"] = next(hosts(job.node_list or ""), None)

    def value(match: re.Match[str]) -> str:
        if match[2] in numbers:
            return numbers[match[2]].zfill(min(int(match[1] or 0), _WIDEST_PADDING))
        return words.get(match[2]) or match[0]

    return _PATTERN.sub(value, pattern)


def read_log_tail(job: Job, lines: int = LINES, owner: int | None = None) -> LogTail | None:
    """None if the job names no log.

    A caller that passes the lines on to someone else gives `owner`, the uid that the file must belong to.
    Otherwise a job could name, or link to, any file that the caller can read.
    """
    path = log_path(job)
    if path is None:
        return None
    shown = printable(path)
    if path == os.devnull:
        return LogTail(shown, problem=_DISCARDED)
    try:
        data, is_whole = _read_end(path, owner)
    except FileNotFoundError:
        return LogTail(shown, problem="does not exist on this machine")
    except PermissionError:
        return LogTail(shown, problem="is not yours to read")
    except OSError as error:
        return LogTail(shown, problem=f"cannot be read ({error.strerror})")
    except _RefusedError as refusal:
        return LogTail(shown, problem=str(refusal))
    except ValueError:  # a NUL in the path
        return LogTail(shown, problem="is not a valid path")
    found = data.decode("utf-8-sig", "replace").rstrip().split("\n")
    if found == [""]:
        return LogTail(shown, problem=_EMPTY if is_whole else "ends in blank space")
    if not is_whole:
        found[0] = "…" + found[0][-(MOST_COLUMNS - 1) :]
    return LogTail(shown, tuple(map(_as_shown, found[-lines:])), len(found) > lines or not is_whole)


def find_log_tail(job: Job, lines: int) -> LogTail | None:
    """The error file's end, or else the output file's. If neither is named, Slurm's usual name is tried."""
    named = read_log_tail(job, lines)
    if named is None:  # accounting does not name the files
        other = structs.replace(job, stdout_path="slurm-%A_%a.out" if job.array else "slurm-%j.out")
    elif named.problem in (_EMPTY, _DISCARDED):
        other = structs.replace(job, stderr_path=None)
    else:
        return named
    found = read_log_tail(other, lines)
    return found if found and found.lines else named


class _RefusedError(Exception):
    pass


def _read_end(path: str, owner: int | None) -> tuple[bytes, bool]:
    """The file's last bytes, and whether they are all of it."""
    # Opening a device or a pipe can have effects, so look first. Look again after, as it may be swapped.
    _check(os.stat(path), owner)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        status = os.fstat(descriptor)
        _check(status, owner)
        start = max(0, status.st_size - MOST_BYTES)
        return os.pread(descriptor, status.st_size - start, start), start == 0
    finally:
        os.close(descriptor)


def _check(status: os.stat_result, owner: int | None) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise _RefusedError("is not a regular file, so it was not read")
    if owner is not None and status.st_uid != owner:
        raise _RefusedError("does not belong to the job's owner, so it was not read")


def _as_shown(line: str) -> str:
    # A progress bar redraws itself after each carriage return; its last drawing is what a terminal showed.
    last_drawn = line.rstrip().rpartition("\r")[2]
    return clip(printable(_COLOUR.sub("", last_drawn).expandtabs(4)), MOST_COLUMNS)
