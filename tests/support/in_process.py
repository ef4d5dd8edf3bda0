"""A whole daemon on the test's own event loop, so that a reload can be awaited."""

import asyncio
from contextlib import closing

from jobtail.config import load_config
from jobtail.daemon import Daemon
from jobtail.model.filter import Filter
from jobtail.store import StoreReader
from tests.support import samples, story, until


class InProcessDaemon:
    def __init__(self, folder, config):
        self._path, self.state_dir = folder / "config.toml", folder / "state"
        self._daemon = Daemon(self._load(config))

    def _load(self, config):
        self._path.write_text(f'listen = "127.0.0.1:0"\nstate_dir = "state"\n{config}')
        return load_config(self._path)

    async def __aenter__(self):
        await self._daemon.__aenter__()
        return self

    async def __aexit__(self, *_):
        await self._daemon.__aexit__()

    async def reload(self, config):
        await self._daemon.reload(lambda: self._load(config))
        assert self.values("jobtail_config_last_reload_successful") == [1]

    def events(self):
        with closing(StoreReader.open(self.state_dir)) as store:
            return list(store.events(Filter()))

    def story(self):
        return story(self.events())

    def values(self, metric, **labels):
        return samples(self._daemon.metrics().decode(), metric, **labels)

    async def until(self, condition):
        return await asyncio.to_thread(until, condition)

    async def tells(self, line):
        await self.until(lambda: line in self.story())
