"""Wires the collectors, the tracking thread and the outputs together, and looks after them."""

import asyncio
import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack

import structlog
from msgspec import Raw

from jobtail.config import Config
from jobtail.host import systemd
from jobtail.host.locations import SITE_SOCKET
from jobtail.intake.gate import Gate
from jobtail.intake.pipeline import Pipeline
from jobtail.intake.publisher import Callbacks, Publisher
from jobtail.intake.scheduler import Scheduler
from jobtail.metrics.compression import HeadCompressor
from jobtail.metrics.self_metrics import SelfMetrics
from jobtail.model.errors import ConfigError
from jobtail.model.privacy import SlurmPrivacy
from jobtail.notify.notifier import Notifier
from jobtail.threads import SerialExecutor, Tasks
from jobtail.web import Access, Callers, Readouts, Server, Site
from jobtail.web.server import is_listened_on
from jobtail.web.waiters import Waiters, touched_jobs

_HOUSEKEEPING_SECONDS = 10
_STUCK_SECONDS = 120
# A scrape needs the GIL about ten times, and waits up to this long for it each time.
_SWITCH_SECONDS = 0.001
log = structlog.get_logger()


class Daemon:
    """Use as `async with Daemon(config) as daemon`; then `await daemon.wait()` runs it until `stop`.

    With `runs_once` it serves nobody, and does nothing until `run_once` is called.
    """

    def __init__(self, config: Config, runs_once: bool = False) -> None:
        self.config, self._runs_once = config, runs_once
        self.url = ""
        self._socket: str | None = None
        self._privacy: Mapping[str, SlurmPrivacy] = {}
        self._callers = Callers(config, Access(config.web), config.visibility({}))
        self._waiters = Waiters()
        self._self_metrics = SelfMetrics()
        self._tracked_metrics, self._compressor = b"", HeadCompressor()
        self._write_error: str | None = None  # set while a write fails and intake is paused
        self._progress_at = time.monotonic()
        self._reloading = asyncio.Lock()
        self._closing, self._stopping = AsyncExitStack(), threading.Event()

    async def __aenter__(self) -> "Daemon":
        self._ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            await self._start()
        except BaseException:
            await self.__aexit__()
            raise
        gc.freeze()
        sources = len(self.config.sources)
        log.info(
            "started",
            url=self.url,
            socket=self._socket,
            state_dir=str(self.config.state_dir),
            sources=sources,
        )
        systemd.notify(f"READY=1\nSTATUS=Serving {self.url or self._socket or 'nobody'}")
        return self

    async def __aexit__(self, *_: object) -> None:
        """Nothing is committed here. What was not yet committed is read again at the next start."""
        systemd.notify("STOPPING=1")
        self._stopping.set()
        await self._closing.aclose()

    async def _start(self) -> None:
        """The parts are closed in the reverse of this order."""
        config, closing = self.config, self._closing
        closing.callback(self._callers.close)
        thread = SerialExecutor("tracking")
        closing.callback(thread.shutdown)
        self._publisher = await Gate.open(thread, Publisher, config, self._callbacks(), self._stopping)
        self.gate = await self._publisher.create(lambda publisher: publisher.pipeline)
        closing.push_async_callback(self.gate.call, lambda pipeline: pipeline.store.close())
        self._why_lost = await self.gate.call(lambda pipeline: pipeline.store.why_lost)  # any thread may ask

        self._notifier = Notifier(
            config.state_dir,
            lambda rows: self.gate.call(_save_rows, rows),
            self._self_metrics.registry,
            self._crashed,
            self._runs_once,
        )
        self._scheduler = Scheduler(self.gate, self._crashed, self._runs_once)
        # They close at the same time, so that a slow collector leaves time to end a hung send.
        closing.push_async_callback(lambda: asyncio.gather(self._notifier.close(), self._scheduler.close()))

        if self._runs_once:
            await self._apply(config)
            return
        await self._serve(config)
        await self._apply(config)
        tasks = Tasks(self._crashed)
        closing.push_async_callback(tasks.cancel_all)
        tasks.start("housekeeping", self._housekeeping())

    async def _serve(self, config: Config) -> None:
        readouts = Readouts(self.metrics, self._gzipped_metrics, self._why_unhealthy, self._why_unready)
        server = Server(
            Site(readouts, self._callers, config.state_dir, self._waiters, self._notifier.subscribe)
        )
        self._closing.push_async_callback(server.stop)
        await server.start()
        if config.listen:
            self.url = await server.listen(*config.listen)
        # The default socket is the site daemon's. A daemon that cannot have it runs without one.
        path = config.socket
        if path and (path != SITE_SOCKET or (os.access(path.parent, os.W_OK) and not is_listened_on(path))):
            await server.listen_on_socket(path)
            self._socket = str(path)

    def _callbacks(self) -> Callbacks:
        on_loop = asyncio.get_running_loop().call_soon_threadsafe
        return Callbacks(
            on_metrics=lambda page: on_loop(self._on_metrics, page),
            on_events=lambda events: on_loop(self._on_events, touched_jobs(events)),
            on_privacy=lambda privacy: on_loop(self._on_privacy, privacy),
            on_write=lambda error: on_loop(self._on_write, error),
        )

    def _on_events(self, job_ids: frozenset[str] | None) -> None:
        self._notifier.wake()
        self._waiters.wake(job_ids)

    def _on_metrics(self, page: bytes) -> None:
        self._tracked_metrics = page

    def _on_privacy(self, privacy: Mapping[str, SlurmPrivacy]) -> None:
        self._privacy = privacy
        self._callers.config, self._callers.visibility = self.config, self.config.visibility(privacy)
        self._notifier.audience.viewer_of = self._callers.visibility.viewer

    def _on_write(self, error: str | None) -> None:
        self._write_error = error
        self._self_metrics.store_writable.set(error is None)
        self._note_progress()  # so that the watchdog does not restart it, which would not help

    async def run_once(self) -> None:
        await self._scheduler.collect_once()
        await self._notifier.deliver_due()
        while await self._prune():
            pass

    async def wait(self) -> None:
        await self._ended

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def _crashed(self, error: BaseException) -> None:
        if not self._ended.done():
            self._ended.set_exception(error)

    def metrics(self) -> bytes:
        return self._tracked_metrics + self._self_metrics.render()

    def _gzipped_metrics(self) -> bytes:
        return self._compressor.compress(self._tracked_metrics, self._self_metrics.render())

    async def _apply(self, config: Config) -> None:
        await self._notifier.apply(config.notify)  # first, as it may refuse, and must miss no event
        self.config, self._notifier.audience.url = config, config.url
        self._self_metrics.set_url(config.url)
        self._on_privacy(self._privacy)
        await self._scheduler.apply(config.sources, config.stall)
        await self._publisher.call(Publisher.set_metrics, config.metrics)
        self._waiters.wake()  # a job may no longer be followed

    async def reload(self, load: Callable[[], Config]) -> None:
        """A configuration that cannot be used leaves the old one running."""
        async with self._reloading:
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                config = await asyncio.to_thread(load)
                _refuse_what_needs_a_restart(self.config, config)
                access = Access(config.web, self._callers.access)
                await self._apply(config)
                self._callers.access = access
            except ConfigError as error:
                self._self_metrics.config_loaded.set(0)
                log.error("reload_refused", error=str(error), effect="the old configuration stays in force")
            else:
                self._self_metrics.config_loaded.set(1)
                log.info("reloaded", sources=len(config.sources))
            systemd.notify("READY=1")

    async def _housekeeping(self) -> None:
        """Each round goes through the tracking thread, so one that is stuck starves systemd's watchdog."""
        watchdog = systemd.watchdog_seconds()
        pause = min(_HOUSEKEEPING_SECONDS, watchdog / 4) if watchdog else _HOUSEKEEPING_SECONDS
        while True:
            if not await self._prune():
                await asyncio.sleep(pause)

    async def _prune(self) -> bool:
        """Gives whether there is more to delete."""
        has_more, size = await self._publisher.call(
            Publisher.prune, self.config.max_age, self.config.max_size, self._notifier.done_up_to
        )
        self._note_progress()
        if size is not None:
            self._self_metrics.store_bytes.set(size)
        return has_more

    def _note_progress(self) -> None:
        self._progress_at = time.monotonic()
        systemd.notify("WATCHDOG=1")

    def _why_unhealthy(self) -> str | None:
        idle = time.monotonic() - self._progress_at
        return f"the pipeline has been stuck for {idle:.0f} s" if idle > _STUCK_SECONDS else None

    def _why_unready(self) -> str | None:
        """The reasons name no path, because anyone may ask."""
        if self._why_lost():
            return "the store is gone, or another jobtail has taken it over; see the daemon's log"
        if self._write_error:
            return "intake is paused: the store cannot be written; see the daemon's log"
        if not self._scheduler.has_tried:
            return "no source has been tried yet"
        return self._why_unhealthy()


def _save_rows(pipeline: Pipeline, rows: Mapping[tuple[str, str], Raw | None]) -> None:
    """The notifier's rows go through the tracking thread, which alone writes the store."""
    for (space, key), row in rows.items():
        table = pipeline.tracker.work.table(space, Raw, preload=False)
        if row is None:
            table.delete(key)
        else:
            table.put(key, row)
    pipeline.commit(ends_collection=False)


def _refuse_what_needs_a_restart(old: Config, new: Config) -> None:
    for key, has_changed in (
        ("listen", old.listen != new.listen),
        ("socket", old.socket != new.socket),
        ("state_dir", old.state_dir != new.state_dir),
        ("web.tls_server_config", bool(old.web.tls) != bool(new.web.tls)),
    ):
        if has_changed:
            raise ConfigError(f"{key}: this change needs a restart")
