"""Gauges for jobs and nodes."""

from collections import Counter

from jobtail.config import MetricSettings
from jobtail.model import metrics
from jobtail.model.metrics import OTHER, Family
from jobtail.outputs.metrics.exposition import Exposition
from jobtail.tracking.jobs.totals import UNKNOWN, Totals
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.nodes import USABLE_STATES, NodeTracker, summary_state

_MOST_PARTITIONS = 500


def add_jobs(page: Exposition, cluster: str, jobs: JobTracker, settings: MetricSettings) -> None:
    by_partition, by_user, by_account = jobs.index.totals.by_group()
    _add_census(page, cluster, metrics.BY_PARTITION, by_partition, _MOST_PARTITIONS)
    if settings.by_user:
        _add_census(page, cluster, metrics.BY_USER, by_user, settings.max_users)
    if settings.by_account:
        _add_census(page, cluster, metrics.BY_ACCOUNT, by_account, settings.max_accounts)
    for labels, count in jobs.index.totals.pending().items():
        page.set(metrics.PENDING, (cluster, *labels), count)
    for end in jobs.events.recent_ends.live.values():
        page.set(
            metrics.END_RECORDED, (cluster, end.job_id, end.user, end.state, end.exit_code), end.recorded_at
        )
    for entry in jobs.index.with_gauges.values():
        user = entry.job.user or UNKNOWN
        for timer in entry.timers:
            if timer.announced:
                series = (cluster, entry.public_id, user, timer.reason)
                since = min(timer.since, page.samples[metrics.JOB_STALLED].get(series, timer.since))
                page.set(metrics.JOB_STALLED, series, since)
        for field, family in metrics.USAGE.items() if entry.job.usage else ():
            page.set(family, (cluster, entry.job.job_id, user), getattr(entry.job.usage, field))


def _add_census(
    page: Exposition, cluster: str, families: tuple[Family, ...], totals: Totals, cap: int
) -> None:
    """Past the cap, the names with the fewest jobs are summed as one, so that totals stay true."""
    if len(totals) > cap and len(names := {name for _, name in totals}) > cap:
        page.leave_out(cluster, families[0], len(names) - cap)
        totals = _fold(totals, cap)
    series = [(cluster, *labels) for labels in totals]
    for family, amounts in zip(families, zip(*totals.values(), strict=True), strict=False):
        page.samples[family].update(zip(series, amounts, strict=True))


def _fold(totals: Totals, cap: int) -> Totals:
    jobs: Counter[str] = Counter()
    for (_, name), amounts in sorted(totals.items()):
        jobs[name] += amounts[0]
    kept = {name for name, _ in jobs.most_common(cap)}
    folded: Totals = {}
    for (state, name), amounts in totals.items():
        key = (state, name if name in kept else OTHER)
        folded[key] = [a + b for a, b in zip(folded.get(key, (0, 0, 0, 0)), amounts, strict=True)]
    return folded


def add_nodes(page: Exposition, cluster: str, nodes: NodeTracker) -> None:
    amounts: Counter[tuple[Family, str]] = Counter()
    for entry in nodes.entries.live.values():
        node = entry.node
        state = summary_state(node.state)
        amounts[metrics.NODES, state] += 1
        for family, total, allocated in (
            (metrics.NODE_CPUS, node.cpus, node.cpus_allocated),
            (metrics.NODE_GPUS, node.gpus, node.gpus_allocated),
            (metrics.NODE_MEMORY, node.memory_bytes, node.memory_allocated_bytes),
        ):
            if total and allocated is None:
                amounts[family, "unknown"] += total
            elif total and allocated is not None:
                free, is_usable = max(0, total - allocated), state in USABLE_STATES
                amounts[family, "allocated"] += allocated
                amounts[family, "idle"] += free * is_usable
                amounts[family, "unavailable"] += free * (not is_usable)
    for (family, state), amount in amounts.items():
        page.set(family, (cluster, state), amount)
