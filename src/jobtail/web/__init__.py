"""HTTP: metrics, health, the event API and the pages for people."""

from jobtail.web.access import Access
from jobtail.web.routes import Readouts, Site
from jobtail.web.server import Server

__all__ = ["Access", "Readouts", "Server", "Site"]
