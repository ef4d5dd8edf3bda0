"""What the rules have sent and given up. All rules share one instance."""

from typing import Literal, TypeAlias, get_args

import structlog
from prometheus_client import CollectorRegistry, Counter

DropReason: TypeAlias = Literal["max_age", "refused", "pruned", "rule_changed"]

log = structlog.get_logger()


class DeliveryMetrics:
    def __init__(self, attempts: Counter, registry: CollectorRegistry) -> None:
        self.attempts = attempts
        self.dropped_events = Counter(
            "jobtail_notification_events_dropped",
            "Events that a rule gave up on, since the start.",
            ["rule", "reason"],
            registry=registry,
        )

    def start_at_zero(self, rule: str) -> None:
        """A series that is born at 1 shows no increase."""
        for outcome in ("sent", "failed"):
            self.attempts.labels(rule, outcome)
        for reason in get_args(DropReason):
            self.dropped_events.labels(rule, reason)

    def give_up(self, rule: str, events: int, reason: DropReason, cause: str, **recipient: object) -> None:
        self.dropped_events.labels(rule, reason).inc(events)
        log.error("notification_dropped", rule=rule, **recipient, events=events, cause=cause)
