"""The program of a page process: it reads requests, and makes a page, a download or JSON of each."""

import os
import re
import signal
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path

from msgspec import DecodeError, json, msgpack, structs

from jobtail.api.cache import Cache
from jobtail.api.client import StoreClient
from jobtail.api.jobs import JobsRequest
from jobtail.api.question import find_question, from_json, to_json
from jobtail.api.remote import Refusal
from jobtail.api.sources import SourcesRequest
from jobtail.model.errors import NotFoundError, RequestError, StoreError
from jobtail.model.filter import Filter
from jobtail.web.page_process import LENGTH, PageRequest, PageResponse, failure, framed
from jobtail.web.pages.address import read_address
from jobtail.web.pages.content import PAGES
from jobtail.web.pages.data import DOWNLOADS, JSON_ROUTES
from jobtail.web.pages.page import Context, Values
from jobtail.web.pages.rendering import render

# A name or a rule, and never a path.
_ZONE = re.compile(r":?[A-Za-z<][\w/<>+,:-]*(\.\d[\w/,:]*)*", re.ASCII)


def main(state_dir: Path) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # with the daemon gone, there is nobody to tell
    cache = Cache(state_dir)
    while header := sys.stdin.buffer.read(LENGTH.size):
        request = msgpack.decode(sys.stdin.buffer.read(*LENGTH.unpack(header)), type=PageRequest)
        sys.stdout.buffer.write(framed(respond(request, state_dir, cache)))
        sys.stdout.buffer.flush()


def respond(request: PageRequest, state_dir: Path, cache: Cache) -> PageResponse:
    try:
        with closing(StoreClient.open(state_dir, request.viewer)) as client:
            if request.page == "ask":
                return _answer(request, client)
            return _json(request, client) if request.page in JSON_ROUTES else _page(request, client, cache)
    except StoreError as error:
        return PageResponse(503, b"", fault=str(error))
    except Exception:  # one page's fault must not cost the others their cache
        return failure(traceback.format_exc())


def _answer(request: PageRequest, client: StoreClient) -> PageResponse:
    """Questions have processes of their own, so the asker's zone reaches no page."""
    os.environ.pop("TZ", None)
    if request.zone and _ZONE.fullmatch(request.zone):
        os.environ["TZ"] = request.zone
    time.tzset()
    try:
        try:
            asked = from_json(request.body or b"{}", find_question(request.subject).request)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise RequestError(f"the request cannot be read: {error}") from None
        return PageResponse(200, to_json(client.ask(asked)), "application/json")
    except (RequestError, NotFoundError) as error:
        status = 400 if isinstance(error, RequestError) else 404
        return PageResponse(status, json.encode(Refusal(str(error), error.notices)), "application/json")


def _json(request: PageRequest, client: StoreClient) -> PageResponse:
    try:
        status, reply = 200, JSON_ROUTES[request.page](client, request.pairs)
    except ValueError as error:
        status, reply = 400, {"error": str(error)}
    return PageResponse(status, json.encode(reply), "application/json")


def _page(request: PageRequest, client: StoreClient, cache: Cache) -> PageResponse:
    page, now = PAGES[request.page], int(time.time())
    address = read_address(request.path, request.pairs, page.form, now)
    if request.page == "overview" and (user := _user_among_others(client)):
        address.pairs += [] if request.pairs else [("user", user)]
        address.when_empty = [("user", "")]
    context = Context(client, cache, now, address, request.subject)
    scope = SourcesRequest(Filter(cluster=address.get("cluster")), about=page.topics)
    try:
        frame = client.ask(scope)
    except RequestError as error:  # there is no such cluster
        frame = client.ask(structs.replace(scope, wanted=Filter()))
        address.refuse("cluster", str(error))
    if request.csv_file:
        return _download(request.page, request.csv_file, client, context)
    values: Values
    try:
        if request.subject and scope.wanted.cluster and not address.get("cluster"):
            raise NotFoundError(address.complaints.pop())
        template, values, status = request.page, page.gather(context), 400 if address.complaints else 200
    except NotFoundError as error:
        template, values, status = "not_found", {"why": str(error)}, 404
    return PageResponse(status, render(template, context, frame, values).encode(), "text/html")


def _user_among_others(client: StoreClient) -> str | None:
    """The viewer, if they have jobs, and would otherwise have to look for them among other people's."""
    viewer = client.viewer
    if not viewer.user or not (viewer.sees_all_jobs or viewer.accounts):
        return None
    return viewer.user if client.ask(JobsRequest(Filter(users=(viewer.user,)), limit=1)).rows else None


def _download(name: str, path: str, client: StoreClient, context: Context) -> PageResponse:
    if complaints := context.address.complaints:  # a file cannot say that a filter was left out
        return PageResponse(400, "".join(f"{line}\n" for line in complaints).encode())
    try:
        with open(path, "r+", encoding="utf-8", newline="") as file:
            DOWNLOADS[name](client, context, file)
    except FileNotFoundError:
        return PageResponse(400, b"")  # the client has given up
    except ValueError as error:
        return PageResponse(400, f"{error}\n".encode())
    return PageResponse(200, " ".join(context.notices).encode("unicode_escape"))  # for a header


if __name__ == "__main__":
    main(Path(sys.argv[1]))
