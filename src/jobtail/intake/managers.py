"""Polls a catalog, or one manager. It connects only to the address in the configuration."""

import re
import time
from urllib.parse import urlsplit

import structlog

from jobtail.config import ManagerSettings
from jobtail.intake.base import BusyError, Collector, Outcome
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.manager_poll import take_refusal, take_status
from jobtail.model.errors import SourceError
from jobtail.model.policy import Origin
from jobtail.tracking.tracker import Tracker

_PROGRAMS = {"work_queue": "work_queue_status", "taskvine": "vine_status"}
# Such a manager crashes if it is asked for its status just after it starts its last but one waiting task.
_FRAGILE_VERSION = re.compile(r"7\.16\.\d+|7\.17\.0\b")

log = structlog.get_logger()


class ManagerCollector(Collector[ManagerSettings]):
    name = "managers"
    kinds = tuple(_PROGRAMS)
    is_main = True

    async def collect(self) -> Outcome:
        settings, tools = self.settings, self.tools
        is_url = settings.catalog is not None and "://" in settings.catalog
        try:
            reply = await (self._fetch(str(settings.catalog)) if is_url else self._ask())
        except SourceError as error:
            is_closed = "refused" in str(error)
            if (
                is_closed
                and settings.manager
                and await tools.gate.call(take_refusal, self.origin, *settings.manager)
            ):
                return Outcome()
            raise
        host, port = settings.manager or (None, None)
        timing = (tools.follows_gap, tools.clock.step())
        versions = await tools.gate.call(take_status, self.origin, reply, settings.kind, host, *timing, port)
        tools.clock.settle()
        if settings.manager:
            self._warn_if_fragile(versions)
        return Outcome()

    def _warn_if_fragile(self, versions: set[str]) -> None:
        fragile = next(filter(None, map(_FRAGILE_VERSION.match, versions)), None)
        if fragile and not self.caution:
            self.caution = (
                f"a manager of CCTools {fragile[0]} can crash when it is asked for its status; "
                "upgrade it to 7.17.1, or follow its logs or its catalog in place of `manager`"
            )
            log.warning("manager_can_crash", source=self.origin.name, mend=self.caution)

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).managers.forget(origin.name)

    async def _ask(self) -> bytes:
        settings = self.settings
        patience = max(1, int(settings.timeout / 2))  # the tools overshoot it, and take only whole seconds
        command = [_PROGRAMS[settings.kind], "-l", "-t", str(patience)]
        if settings.manager is None:
            return await self.tools.commands.output([*command, "-C", str(settings.catalog)], {})
        command += ["--ssl"] * settings.ssl + [settings.manager[0], str(settings.manager[1])]
        started = time.monotonic()
        try:
            return await self.tools.commands.output(command, {})
        except SourceError as error:
            waited = isinstance(error, CommandTimeoutError) or time.monotonic() - started >= max(
                patience - 1, 0.5
            )
            # Each query that a busy manager leaves waiting takes a place in its queue of new connections.
            # Six fill it, and then its workers cannot connect.
            if (waited or "couldn't read" in str(error)) and "refused" not in str(error):
                raise BusyError(str(error)) from None
            raise

    async def _fetch(self, url: str) -> bytes:
        parts = urlsplit(url)
        if not parts.path.endswith(".json"):
            url = parts._replace(path=parts.path.rstrip("/") + "/query.json").geturl()
        return await self.tools.download("the catalog", url)
