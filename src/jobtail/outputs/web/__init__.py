"""HTTP: metrics, health, the event API and the pages for people."""

from jobtail.outputs.web.access import Access
from jobtail.outputs.web.routes import Readouts, Site
from jobtail.outputs.web.server import Server

__all__ = ["Access", "Readouts", "Server", "Site"]
