"""Runs a scheduler's client: no shell, a clean environment, a deadline, and one call at a time."""

import asyncio
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO

from jobtail.model.errors import SourceError
from jobtail.model.limits import MIB, REPLY_BYTES
from jobtail.model.text import printable
from jobtail.threads import SerialExecutor

# What a client, or a prefix such as ssh, needs to start. SQUEUE_USERS, HTTP_PROXY and their like would
# change the answer.
_INHERITED = (
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LD_LIBRARY_PATH",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_JWT",
    "SSH_AUTH_SOCK",
    "KRB5CCNAME",
)
# Behind a prefix the far side's environment applies, and its PATH and SLURM_CONF are needed. These are not.
_PROGRAM_VARIABLES = {
    "SQUEUE": "ACCOUNT ALL ARRAY ARRAY_UNIQUE FEDERATION FORMAT FORMAT2 JSON LICENSES LOCAL NAMES PARTITION "
    "PRIORITY QOS SIB SIBLING SORT STATES USERS YAML",
    "SCONTROL": "ALL FEDERATION FUTURE JSON LOCAL SIB SIBLING YAML",
    "SACCT": "FEDERATION FORMAT LOCAL",
    "SINFO": "ALL FEDERATION FORMAT FUTURE LOCAL PARTITION SORT",
    "SLURM": "BITSTR_LEN CLUSTERS JSON TIME_FORMAT YAML",
}
_CHANGE_THE_ANSWER = (
    *(f"{program}_{name}" for program, names in _PROGRAM_VARIABLES.items() for name in names.split()),
    "SSHARE_FORMAT",
    "HTTP_PROXY",
    "CATALOG_HOST",
    "CATALOG_PORT",
)
# The machine's zone, as with no TZ. But then glibc would look at that file again for each time that is
# printed, which takes a sixth of a large query's CPU.
_ZONE = {"TZ": ":/etc/localtime"}
# squeue holds the whole queue in memory. Huge pages spare it most of its page faults.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_STDERR_KEPT = 4096
_BYTES_PER_MS = 65536  # the fastest that Slurm prints, and the size of a pipe that is not enlarged
_READ_BYTES = 110_000  # little enough to stay in the processor's cache while it is parsed
_SILENCE_MS = 100


class CommandTimeoutError(SourceError):
    pass


class Commands:
    def __init__(
        self, prefix: Sequence[str], environment: Mapping[str, str], timeout: float, thread: SerialExecutor
    ) -> None:
        self._prefix, self._environment, self._timeout, self._thread = prefix, environment, timeout, thread
        self._child: subprocess.Popen[bytes] | None = None

    async def output(
        self, command: list[str], environment: Mapping[str, str], timeout: float | None = None
    ) -> bytes:
        chunks: list[bytes] = []
        await self.stream(command, environment, chunks.append, REPLY_BYTES, timeout)
        return b"".join(chunks)

    async def stream(
        self,
        command: list[str],
        environment: Mapping[str, str],
        take: Callable[[bytes], object],
        limit: int,
        timeout: float | None = None,
    ) -> str:
        """Hand the output to `take` as it comes, on the collector's thread. Gives the end of standard error.

        Waking the event loop for each chunk would cost more than reading it does.
        """
        program, timeout = command[0], min(timeout or self._timeout, self._timeout)
        if self._child and self._child.poll() is None:
            raise SourceError(f"{program} was not started, as the last command cannot be killed")
        self._child, deadline = None, time.monotonic() + timeout
        try:
            async with asyncio.timeout(timeout):
                child = await self._thread.run(self._start, command, environment)
            complaints = await self._thread.run(_follow, child, program, take, limit, deadline)
        except TimeoutError:
            raise CommandTimeoutError(f"{program} gave no answer in {timeout:g} s") from None
        except OSError as error:
            name = self._prefix[0] if self._prefix else program
            raise SourceError(f"cannot run {name}: {error.strerror}; is it installed, and on PATH?") from None
        finally:
            await self._end()
        if child.returncode:
            lines = complaints.strip().splitlines() or ["no message"]
            code = child.returncode
            how = f"exited {code}" if code > 0 else f"died of signal {-code}"
            raise SourceError(f"{program} {how}: {printable(lines[-1][-300:])}")
        return complaints

    def _start(self, command: list[str], environment: Mapping[str, str]) -> subprocess.Popen[bytes]:
        own = {**self._environment, "LC_ALL": "C", **environment}
        if self._prefix:  # ssh and sudo pass no environment on
            unset = [word for name in _CHANGE_THE_ANSWER if name not in own for word in ("-u", name)]
            command = [
                *self._prefix,
                "env",
                *unset,
                *(f"{key}={value}" for key, value in own.items()),
                *command,
            ]
        inherited = {key: os.environ[key] for key in _INHERITED if key in os.environ}
        self._child = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_ZONE | _HUGE_PAGES | inherited | own,
            start_new_session=True,
        )
        return self._child

    async def _end(self) -> None:
        if not (child := self._child):
            return
        if child.poll() is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        for pipe in _open_pipes(child):
            self._thread.submit(pipe.close)  # the thread may still be reading it
        for _ in range(50):
            if child.poll() is not None:
                return
            await asyncio.sleep(0.01)


def _follow(
    child: subprocess.Popen[bytes], program: str, take: Callable[[bytes], object], limit: int, deadline: float
) -> str:
    """Slurm writes 4 kB at a time. Letting the pipe fill costs far less than waking for each write."""
    complaints, size, filling_ms = b"", 0, 1
    for pipe in _open_pipes(child):
        os.set_blocking(pipe.fileno(), False)
    with suppress(OSError, AttributeError):
        filling_ms = fcntl.fcntl(_open_pipes(child)[0], fcntl.F_SETPIPE_SZ, MIB) // _BYTES_PER_MS
    while True:
        has_exited = child.poll() is not None
        chunk, complaint = _read(child.stdout), _read(child.stderr)
        complaints = (complaints + complaint)[-_STDERR_KEPT:]
        size += len(chunk) + len(complaint)
        if size > limit:
            raise SourceError(f"{program} printed over {limit // MIB} MiB")
        if chunk:
            waited_from = time.monotonic()
            take(chunk)
            deadline += time.monotonic() - waited_from if has_exited else 0
        elif has_exited and not complaint:
            return complaints.decode(errors="replace")
        if time.monotonic() > deadline:
            raise TimeoutError
        if not has_exited and len(chunk) < _READ_BYTES:
            _wait(child, *((select.POLLHUP, filling_ms) if chunk else (select.POLLIN, _SILENCE_MS)))


def _wait(child: subprocess.Popen[bytes], event: int, milliseconds: int) -> None:
    """For that event on a pipe, or for the exit once both are closed."""
    if pipes := _open_pipes(child):
        watch = select.poll()
        for pipe in pipes:
            watch.register(pipe, event)
        watch.poll(milliseconds)
    else:
        with suppress(subprocess.TimeoutExpired):
            child.wait(milliseconds / 1000)


def _open_pipes(child: subprocess.Popen[bytes]) -> list[IO[bytes]]:
    return [pipe for pipe in (child.stdout, child.stderr) if pipe and not pipe.closed]


def _read(pipe: IO[bytes] | None) -> bytes:
    """Whatever is waiting. A pipe is closed at its end."""
    if not pipe or pipe.closed:
        return b""
    if (chunk := pipe.read(_READ_BYTES)) == b"":
        pipe.close()
    return chunk or b""
