"""What each address answers."""

import importlib
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct, json

from jobtail.model.errors import StoreError
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.outputs.filters import event_filter
from jobtail.outputs.status import Status
from jobtail.outputs.web.access import Access
from jobtail.store import EventFilter, StoreReader
from jobtail.threads import SerialExecutor

_OPEN_ROUTES = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Readouts(Struct):
    """What the daemon lets the site see."""

    metrics: Callable[[], bytes]
    status: Callable[[], Awaitable[Status]]
    why_unhealthy: Callable[[], str | None]
    why_unready: Callable[[], str | None]


class Site:
    def __init__(self, readouts: Readouts, access: Access, state_dir: Path) -> None:
        self.access = access
        self._readouts, self._state_dir = readouts, state_dir
        self._reading, self._hashing = SerialExecutor("web reads"), SerialExecutor("web auth")

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=1024)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._probe(self._readouts.why_unhealthy))
        app.router.add_get("/readyz", self._probe(self._readouts.why_unready))
        app.router.add_get("/api/v1/events", self._events)
        app.router.add_get("/", self._front_page)
        app.router.add_get("/job/{job}", self._job_page)
        app.on_cleanup.append(self._close)
        return app

    async def _close(self, _: web.Application) -> None:
        self._reading.shutdown()
        self._hashing.shutdown()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        credentials = request.headers.get("Authorization", "")
        if request.path not in _OPEN_ROUTES and not await self.access.allows(credentials, self._hashing):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="jobtail", charset="UTF-8"'})
        try:
            response = await handler(request)
        except StoreError:
            response = web.Response(status=503, text="the store cannot be read; see the daemon's log\n")
        response.headers.update(_HEADERS)
        return response

    async def _metrics(self, _: web.Request) -> web.Response:
        return web.Response(body=self._readouts.metrics(), headers={"Content-Type": _METRICS_TYPE})

    @staticmethod
    def _probe(why_not: Callable[[], str | None]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            cause = why_not()
            return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

        return answer

    async def _read(self, use: Callable[[StoreReader], Any]) -> Any:
        def read() -> Any:
            store = StoreReader.open(self._state_dir)
            try:
                return use(store)
            finally:
                store.close()

        return await self._reading.run(read)

    async def _events(self, request: web.Request) -> web.Response:
        try:
            wanted, after = _filter(request), _number(request, "after") or 0
            limit = _number(request, "limit")
            if limit is not None and not 1 <= limit <= EVENTS_PER_PAGE:
                raise ValueError(f"limit must be from 1 to {EVENTS_PER_PAGE}")
        except ValueError as error:
            return web.json_response({"error": str(error)}, status=400)
        events, resume = await self._read(lambda store: store.page(wanted, after, limit or 100))
        reached = resume or (events[-1]["id"] if events else after)
        body = json.encode({"events": events, "next_after": reached, "more": resume is not None})
        return web.Response(body=body, content_type="application/json")

    async def _front_page(self, request: web.Request) -> web.Response:
        status, form = await self._readouts.status(), {key: _text(request, key) for key in request.query}
        try:
            wanted, before, complaint = _filter(request), _number(request, "before"), None
        except ValueError as error:
            wanted, before, complaint = EventFilter(), None, str(error)
        page = await self._read(
            lambda store: _pages().front_page(store, status, wanted, before, form, complaint)
        )
        return web.Response(text=page, content_type="text/html", status=400 if complaint else 200)

    async def _job_page(self, request: web.Request) -> web.Response:
        job = request.match_info["job"].encode(errors="replace").decode()
        page, found = await self._read(lambda store: _pages().job_page(store, job))
        return web.Response(text=page, content_type="text/html", status=200 if found else 404)


def _pages() -> Any:
    """Most daemons are only ever scraped, and need not hold Jinja in memory."""
    return importlib.import_module("jobtail.outputs.web.pages")


def _text(request: web.Request, key: str) -> str:
    return request.query.get(key, "").strip().encode(errors="replace").decode()


def _filter(request: web.Request) -> EventFilter:
    kinds = [kind for kind in request.query.getall("kind", []) if kind]
    return event_filter(
        _text(request, "job"), _text(request, "user"), kinds, _text(request, "since"), time.time()
    )


def _number(request: web.Request, key: str) -> int | None:
    text = _text(request, key)
    if text and not (text.isdecimal() and len(text) < 19):
        raise ValueError(f"{key} must be a whole number")
    return int(text) if text else None
