"""Gauges for the jobs in the queue."""

from collections import Counter

from jobtail.model.metrics import OTHER, Family, Samples, gauge
from jobtail.model.policy import MetricSettings
from jobtail.tracking.jobs.totals import UNKNOWN, Totals
from jobtail.tracking.jobs.tracker import JobTracker

_MOST_PARTITIONS = 500


def _totals_by(prefix: str, label: str) -> tuple[Family, ...]:
    """Jobs, CPUs, GPUs and memory, in that order."""
    labels = f"state {label}"
    return (
        gauge(f"{prefix}jobs", labels, f"Jobs by {label}; an array range counts by task."),
        gauge(f"{prefix}job_cpus", labels, f"CPUs that jobs hold or ask for, by {label}."),
        gauge(f"{prefix}job_gpus", labels, f"GPUs that jobs hold or ask for, by {label}."),
        gauge(f"{prefix}job_memory_bytes", labels, f"Memory that jobs hold or ask for, by {label}."),
    )


BY_PARTITION = _totals_by("", "partition")
BY_USER = _totals_by("user_", "user")
BY_ACCOUNT = _totals_by("account_", "account")
PENDING = gauge("pending_jobs", "reason partition", "Pending jobs by normalised reason.")
USAGE = {
    field: gauge(f"job_{field}", "job_id user", f"{meaning}, from a capture's usage block.")
    for field, meaning in (
        ("max_rss_bytes", "Peak resident memory"),
        ("max_vm_bytes", "Peak virtual memory"),
        ("cpu_frequency_hertz", "Mean CPU frequency"),
        ("disk_read_bytes", "Bytes read so far"),
        ("disk_written_bytes", "Bytes written so far"),
    )
}


def add_jobs(page: Samples, cluster: str, jobs: JobTracker, settings: MetricSettings) -> None:
    by_partition, by_user, by_account = jobs.index.totals.by_group()
    _add_totals(page, cluster, BY_PARTITION, by_partition, _MOST_PARTITIONS)
    if settings.by_user:
        _add_totals(page, cluster, BY_USER, by_user, settings.max_users)
    if settings.by_account:
        _add_totals(page, cluster, BY_ACCOUNT, by_account, settings.max_accounts)
    if settings.by_user and settings.by_account:
        jobs.counters.usage.fill(page)
    for labels, count in jobs.index.totals.pending().items():
        page.set(PENDING, (cluster, *labels), count)
    jobs.events.recent_ends.fill(page)
    for entry in jobs.index.with_gauges.values():
        job = entry.job
        for field, family in USAGE.items() if job.usage else ():
            page.set(family, (cluster, job.job_id, job.user or UNKNOWN), getattr(job.usage, field))


def _add_totals(page: Samples, cluster: str, families: tuple[Family, ...], totals: Totals, cap: int) -> None:
    """Past the cap, the names with the fewest jobs are summed as one, so that totals stay true."""
    if len(totals) > cap and len(names := {name for _, name in totals}) > cap:
        page.leave_out(cluster, families[0], len(names) - cap)
        totals = _fold(totals, cap)
    series = [(cluster, *labels) for labels in totals]
    for family, amounts in zip(families, zip(*totals.values(), strict=True), strict=False):
        page.values[family].update(zip(series, amounts, strict=True))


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
