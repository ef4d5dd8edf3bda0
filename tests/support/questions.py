"""Asking a store questions, as commands and pages do."""

from msgspec import to_builtins

from jobtail.api.client import StoreClient
from jobtail.api.question import ask
from jobtail.api.status import StatusRequest
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.viewer import Viewer
from tests.support.slurm import T0

OPERATOR = Viewer.operator()


def view_of(store, viewer=OPERATOR, now=T0):
    return View(store, viewer, now)


def status_of(store, cluster=None):
    return ask(view_of(store), StatusRequest(Filter(cluster=cluster)))


def json_route(route, store, pairs):
    return to_builtins(route(StoreClient(store, OPERATOR), list(pairs)))
