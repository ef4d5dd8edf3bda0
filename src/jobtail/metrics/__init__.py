"""The /metrics page."""

from jobtail.metrics.page import MetricsPage

__all__ = ["MetricsPage"]
