"""The /metrics page."""

from jobtail.outputs.metrics.page import MetricsPage

__all__ = ["MetricsPage"]
