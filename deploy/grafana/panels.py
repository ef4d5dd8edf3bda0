"""What each dashboard shows."""

from dataclasses import dataclass
from typing import Literal

from deploy.grafana.promql import (
    age,
    by,
    data_age,
    growth,
    of_daemon,
    or_zero,
    quantile,
    rate,
    series,
    share,
    top,
)
from jobtail.model.states import END_STATES

WAITING, RUNNING = 'state="PENDING"', 'state="RUNNING"'
# Slurm lists a job for minutes after its end, and one cancelled array would dwarf all that runs.
LIVE = f'state!~"{"|".join(sorted(END_STATES))}"'
UNSUCCESSFUL = 'outcome="unsuccessful"'
ATTEMPTS = "usage_attempts_total"
ALLOCATED = 'state="allocated"'


@dataclass(frozen=True)
class Panel:
    """A table's `legend` names its column of values, by which it is sorted."""

    kind: Literal["banner", "stat", "lines", "stack", "table"]
    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    note: str = ""
    least_first: bool = False


def allocated(metric: str, labels: str = "") -> str:
    return share(by(labels, metric, ALLOCATED), by(labels, metric))


def hours(labels: str, resource: str, matcher: str = "", period: str = "$__range") -> str:
    return f"{growth(labels, f'usage_{resource}_seconds_total', matcher, period)} / 3600"


def efficiency(resource: str, labels: str = "", period: str = "$__range") -> str:
    """Weighted by time, so that a week's job counts for more than a minute's."""
    used, measured = (f"usage_{name}_{resource}_seconds_total" for name in ("used", "measured"))
    return share(growth(labels, used, period=period), growth(labels, measured, period=period))


def idle_hours(resource: str, labels: str = "") -> str:
    idle = f"clamp_min({hours(labels, f'measured_{resource}')} - {hours(labels, f'used_{resource}')}, 0)"
    return f"{idle} / 2^30" if resource == "memory_byte" else idle


# At the top of every dashboard.
DATA_AGE = Panel(
    "banner",
    "Age of the data",
    data_age(),
    "{{cluster}}",
    "s",
    note="Red while jobtail, a source or a query is down or late: the panels below then show the past.",
)

OVERVIEW = [
    Panel("stat", "Running", or_zero(by("", "jobs", RUNNING))),
    Panel("stat", "Pending", or_zero(by("", "jobs", WAITING))),
    Panel("stat", "CPUs allocated", allocated("node_cpus"), unit="percentunit"),
    Panel("stat", "GPUs allocated", allocated("node_gpus"), unit="percentunit"),
    Panel("stack", "Jobs in the queue by state", by("state", "jobs", LIVE), "{{state}}"),
    Panel("stack", "Pending jobs by reason", by("reason", "pending_jobs"), "{{reason}}"),
    Panel("stack", "Running CPUs by partition", by("partition", "job_cpus", RUNNING), "{{partition}}"),
    Panel("stack", "CPUs asked for by partition", by("partition", "job_cpus", WAITING), "{{partition}}"),
    Panel("stack", "Running GPUs by partition", by("partition", "job_gpus", RUNNING), "{{partition}}"),
    Panel("stack", "Running memory", by("partition", "job_memory_bytes", RUNNING), "{{partition}}", "bytes"),
    Panel("lines", "Top users by CPUs", top(by("user", "user_job_cpus", RUNNING)), "{{user}}"),
    Panel("lines", "Top accounts by CPUs", top(by("account", "account_job_cpus", RUNNING)), "{{account}}"),
    Panel("table", "Each user's jobs", by("cluster, user, state", "user_jobs", LIVE), "Jobs"),
    Panel("lines", "Wait, 90th percentile", quantile(0.9, "job_wait_seconds"), "{{partition}}", "s"),
]

NODES = [
    Panel("stat", "Nodes", by("", "nodes")),
    Panel(
        "stat",
        "Out of service",
        or_zero(f"count({series('node_unavailable_since_timestamp_seconds')})", "nodes"),
    ),
    Panel("stat", "Suspect", or_zero(f"count({series('node_suspect_since_timestamp_seconds')})")),
    Panel("stat", "Outages", or_zero(growth("", "node_outages_total"), "nodes")),
    Panel(
        "table",
        "Nodes out of service",
        age("cluster, node, state", "node_unavailable_since"),
        "For",
        "s",
        least_first=True,
    ),
    Panel(
        "table",
        "Suspect nodes",
        age("cluster, node", "node_suspect_since"),
        "For",
        "s",
        note="Several users' jobs fail on these, and not elsewhere.",
    ),
    Panel("table", "Nodes that flap", by("cluster, node", "node_flapping_outages"), "Outages in a day"),
    Panel("stack", "Nodes by state", by("state", "nodes"), "{{state}}"),
    Panel("stack", "CPUs", by("state", "node_cpus"), "{{state}}"),
    Panel("stack", "Memory", by("state", "node_memory_bytes"), "{{state}}", "bytes"),
    Panel("stack", "GPUs by type", by("type, state", "gpus"), "{{type}} {{state}}"),
    Panel(
        "lines",
        "CPUs allocated in each partition",
        allocated("partition_cpus", "partition"),
        "{{partition}}",
        "percentunit",
        note="A node counts in each of its partitions.",
    ),
    Panel("lines", "Idle CPUs", by("partition", "partition_cpus", 'state="idle"'), "{{partition}}"),
    Panel("lines", "CPUs waited for", by("partition", "partition_waiting_cpus"), "{{partition}}"),
    Panel(
        "lines",
        "Idle GPUs",
        by("partition, type", "partition_gpus", 'state="idle"'),
        "{{partition}} {{type}}",
    ),
    Panel("lines", "GPUs waited for", by("partition", "partition_waiting_gpus"), "{{partition}}"),
    Panel("lines", "Licences", by("license, state", "licenses"), "{{license}} {{state}}"),
    Panel("table", "Reservations", by("cluster, reservation", "reservation_nodes"), "Nodes"),
]

SCHEDULER = [
    Panel("stat", "Threads", f"max({series('scheduler_threads')})", note="Of at most 256."),
    Panel("stat", "Messages waiting for nodes", by("", "scheduler_agent_queue_size")),
    Panel("stat", "Messages waiting for accounting", by("", "scheduler_accounting_queue_size")),
    Panel(
        "stat",
        "jobtail's share of the load",
        f"max({series('scheduler_own_load_ratio')})",
        unit="percentunit",
        note="All calls by the user that jobtail runs as.",
    ),
    Panel("lines", "Threads", by("cluster", "scheduler_threads"), "{{cluster}}"),
    Panel("lines", "Accounting queue", by("cluster", "scheduler_accounting_queue_size"), "{{cluster}}"),
    Panel(
        "lines",
        "Last cycle",
        by("cluster, scheduler", "scheduler_cycle_seconds", 'statistic="last"'),
        "{{cluster}} {{scheduler}}",
        "s",
    ),
    Panel(
        "lines",
        "Jobs that a cycle considers",
        by("cluster, scheduler", "scheduler_cycle_depth", 'statistic="mean"'),
        "{{cluster}} {{scheduler}}",
    ),
    Panel("lines", "Jobs an hour", rate("action", "scheduler_jobs_total", per=3600), "{{action}}"),
    Panel(
        "lines",
        "Backfilled jobs an hour",
        rate("cluster", "scheduler_backfilled_jobs_total", per=3600),
        "{{cluster}}",
    ),
    Panel(
        "lines",
        "Controller time by call",
        top(rate("call", "scheduler_call_seconds_total")),
        "{{call}}",
        "percentunit",
    ),
    Panel(
        "lines",
        "Controller time by user",
        top(rate("user", "scheduler_user_call_seconds_total")),
        "{{user}}",
        "percentunit",
    ),
    Panel(
        "table",
        "Fair share",
        share(
            by("cluster, account", "fairshare_usage_ratio"), by("cluster, account", "fairshare_shares_ratio")
        ),
        "Used of its share",
        "percentunit",
    ),
    Panel("lines", "Agent queue", by("cluster", "scheduler_agent_queue_size"), "{{cluster}}"),
]

_WASTE = "Allocated to attempts that did not complete."
OUTCOMES = [
    Panel("stat", "Attempts ended", growth("", ATTEMPTS)),
    Panel("stat", "Unsuccessful", or_zero(growth("", ATTEMPTS, UNSUCCESSFUL), ATTEMPTS)),
    Panel("stat", "CPU-hours lost", or_zero(hours("", "cpu", UNSUCCESSFUL), ATTEMPTS), note=_WASTE),
    Panel("stat", "GPU-hours lost", or_zero(hours("", "gpu", UNSUCCESSFUL), ATTEMPTS), note=_WASTE),
    Panel(
        "table",
        "Stalled jobs",
        f"{age('cluster, job_id, user, reason', 'job_stalled_since')} "
        f"and on (cluster, job_id, user) {series('stalled_jobs')}",
        "For",
        "s",
        note="Jobs that wait on their owners' own limits are left out.",
    ),
    Panel(
        "table",
        "Unsuccessful ends of the last hour",
        f"0 * {by('cluster, job_id, user, state, exit_code, cause', 'recently_ended_jobs')} "
        "+ on (cluster, job_id, user, state, exit_code) group_left () "
        f"({age('cluster, job_id, user, state, exit_code', 'job_end_recorded')})",
        "Ago",
        "s",
        note="A job id of (other) stands for the rest of that user's like ends.",
        least_first=True,
    ),
    Panel(
        "table",
        "Unsuccessful attempts by cause",
        f"{growth('cause', ATTEMPTS, UNSUCCESSFUL)} > 0",
        "Attempts",
    ),
    Panel("table", "CPU-hours lost by cause", f"{hours('cause', 'cpu', UNSUCCESSFUL)} > 0", "CPU-hours"),
    Panel(
        "stack",
        "Unsuccessful in the hour before, by cause",
        f"{growth('cause', ATTEMPTS, UNSUCCESSFUL, '1h')} > 0",
        "{{cause}}",
    ),
    Panel(
        "lines",
        "Bad ends in the hour before, by exit code",
        top(growth("state, exit_code", "job_exits_total", 'state!="COMPLETED"', "1h") + " > 0"),
        "{{state}} {{exit_code}}",
    ),
    Panel("stack", "CPU-hours in the hour before", hours("outcome", "cpu", period="1h"), "{{outcome}}"),
    Panel("stack", "GPU-hours in the hour before", hours("outcome", "gpu", period="1h"), "{{outcome}}"),
    Panel("lines", "Run time, median", quantile(0.5, "job_run_seconds"), "{{partition}}", "s"),
    Panel("stack", "Requeues an hour", rate("partition", "job_requeues_total", per=3600), "{{partition}}"),
]

_MEASURED = "Of the attempts whose use was measured, whether or not they completed. Memory is at its peak."
_RESOURCES = (("cpu", "CPU", "CPU-hours"), ("memory_byte", "Memory", "GB-hours"), ("gpu", "GPU", "GPU-hours"))
EFFICIENCY = [
    Panel("stat", "CPU-hours allocated", hours("", "cpu")),
    *(Panel("stat", f"{unit} left idle", idle_hours(key), note=_MEASURED) for key, _, unit in _RESOURCES),
    Panel("stat", "GPU-hours allocated", hours("", "gpu")),
    *(
        Panel("stat", f"{name} efficiency", efficiency(key), unit="percentunit", note=_MEASURED)
        for key, name, _ in _RESOURCES
    ),
    *(
        Panel("table", f"{unit} left idle by user", idle_hours(key, "cluster, user"), unit)
        for key, _, unit in _RESOURCES
    ),
    Panel(
        "table", "CPU-hours lost by user", f"{hours('cluster, user', 'cpu', UNSUCCESSFUL)} > 0", "CPU-hours"
    ),
    *(
        Panel(
            "table",
            f"{name} efficiency by {label}",
            efficiency(key, f"cluster, {label}"),
            "Used",
            "percentunit",
            least_first=True,
        )
        for key, name, _ in _RESOURCES
        for label in ("user", "account")
    ),
    Panel(
        "lines",
        "CPU efficiency in the day before",
        efficiency("cpu", "partition", "1d"),
        "{{partition}}",
        "percentunit",
    ),
    Panel(
        "table", "Peak memory in captures", by("cluster, job_id, user", "job_max_rss_bytes"), "Peak", "bytes"
    ),
]

_PROJECT = "{{project}} "
MANAGERS = [
    Panel("stat", "Managers", or_zero(f"count({series('manager_info')})")),
    Panel("stat", "Workers", by("", "manager_workers", 'state="connected"')),
    Panel("stat", "Tasks waiting", by("", "manager_tasks", 'state="waiting"')),
    Panel("stat", "Stalled now", or_zero(f"count({series('manager_stalled_since_timestamp_seconds')})")),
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
    Panel(
        "table",
        "Stalled managers",
        age("cluster, project, owner, reason", "manager_stalled_since"),
        "For",
        "s",
    ),
    Panel(
        "table",
        "Age of each record",
        age("cluster, project, owner, host, port", "manager_record"),
        "Age",
        "s",
    ),
    Panel(
        "table", "Task failures by cause", growth("cause, outcome", "task_failures_total") + " > 0", "Tasks"
    ),
    Panel("table", "Factories' workers", by("cluster, owner, host, state", "factory_workers"), "Workers"),
    Panel("table", "MAQAO runs", by("run", "profile_seconds"), "Wall time", "s"),
    Panel("table", "MAQAO imbalance", by("run, level", "profile_imbalance_ratio"), "Slowest over mean"),
]

HEALTH = [
    Panel("stat", "Sources up", by("", "source_up")),
    Panel("stat", "Sources down", f"sum(1 - {series('source_up')})"),
    Panel("stat", "Store size", f"sum({of_daemon('jobtail_store_bytes')})", unit="bytes"),
    Panel("stat", "Uptime", f"min(time() - ({of_daemon('process_start_time_seconds')}))", unit="s"),
    Panel("lines", "Source up", by("source", "source_up"), "{{source}}"),
    Panel("lines", "Time since new data", age("source", "source_last_data"), "{{source}}", "s"),
    Panel("lines", "Poll duration", by("source", "source_poll_duration_seconds"), "{{source}}", "s"),
    Panel("lines", "Failed polls an hour", rate("source", "source_failures_total", per=3600), "{{source}}"),
    Panel("lines", "Other queries up", by("source, query", "source_query_up"), "{{source}} {{query}}"),
    Panel(
        "stack", "Events in the hour before", growth("kind", "events_total", period="1h") + " > 0", "{{kind}}"
    ),
    Panel(
        "lines", "Records left out", by("source, reason", "records_rejected_total"), "{{source}} {{reason}}"
    ),
    Panel("lines", "Store writable", of_daemon("jobtail_store_writable"), "{{instance}}"),
    Panel(
        "lines",
        "CPU",
        of_daemon("rate(process_cpu_seconds_total[$__rate_interval])"),
        "{{instance}}",
        "percentunit",
    ),
    Panel("lines", "Memory", of_daemon("process_resident_memory_bytes"), "{{instance}}", "bytes"),
]

DASHBOARDS = {
    "overview": ("Cluster overview", OVERVIEW),
    "nodes": ("Nodes and capacity", NODES),
    "scheduler": ("Scheduler health", SCHEDULER),
    "outcomes": ("Job outcomes, causes and stalls", OUTCOMES),
    "efficiency": ("Efficiency", EFFICIENCY),
    "managers": ("Work Queue and profiles", MANAGERS),
    "health": ("jobtail's own health", HEALTH),
}
