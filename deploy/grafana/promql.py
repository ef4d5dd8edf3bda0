"""The queries that panels are made of. Each metric is narrowed by every variable that it has a label for."""

import jobtail.daemon  # noqa: F401 (metrics are declared as their modules are loaded)
from jobtail.model.metrics import FAMILIES

VARIABLE_OF_LABEL = {
    "cluster": "cluster",
    "partition": "partition",
    "account": "account",
    "user": "user",
    "owner": "user",
}


def series(metric: str, matcher: str = "") -> str:
    labels = FAMILIES[f"jobtail_{metric.removesuffix('_bucket')}"].labels
    chosen = [f'{label}=~"${variable}"' for label, variable in VARIABLE_OF_LABEL.items() if label in labels]
    return f"jobtail_{metric}{{{','.join(filter(None, [*chosen, matcher]))}}}"


def _sum(labels: str, query: str) -> str:
    return f"sum by ({labels}) ({query})" if labels else f"sum({query})"


def by(labels: str, metric: str, matcher: str = "") -> str:
    return _sum(labels, series(metric, matcher))


def rate(labels: str, metric: str, matcher: str = "", per: int = 1) -> str:
    """Only for counters that start at 0, or that another program keeps."""
    return _sum(labels, f"rate({series(metric, matcher)}[$__rate_interval])") + f" * {per}" * (per > 1)


def growth(labels: str, metric: str, matcher: str = "", period: str = "$__range") -> str:
    """Exact, also for a series that was born in the period. docs/metrics.md explains it."""
    own, always_there = series(metric, matcher), series("events_total", 'kind="job_state_changed"')
    was_there = (
        f"count_over_time({own}[{period}]) >= bool on (instance, cluster) group_left "
        f"max by (instance, cluster) (count_over_time({always_there}[{period}]))"
    )
    return _sum(labels, f"{own} - min_over_time({own}[{period}]) * ({was_there})")


def share(part: str, whole: str) -> str:
    """With nothing to divide by, there is no value."""
    return f"({part}) / ({whole} > 0)"


def quantile(level: float, metric: str) -> str:
    buckets = f"increase({series(f'{metric}_bucket')}[1h])"
    return f"histogram_quantile({level}, sum by (le, partition) ({buckets}))"


def age(labels: str, metric: str) -> str:
    return f"time() - max by ({labels}) ({series(f'{metric}_timestamp_seconds')})"


def top(query: str) -> str:
    return f"topk(10, {query})"


def or_zero(query: str, given: str = "source_up") -> str:
    """0 while the chosen clusters have the `given` metric. Without it, nothing is known."""
    return f"{query} or 0 * max({series(given)})"


def of_daemon(query: str) -> str:
    """The daemon's own metrics have no cluster: take those of the daemons that serve the chosen ones."""
    return f"{query} and on (instance) {series('source_up')}"


def data_age() -> str:
    """The age of each cluster's oldest part that is out of date, or 0. A dead daemon has no series at all."""
    up, success = series("source_up"), series("source_last_success_timestamp_seconds")
    query_up = series("source_query_up")
    ages = (
        # A source is down, is late, or has never answered.
        f"time() - {success} and {up} == 0",
        f"time() - {success} > 3 * {series('source_interval_seconds')} + 120",
        f"Inf + {up} unless {success}",
        # The daemon is down.
        f"time() - max by (cluster) (max_over_time({success}[7d])) unless on (cluster) {up}",
        # Captures are read, but none has grown.
        f"{age('cluster', 'source_last_data')} > 900 unless on (cluster) {query_up}",
        # A query beside the queue's is failing.
        f"time() - max_over_time(timestamp({query_up} == 1)[1d:1m]) "
        f"and ({query_up} == 0 unless {series('source_query_off')})",
    )
    return f"max by (cluster) ({' or '.join(ages)}) or 0 * max by (cluster) ({up})"
