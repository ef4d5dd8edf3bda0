"""Notifications without Prometheus."""

from jobtail.outputs.notify.metrics import DeliveryMetrics
from jobtail.outputs.notify.notifier import Notifier
from jobtail.outputs.notify.outbox import Outbox
from jobtail.outputs.notify.place import Place

__all__ = ["DeliveryMetrics", "Notifier", "Outbox", "Place"]
