"""Asking a store questions, as commands and pages do."""

from jobtail.api.view import View
from jobtail.model.viewer import Viewer
from tests.support.slurm import T0

OPERATOR = Viewer.operator()


def view_of(store, viewer=OPERATOR, now=T0):
    return View(store, viewer, now)
