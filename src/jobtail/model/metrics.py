"""Every metric that jobtail exports about its sources. docs/metrics.md is checked against this list."""

from dataclasses import dataclass
from typing import Literal

from jobtail.model.times import DAY, HOUR, MINUTE

Kind = Literal["gauge", "counter", "histogram"]
Labels = tuple[str, ...]

OTHER = "(other)"  # stands in for label values past a cap


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    kind: Kind
    labels: Labels
    help: str


FAMILIES: dict[str, Family] = {}
DURATION_BUCKETS = (10, MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY)


def _family(name: str, labels: str, help: str, kind: Kind = "gauge") -> Family:
    kind = "counter" if name.endswith("_total") else kind
    family = Family(f"jobtail_{name}", kind, ("cluster", *labels.split()), help)
    FAMILIES[family.name] = family
    return family


def _census(prefix: str, label: str) -> tuple[Family, ...]:
    """Jobs, CPUs, GPUs and memory, in that order."""
    labels = f"state {label}"
    return (
        _family(f"{prefix}jobs", labels, f"Jobs by {label}; an array range counts by task."),
        _family(f"{prefix}job_cpus", labels, f"CPUs that jobs hold or ask for, by {label}."),
        _family(f"{prefix}job_gpus", labels, f"GPUs that jobs hold or ask for, by {label}."),
        _family(f"{prefix}job_memory_bytes", labels, f"Memory that jobs hold or ask for, by {label}."),
    )


BY_PARTITION = _census("", "partition")
BY_USER = _census("user_", "user")
BY_ACCOUNT = _census("account_", "account")
PENDING = _family("pending_jobs", "reason partition", "Pending jobs by normalised reason.")
TRANSITIONS = _family("job_transitions_total", "from to partition", "State changes; from is NONE at first.")
EXITS = _family("job_exits_total", "state exit_code partition", "Job ends by exit code.")
ENDS = _family("job_ends_total", "state", "Job ends of the last day as recorded; starts at 0, for rates.")
REQUEUES = _family("job_requeues_total", "partition", "Requeues.")
WAIT = _family("job_wait_seconds", "partition", "Time from eligible to started.", "histogram")
RUN = _family("job_run_seconds", "state partition", "Run time of ended jobs.", "histogram")
CPU_SECONDS = _family("job_cpu_seconds_total", "state partition", "Allocated CPU time by outcome.")
GPU_SECONDS = _family("job_gpu_seconds_total", "state partition", "Allocated GPU time by outcome.")
END_RECORDED = _family(
    "job_end_recorded_timestamp_seconds",
    "job_id user state exit_code",
    "When jobtail recorded an unsuccessful end; kept for an hour.",
)
JOB_STALLED = _family("job_stalled_since_timestamp_seconds", "job_id user reason", "Start of a job's stall.")
USAGE = {
    field: _family(f"job_{field}", "job_id user", f"{meaning}, from a capture's usage block.")
    for field, meaning in (
        ("max_rss_bytes", "Peak resident memory"),
        ("max_vm_bytes", "Peak virtual memory"),
        ("cpu_frequency_hertz", "Mean CPU frequency"),
        ("disk_read_bytes", "Bytes read so far"),
        ("disk_written_bytes", "Bytes written so far"),
    )
}

NODES = _family("nodes", "state", "Nodes by state.")
NODE_CPUS = _family("node_cpus", "state", "CPUs that are allocated, idle or unavailable.")
NODE_GPUS = _family("node_gpus", "state", "GPUs that are allocated, idle or unavailable.")
NODE_MEMORY = _family("node_memory_bytes", "state", "Memory that is allocated, idle or unavailable.")

_MANAGER = "project owner host port"


def _manager(name: str, labels: str, help: str) -> Family:
    return _family(f"manager_{name}", f"{_MANAGER} {labels}", help)


MANAGER_INFO = _manager("info", "system version", "Always 1.")
MANAGER_START = _manager("start_timestamp_seconds", "", "When this run of the manager started.")
MANAGER_RECORD = _manager("record_timestamp_seconds", "", "The time of the manager's newest record.")
MANAGER_SILENT = _manager(
    "silent_since_timestamp_seconds", "", "Last news of a manager silent with work left."
)
MANAGER_STALLED = _manager("stalled_since_timestamp_seconds", "reason", "Start of a manager's stall.")
MANAGER_TASKS = _manager("tasks", "state", "Tasks now; on_workers includes running and with_results.")
MANAGER_WORKERS = _manager("workers", "state", "Workers now; connected is busy plus idle.")
MANAGER_CORES = _manager("cores", "state", "Cores: total, inuse, largest worker, demand, capacity.")
MANAGER_GPUS = _manager("gpus", "state", "GPUs: total, inuse, largest worker, demand, capacity.")
MANAGER_MEMORY = _manager("memory_bytes", "state", "Memory: total, inuse, largest worker, demand, capacity.")
MANAGER_DISK = _manager("disk_bytes", "state", "Disk: as for memory, and TaskVine's cache.")
MANAGER_CAPACITY = _manager("capacity_tasks", "", "How many tasks the manager thinks it could keep fed.")
MANAGER_PRIORITY = _manager("priority", "", "The priority that the application set.")
MANAGER_TASK_EVENTS = _manager("task_events_total", "event", "Tasks submitted, done, failed and so on.")
MANAGER_WORKER_EVENTS = _manager("worker_events_total", "event", "Workers joined, lost and so on.")
MANAGER_BAD_CONNECTIONS = _manager("connection_failures_total", "", "Failed reads, port checks included.")
MANAGER_TRANSFERS = _manager("transfer_bytes_total", "direction", "File bytes sent and received.")
MANAGER_TIME = _manager("time_seconds_total", "activity", "Where the manager's time goes.")
MANAGER_SCHEDULING = _manager("scheduling_seconds_total", "", "The part of send spent choosing workers.")
MANAGER_GOOD_RECEIVE = _manager("receive_good_seconds_total", "", "The part of receive spent on successes.")
MANAGER_EXECUTE = _manager(
    "execute_seconds_total", "result", "Run time of finished attempts; all is the sum."
)
CATEGORY_TASKS = _manager("category_tasks", "category state", "Tasks now, by category.")
CATEGORY_RESULTS = _manager("category_results_total", "category result", "Task results, by category.")
FACTORY_WORKERS = _family(
    "factory_workers", "project owner host state", "Workers that factories want or run."
)
TASK_EXITS = _family("task_exits_total", "source result exit_code", "Task ends in a transaction log.")

PROFILE_SECONDS = _family("profile_seconds", "run", "Wall time of a MAQAO run.")
PROFILE_PROCESSES = _family("profile_processes", "run", "Processes in a run.")
PROFILE_THREADS = _family("profile_threads", "run", "Threads in a run.")
PROFILE_IMBALANCE = _family("profile_imbalance_ratio", "run level", "Slowest over mean thread or process.")
PROFILE_CHANGE = _family("profile_change_ratio", "run", "Wall time over that of the command's last run.")
PROCESS_SECONDS = _family("profile_process_seconds", "run host pid", "Time of one process.")
PROCESS_THREADS = _family("profile_process_threads", "run host pid", "Threads of one process.")

EVENTS = _family("events_total", "kind", "Events recorded.")
REJECTED = _family("records_rejected_total", "source reason", "Records unreadable, forged or too large.")
OVERFLOW = _family("series_overflow_total", "metric", "Series folded or left out by a cap.")
SOURCE_UP = _family("source_up", "source", "1 if the last poll or scan succeeded.")
SOURCE_SUCCESS = _family("source_last_success_timestamp_seconds", "source", "The last good poll or scan.")
SOURCE_DATA = _family("source_last_data_timestamp_seconds", "source", "When the source last gave data.")
SOURCE_FAILURES = _family("source_failures_total", "source", "Failed polls and scans.")
SOURCE_DURATION = _family("source_poll_duration_seconds", "source", "How long the last poll or scan took.")
SOURCE_INTERVAL = _family("source_interval_seconds", "source", "The configured time between polls.")
SOURCE_FILES = _family("source_files", "source", "Files that a file source's path matches.")
QUERY_UP = _family("source_query_up", "source query", "1 if the last nodes, sacct or sstat query worked.")
