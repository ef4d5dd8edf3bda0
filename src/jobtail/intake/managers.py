"""Polls a catalog, or one manager. It connects only to the address in the configuration.

The full status query can crash a manager of CCTools 7.16.0 to 7.17.0, and no safe query gives the version.
So a manager is asked only for its categories and workers, unless its version is known from the source's
`version` or from a catalog's record.
"""

import re
import time
from urllib.parse import urlsplit

import structlog

from jobtail.config import ManagerSettings
from jobtail.formats.cctools.status import parse_categories, parse_reply, parse_workers
from jobtail.formats.items import Problem
from jobtail.intake.base import BusyError, Collector, CollectorResult, Tools
from jobtail.intake.commands import CommandTimeoutError
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.processes import find_listener
from jobtail.model.errors import SourceError
from jobtail.model.managers import Listener, SafeReply
from jobtail.model.policy import Origin
from jobtail.model.records import Manager
from jobtail.tracking.managers.tracker import ManagerTracker
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.tracker import Tracker

_PROGRAMS = {"work_queue": "work_queue_status", "taskvine": "vine_status"}
# A build from the main branch calls itself "8.0.0 DEVELOPMENT", whatever its age.
_RELEASE = re.compile(r"(\d{1,4})\.(\d{1,4})\.(\d{1,4})(?: FINAL)?", re.ASCII)

log = structlog.get_logger()


def survives_full_query(version: str | None) -> bool:
    release = _RELEASE.fullmatch(version or "")
    return release is not None and not (7, 16, 0) <= tuple(map(int, release.groups())) <= (7, 17, 0)


class PortClosedError(SourceError):
    """Nothing listens at the manager's address."""


class UnreadableReplyError(BusyError):
    """The manager hung up, as one with a password does, or the tool could not parse its reply."""


class ManagerCollector(Collector[ManagerSettings]):
    name = "managers"
    kinds = tuple(_PROGRAMS)
    is_main = True

    def __init__(self, settings: ManagerSettings, tools: Tools) -> None:
        super().__init__(settings, tools)
        self._version = settings.version
        self._tool_timeout = max(1, int(settings.timeout / 2))  # the tools overshoot, and take whole seconds

    async def collect(self) -> CollectorResult:
        if self.settings.manager is None:
            await self._take_status(await self._ask_catalog(str(self.settings.catalog)), *self._gap())
            return CollectorResult()
        try:
            await self._poll_manager(*self.settings.manager)
        except PortClosedError:
            if not await self.tools.gate.call(take_refusal, self.origin, self.settings.manager):
                raise
        return CollectorResult()

    @classmethod
    def forget(cls, tracker: Tracker, origin: Origin) -> None:
        tracker.cluster(origin.cluster).managers.forget(origin.name)

    async def _poll_manager(self, host: str, port: int) -> None:
        if survives_full_query(self._version):
            self._check_version(await self._take_status(await self._ask_manager(), *self._gap()))
            return
        reply = await self._ask_safely()
        listener = Listener(host, port, (host,))
        if not self.settings.command_prefix:  # with one, the manager is on another machine
            listener = await self.tools.file_io(host, self.tools.thread.run(find_listener, host, port))
        listed_version = await self.tools.gate.call(
            take_safe_reply, self.origin, reply, self.settings.kind, listener, *self._gap()
        )
        # The safe queries come first every time, as they show when another manager has taken the port.
        if survives_full_query(listed_version):
            await self._take_status(await self._ask_manager(), False, 0)

    def _check_version(self, version: str | None) -> None:
        """Prefer the version that the manager reports to a configured one, which may be out of date."""
        if version and _RELEASE.fullmatch(version) and not survives_full_query(version):
            self.caution = (
                f'`version` is "{self._version}", but the manager runs CCTools {version}, which the full '
                "status query can crash; only the safe queries are sent from now on. Remove `version`"
            )
            self._version = None
            log.warning("manager_can_crash", source=self.origin.name, fix=self.caution)

    def _gap(self) -> tuple[bool, int]:
        """Whether polls were missed before this one, and by how much the clock has jumped since the last."""
        step = self.tools.clock.step()
        self.tools.clock.settle()
        return self.tools.follows_gap, step

    async def _take_status(self, reply: bytes, follows_gap: bool, clock_step: int) -> str | None:
        settings = self.settings
        return await self.tools.gate.call(
            take_status, self.origin, reply, settings.kind, settings.manager, follows_gap, clock_step
        )

    async def _ask_safely(self) -> SafeReply:
        asked_at = time.time()
        categories = parse_categories(await self._ask_manager("-A"))
        try:
            workers = parse_workers(await self._ask_manager("-W"))
        except UnreadableReplyError:
            workers = None  # the tools cannot read a reply in which a task's command is not ASCII
        return SafeReply(asked_at, categories, workers)

    async def _ask_manager(self, *flags: str) -> bytes:
        assert self.settings.manager
        host, port = self.settings.manager
        started = time.monotonic()
        try:
            return await self._run_tool(*flags, *["--ssl"] * self.settings.ssl, host, str(port))
        except SourceError as error:
            if "refused" in str(error):
                raise PortClosedError(str(error)) from None
            waited = time.monotonic() - started >= max(self._tool_timeout - 1, 0.5)
            # Each query that a busy manager leaves waiting takes a place in its queue of new connections.
            # Six fill it, and then its workers cannot connect.
            if waited or isinstance(error, CommandTimeoutError):
                raise BusyError(str(error)) from None
            if "couldn't read" in str(error):
                raise UnreadableReplyError(str(error)) from None
            raise

    async def _ask_catalog(self, catalog: str) -> bytes:
        if "://" not in catalog:
            return await self._run_tool("-C", catalog)
        url = urlsplit(catalog)
        if not url.path.endswith(".json"):
            url = url._replace(path=url.path.rstrip("/") + "/query.json")
        return await self.tools.download("the catalog", url.geturl())

    async def _run_tool(self, *arguments: str) -> bytes:
        command = [_PROGRAMS[self.settings.kind], "-l", "-t", str(self._tool_timeout), *arguments]
        return await self.tools.commands.output(command, {})


# The half that runs on the tracking thread.


def take_status(
    pipeline: Pipeline,
    origin: Origin,
    reply: bytes,
    system: str,
    address: tuple[str, int] | None,
    follows_gap: bool,
    clock_step: int,
) -> str | None:
    """Take a catalog's listing, or the full status of the manager at `address`. Gives that one's version."""
    found = parse_reply(reply, pipeline.tick())
    records = [item for item in found if isinstance(item, Manager)]
    if address and not records:
        raise SourceError("the manager's reply holds no status")
    managers, snapshot = _begin_poll(pipeline, origin, follows_gap, clock_step)
    for item in found:
        if isinstance(item, Problem):
            pipeline.reject(origin, "status", item)
        elif not isinstance(item, Manager):
            managers.factories.observe(item, snapshot)
        elif item.system == system:
            item.host = item.host or (address[0] if address else None)
            managers.observe(item, snapshot)
    if address:
        managers.polls.answered(address, snapshot)
    else:
        is_whole = not any(isinstance(item, Problem) for item in found)
        pipeline.tracker.health.edit(origin).frozen = managers.presence.close_catalog(snapshot, is_whole)
    managers.sweep(snapshot)
    return records[0].version if address else None


def take_safe_reply(
    pipeline: Pipeline,
    origin: Origin,
    reply: SafeReply,
    system: str,
    listener: Listener,
    follows_gap: bool,
    clock_step: int,
) -> str | None:
    """Gives the manager's version, if a catalog lists this very run."""
    managers, snapshot = _begin_poll(pipeline, origin, follows_gap, clock_step)
    version = managers.polls.observe(reply, system, listener, snapshot)
    managers.polls.answered((listener.host, listener.port), snapshot)
    managers.sweep(snapshot)
    return version


def take_refusal(pipeline: Pipeline, origin: Origin, address: tuple[str, int]) -> bool:
    """Nothing listens at a manager's port. True if a manager has ended, and the source is not at fault."""
    snapshot = pipeline.snapshot(origin)
    managers = pipeline.tracker.cluster(origin.cluster).managers
    has_ended = managers.polls.port_closed(address, snapshot)
    managers.sweep(snapshot)
    return has_ended


def _begin_poll(
    pipeline: Pipeline, origin: Origin, follows_gap: bool, clock_step: int
) -> tuple[ManagerTracker, Snapshot]:
    """The time in which the source could not be seen does not count toward any stall or silence."""
    now, managers = pipeline.tick(), pipeline.tracker.cluster(origin.cluster).managers
    blind = pipeline.blind_seconds(origin, now, follows_gap, clock_step)
    health = pipeline.tracker.health.edit(origin)
    if blind or clock_step or health.failures:
        managers.presence.postpone(origin.name, blind + clock_step, now, health.failures > 0)
    health.last_success = now
    return managers, Snapshot(origin, origin.name, now)
