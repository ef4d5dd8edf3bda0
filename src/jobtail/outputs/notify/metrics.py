"""What the rules have sent and given up. All rules share one instance."""

from prometheus_client import CollectorRegistry, Counter


class DeliveryMetrics:
    def __init__(self, attempts: Counter, registry: CollectorRegistry) -> None:
        self.attempts = attempts
        self.dropped_events = Counter(
            "jobtail_notification_events_dropped",
            "Events that a rule gave up on, since the start.",
            ["rule", "reason"],
            registry=registry,
        )
