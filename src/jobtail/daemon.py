"""Wires sources, the pipeline and the outputs together, and looks after them."""

import asyncio
import gc
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog

from jobtail.config import Config, NotifyRule, SourceSettings
from jobtail.model.changes import Changes
from jobtail.model.errors import ConfigError, StoreError
from jobtail.outputs import systemd
from jobtail.outputs.logs import EventLog
from jobtail.outputs.metrics import MetricsPage
from jobtail.outputs.notify import DeliveryMetrics, Outbox, Place
from jobtail.outputs.self_metrics import SelfMetrics
from jobtail.outputs.status import Status, status_of
from jobtail.outputs.web import Access, Readouts, Server, Site
from jobtail.pipeline.core import Pipeline
from jobtail.pipeline.intake import Intake
from jobtail.sources.base import Source
from jobtail.sources.factory import build_source
from jobtail.sources.watcher import Watcher
from jobtail.store import Store
from jobtail.threads import SerialExecutor

_HOUSEKEEPING_SECONDS = 10
_STUCK_SECONDS = 120
_RENDER_GAP = 1.0  # in the middle of a long turn
# The event loop needs the interpreter about ten times for one scrape, and waits this long each time.
_SWITCH_SECONDS = 0.001
log = structlog.get_logger()


class Daemon:
    """Use as `async with Daemon(config) as daemon`; then `await daemon.wait()` runs it until `stop`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.url = ""
        self.sources: dict[SourceSettings, Source] = {}
        self._metrics, self._self_metrics = MetricsPage(config.metrics), SelfMetrics()
        self._deliveries = DeliveryMetrics(self._self_metrics.notifications, self._self_metrics.registry)
        self._watcher = Watcher()
        self._outboxes: dict[NotifyRule, Outbox] = {}
        self._tasks: dict[object, asyncio.Task[None]] = {}
        self._status = Status([], [], {}, {}, [])
        self._rendered_at = 0.0
        self._is_stale = True
        self._reloading = asyncio.Lock()

    async def __aenter__(self) -> "Daemon":
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        sys.setswitchinterval(_SWITCH_SECONDS)
        access, thread = Access(self.config.web), SerialExecutor("pipeline")
        self.intake = Intake(await thread.run(self._open_pipeline), thread)
        self._self_metrics.store_writable.set_function(lambda: self.intake.write_error is None)
        readouts = Readouts(self.metrics, self._current_status, self._why_unhealthy, self._why_unready)
        self._site = Site(readouts, access, self.config.state_dir)
        self._server = Server(self._site)
        try:
            await self.intake.run(self._metrics.render, self.intake.pipeline.tracker)
            self.url = await self._server.start(*self.config.listen)
            await self._apply(self.config)
        except BaseException:
            await self.__aexit__()
            raise
        self._spawn("watcher", self._watcher.run())
        self._spawn("housekeeping", self._keep_house())
        gc.freeze()
        log.info("started", url=self.url, state_dir=str(self.config.state_dir), sources=len(self.sources))
        systemd.notify(f"READY=1\nSTATUS=Serving {self.url}")
        return self

    async def __aexit__(self, *_: object) -> None:
        systemd.notify("STOPPING=1")
        await self._cancel(list(self._tasks))
        await self._server.stop()
        await self.intake.close()

    async def wait(self) -> None:
        await self._ended

    def stop(self) -> None:
        if not self._ended.done():
            self._ended.set_result(None)

    def metrics(self) -> bytes:
        return self._metrics.body + self._self_metrics.render()

    def _open_pipeline(self) -> Pipeline:
        pipeline = Pipeline(Store.open(self.config.state_dir), self.config.stall)
        sources = pipeline.tracker.health.table.live
        self._log = EventLog({name for name, health in sources.items() if health.last_data})
        pipeline.on_commit, pipeline.on_problem = self._committed, self._log.problem
        return pipeline

    def _committed(self, changes: Changes, is_last: bool) -> None:
        """Runs on the pipeline's thread."""
        self._is_stale |= bool(changes.deleted) or any(
            not row[0].startswith(("source", "file/", "outbox")) for row in changes.rows
        )
        if is_last or time.monotonic() - self._rendered_at > _RENDER_GAP:
            self._metrics.render(self.intake.pipeline.tracker, only_health=not self._is_stale)
            self._rendered_at, self._is_stale = time.monotonic(), False
        self._log.committed(changes, is_last)
        if changes.events:
            self._loop.call_soon_threadsafe(self._wake_outboxes)

    def _wake_outboxes(self) -> None:
        for outbox in self._outboxes.values():
            outbox.wake.set()

    def _spawn(self, key: object, work: Coroutine[Any, Any, None]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._ended.done():
                self._ended.set_exception(error)

        self._tasks[key] = asyncio.create_task(work)
        self._tasks[key].add_done_callback(ended)

    async def _cancel(self, keys: list[object]) -> None:
        tasks = [self._tasks.pop(key) for key in keys]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _load_place(self, key: str) -> Place | None:
        work = self.intake.pipeline.tracker.work
        return await self.intake.run(lambda: work.table("outbox", Place).live.get(key))

    async def _save_place(self, key: str, place: Place) -> None:
        def save() -> None:
            self.intake.pipeline.tracker.work.table("outbox", Place).put(key, place)
            self.intake.pipeline.commit(is_last=False)

        await self.intake.run(save)

    async def _apply(self, config: Config) -> None:
        """Start and stop only what differs, so that a reload costs the scheduler nothing."""
        attempts = self._deliveries
        outboxes = {
            rule: self._outboxes.get(rule)
            or Outbox(rule, config.state_dir, self._load_place, self._save_place, attempts)
            for rule in config.notify
        }
        await self._cancel(
            [key for key in (*self.sources, *self._outboxes) if key not in (*config.sources, *outboxes)]
        )
        self.config, self._outboxes, self._metrics.settings = config, outboxes, config.metrics
        await self.intake.run(self._configure_tracker)
        for rule in outboxes.keys() - self._tasks.keys():
            await outboxes[rule].open()
            self._spawn(rule, outboxes[rule].run())
        self.sources = {
            settings: self.sources.get(settings) or build_source(settings, self.intake, self._watcher)
            for settings in config.sources
        }
        for settings, source in self.sources.items():
            if settings not in self._tasks:
                self._spawn(settings, source.run())

    def _configure_tracker(self) -> None:
        pipeline = self.intake.pipeline
        pipeline.tracker.configure([source.origin for source in self.config.sources], self.config.stall)
        self._is_stale = True
        pipeline.commit()

    async def reload(self, load: Callable[[], Config]) -> None:
        """A configuration that cannot be used leaves the old one running."""
        async with self._reloading:
            systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                config = await asyncio.to_thread(load)
                fixed = [
                    key
                    for key in ("listen", "state_dir")
                    if getattr(config, key) != getattr(self.config, key)
                ]
                fixed += ["web.tls_server_config"] * (bool(config.web.tls) != bool(self.config.web.tls))
                if fixed:
                    raise ConfigError(f"{fixed[0]}: this change needs a restart")
                access = Access(config.web)
                await self._apply(config)
                self._site.access = access
            except ConfigError as error:
                self._self_metrics.config_loaded.set(0)
                log.error("reload_refused", error=str(error), effect="the old configuration stays in force")
            else:
                self._self_metrics.config_loaded.set(1)
                log.info("reloaded", sources=len(self.sources))
            systemd.notify("READY=1")

    async def _keep_house(self) -> None:
        watchdog = systemd.watchdog_seconds()
        pause = min(_HOUSEKEEPING_SECONDS, watchdog / 4) if watchdog else _HOUSEKEEPING_SECONDS
        while True:
            tidying, beat = asyncio.ensure_future(self._tidy()), self.intake.last_progress
            try:
                while True:
                    await asyncio.sleep(pause)
                    # Only the pipeline's own thread moves this, so a pipeline that is stuck gets restarted.
                    if self.intake.last_progress > beat:
                        beat = self.intake.last_progress
                        systemd.notify("WATCHDOG=1")
                    if tidying.done():
                        break
                tidying.result()
            finally:
                tidying.cancel()

    async def _tidy(self) -> None:
        pipeline = self.intake.pipeline

        def tidy_a_little() -> bool:
            now = pipeline.tick()
            pipeline.tracker.expire()
            if pipeline.tracker.work.pending:
                pipeline.commit(is_last=False)
            with suppress(StoreError):  # a full disk is reported by the next commit
                more = pipeline.store.prune(int(now - self.config.max_age), self.config.max_size)
                self._self_metrics.store_bytes.set(pipeline.store.size)
                return more
            return False

        while await self.intake.run(tidy_a_little):
            pass

    async def _current_status(self) -> Status:
        def look() -> Status:
            self.intake.pipeline.commit(is_last=False)
            return status_of(self.intake.pipeline.tracker)

        if not self.intake.write_error:
            with suppress(TimeoutError):
                self._status = await asyncio.wait_for(self.intake.run(look), 5)
        return self._status

    def _why_unhealthy(self) -> str | None:
        idle = time.monotonic() - self.intake.last_progress
        return f"the pipeline has been stuck for {idle:.0f} s" if idle > _STUCK_SECONDS else None

    def _why_unready(self) -> str | None:
        if self.intake.write_error:
            cause = self.intake.write_error.rpartition(": ")[2]  # without the path: anyone may ask
            return f"intake is paused: the store cannot be written ({cause})"
        if self.sources and not any(source.turns for source in self.sources.values()):
            return "no source has been tried yet"
        return self._why_unhealthy()
