"""The daemon's metrics about itself. They are few, so they are rendered at each scrape."""

from prometheus_client import (
    CollectorRegistry,
    Gauge,
    Info,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)

from jobtail import __version__
from jobtail.daemon_log import DROPPED_LINES


class SelfMetrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(DROPPED_LINES)
        Info("jobtail_build", "The running version.", registry=registry).info({"version": __version__})
        self.store_writable = Gauge(
            "jobtail_store_writable", "0 while a write fails and intake is paused.", registry=registry
        )
        self.store_writable.set(1)
        self.store_bytes = Gauge("jobtail_store_bytes", "The size of the store.", registry=registry)
        self.config_loaded = Gauge(
            "jobtail_config_last_reload_successful", "0 if the last reload was refused.", registry=registry
        )
        self.config_loaded.set(1)
        self._pages = Gauge(
            "jobtail_pages_info", "1 if `url` is set, for links in alerts.", ["url"], registry=registry
        )

    def set_url(self, url: str | None) -> None:
        self._pages.clear()
        if url:
            self._pages.labels(url).set(1)

    def render(self) -> bytes:
        return generate_latest(self.registry)
