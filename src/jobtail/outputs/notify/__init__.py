"""Notifications without Prometheus."""

from jobtail.outputs.notify.outbox import Outbox

__all__ = ["Outbox"]
