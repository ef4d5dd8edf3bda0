"""What each address answers."""

import re
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import Struct, json

from jobtail.api.client import StoreClient
from jobtail.api.events import EventList, EventsRequest
from jobtail.model.errors import RequestError, StoreError
from jobtail.model.filter import EVENT_FILTERS, Filter, read_filter
from jobtail.model.limits import EVENTS_PER_PAGE
from jobtail.model.times import iso
from jobtail.model.viewer import Viewer
from jobtail.threads import SerialExecutor
from jobtail.web.access import Access
from jobtail.web.page_process import PageProcess, PageRequest, PageResponse

# Each names a page in pages/content.py, or a JSON route in pages/data.py.
_PAGES = {
    "/": "overview",
    "/jobs": "jobs",
    "/job/{subject}": "job",
    "/stalls": "stalls",
    "/managers": "managers",
    "/manager/{subject}": "manager",
    "/profiles": "profiles",
    "/profile/{subject}": "profile",
    "/events": "events",
}
# These read many rows. They have a process of their own, so that the others do not wait for them.
_LARGE = {"/nodes": "nodes", "/report": "report", "/api/v1/jobs": "api_jobs", "/api/v1/nodes": "api_nodes"}
_DOWNLOADS = ("jobs", "nodes", "report")
_OPEN_ROUTES = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self' 'unsafe-inline'; script-src 'self'; connect-src 'self'; "
        "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WANTS_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))")
_COMPLAINT_SECONDS = 60
log = structlog.get_logger()


class Readouts(Struct):
    """What the daemon lets the site see."""

    metrics: Callable[[], bytes]
    status: Callable[[], Awaitable[object]] | None  # accepted for compatibility: the pages read the store
    why_unhealthy: Callable[[], str | None]
    why_unready: Callable[[], str | None]
    gzipped_metrics: Callable[[], bytes] | None = None


class Site:
    def __init__(self, readouts: Readouts, access: Access, state_dir: Path) -> None:
        self.access = access
        self._readouts, self._state_dir = readouts, state_dir
        self._reading, self._hashing = SerialExecutor("web reads"), SerialExecutor("web auth")
        self._for_pages, self._for_large = PageProcess(state_dir), PageProcess(state_dir)
        self._quiet_until = 0.0

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=1024)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._probe(self._readouts.why_unhealthy))
        app.router.add_get("/readyz", self._probe(self._readouts.why_unready))
        app.router.add_get("/api/v1/events", self._events)
        for routes, process in ((_PAGES, self._for_pages), (_LARGE, self._for_large)):
            for route, page in routes.items():
                app.router.add_get(route, partial(self._page, process, page))
        for page in _DOWNLOADS:
            app.router.add_get(f"/{page}.csv", partial(self._download, page))
        app.router.add_static("/static", Path(__file__).with_name("static"))
        app.on_cleanup.append(self._close)
        return app

    async def _close(self, _: web.Application) -> None:
        self._reading.shutdown()
        self._hashing.shutdown()
        await self._for_pages.close()
        await self._for_large.close()

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        credentials = request.headers.get("Authorization", "")
        if request.path not in _OPEN_ROUTES and not await self.access.allows(credentials, self._hashing):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="jobtail", charset="UTF-8"'})
        try:
            response = await handler(request)
        except StoreError as error:
            self._complain("store_unreadable", request, str(error))
            response = web.Response(status=503, text="the store cannot be read; see the daemon's log\n")
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"
        return response

    def _complain(self, what: str, request: web.Request, error: str) -> None:
        if time.monotonic() >= self._quiet_until:  # a client that keeps asking must not fill the log
            self._quiet_until = time.monotonic() + _COMPLAINT_SECONDS
            log.error(what, route=request.path, error=error)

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

    async def _page(self, process: PageProcess, page: str, request: web.Request) -> web.Response:
        return self._respond(request, await process.ask(_page_request(page, request)))

    async def _download(self, page: str, request: web.Request) -> web.Response:
        page_request = _page_request(page, request)
        with tempfile.NamedTemporaryFile(prefix="jobtail-") as file:
            page_request.csv_file = file.name
            answer = await self._for_large.ask(page_request)
            if answer.status != 200:
                return self._respond(request, answer)
            rows = open(file.name, "rb")  # noqa: SIM115 (aiohttp closes it once it is sent)
        headers = {"Content-Disposition": f'attachment; filename="{page}.csv"'}
        return web.Response(body=rows, headers=headers, content_type="text/csv", charset="utf-8")

    def _respond(self, request: web.Request, answer: PageResponse) -> web.Response:
        if answer.status == 503:
            raise StoreError(answer.fault)
        if answer.fault:
            self._complain("page_failed", request, answer.fault)
        charset = "utf-8" if answer.content_type.startswith("text/") else None
        return web.Response(
            status=answer.status, body=answer.body, content_type=answer.content_type, charset=charset
        )

    async def _events(self, request: web.Request) -> web.Response:
        try:
            wanted, after = _filter(request), _number(request, "after") or 0
            limit = _number(request, "limit")
            if limit is not None and not 1 <= limit <= EVENTS_PER_PAGE:
                raise ValueError(f"limit must be from 1 to {EVENTS_PER_PAGE}")
        except ValueError as error:
            return web.json_response({"error": str(error)}, status=400)

        events = EventsRequest(wanted, after=after, limit=limit or 100, by_job=True)

        def read() -> bytes:
            with closing(StoreClient.open(self._state_dir, _viewer(request))) as client:
                return json.encode(_events_reply(events, client.ask(events)))

        try:
            return web.Response(body=await self._reading.run(read), content_type="application/json")
        except RequestError:  # on this route, a cluster that is not known yet just has no events
            return web.json_response({"events": [], "next_after": after, "more": False})


def _viewer(_: web.Request) -> Viewer:
    """Whoever gets past the guard sees everything."""
    return Viewer.operator()


def _events_reply(request: EventsRequest, page: EventList) -> dict[str, object]:
    reached = page.events[-1]["id"] if page.events else request.after
    reply = {
        "events": page.events,
        "next_after": reached,
        "more": page.more,
        "notices": page.freshness.notices,
    }
    if request.wanted.jobs:  # an id can name several jobs, so say which events are whose
        reply["jobs"] = [
            {
                "cluster": history.cluster,
                "job_id": history.job_id,
                "submit_time": iso(history.incarnation) if history.incarnation else None,
                "event_ids": [event["id"] for event in history.events],
            }
            for history in page.histories
        ]
    return reply


def _page_request(page: str, request: web.Request) -> PageRequest:
    pairs = [(_clean(name), _clean(text)) for name, text in request.query.items()]
    return PageRequest(
        page,
        _viewer(request),
        _clean(request.rel_url.raw_path),
        pairs,
        _clean(request.match_info.get("subject", "")),
    )


def _clean(text: str) -> str:
    """An address may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()


def _filter(request: web.Request) -> Filter:
    """This route has always passed over parameters that it does not know."""
    pairs = [(name, text) for name, text in request.query.items() if name in EVENT_FILTERS]
    return read_filter(pairs, time.time(), EVENT_FILTERS)


def _number(request: web.Request, key: str) -> int | None:
    text = request.query.get(key, "").strip()
    if text and not (text.isdecimal() and len(text) < 19):
        raise ValueError(f"{key} must be a whole number")
    return int(text) if text else None
