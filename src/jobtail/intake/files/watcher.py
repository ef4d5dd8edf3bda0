"""Wakes file collectors early, through inotify. They also poll, so a missed change costs only time."""

import asyncio
from collections.abc import Callable

from jobtail.intake.log import log

# A folder's path and inode: a recreated folder needs a new watch.
Folder = tuple[str, int]

_STEP_MS = 30  # its thread wakes this often even when idle, and a change takes two steps to report


class Watcher:
    """One for all collectors, as a user may have only a few inotify instances."""

    def __init__(self) -> None:
        self._wanted: dict[Callable[[], None], frozenset[Folder]] = {}
        self._changed = asyncio.Event()

    def watch(self, wake: Callable[[], None], folders: frozenset[Folder]) -> None:
        """The folders must be on local disks: starting a watch on a hung mount freezes the interpreter."""
        if self._wanted.get(wake, frozenset()) != folders:
            self._wanted[wake] = folders
            if not folders:
                del self._wanted[wake]
            self._changed.set()

    async def run(self) -> None:
        while True:
            self._changed.clear()
            paths = {path for folders in self._wanted.values() for path, _ in folders}
            if paths:
                following = asyncio.create_task(self._follow(paths))
                try:
                    await asyncio.shield(following)
                except asyncio.CancelledError:
                    # A cancelled awatch leaves its thread running, which holds up the exit for 5 s.
                    self._changed.set()
                    await following
                    raise
            await self._changed.wait()

    async def _follow(self, paths: set[str]) -> None:
        from watchfiles import awatch

        changes = awatch(
            *paths,
            watch_filter=None,
            debounce=2 * _STEP_MS,
            step=_STEP_MS,
            recursive=False,
            force_polling=False,
            stop_event=self._changed,
        )
        try:
            async for batch in changes:
                touched = {path.rpartition("/")[0] or "/" for _, path in batch}
                for wake, folders in self._wanted.items():
                    if any(path in touched for path, _ in folders):
                        wake()
        except (OSError, RuntimeError) as error:
            log.debug("watch_failed", error=str(error))
