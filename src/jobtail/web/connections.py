"""Paces each user's connections and requests, so that one user cannot crowd out another.

Reading a request costs far more than accepting its connection, and a malformed one never reaches the limit
on requests. So each user's connections are taken up one by one, at a fixed pace, and lie unread until then.
"""

import asyncio
import resource
import socket
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from itertools import count
from ssl import SSLContext

from jobtail.model.limits import HTTP_CONNECTIONS, HTTP_CONNECTIONS_PER_USER
from jobtail.web.peers import Peer, is_own_or_root, peer_of

_HANDSHAKE_SECONDS = 5
_PACE_SECONDS = 0.01
_BACKLOG = 100
_ACCEPTS_IN_A_ROW, _REST_SECONDS = 25, 0.001
_LEAST_PAUSE = 0.25  # so that many waiters do not keep the loop awake


class Connections:
    def __init__(self, new_handler: Callable[[], asyncio.Protocol]) -> None:
        self._new_handler = new_handler
        self._limit = _raise_file_limit(2 * HTTP_CONNECTIONS) // 2  # the daemon needs files too
        self._open: dict[Peer, list[asyncio.Transport]] = {}  # oldest first; some may have closed since
        self._next_turn: dict[Peer, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def listen(self, listener: socket.socket, tls: SSLContext | None = None) -> None:
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._start(self._accept(listener, tls))

    async def stop_listening(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket, tls: SSLContext | None) -> None:
        with listener:
            for tries in count(1):
                with suppress(OSError):  # the client has gone, or no file can be opened just now
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                    if (delay := self._take_turn(peer := peer_of(connection))) is None:
                        connection.close()
                    else:
                        self._start(self._take_up(connection, peer, delay, tls))
                if tries % _ACCEPTS_IN_A_ROW == 0:  # while others are waiting, accepting never yields
                    await asyncio.sleep(_REST_SECONDS)

    def _take_turn(self, peer: Peer) -> float | None:
        """How long a new connection must wait, or None if too many are waiting."""
        now = time.monotonic()
        if peer not in self._next_turn:
            self._next_turn = {other: at for other, at in self._next_turn.items() if at > now}
        delay = 0 if is_own_or_root(peer.uid) else max(0, self._next_turn.get(peer, now) - now)
        if delay > HTTP_CONNECTIONS_PER_USER * _PACE_SECONDS or (
            delay and len(self._tasks) > self._limit / 2
        ):
            return None
        self._next_turn[peer] = now + delay + _PACE_SECONDS
        return delay

    async def _take_up(
        self, connection: socket.socket, peer: Peer, delay: float, tls: SSLContext | None
    ) -> None:
        try:
            await asyncio.sleep(delay)
        except asyncio.CancelledError:
            connection.close()
            raise
        with suppress(OSError):  # a handshake has failed
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                self._new_handler,
                connection,
                ssl=tls,
                ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None,
            )
            self._add(peer, transport)

    def _add(self, peer: Peer, transport: asyncio.Transport) -> None:
        """At their own limit, a user loses their oldest. At the daemon's, whoever has the most does."""
        own = self._open[peer] = [*_still_open(self._open.get(peer, [])), transport]
        if len(own) > HTTP_CONNECTIONS_PER_USER:
            own.pop(0).abort()
        if sum(map(len, self._open.values())) > self._limit:
            self._open = {peer: left for peer, own in self._open.items() if (left := _still_open(own))}
            if sum(map(len, self._open.values())) > self._limit:
                max(self._open.values(), key=len).pop(0).abort()


def _still_open(transports: list[asyncio.Transport]) -> list[asyncio.Transport]:
    return [one for one in transports if not one.is_closing()]


def _raise_file_limit(wanted: int) -> int:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, wanted) if most > 0 else wanted, most))
    return min(wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[0])


class RateLimiter:
    """A token bucket for each key, held as the time at which it will be full again."""

    def __init__(self, per_second: int, burst: int) -> None:
        self._cost, self._depth = 1 / per_second, burst / per_second
        self._full_at: dict[Hashable, float] = {}

    def take(self, key: Hashable) -> bool:
        now = time.monotonic()
        if key not in self._full_at:
            self._full_at = {other: at for other, at in self._full_at.items() if at > now}
        full_at = max(now, self._full_at.get(key, now)) + self._cost
        if has_token := full_at - now <= self._depth:
            self._full_at[key] = full_at
        return has_token

    async def wait(self, key: Hashable) -> None:
        while not self.take(key):
            await asyncio.sleep(_LEAST_PAUSE)
