"""Listens on the port and the Unix socket."""

import asyncio
import os
import socket
from contextlib import closing, suppress
from pathlib import Path

from aiohttp import web

from jobtail.model.errors import JobtailError
from jobtail.model.limits import HTTP_LINE_BYTES
from jobtail.web.connections import Connections
from jobtail.web.routes import Site

_IDLE_SECONDS = 300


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
        self._connections = Connections(self._new_handler)
        self._socket: Path | None = None

    async def start(self) -> None:
        await self._runner.setup()

    async def listen(self, host: str, port: int) -> str:
        """Gives the address to visit."""
        callers = self._site.callers
        tls = callers.access.tls
        if tls:  # a reload may bring a new certificate
            tls.sni_callback = lambda connection, _, __: setattr(connection, "context", callers.access.tls)
        try:
            bound = await asyncio.get_running_loop().create_server(
                self._new_handler, host or None, port, start_serving=False
            )
            with closing(bound):
                for one in bound.sockets:
                    self._connections.listen(one.dup(), tls)
                host, port = bound.sockets[0].getsockname()[:2]
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise JobtailError(
                f"cannot listen on {host}:{port}: {cause}. Choose another address with --listen or `listen`."
            ) from None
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
                self._connections.listen(bound.dup())
            self._socket = path
            path.chmod(0o666)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise JobtailError(f"cannot listen on {path}: {cause}. Set `socket` to another path.") from None

    def _new_handler(self) -> asyncio.Protocol:
        assert self._runner.server is not None
        return self._runner.server()

    async def stop(self) -> None:
        if self._socket:
            with suppress(OSError):
                self._socket.unlink()
        await self._connections.stop_listening()
        await self._runner.cleanup()


def is_listened_on(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(1)
        with suppress(BlockingIOError):  # its backlog is full
            probe.connect(str(path))
        return True
    return False
