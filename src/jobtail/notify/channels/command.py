"""Runs a program for each message, with the webhook's JSON on its standard input and no shell."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

from msgspec import json

from jobtail.model.text import clip, printable
from jobtail.notify.channels.base import TIMEOUT_SECONDS, DeliveryError
from jobtail.notify.message import Message

# How sendmail and its like say that trying again is no use.
_LASTING_EXITS = (os.EX_USAGE, os.EX_DATAERR, os.EX_NOUSER, os.EX_NOHOST)
_FOR_THE_DAEMON_ONLY = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class CommandChannel:
    carries_events = True

    def __init__(self, words: tuple[str, ...]) -> None:
        self._words = words
        if not shutil.which(words[0]):
            raise DeliveryError(f"command: {words[0]!r} is not found, or is not executable")

    async def send(self, message: Message, owner: str | None) -> None:
        try:
            status, last_words = await self._run(json.encode(message) + b"\n")
        except TimeoutError:
            raise DeliveryError(f"the command was killed after {TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise DeliveryError(f"the command cannot be run: {error.strerror}") from None
        if status:
            ending = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
            reason = f"the command {ending}: {last_words}" if last_words else f"the command {ending}"
            raise DeliveryError(reason, is_lasting=status in _LASTING_EXITS)

    async def _run(self, body: bytes) -> tuple[int, str]:
        """Files, not pipes: the program need not read its input, and may leave a child behind."""
        with TemporaryFile() as source, TemporaryFile() as errors:
            source.write(body)
            source.seek(0)
            process = await asyncio.create_subprocess_exec(
                *self._words,
                stdin=source,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                env={key: value for key, value in os.environ.items() if key not in _FOR_THE_DAEMON_ONLY},
                start_new_session=True,
            )
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    status = await process.wait()
            finally:
                if process.returncode is None:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    await process.wait()
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - 4096))
            last_line = errors.read(4096).decode(errors="replace").strip().rpartition("\n")[2]
        return status, clip(printable(last_line), 200)
