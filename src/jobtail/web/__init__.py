"""HTTP: metrics, health, questions as JSON and the pages for people."""

from jobtail.web.access import Access
from jobtail.web.callers import Callers
from jobtail.web.routes import Readouts, Site
from jobtail.web.server import Server

__all__ = ["Access", "Callers", "Readouts", "Server", "Site"]
