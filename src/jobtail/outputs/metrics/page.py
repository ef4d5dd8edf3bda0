"""Rendered when something changes, so that a scrape only copies bytes."""

from jobtail.config import MetricSettings
from jobtail.model import metrics
from jobtail.outputs.metrics.exposition import Exposition
from jobtail.outputs.metrics.managers import add_managers
from jobtail.outputs.metrics.slurm import add_jobs, add_nodes
from jobtail.tracking import profiles
from jobtail.tracking.tracker import Tracker

_PROCESSES_SHOWN = 256  # of each run, the slowest first


class MetricsPage:
    def __init__(self, settings: MetricSettings) -> None:
        self.settings = settings
        self.body = b""
        self._tracked = b""
        self._page, self._health_page = Exposition(), Exposition()

    def render(self, tracker: Tracker, only_health: bool = False) -> None:
        if not only_health:
            self._tracked = self._render_tracked(tracker)
        page = self._health_page
        for name, health in tracker.health.table.live.items():
            labels = (health.cluster, name)
            page.set(metrics.SOURCE_UP, labels, int(health.is_up))
            page.set(metrics.SOURCE_SUCCESS, labels, health.last_success)
            page.set(metrics.SOURCE_DATA, labels, health.last_data)
            page.set(metrics.SOURCE_DURATION, labels, round(health.duration, 4))
            page.set(metrics.SOURCE_INTERVAL, labels, health.interval or None)
            page.set(metrics.SOURCE_FILES, labels, health.files)
            for query, works in health.queries.items():
                page.set(metrics.QUERY_UP, (*labels, query), int(works))
        self.body = self._tracked + page.write()

    def _render_tracked(self, tracker: Tracker) -> bytes:
        page = self._page
        for name, by_labels in tracker.work.counters.by_name.items():
            family = metrics.FAMILIES[name]
            if family.kind == "histogram":
                page.histograms[family] = {labels: series.values for labels, series in by_labels.items()}
            else:
                page.samples[family] = {labels: series.values[0] for labels, series in by_labels.items()}
        for name, cluster in tracker.clusters.items():
            add_jobs(page, name, cluster.jobs, self.settings)
            add_nodes(page, name, cluster.nodes)
            add_managers(page, name, cluster.managers, tracker.health.table.live, self.settings.max_managers)
            for run, recorded in cluster.profiles.runs.live.items():
                _add_profile(page, (name, run), recorded)
        return page.write()


def _add_profile(page: Exposition, labels: metrics.Labels, run: profiles.RecordedRun) -> None:
    profile = run.profile
    page.set(metrics.PROFILE_SECONDS, labels, profiles.wall_seconds(profile))
    page.set(metrics.PROFILE_PROCESSES, labels, len(profile.processes))
    page.set(metrics.PROFILE_THREADS, labels, profiles.thread_count(profile))
    page.set(metrics.PROFILE_CHANGE, labels, run.change_ratio)
    for level, ratio in zip(("thread", "process"), profiles.imbalance(profile), strict=True):
        page.set(metrics.PROFILE_IMBALANCE, (*labels, level), ratio)
    slowest = sorted(profile.processes, key=lambda process: -process.seconds)
    for process in slowest[:_PROCESSES_SHOWN]:
        page.set(metrics.PROCESS_SECONDS, (*labels, process.host, str(process.pid)), process.seconds)
        page.set(metrics.PROCESS_THREADS, (*labels, process.host, str(process.pid)), process.threads)
    if len(slowest) > _PROCESSES_SHOWN:
        page.leave_out(labels[0], metrics.PROCESS_SECONDS, len(slowest) - _PROCESSES_SHOWN)
