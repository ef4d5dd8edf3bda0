"""Running the daemon once, or until a signal stops it, for `run` and `demo`."""

import asyncio
import os
import shutil
import signal
import threading
from collections.abc import Awaitable, Callable
from itertools import chain, count

import structlog
from msgspec import structs

from jobtail.config import Config, FileSettings, SlurmSettings
from jobtail.model.errors import ConfigError
from jobtail.model.policy import Origin

_LONGEST_STOP = 1.7


def with_sources(config: Config, paths: tuple[str, ...]) -> Config:
    """Add a file source for each path; and with no source at all, poll scontrol if there is one."""
    sources = list(config.sources)
    for path in dict.fromkeys(os.path.abspath(path) for path in paths):
        base = ascii(os.path.basename(path))[1:-1] if not path.isprintable() else os.path.basename(path)
        taken = {source.origin.name for source in sources}
        names = chain([base or "files"], (f"{base}-{number}" for number in count(2)))
        name = next(name for name in names if name not in taken)
        sources.append(FileSettings(Origin(name), path, names_cluster=False))
    if not sources:
        if not shutil.which("scontrol"):
            raise ConfigError(
                "there is nothing to follow: no source is configured and scontrol is not on PATH. "
                "Name a capture, as in `jobtail run FILE`, or write a configuration with `jobtail init`."
            )
        sources.append(SlurmSettings(Origin("slurm", live=True), "scontrol", names_cluster=False))
    return structs.replace(config, sources=tuple(sources))


async def run_once(config: Config) -> None:
    from jobtail.daemon import Daemon

    async with Daemon(config, runs_once=True) as daemon:
        await daemon.run_once()


async def serve(
    config: Config, reload: Callable[[], Config], companion: Callable[[str], Awaitable[None]] | None = None
) -> None:
    from jobtail.daemon import Daemon

    loop, serving = asyncio.get_running_loop(), asyncio.current_task()
    assert serving is not None
    hangups: asyncio.Queue[None] = asyncio.Queue()

    def stop() -> None:
        if not serving.cancelling():
            # The store survives being cut off, so nothing that hangs is worth waiting for.
            deadline = threading.Timer(_LONGEST_STOP, os._exit, [0])
            deadline.daemon = True
            deadline.start()
            serving.cancel()

    async def reload_on_hangup(daemon: Daemon) -> None:
        while True:
            await hangups.get()
            await daemon.reload(reload)

    loop.add_signal_handler(signal.SIGTERM, stop)
    loop.add_signal_handler(signal.SIGINT, stop)
    loop.add_signal_handler(signal.SIGHUP, hangups.put_nowait, None)
    try:
        async with Daemon(config) as daemon:
            await asyncio.gather(
                daemon.wait(), reload_on_hangup(daemon), *([companion(daemon.url)] if companion else [])
            )
    except asyncio.CancelledError:
        structlog.get_logger().info("stopped")
