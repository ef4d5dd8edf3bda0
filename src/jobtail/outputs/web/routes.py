"""What each address answers."""

import importlib
import re
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct, json

from jobtail.model.errors import StoreError
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.times import iso
from jobtail.outputs.web.access import Access
from jobtail.outputs.web.api_jobs import jobs_reply
from jobtail.outputs.web.api_nodes import nodes_reply
from jobtail.queries.events import event_filter, split_by_job
from jobtail.queries.filters import EVENT_FILTERS, Filter, read_filter
from jobtail.queries.status import Status, read_status
from jobtail.store import StoreReader
from jobtail.threads import SerialExecutor

T = TypeVar("T")

_OPEN_ROUTES = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WANTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")
_COMPLAINT_SECONDS = 60
log = structlog.get_logger()


class Readouts(Struct):
    """What the daemon lets the site see."""

    metrics: Callable[[], bytes]
    status: Callable[[], Awaitable[Status]] | None  # with None, the front page reads it from the store
    why_unhealthy: Callable[[], str | None]
    why_unready: Callable[[], str | None]
    gzipped_metrics: Callable[[], bytes] | None = None


class Site:
    def __init__(self, readouts: Readouts, access: Access, state_dir: Path) -> None:
        self.access = access
        self._readouts, self._state_dir = readouts, state_dir
        self._reading, self._hashing = SerialExecutor("web reads"), SerialExecutor("web auth")
        self._quiet_until = 0.0

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=1024)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._probe(self._readouts.why_unhealthy))
        app.router.add_get("/readyz", self._probe(self._readouts.why_unready))
        app.router.add_get("/api/v1/events", self._events)
        app.router.add_get("/api/v1/jobs", self._api(jobs_reply))
        app.router.add_get("/api/v1/nodes", self._api(nodes_reply))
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
        except StoreError as error:
            if time.monotonic() >= self._quiet_until:  # a client that keeps asking must not fill the log
                self._quiet_until = time.monotonic() + _COMPLAINT_SECONDS
                log.error("store_unreadable", route=request.path, error=str(error))
            response = web.Response(status=503, text="the store cannot be read; see the daemon's log\n")
        response.headers.update(_HEADERS)
        return response

    async def _metrics(self, request: web.Request) -> web.Response:
        headers, gzipped = (
            {"Content-Type": _METRICS_TYPE, "Vary": "Accept-Encoding"},
            self._readouts.gzipped_metrics,
        )
        if gzipped and _WANTS_GZIP.search(request.headers.get("Accept-Encoding", "")):
            return web.Response(body=gzipped(), headers={**headers, "Content-Encoding": "gzip"})
        return web.Response(body=self._readouts.metrics(), headers=headers)

    @staticmethod
    def _probe(why_not: Callable[[], str | None]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            cause = why_not()
            return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

        return answer

    async def _read(self, use: Callable[[StoreReader], T]) -> T:
        def read() -> T:
            with closing(StoreReader.open(self._state_dir)) as store:
                return store.read(lambda: use(store))

        return await self._reading.run(read)

    def _api(self, reply: Callable[[StoreReader, list[tuple[str, str]]], object]) -> Handler:
        """`reply` takes the address's parameters, and raises ValueError for one that it cannot use."""

        async def answer(request: web.Request) -> web.Response:
            pairs = list(request.query.items())
            try:
                body = await self._read(lambda store: json.encode(reply(store, pairs)))
            except ValueError as error:
                return web.json_response({"error": str(error)}, status=400)
            return web.Response(body=body, content_type="application/json")

        return answer

    async def _events(self, request: web.Request) -> web.Response:
        try:
            wanted, after = _filter(request), _number(request, "after") or 0
            limit = _number(request, "limit")
            if limit is not None and not 1 <= limit <= EVENTS_PER_PAGE:
                raise ValueError(f"limit must be from 1 to {EVENTS_PER_PAGE}")
        except ValueError as error:
            return web.json_response({"error": str(error)}, status=400)
        body = await self._read(lambda store: json.encode(_events_reply(store, wanted, after, limit or 100)))
        return web.Response(body=body, content_type="application/json")

    async def _front_page(self, request: web.Request) -> web.Response:
        form = {key: _text(request, key) for key in request.query}
        try:
            wanted, before, complaint = _filter(request), _number(request, "before"), None
        except ValueError as error:
            wanted, before, complaint = Filter(), None, str(error)
        status = await (self._readouts.status() if self._readouts.status else self._read(read_status))
        page = await self._read(
            lambda store: _pages().front_page(store, status, wanted, before, form, complaint)
        )
        return web.Response(text=page, content_type="text/html", status=400 if complaint else 200)

    async def _job_page(self, request: web.Request) -> web.Response:
        job, cluster = request.match_info["job"].encode(errors="replace").decode(), _text(request, "cluster")
        try:
            before = _number(request, "before")
        except ValueError as error:
            return web.Response(text=f"{error}\n", status=400)
        page, found = await self._read(lambda store: _pages().job_page(store, job, cluster or None, before))
        return web.Response(text=page, content_type="text/html", status=200 if found else 404)


def _events_reply(store: StoreReader, wanted: Filter, after: int, limit: int) -> dict[str, object]:
    events, resume = store.page(event_filter(wanted), after, limit)
    reached = resume or (events[-1]["id"] if events else after)
    reply = {"events": events, "next_after": reached, "more": resume is not None}
    if wanted.jobs:  # an id can name several jobs, so say which events are whose
        reply["jobs"] = [
            {
                "cluster": history.cluster,
                "job_id": history.job_id,
                "submit_time": iso(history.incarnation) if history.incarnation else None,
                "event_ids": [event["id"] for event in history.events],
            }
            for history in split_by_job(store, events)
        ]
    return reply


def _pages() -> Any:
    """Most daemons are only ever scraped, and need not hold Jinja in memory."""
    return importlib.import_module("jobtail.outputs.web.pages")


def _text(request: web.Request, key: str) -> str:
    return request.query.get(key, "").strip().encode(errors="replace").decode()


def _filter(request: web.Request) -> Filter:
    """These routes have always passed over parameters that they do not know."""
    pairs = [(name, text) for name, text in request.query.items() if name in EVENT_FILTERS]
    return read_filter(_times_in_utc(pairs), time.time(), EVENT_FILTERS)


def _times_in_utc(pairs: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
    """Events are served in UTC, so that is what a date with no zone means here."""
    for name, text in pairs:
        moment = None
        if name in ("since", "until") and "-" in text:
            with suppress(ValueError):
                moment = datetime.fromisoformat(text.strip())
        yield name, moment.replace(tzinfo=UTC).isoformat() if moment and not moment.tzinfo else text


def _number(request: web.Request, key: str) -> int | None:
    text = _text(request, key)
    if text and not (text.isdecimal() and len(text) < 19):
        raise ValueError(f"{key} must be a whole number")
    return int(text) if text else None
