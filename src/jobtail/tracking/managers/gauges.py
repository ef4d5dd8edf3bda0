"""Gauges and counters for managers and factories."""

from jobtail.model.managers import Run
from jobtail.model.metrics import Family, Labels, Samples, counter, gauge
from jobtail.model.stored import Health
from jobtail.model.times import HOUR
from jobtail.tracking.managers.tracker import ManagerTracker

_MANAGER = "project owner host port"


def _manager(name: str, labels: str, help: str) -> Family:
    declare = counter if name.endswith("_total") else gauge
    return declare(f"manager_{name}", f"{_MANAGER} {labels}", help)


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
FACTORY_WORKERS = gauge("factory_workers", "project owner host state", "Workers that factories want or run.")


def _each(family: Family, pattern: str, labels: str) -> dict[str, tuple[Family, Labels]]:
    return {pattern.format(label): (family, (label,)) for label in labels.split()}


def _resource(family: Family, name: str, unit: str = "") -> dict[str, tuple[Family, Labels]]:
    return {
        **_each(family, f"{name}_{{}}{unit}", "total inuse largest"),
        f"tasks_total_{name}{unit}": (family, ("demand",)),
        f"capacity_{name}{unit}": (family, ("capacity",)),
    }


# Where each of a record's figures goes.
SERIES: dict[str, tuple[Family, Labels]] = {
    **_each(MANAGER_TASKS, "tasks_{}", "waiting running on_workers with_results left"),
    **_each(MANAGER_WORKERS, "workers_{}", "connected busy idle able blocked"),
    **_each(
        MANAGER_TASK_EVENTS,
        "tasks_{}",
        "submitted dispatched done failed cancelled exhausted_attempts recovery",
    ),
    **_each(MANAGER_WORKER_EVENTS, "workers_{}", "joined removed released idled_out fast_aborted lost"),
    **_resource(MANAGER_CORES, "cores"),
    **_resource(MANAGER_GPUS, "gpus"),
    **_resource(MANAGER_MEMORY, "memory", "_bytes"),
    **_resource(MANAGER_DISK, "disk", "_bytes"),
    **_each(MANAGER_TRANSFERS, "bytes_{}", "sent received"),
    **_each(MANAGER_TIME, "time_{}_seconds", "send receive status_msgs internal polling application"),
    **_each(MANAGER_EXECUTE, "time_workers_execute_{}_seconds", "good exhaustion"),
    "time_workers_execute_seconds": (MANAGER_EXECUTE, ("all",)),
    "cache_inuse_bytes": (MANAGER_DISK, ("cache",)),
    "time_scheduling_seconds": (MANAGER_SCHEDULING, ()),
    "time_receive_good_seconds": (MANAGER_GOOD_RECEIVE, ()),
    "connection_failures": (MANAGER_BAD_CONNECTIONS, ()),
    "capacity_tasks": (MANAGER_CAPACITY, ()),
    "priority": (MANAGER_PRIORITY, ()),
}


def add_managers(
    page: Samples, cluster: str, managers: ManagerTracker, sources: dict[str, Health], cap: int
) -> None:
    shown: dict[Labels, Run] = {}
    # Those seen first keep their places, so a flood of made-up records cannot push out the real ones.
    for run in sorted(managers.runs.live.values(), key=lambda run: (run.status != "active", run.first_seen)):
        manager = run.manager
        labels: Labels = (
            cluster,
            manager.project or "",
            manager.owner or "",
            manager.host or "",
            f"run-{run.id}" if manager.is_anonymous else str(manager.port),
        )
        # The logs of a manager that was killed just stop.
        if manager.is_anonymous and (not manager.figures or managers.now - run.heard_at > HOUR):
            continue
        if run.status in ("active", "silent") and labels not in shown:
            if len(shown) < cap:
                shown[labels] = run
            else:
                page.leave_out(cluster, MANAGER_INFO)
    for labels, run in shown.items():
        page.set(MANAGER_RECORD, labels, run.record_time)
        source = sources.get(run.source)
        if run.status == "silent" and run.unfinished != 0:
            page.set(MANAGER_SILENT, labels, run.record_time)
        elif run.status == "active" and not (source and source.announced_down):
            _add_run(page, labels, run)
    last_data = {name: health.last_data or 0 for name, health in sources.items()}
    for factory in managers.factories.working(last_data)[:cap]:
        for state, count in factory.workers.items():
            series = (cluster, factory.project or "", factory.owner or "", factory.host or "", state)
            page.set(FACTORY_WORKERS, series, count + page.values[FACTORY_WORKERS].get(series, 0))


def _add_run(page: Samples, labels: Labels, run: Run) -> None:
    manager = run.manager
    page.set(MANAGER_INFO, (*labels, manager.system, manager.version or ""), 1)
    page.set(MANAGER_START, labels, manager.start_time)
    for name, amount in manager.figures.items():
        family, extra = SERIES[name]
        # Derived from four counters, it can dip while a worker is leaving; a counter must not.
        page.set(family, (*labels, *extra), run.peaks.get(name, amount) if name == "workers_lost" else amount)
    for reason, timer in run.timers.items():
        if timer.announced:
            page.set(MANAGER_STALLED, (*labels, reason), timer.since)
    for category in manager.categories:
        for family, states in (
            (CATEGORY_TASKS, ("waiting", "running", "on_workers")),
            (CATEGORY_RESULTS, ("succeeded", "failed")),
        ):
            for state in states:
                page.set(family, (*labels, category.name, state), getattr(category, f"tasks_{state}"))
