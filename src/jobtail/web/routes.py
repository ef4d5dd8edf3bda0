"""What each address answers."""

import asyncio
import re
import tempfile
import time
from collections.abc import Awaitable, Callable, Hashable
from contextvars import ContextVar
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import DecodeError, Struct, json

from jobtail.api.remote import ASK_PATH, ZONE_HEADER, Refusal
from jobtail.model.errors import JobtailError, StoreError
from jobtail.model.limits import MIB
from jobtail.model.subscriptions import SUBSCRIBE_PATH, Choice, Level
from jobtail.web.callers import Caller, Callers
from jobtail.web.connections import RateLimiter
from jobtail.web.page_process import PagePool, PageRequest, PageResponse
from jobtail.web.peers import is_own_or_root, peer_of
from jobtail.web.waiters import Waiters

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
    "/api/v1/events": "api_events",
}
# These read many rows. They have processes of their own, so that the others do not wait for them.
_LARGE = {
    "/node/{subject}": "node",
    "/nodes": "nodes",
    "/report": "report",
    "/api/v1/jobs": "api_jobs",
    "/api/v1/nodes": "api_nodes",
    "/api/v1/report": "api_report",
}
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
_METRICS_REFUSAL = (
    "The metrics cover every user, and {who} may not see all of that. In jobtail's configuration, add a "
    "local scraper's user to `scrapers` under [access], give a scraper on another host a password under "
    '[web.basic_auth_users], or open everything with `visible = "all"` under [access].'
)
CALLER = ContextVar[Caller]("caller")  # of the request that is being handled
log = structlog.get_logger()


class Readouts(Struct):
    """The daemon's functions behind /metrics, /healthz and /readyz."""

    metrics: Callable[[], bytes]
    gzipped_metrics: Callable[[], bytes]
    why_unhealthy: Callable[[], str | None]
    why_unready: Callable[[], str | None]


class Site:
    def __init__(
        self,
        readouts: Readouts,
        callers: Callers,
        state_dir: Path,
        waiters: Waiters,
        subscribe: Callable[[str, Level | None], Awaitable[Level | None]],
    ) -> None:
        self.callers, self._readouts, self._subscribe = callers, readouts, subscribe
        self._for_pages, self._for_large = PagePool(state_dir, 2), PagePool(state_dir, 2)
        # One event can make every `wait` ask again, and no other question should queue behind them.
        self._for_questions, self._for_waits = PagePool(state_dir, 3), PagePool(state_dir, 1)
        self._waiters = waiters
        self._quiet_until: dict[str, float] = {}
        self._requests = RateLimiter(per_second=100, burst=100)

    def application(self) -> web.Application:
        app = web.Application(middlewares=[self._guard], client_max_size=MIB)
        app.router.add_get("/metrics", self._metrics)
        app.router.add_get("/healthz", self._probe(self._readouts.why_unhealthy))
        app.router.add_get("/readyz", self._probe(self._readouts.why_unready))
        app.router.add_post(ASK_PATH + "{subject}", self._ask)
        app.router.add_post(SUBSCRIBE_PATH, self._subscription)
        for routes, pool in ((_PAGES, self._for_pages), (_LARGE, self._for_large)):
            for route, page in routes.items():
                app.router.add_get(route, partial(self._page, pool, page))
        for page in _DOWNLOADS:
            app.router.add_get(f"/{page}.csv", partial(self._download, page))
        app.router.add_static("/static", Path(__file__).with_name("static"))
        app.on_shutdown.append(self._release)
        app.on_cleanup.append(self._close)
        return app

    async def _release(self, _: web.Application) -> None:
        self._waiters.wake()

    async def _close(self, _: web.Application) -> None:
        pools = (self._for_pages, self._for_large, self._for_questions, self._for_waits)
        await asyncio.gather(*(pool.close() for pool in pools))

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        await self._admit(request)
        try:
            response = await handler(request)
        except StoreError as error:
            self._complain("store_unreadable", request, str(error))
            response = web.Response(status=503, text="the store cannot be read; see the daemon's log\n")
        response.headers.update(_HEADERS)
        response.headers["Cache-Control"] = "no-cache" if request.path.startswith("/static/") else "no-store"
        return response

    async def _admit(self, request: web.Request) -> None:
        """Sets CALLER, or refuses the request. Either way, a client over its rate limit is delayed."""
        peer = peer_of(request.get_extra_info("socket"))
        key: Hashable = peer
        try:
            if request.method == "POST" and "Origin" in request.headers:  # jobtail's own pages never POST
                raise web.HTTPForbidden(text="a web page may not ask in its visitor's name\n")
            if request.path not in _OPEN_ROUTES:
                CALLER.set(await self.callers.identify(request, peer))
                key = CALLER.get().key
        except web.HTTPException:
            await self._requests.wait(peer)
            raise
        if not is_own_or_root(peer.uid):
            await self._requests.wait(key)

    def _complain(self, what: str, request: web.Request, error: str) -> None:
        if time.monotonic() >= self._quiet_until.get(what, 0):  # or a client could fill the log
            self._quiet_until[what] = time.monotonic() + _COMPLAINT_SECONDS
            log.error(what, route=request.path, error=error)

    async def _metrics(self, request: web.Request) -> web.Response:
        """The page is never filtered by viewer, because missing series would silence alerts."""
        viewer = CALLER.get().viewer
        if not (viewer.sees_everything or viewer.user in self.callers.visibility.settings.scrapers):
            who = (
                f"user {viewer.user}"
                if viewer.user
                else f"an unknown client at {request.remote or 'the socket'}"
            )
            self._complain("metrics_refused", request, _METRICS_REFUSAL.format(who=who))
            return web.Response(status=403, text=_METRICS_REFUSAL.format(who=who) + "\n")
        headers = {"Content-Type": _METRICS_TYPE, "Vary": "Accept-Encoding"}
        if _WANTS_GZIP.search(request.headers.get("Accept-Encoding", "")):
            return web.Response(
                body=self._readouts.gzipped_metrics(), headers={**headers, "Content-Encoding": "gzip"}
            )
        return web.Response(body=self._readouts.metrics(), headers=headers)

    @staticmethod
    def _probe(why_not: Callable[[], str | None]) -> Handler:
        async def answer(_: web.Request) -> web.Response:
            cause = why_not()
            return web.Response(status=503 if cause else 200, text=f"{cause or 'ok'}\n")

        return answer

    async def _page(self, pool: PagePool, page: str, request: web.Request) -> web.Response:
        return self._respond(request, await pool.ask(CALLER.get().key, _page_request(page, request)))

    async def _ask(self, request: web.Request) -> web.Response:
        question = _page_request("ask", request)
        question.body, question.zone = await request.read(), _clean(request.headers.get(ZONE_HEADER, ""))
        if question.subject == "wait":
            ask = partial(self._for_waits.ask, CALLER.get().key, question)
            return self._respond(request, await self._waiters.hold(question.body, ask, bool(request.remote)))
        return self._respond(request, await self._for_questions.ask(CALLER.get().key, question))

    async def _subscription(self, request: web.Request) -> web.Response:
        """Only for the user that the kernel or MUNGE names: a password or a proxy's header will not do."""
        user, proxy_header = CALLER.get().viewer.user, self.callers.visibility.settings.proxy_header
        if not user or (proxy_header and proxy_header in request.headers):
            unknown = "the daemon cannot tell who asks; run this on its host, or on one that has MUNGE"
            return _json(403, Refusal(unknown))
        try:
            choice = json.decode(await request.read(), type=Choice)
            return _json(200, Choice(await self._subscribe(user, choice.level)))
        except (DecodeError, UnicodeDecodeError) as error:
            return _json(400, Refusal(f"this is not a subscription: {error}"))
        except StoreError:
            raise
        except JobtailError as error:
            return _json(409, Refusal(str(error)))

    async def _download(self, page: str, request: web.Request) -> web.Response:
        page_request = _page_request(page, request)
        with tempfile.NamedTemporaryFile(prefix="jobtail-") as file:
            page_request.csv_file = file.name
            answer = await self._for_large.ask(CALLER.get().key, page_request)
            if answer.status != 200:
                return self._respond(request, answer)
            rows = open(file.name, "rb")  # noqa: SIM115 (aiohttp closes it once it is sent)
        headers = {"Content-Disposition": f'attachment; filename="{page}.csv"'}
        if answer.body:
            headers["Jobtail-Notices"] = answer.body.decode()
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


def _json(status: int, body: Struct) -> web.Response:
    return web.Response(status=status, body=json.encode(body), content_type="application/json")


def _page_request(page: str, request: web.Request) -> PageRequest:
    pairs = [(_clean(name), _clean(text)) for name, text in request.query.items()]
    return PageRequest(
        page,
        CALLER.get().viewer,
        _clean(request.rel_url.raw_path),
        pairs,
        _clean(request.match_info.get("subject", "")),
    )


def _clean(text: str) -> str:
    """An address may hold bytes that are not UTF-8."""
    return text.encode(errors="replace").decode()
