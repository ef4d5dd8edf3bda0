"""Gauges and counters for managers and factories."""

from jobtail.model import metrics
from jobtail.model.metrics import Family, Labels
from jobtail.outputs.metrics.exposition import Exposition
from jobtail.tracking.health import Health
from jobtail.tracking.managers.run import Run
from jobtail.tracking.managers.tracker import ManagerTracker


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
    **_each(metrics.MANAGER_TASKS, "tasks_{}", "waiting running on_workers with_results left"),
    **_each(metrics.MANAGER_WORKERS, "workers_{}", "connected busy idle able blocked"),
    **_each(
        metrics.MANAGER_TASK_EVENTS,
        "tasks_{}",
        "submitted dispatched done failed cancelled exhausted_attempts recovery",
    ),
    **_each(
        metrics.MANAGER_WORKER_EVENTS, "workers_{}", "joined removed released idled_out fast_aborted lost"
    ),
    **_resource(metrics.MANAGER_CORES, "cores"),
    **_resource(metrics.MANAGER_GPUS, "gpus"),
    **_resource(metrics.MANAGER_MEMORY, "memory", "_bytes"),
    **_resource(metrics.MANAGER_DISK, "disk", "_bytes"),
    **_each(metrics.MANAGER_TRANSFERS, "bytes_{}", "sent received"),
    **_each(metrics.MANAGER_TIME, "time_{}_seconds", "send receive status_msgs internal polling application"),
    **_each(metrics.MANAGER_EXECUTE, "time_workers_execute_{}_seconds", "good exhaustion"),
    "time_workers_execute_seconds": (metrics.MANAGER_EXECUTE, ("all",)),
    "cache_inuse_bytes": (metrics.MANAGER_DISK, ("cache",)),
    "time_scheduling_seconds": (metrics.MANAGER_SCHEDULING, ()),
    "time_receive_good_seconds": (metrics.MANAGER_GOOD_RECEIVE, ()),
    "connection_failures": (metrics.MANAGER_BAD_CONNECTIONS, ()),
    "capacity_tasks": (metrics.MANAGER_CAPACITY, ()),
    "priority": (metrics.MANAGER_PRIORITY, ()),
}


def add_managers(
    page: Exposition, cluster: str, managers: ManagerTracker, sources: dict[str, Health], cap: int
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
            str(manager.port),
        )
        if run.status in ("active", "silent") and labels not in shown:
            if len(shown) < cap:
                shown[labels] = run
            else:
                page.leave_out(cluster, metrics.MANAGER_INFO)
    for labels, run in shown.items():
        page.set(metrics.MANAGER_RECORD, labels, run.record_time)
        source = sources.get(run.source)
        if run.status == "silent" and run.unfinished != 0:
            page.set(metrics.MANAGER_SILENT, labels, run.record_time)
        elif run.status == "active" and not (source and source.announced_down):
            _add_run(page, labels, run)
    last_data = {name: health.last_data or 0 for name, health in sources.items()}
    for factory in managers.working_factories(last_data)[:cap]:
        for state, count in factory.workers.items():
            series = (cluster, factory.project or "", factory.owner or "", factory.host or "", state)
            page.set(
                metrics.FACTORY_WORKERS, series, count + page.samples[metrics.FACTORY_WORKERS].get(series, 0)
            )


def _add_run(page: Exposition, labels: Labels, run: Run) -> None:
    manager = run.manager
    page.set(metrics.MANAGER_INFO, (*labels, manager.system, manager.version or ""), 1)
    page.set(metrics.MANAGER_START, labels, manager.start_time)
    for name, amount in manager.figures.items():
        family, extra = SERIES[name]
        # Derived from four counters, it can dip while a worker is leaving; a counter must not.
        page.set(family, (*labels, *extra), run.peaks.get(name, amount) if name == "workers_lost" else amount)
    for reason, timer in run.timers.items():
        if timer.announced:
            page.set(metrics.MANAGER_STALLED, (*labels, reason), timer.since)
    for category in manager.categories:
        for family, states in (
            (metrics.CATEGORY_TASKS, ("waiting", "running", "on_workers")),
            (metrics.CATEGORY_RESULTS, ("succeeded", "failed")),
        ):
            for state in states:
                page.set(family, (*labels, category.name, state), getattr(category, f"tasks_{state}"))
