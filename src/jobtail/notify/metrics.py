"""Counts the messages that were sent, and the events that were given up."""

from typing import Literal, TypeAlias, get_args

import structlog
from prometheus_client import CollectorRegistry, Counter

log = structlog.get_logger()
DropReason: TypeAlias = Literal["max_age", "refused", "pruned", "rule_changed"]


class DeliveryMetrics:
    """All rules share one instance."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.attempts = Counter(
            "jobtail_notifications",
            "Attempts to send, since the start.",
            ["rule", "outcome"],
            registry=registry,
        )
        self._dropped = Counter(
            "jobtail_notification_events_dropped",
            "Events that a rule gave up on, since the start.",
            ["rule", "reason"],
            registry=registry,
        )

    def start_at_zero(self, rule: str) -> None:
        """Prometheus sees no increase in a counter that first appears at 1."""
        for outcome in ("sent", "failed"):
            self.attempts.labels(rule, outcome)
        for reason in get_args(DropReason):
            self._dropped.labels(rule, reason)

    def drop(self, rule: str, events: int, reason: DropReason, cause: str, **recipient: object) -> None:
        if events > 0:
            self._dropped.labels(rule, reason).inc(events)
            log.error("notification_dropped", rule=rule, **recipient, events=events, cause=cause)
