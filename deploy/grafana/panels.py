"""What each dashboard shows. `@` in a query stands for the chosen clusters' label matcher."""

from dataclasses import dataclass

BAD = 'state=~"FAILED|CANCELLED|TIMEOUT|OUT_OF_MEMORY|NODE_FAIL|BOOT_FAIL|DEADLINE|PREEMPTED|REQUEUED"'
WAITING, RUNNING = 'state="PENDING"', 'state="RUNNING"'


@dataclass(frozen=True)
class Panel:
    kind: str  # stat, lines, stack or table
    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    note: str = ""


def by(labels: str, metric: str, matcher: str = "") -> str:
    return f"sum by ({labels}) (jobtail_{metric}{{@{matcher and ','}{matcher}}})"


def rate(labels: str, metric: str, matcher: str = "", per: int = 1) -> str:
    change = f"rate(jobtail_{metric}{{@{matcher and ','}{matcher}}}[$__rate_interval])"
    return f"sum by ({labels}) ({change})" + (f" * {per}" if per > 1 else "")


def in_range(metric: str, matcher: str = "") -> str:
    return f"sum(increase(jobtail_{metric}{{@{matcher and ','}{matcher}}}[$__range]))"


def quantile(share: float, metric: str) -> str:
    buckets = f"increase(jobtail_{metric}_bucket{{@}}[1h])"
    return f"histogram_quantile({share}, sum by (le, partition) ({buckets}))"


def share_allocated(metric: str) -> str:
    return f'sum(jobtail_{metric}{{@,state="allocated"}}) / sum(jobtail_{metric}{{@}})'


def age(labels: str, metric: str) -> str:
    return f"time() - max by ({labels}) (jobtail_{metric}_timestamp_seconds{{@}})"


def own(metric: str) -> str:
    """The daemon's own metrics have no cluster: take those of the daemons that serve the chosen ones."""
    return f"{metric} and on (instance) jobtail_source_up{{@}}"


OVERVIEW = [
    Panel("stat", "Running", f"sum(jobtail_jobs{{@,{RUNNING}}}) or vector(0)"),
    Panel("stat", "Pending", f"sum(jobtail_jobs{{@,{WAITING}}}) or vector(0)"),
    Panel("stat", "CPUs allocated", share_allocated("node_cpus"), unit="percentunit"),
    Panel("stat", "GPUs allocated", share_allocated("node_gpus"), unit="percentunit"),
    Panel("stack", "Jobs by state", by("state", "jobs"), "{{state}}"),
    Panel("stack", "Pending jobs by reason", by("reason", "pending_jobs"), "{{reason}}"),
    Panel("stack", "Running CPUs by partition", by("partition", "job_cpus", RUNNING), "{{partition}}"),
    Panel("stack", "CPUs asked for by partition", by("partition", "job_cpus", WAITING), "{{partition}}"),
    Panel("stack", "Running GPUs by partition", by("partition", "job_gpus", RUNNING), "{{partition}}"),
    Panel("stack", "Running memory", by("partition", "job_memory_bytes", RUNNING), "{{partition}}", "bytes"),
    Panel("stack", "Nodes by state", by("state", "nodes"), "{{state}}"),
    Panel("stack", "Node CPUs", by("state", "node_cpus"), "{{state}}"),
    Panel("lines", "Top users by CPUs", f"topk(10, {by('user', 'user_job_cpus', RUNNING)})", "{{user}}"),
    Panel(
        "lines",
        "Top accounts by CPUs",
        f"topk(10, {by('account', 'account_job_cpus', RUNNING)})",
        "{{account}}",
    ),
]

OUTCOMES = [
    Panel("stat", "Jobs ended", in_range("job_ends_total")),
    Panel("stat", "Ended badly", in_range("job_ends_total", BAD)),
    Panel(
        "stat",
        "CPU-hours lost",
        f"{in_range('job_cpu_seconds_total', BAD)} / 3600",
        note="Allocated to jobs, and to requeued attempts, that did not complete.",
    ),
    Panel("stat", "Stalled now", "count(jobtail_job_stalled_since_timestamp_seconds{@}) or vector(0)"),
    Panel("table", "Stalled jobs", age("cluster, job_id, user, reason", "job_stalled_since"), "For", "s"),
    Panel(
        "table",
        "Unsuccessful ends of the last hour",
        age("cluster, job_id, user, state, exit_code", "job_end_recorded"),
        "Ago",
        "s",
    ),
    Panel("stack", "Ends an hour", rate("state", "job_ends_total", per=3600), "{{state}}"),
    Panel(
        "lines",
        "Bad ends an hour by exit code",
        f"topk(10, {rate('state, exit_code', 'job_exits_total', BAD, 3600)})",
        "{{state}} {{exit_code}}",
    ),
    Panel("stack", "CPU-hours an hour by outcome", rate("state", "job_cpu_seconds_total"), "{{state}}"),
    Panel("stack", "GPU-hours an hour by outcome", rate("state", "job_gpu_seconds_total"), "{{state}}"),
    Panel("lines", "Wait, 90th percentile", quantile(0.9, "job_wait_seconds"), "{{partition}}", "s"),
    Panel("lines", "Run time, median", quantile(0.5, "job_run_seconds"), "{{partition}}", "s"),
    Panel("stack", "Requeues an hour", rate("partition", "job_requeues_total", per=3600), "{{partition}}"),
    Panel("lines", "Peak memory in captures", by("job_id", "job_max_rss_bytes"), "job {{job_id}}", "bytes"),
]

_PROJECT = "{{project}} "
MANAGERS = [
    Panel("stat", "Managers", "count(jobtail_manager_info{@}) or vector(0)"),
    Panel("stat", "Workers", 'sum(jobtail_manager_workers{@,state="connected"})'),
    Panel("stat", "Tasks waiting", 'sum(jobtail_manager_tasks{@,state="waiting"})'),
    Panel("stat", "Stalled now", "count(jobtail_manager_stalled_since_timestamp_seconds{@}) or vector(0)"),
    Panel(
        "lines",
        "Tasks",
        by("project, state", "manager_tasks", 'state=~"waiting|on_workers"'),
        _PROJECT + "{{state}}",
    ),
    Panel(
        "lines",
        "Workers",
        by("project, state", "manager_workers", 'state=~"busy|idle"'),
        _PROJECT + "{{state}}",
    ),
    Panel(
        "lines",
        "Task results an hour",
        rate("project, event", "manager_task_events_total", 'event=~"done|failed|cancelled"', 3600),
        _PROJECT + "{{event}}",
        note="A task that exits non-zero counts as done, not failed. The transaction log has exit codes.",
    ),
    Panel(
        "lines",
        "Workers joining and lost, an hour",
        rate("project, event", "manager_worker_events_total", 'event=~"joined|lost"', 3600),
        _PROJECT + "{{event}}",
    ),
    Panel("lines", "Cores", by("state", "manager_cores", 'state=~"total|inuse|demand"'), "{{state}}"),
    Panel(
        "stack",
        "Where managers' time goes",
        rate("activity", "manager_time_seconds_total"),
        "{{activity}}",
        "percentunit",
    ),
    Panel("lines", "Transfers", rate("direction", "manager_transfer_bytes_total"), "{{direction}}", "Bps"),
    Panel(
        "lines",
        "Waiting tasks by category",
        by("project, category", "manager_category_tasks", 'state="waiting"'),
        _PROJECT + "{{category}}",
    ),
    Panel("table", "Stalled managers", age("project, owner, reason", "manager_stalled_since"), "For", "s"),
    Panel("table", "Age of each record", age("project, owner, host, port", "manager_record"), "Age", "s"),
    Panel("table", "MAQAO runs", by("run", "profile_seconds"), "Wall time", "s"),
    Panel("table", "MAQAO imbalance", by("run, level", "profile_imbalance_ratio"), "Slowest over mean"),
]

HEALTH = [
    Panel("stat", "Sources up", "sum(jobtail_source_up{@})"),
    Panel("stat", "Sources down", "sum(1 - jobtail_source_up{@})"),
    Panel("stat", "Store size", f"sum({own('jobtail_store_bytes')})", unit="bytes"),
    Panel("stat", "Uptime", f"min(time() - ({own('process_start_time_seconds')}))", unit="s"),
    Panel("lines", "Source up", by("source", "source_up"), "{{source}}"),
    Panel("lines", "Time since new data", age("source", "source_last_data"), "{{source}}", "s"),
    Panel("lines", "Poll duration", by("source", "source_poll_duration_seconds"), "{{source}}", "s"),
    Panel("lines", "Failed polls an hour", rate("source", "source_failures_total", per=3600), "{{source}}"),
    Panel("lines", "Other queries up", by("source, query", "source_query_up"), "{{source}} {{query}}"),
    Panel("stack", "Events an hour", f"{rate('kind', 'events_total', per=3600)} > 0", "{{kind}}"),
    Panel(
        "lines", "Records left out", by("source, reason", "records_rejected_total"), "{{source}} {{reason}}"
    ),
    Panel("lines", "Store writable", own("jobtail_store_writable"), "{{instance}}"),
    Panel(
        "lines",
        "CPU",
        own("rate(process_cpu_seconds_total[$__rate_interval])"),
        "{{instance}}",
        "percentunit",
    ),
    Panel("lines", "Memory", own("process_resident_memory_bytes"), "{{instance}}", "bytes"),
]

DASHBOARDS = {
    "overview": ("Cluster overview", OVERVIEW),
    "outcomes": ("Job outcomes, waste and stalls", OUTCOMES),
    "managers": ("Work Queue and profiles", MANAGERS),
    "health": ("jobtail's own health", HEALTH),
}
