"""From a question to its answer: a page, a download, or the API's rows."""

import importlib
import time
import traceback
from contextlib import closing
from pathlib import Path

from msgspec import json

from jobtail.api.job_lookup import check_cluster
from jobtail.api.view import View
from jobtail.model.errors import StoreError
from jobtail.model.viewer import Viewer
from jobtail.store import StoreReader
from jobtail.web.pages.address import read_address
from jobtail.web.pages.api_jobs import jobs_reply
from jobtail.web.pages.api_nodes import nodes_reply
from jobtail.web.pages.kept import KeptResults
from jobtail.web.pages.questions import Answer, Question, failure
from jobtail.web.pages.rendering import render
from jobtail.web.pages.visit import NotFoundError, Page, Visit

# Each takes the address's parameters, and raises ValueError for one that it cannot use.
_API = {"api_jobs": jobs_reply, "api_nodes": nodes_reply}


def answer(question: Question, state_dir: Path, kept: KeptResults) -> Answer:
    try:
        with closing(StoreReader.open(state_dir)) as reader:
            store = View(reader, Viewer.operator(), int(time.time()))
            return _of_api(question, store) if question.page in _API else _of_page(question, store, kept)
    except StoreError as error:
        return Answer(503, b"", fault=str(error))
    except Exception:  # one page's fault must not cost the others their kept results
        return failure(traceback.format_exc())


def _of_api(question: Question, store: View) -> Answer:
    try:
        status, reply = 200, store.read(lambda: _API[question.page](store, question.pairs))
    except ValueError as error:
        status, reply = 400, {"error": str(error)}
    return Answer(status, json.encode(reply), "application/json")


def _of_page(question: Question, store: View, kept: KeptResults) -> Answer:
    page: Page = importlib.import_module(f"{__package__}.{question.page}").PAGE
    now = int(time.time())
    address = read_address(question.path, question.pairs, page.form, now)
    visit = Visit(store, now, address, question.subject, kept)
    if not question.subject:
        try:
            check_cluster(store, address.get("cluster"))
        except ValueError as error:
            address.complaints.append(str(error))
    if question.csv_file:
        return _download(page, visit, question.csv_file)
    try:
        template, facts, status = question.page, page.gather(visit), 400 if address.complaints else 200
    except NotFoundError as error:
        template, facts, status = "not_found", {"why": str(error)}, 404
    return Answer(status, render(template, visit, facts).encode(), "text/html")


def _download(page: Page, visit: Visit, path: str) -> Answer:
    assert page.write_csv
    if visit.address.complaints:  # a file cannot say that a filter was left out
        return Answer(400, "".join(f"{line}\n" for line in visit.address.complaints).encode())
    try:
        with open(path, "r+", encoding="utf-8", newline="") as file:
            page.write_csv(visit, file)
    except FileNotFoundError:
        return Answer(400, b"")  # the client has given up
    except ValueError as error:
        return Answer(400, f"{error}\n".encode())
    return Answer(200, b"")
