"""Identifies who sends a request, by the table in docs/access.md. In any doubt, the caller is anonymous."""

import asyncio
import grp
import ipaddress
import os
import pwd
import socket
import time
from collections.abc import Hashable
from contextlib import suppress
from urllib.parse import urlsplit

import structlog
from aiohttp import web
from msgspec import Struct

from jobtail.api.remote import munge_payload
from jobtail.config import Config
from jobtail.model.privacy import Visibility
from jobtail.model.times import MINUTE
from jobtail.model.viewer import Viewer
from jobtail.threads import SerialExecutor
from jobtail.web.access import Access
from jobtail.web.peers import Peer, is_own_or_root, munge_uid

_FORWARDING_HEADERS = ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via")
log = structlog.get_logger()


class Caller(Struct, frozen=True):
    viewer: Viewer
    key: Hashable  # requests with the same key wait for each other


class _Account(Struct, frozen=True):
    name: str | None = None
    uid: int | None = None
    groups: tuple[str, ...] = ()


class Callers:
    """The daemon replaces `config`, `access` and `visibility` as they change."""

    def __init__(self, config: Config, access: Access, visibility: Visibility) -> None:
        self.config, self.access, self.visibility = config, access, visibility
        # Looking a user up may wait on a directory server, and bcrypt is slow by design.
        self._lookups, self._hashing = SerialExecutor("web users"), SerialExecutor("web auth")
        self._accounts: dict[int | str, asyncio.Future[_Account]] = {}
        self._forget_at = self._quiet_until = 0.0
        self._unmunging = asyncio.Lock()
        self._host_name = socket.gethostname().lower()

    def close(self) -> None:
        self._lookups.shutdown()
        self._hashing.shutdown()

    async def identify(self, request: web.Request, connection: Peer) -> Caller:
        """Raises HTTPUnauthorized where a password or a MUNGE credential is wanted."""
        settings, headers = self.visibility.settings, request.headers
        uid = connection.uid
        peer = _Account() if uid is None else await self._account(uid)
        is_tcp = isinstance(request.get_extra_info("sockname"), tuple)
        authorization = headers.get("Authorization", "")
        scheme, _, credential = authorization.partition(" ")
        named = headers.getall(settings.proxy_header or "", [])
        is_proxy = peer.name in settings.proxy_users

        if is_proxy and len(named) == 1 and named[0] and named[0].isprintable():
            return self._caller(await self._account(named[0]))
        if (
            scheme == "Munge"
            and credential
            and (maker := await self._unmunge(request, credential)) is not None
        ):
            return self._caller(await self._account(maker))
        # The kernel names a proxy's user for all its clients, and a browser's for any page that it visits.
        is_relayed = is_proxy or named or any(name in headers for name in _FORWARDING_HEADERS)
        is_known = uid is not None and not is_relayed and (not is_tcp or self._is_own_name(request.host))
        needs_password = is_tcp and self.access.has_passwords
        if authorization == "Munge" and (needs_password or not is_known):
            where = f" socket={self.visibility.munge_socket}" if self.visibility.munge_socket else ""
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": f"Munge uid={os.geteuid()}{where}"})
        if needs_password and not await self.access.allows(authorization, self._hashing):
            raise web.HTTPUnauthorized(
                text="this daemon needs a password\n",
                headers={"WWW-Authenticate": 'Basic realm="jobtail", charset="UTF-8"'},
            )
        if needs_password or request.get_extra_info("peercert"):
            return Caller(Viewer.operator(peer.name if is_known else None), connection)
        return self._caller(peer) if is_known else Caller(self.visibility.viewer(None), connection)

    def _caller(self, account: _Account) -> Caller:
        key = account.name or account.uid
        if is_own_or_root(account.uid):
            return Caller(Viewer.operator(account.name), key)
        return Caller(self.visibility.viewer(account.name, account.groups), key)

    async def _account(self, user: int | str) -> _Account:
        if time.monotonic() >= self._forget_at:
            self._accounts, self._forget_at = {}, time.monotonic() + MINUTE
        if user not in self._accounts:
            with_groups = bool(self.visibility.settings.operator_groups)
            self._accounts[user] = asyncio.wrap_future(self._lookups.submit(_look_up, user, with_groups))
        return await asyncio.shield(self._accounts[user])

    async def _unmunge(self, request: web.Request, credential: str) -> int | None:
        payload = munge_payload(request.path, await request.read())
        try:
            async with self._unmunging:
                return await munge_uid(credential, payload, self.visibility.munge_socket)
        except ValueError as error:
            if time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + MINUTE
                log.warning("munge_refused", error=str(error), client=request.remote)
            return None

    def _is_own_name(self, host: str) -> bool:
        """Guards against DNS rebinding, where another site's name is pointed here. An IP address is safe."""
        try:
            name = (urlsplit(f"//{host}").hostname or "").removesuffix(".")
        except ValueError:
            return False
        with suppress(ValueError):
            return bool(ipaddress.ip_address(name))
        own = {"localhost", self._host_name, self._host_name.partition(".")[0]}
        if self.config.listen:
            own.add(self.config.listen[0].lower())
        own.add(urlsplit(self.config.url or "").hostname or "")
        return bool(name) and name in own


def _look_up(user: int | str, with_groups: bool) -> _Account:
    """A proxy may name a user who has jobs, but no account on this machine."""
    try:
        entry = pwd.getpwuid(user) if isinstance(user, int) else pwd.getpwnam(user)
    except KeyError:
        return _Account(uid=user) if isinstance(user, int) else _Account(user)
    groups = []
    for gid in os.getgrouplist(entry.pw_name, entry.pw_gid) if with_groups else ():
        with suppress(KeyError):
            groups.append(grp.getgrgid(gid).gr_name)
    return _Account(entry.pw_name, entry.pw_uid, tuple(groups))
