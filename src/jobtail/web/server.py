"""Listens on the port and the Unix socket, with limits that keep one user from crowding out others."""

import asyncio
import os
import resource
import socket
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from jobtail.model.errors import JobtailError
from jobtail.model.limits import HTTP_CONNECTIONS, HTTP_LINE_BYTES
from jobtail.web.peers import Peer, is_own_or_root, peer_of
from jobtail.web.rates import RateLimiter
from jobtail.web.routes import Site

_HANDSHAKE_SECONDS = 5
_IDLE_SECONDS = 300
_OPEN_FILES = 8192
_BACKLOG = 100


class _Listener(socket.socket):
    """Drops the connections of a client that opens too many, before they have cost anything."""

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=os.dup(bound.fileno()))
        self._rate = RateLimiter(per_second=200, burst=1000)

    def accept(self) -> tuple[socket.socket, Any]:
        for _ in range(_BACKLOG):
            connection, address = super().accept()
            if is_own_or_root((peer := peer_of(connection)).uid) or self._rate.take(peer):
                return connection, address
            connection.close()
        raise BlockingIOError  # the event loop has other work, and will come back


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
        self._listeners: list[asyncio.Server] = []
        self._socket: Path | None = None
        self._owners: dict[asyncio.Transport, Peer] = {}

    async def start(self) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(most, _OPEN_FILES) if most > 0 else _OPEN_FILES, most)
            )
        await self._runner.setup()

    async def listen(self, host: str, port: int) -> str:
        """Gives the address to visit."""
        callers = self._site.callers
        tls = callers.access.tls
        if tls:  # a reload may bring a new certificate
            tls.sni_callback = lambda connection, _, __: setattr(connection, "context", callers.access.tls)
        try:
            bound = await asyncio.get_running_loop().create_server(
                self._accept, host or None, port, start_serving=False
            )
            with closing(bound):
                for one in bound.sockets:
                    await self._serve(one, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None)
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise JobtailError(
                f"cannot listen on {host}:{port}: {cause}. Choose another address with --listen or `listen`."
            ) from None
        host, port = self._listeners[0].sockets[0].getsockname()[:2]
        return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"

    async def listen_on_socket(self, path: Path) -> None:
        """Anyone may connect, because the kernel says who they are."""
        if is_listened_on(path):
            raise JobtailError(f"another daemon listens on {path}. Stop it, or set `socket` to another path.")
        try:
            if path.is_socket():  # left by a daemon that was killed
                path.unlink()
            with socket.socket(socket.AF_UNIX) as bound:
                bound.bind(str(path))
                await self._serve(bound)
            self._socket = path
            path.chmod(0o666)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise JobtailError(f"cannot listen on {path}: {cause}. Set `socket` to another path.") from None

    async def _serve(self, bound: socket.socket, **tls: Any) -> None:
        create = asyncio.get_running_loop().create_server
        self._listeners.append(await create(self._accept, sock=_Listener(bound), backlog=_BACKLOG, **tls))

    def _accept(self) -> asyncio.BaseProtocol:
        """At the limit, whoever has the most connections loses their oldest."""
        assert self._runner.server is not None
        held = [handler.transport for handler in self._runner.server.connections if handler.transport]
        if len(held) >= HTTP_CONNECTIONS:
            self._owners = {
                one: self._owners.get(one) or peer_of(one.get_extra_info("socket"))
                for one in held
                if not one.is_closing()
            }
            while len(self._owners) >= HTTP_CONNECTIONS:
                ((most, _),) = Counter(self._owners.values()).most_common(1)
                oldest = next(one for one, owner in self._owners.items() if owner == most)
                del self._owners[oldest]
                oldest.abort()
        return self._runner.server()

    async def stop(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.unlink()
        for listener in self._listeners:
            listener.close()
        await self._runner.cleanup()


def is_listened_on(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(1)
        probe.connect(str(path))
        return True
    return False
