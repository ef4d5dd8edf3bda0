"""Polls a catalog, or one manager. It connects only to the address in the configuration."""

import time
from urllib.parse import urlsplit

import aiohttp

from jobtail.config import ManagerSettings
from jobtail.model.errors import SourceError
from jobtail.model.limits import MIB, REPLY_BYTES
from jobtail.model.times import HOUR
from jobtail.pipeline.intake import Intake
from jobtail.pipeline.manager_poll import take_status
from jobtail.sources.base import Source
from jobtail.sources.command import Commands, CommandTimeoutError

_PROGRAMS = {"work_queue": "work_queue_status", "taskvine": "vine_status"}


class ManagerSource(Source):
    def __init__(self, settings: ManagerSettings, intake: Intake) -> None:
        super().__init__(settings.origin, settings.interval, intake)
        self._settings = settings
        self._commands = Commands(
            settings.command_prefix, dict(settings.environment), settings.timeout, self.thread
        )
        self._unanswered = 0

    async def poll(self) -> bool:
        settings = self._settings
        is_url = settings.catalog is not None and "://" in settings.catalog
        reply = await (self._fetch(str(settings.catalog)) if is_url else self._ask())
        host = settings.manager[0] if settings.manager else None
        timing = (self.is_first, self.clock_step())
        await self.intake.run(
            take_status, self.intake.pipeline, self.origin, reply, settings.kind, host, *timing
        )
        self.taken_in()
        return True

    def pause_after(self, duration: float) -> float:
        """Each query that a busy manager leaves waiting takes a place in its queue of new connections.
        Six fill it, and then its workers cannot connect."""
        if self._unanswered:
            return max(
                self.interval, min(self.interval * 10 * 3.0 ** min(self._unanswered - 1, 12), 6 * HOUR)
            )
        return super().pause_after(duration)

    async def _ask(self) -> bytes:
        settings = self._settings
        patience = max(1, int(settings.timeout / 2))  # the tools overshoot it, and take only whole seconds
        command = [_PROGRAMS[settings.kind], "-l", "-t", str(patience)]
        if settings.manager is None:
            return await self._commands.output([*command, "-C", str(settings.catalog)], {})
        command += ["--ssl"] * settings.ssl + [settings.manager[0], str(settings.manager[1])]
        started = time.monotonic()
        try:
            reply = await self._commands.output(command, {})
        except SourceError as error:
            waited = isinstance(error, CommandTimeoutError) or time.monotonic() - started >= max(
                patience - 1, 0.5
            )
            is_busy = (waited or "couldn't read" in str(error)) and "refused" not in str(error)
            self._unanswered = self._unanswered + 1 if is_busy else 0
            raise
        self._unanswered = 0
        return reply

    async def _fetch(self, url: str) -> bytes:
        parts = urlsplit(url)
        if not parts.path.endswith(".json"):
            url = parts._replace(path=parts.path.rstrip("/") + "/query.json").geturl()
        where, reply = f"the catalog at {parts.hostname}", bytearray()
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=self._settings.timeout)) as session,
                session.get(url, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise SourceError(f"{where} answered with status {response.status}")
                async for chunk in response.content.iter_any():
                    reply += chunk
                    if len(reply) > REPLY_BYTES:
                        raise SourceError(f"{where} sent over {REPLY_BYTES // MIB} MiB")
        except TimeoutError:
            raise SourceError(f"{where} gave no answer in {self._settings.timeout:g} s") from None
        except aiohttp.ClientError as error:
            cause = error.strerror if isinstance(error, OSError) else type(error).__name__
            raise SourceError(f"cannot read {where}: {cause}") from None
        return bytes(reply)
