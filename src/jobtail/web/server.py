"""The listening socket, on which idle clients cannot crowd out a scrape."""

import asyncio
import os
import resource
import socket
from contextlib import suppress

from aiohttp import web

from jobtail.model.errors import JobtailError
from jobtail.model.limits import HTTP_CONNECTIONS, HTTP_LINE_BYTES
from jobtail.web.routes import Site

_HANDSHAKE_SECONDS = 5
_IDLE_SECONDS = 300
_OPEN_FILES = 8192


class Server:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._runner = web.AppRunner(
            site.application(),
            access_log=None,
            handler_cancellation=True,
            shutdown_timeout=0.2,
            keepalive_timeout=_IDLE_SECONDS,
            max_line_size=HTTP_LINE_BYTES,
            max_field_size=HTTP_LINE_BYTES,
        )
        self._listener: asyncio.Server | None = None

    async def start(self, host: str, port: int) -> str:
        """Gives the address to visit."""
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(most, _OPEN_FILES) if most > 0 else _OPEN_FILES, most)
            )
        await self._runner.setup()
        tls = self._site.access.tls
        if tls:  # a reload may bring a new certificate
            tls.sni_callback = lambda connection, _, __: setattr(connection, "context", self._site.access.tls)
        try:
            self._listener = await asyncio.get_running_loop().create_server(
                self._accept,
                host or None,
                port,
                ssl=tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
            )
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise JobtailError(
                f"cannot listen on {host}:{port}: {cause}. Choose another address with --listen or `listen`."
            ) from None
        host, port = self._listener.sockets[0].getsockname()[:2]
        return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"

    def _accept(self) -> asyncio.BaseProtocol:
        assert self._runner.server is not None
        connections = [handler for handler in self._runner.server.connections if handler.transport]
        for oldest in connections[: max(0, len(connections) - HTTP_CONNECTIONS + 1)]:
            if oldest.transport:
                oldest.transport.abort()
        return self._runner.server()

    async def stop(self) -> None:
        if self._listener:
            self._listener.close()
        await self._runner.cleanup()
