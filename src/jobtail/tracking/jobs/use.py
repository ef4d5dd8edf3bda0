"""Keeps what running jobs use, and judges from it which of them are idle.

Three witnesses can speak of a job. Prometheus is believed first, then sstat, and then the load of the job's
nodes. Each says that the job is idle, that it works, or nothing. Only an idle job has a timer, and time of
which nothing was said does not count towards its limit.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from jobtail.model.hostlist import hosts
from jobtail.model.job_use import (
    IDLE_CPUS,
    IDLE_GPU,
    IDLE_LOAD,
    MIG_PROFILE,
    JobUse,
    Progress,
    Reading,
    UseGroup,
    find_use,
    use_group,
    use_space,
)
from jobtail.model.metrics import Samples, gauge
from jobtail.model.records import Job, Node
from jobtail.model.stored import TrackedNode
from jobtail.model.tracked import StallTimer, TrackedJob
from jobtail.tracking.jobs.index import home_partition
from jobtail.tracking.jobs.tracker import JobTracker
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

IDLE_GPUS = gauge("idle_gpus", "partition", "GPUs held by jobs that are stalled as idle_gpus or no_progress.")
KEPT_WAITING = gauge(
    "jobs_waiting_for_idle_gpus", "partition", "Other users' jobs that wait for GPUs where those are."
)

_WORKING_LOAD = 0.25  # a node's own daemons can raise the load a little
_EFFICIENCY_STEP = 0.05  # a smaller change is not worth a write of a running job's row


class Round(Struct):
    """One round of queries to Prometheus."""

    readings: Mapping[str, Reading]  # by job id
    interval: float
    recent: int  # a round speaks for so many seconds, if the round before had data too
    window: int  # its means are over so many
    has_gpu_data: bool  # of any job


class Coverage(Struct):
    """Counts of running jobs."""

    running: int = 0
    measured: int = 0
    overdue: int = 0  # not measured, though they have run for a round
    with_gpus: int = 0
    gpus_measured: int = 0
    ambiguous: int = 0  # with more series than they can have

    def add(self, job: Job, nodes: int, reading: Reading) -> None:
        held, seen = job.gpus or 0, len(reading.gpus)
        self.measured += 1
        self.gpus_measured += 0 < held <= seen
        self.ambiguous += 0 < held < seen or (reading.nodes or 0) > nodes


class UseTracker:
    def __init__(
        self, cluster: str, work: UnitOfWork, jobs: JobTracker, nodes: Mapping[str, TrackedNode]
    ) -> None:
        self._cluster, self._nodes = cluster, nodes
        self._index, self._watcher, self._events = jobs.index, jobs.watcher, jobs.events
        self._groups = work.table(use_space(cluster), UseGroup)

    def _use_of(self, job: Job) -> JobUse | None:
        return find_use(self._groups.live.get(use_group(job.job_id)), job)

    # Prometheus

    def take_round(self, taken: Round, snapshot: Snapshot) -> Coverage:
        coverage, now, readings = Coverage(), snapshot.time, taken.readings
        groups: defaultdict[str, UseGroup] = defaultdict(dict)
        for entry in self._index.started():
            job = entry.job
            group = use_group(job.job_id)
            use = find_use(self._groups.live.get(group), job)
            if _is_running(entry):
                coverage.running += 1
                coverage.with_gpus += bool(job.gpus)
                # A site's prolog may have written an array task's id as 12_3.
                if reading := readings.get(job.job_id) or readings.get(entry.key):
                    use = use or JobUse(job.user, job.account, job.start_time, job.restarts)
                    nodes = len(_node_names(job))
                    self._judge_reading(entry, nodes, use, reading, taken, snapshot)
                    self._take_figures(entry, nodes, use, reading, taken, now)
                    coverage.add(job, nodes, reading)
                else:
                    coverage.overdue += now - (job.start_time or now) > taken.interval
            if use:
                groups[group][job.job_id] = use
        self._keep(groups)
        return coverage

    def _keep(self, groups: Mapping[str, UseGroup]) -> None:
        for name in self._groups.live.keys() - groups.keys():
            self._groups.delete(name)
        for name, group in groups.items():
            self._groups.put(name, group)

    def _take_figures(
        self, entry: TrackedJob, nodes: int, use: JobUse, reading: Reading, taken: Round, now: int
    ) -> None:
        """Keep the figures that cover the whole job, and nothing beyond it."""
        job = entry.job
        is_whole, age = reading.nodes in (nodes, None), now - (job.start_time or 0)
        # A young job's means reach back before its start, where an earlier attempt may have run.
        is_young = age < taken.window
        use.cpus = reading.cpus if is_whole and not (is_young and job.restarts) else None
        if use.cpus and is_young:
            use.cpus = min(use.cpus * taken.window / max(age, 1), job.cpus or 1)
        use.memory_bytes = reading.memory_bytes if is_whole or not reading.nodes else None
        use.gpus, gpu_use = reading.gpus if len(reading.gpus) == job.gpus else (), None
        if use.gpus:
            gpu_use = reading.gpu_mean
            if gpu_use is None or is_young:
                gpu_use = sum(gpu.use for gpu in use.gpus) / len(use.gpus)
            self._add_gpu_time(entry, use, gpu_use, max(1, min(now - use.measured_at, age, taken.window)))
        use.cpu_seconds = None
        use.add_point(job, now, taken.interval, gpu_use)

    def _judge_reading(
        self, entry: TrackedJob, nodes: int, use: JobUse, reading: Reading, taken: Round, snapshot: Snapshot
    ) -> None:
        job = entry.job
        seconds = taken.recent if snapshot.time - use.measured_at <= taken.recent + 1 else 0
        cpu_seconds, gpu_seconds = seconds * use.saw_all_nodes, seconds * use.saw_all_gpus
        use.saw_all_nodes = reading.nodes is None or reading.nodes >= nodes
        use.saw_all_gpus = len(reading.gpus) >= (job.gpus or 1)
        use.has_had_cpu_data |= reading.nodes != 0
        # One GPU at work is enough. To call them idle, all must have been seen.
        gpus_work = _has_gpu_work(reading)
        gpus_rest = use.saw_all_gpus and not gpus_work
        if gpus_work or gpus_rest:
            use.were_gpus_idle = gpus_rest
            if job.gpus and (gpus_rest or entry.timers):
                self._judge(entry, "idle_gpus", gpus_rest, "usage", gpu_seconds, snapshot)
        if gpus_work or reading.cpus > IDLE_CPUS * nodes:
            if entry.timers:
                self._judge(entry, "no_progress", False, "usage", 0, snapshot)
        elif use.saw_all_nodes and gpus_rest:
            self._judge(entry, "no_progress", True, "usage", min(cpu_seconds, gpu_seconds), snapshot)
        elif use.saw_all_nodes and not (job.gpus and (taken.has_gpu_data or use.were_gpus_idle is not None)):
            self._judge(entry, "no_progress", True, "usage", cpu_seconds, snapshot)

    def _add_gpu_time(self, entry: TrackedJob, use: JobUse, share: float, seconds: int) -> None:
        use.gpu_seconds_used += share * seconds
        use.gpu_seconds_measured += seconds
        mean, stored = use.gpu_efficiency or 0.0, entry.job.gpu_efficiency
        if stored is None or abs(mean - stored) >= _EFFICIENCY_STEP:
            entry = self._index.entries.live[entry.key]
            entry.job.gpu_efficiency = mean
            self._index.entries.put(entry.key, entry)

    def _is_left_to_prometheus(self, job: Job) -> bool:
        """This holds even while Prometheus is silent, or an outage would start stalls that it ruled out."""
        use = self._use_of(job)
        return use is not None and (use.has_had_cpu_data or use.were_gpus_idle is False)

    # sstat

    def take_sstat(self, measured: Mapping[str, Progress], interval: float, snapshot: Snapshot) -> None:
        """Take sstat's figures, by entry key. A GPU may work between samples, so only its peak counts."""
        for key, progress in measured.items():
            entry = self._index.entries.live.get(key)
            if entry is None or not _is_running(entry):
                continue
            job, counters = entry.job, (progress.cpu_seconds, progress.bytes_moved)
            use = self._use_of(job)
            if use is None or use.cpu_seconds is not None:
                self._keep_sstat_figures(job, use, progress, interval, snapshot.time)
            is_unseen = use is None or use.were_gpus_idle is None
            if job.gpus and is_unseen and progress.gpu_peak is not None and not self._may_have_mig(job):
                self._judge(entry, "idle_gpus", not progress.gpu_peak, "sstat", None, snapshot)
            if self._is_left_to_prometheus(job):
                continue
            if progress.gpu_use:
                self._judge(entry, "no_progress", False, "sstat", None, snapshot)
            elif any(counters):
                self._watcher.measure("no_progress", {key: counters}, snapshot)

    def _keep_sstat_figures(
        self, job: Job, use: JobUse | None, progress: Progress, interval: float, now: int
    ) -> None:
        use = use or JobUse(job.user, job.account, job.start_time, job.restarts, job.start_time or now)
        # The sum falls when a step ends.
        used, seconds = progress.cpu_seconds - (use.cpu_seconds or 0), now - use.measured_at
        is_old_mean = use.cpu_seconds is None and seconds > 2 * interval  # of its whole run
        use.cpus = used / seconds if used >= 0 and seconds > 0 and not is_old_mean else None
        use.cpu_seconds, use.memory_bytes = progress.cpu_seconds, progress.memory_bytes or None
        use.add_point(job, now, interval, None)
        name = use_group(job.job_id)
        self._groups.put(name, self._groups.live.get(name, {}) | {job.job_id: use})

    def drop_ended_sstat_figures(self) -> None:
        """Drop sstat's figures for jobs that have ended. Each round of Prometheus drops its own."""
        groups = self._groups.live.values()
        ended = {job_id for group in groups for job_id, use in group.items() if use.cpu_seconds is not None}
        if ended:
            ended -= {entry.job.job_id for entry in self._index.started()}
        for name in set(map(use_group, ended)):
            self._groups.put(
                name, {key: use for key, use in self._groups.live[name].items() if key not in ended}
            )

    def _may_have_mig(self, job: Job) -> bool:
        """Slurm gives 0 as the use of a MIG instance."""
        groups = (group for node in self._nodes_of(job) for group in node.gpu_groups)
        return any(MIG_PROFILE.search(group.type or "") for group in groups)

    def _nodes_of(self, job: Job) -> Iterator[Node]:
        return (self._nodes[name].node for name in _node_names(job) if name in self._nodes)

    # The load of nodes

    def take_loads(self, loads: Mapping[str, float], follows_gap: bool, snapshot: Snapshot) -> None:
        """A load near 0 shows all of a node's jobs idle. A high one says nothing of one among several."""
        quiet = {name for name, load in loads.items() if load <= IDLE_LOAD}
        watched = {key for key, entry in self._index.with_gauges.items() if _is_timed_by(entry, "load")}
        for entry in self._index.started() if quiet or watched else ():
            job = entry.job
            if not (_is_running(entry) and job.node_list):
                continue
            timer, names = entry.timer("no_progress"), _node_names(job)
            if quiet.issuperset(names):
                if (timer is None or timer.witness == "load") and not self._is_left_to_prometheus(job):
                    self._judge(entry, "no_progress", True, "load", 0 if follows_gap else None, snapshot)
            elif timer and entry.key in watched:
                is_working = any(loads.get(name, 0) > _WORKING_LOAD for name in names)
                if is_working or not timer.announced:
                    allocated = sum(node.cpus_allocated or 0 for node in self._nodes_of(job))
                    is_alone = allocated <= (job.cpus or 0)
                    self._end(entry, timer, snapshot if is_alone else None)

    # Timers

    def _judge(
        self,
        entry: TrackedJob,
        reason: str,
        is_idle: bool,
        witness: str,
        seconds: int | None,
        snapshot: Snapshot,
    ) -> None:
        """The witness speaks for the last `seconds`, or else for the time since it last spoke."""
        entry, now = self._index.entries.live[entry.key], snapshot.time
        job, old, limit = entry.job, entry.timer(reason), getattr(self._watcher.limits, reason)
        if not is_idle or limit is None:
            if old:
                self._end(entry, old, snapshot)
            return
        since = max(now - (seconds or 0), job.start_time or 0, job.suspend_time or 0)
        if old:
            unseen = 0 if seconds is None or old.announced else max(0, now - old.seen_at - seconds)
            if unseen <= limit / 2:  # in a longer gap, it may well have worked
                since = old.since + unseen
        timer = StallTimer(reason, since, bool(old and old.announced), (), witness, now)
        self._index.lift(entry)
        entry.timers = (*(other for other in entry.timers if other is not old), timer)
        if not timer.announced and now - since >= limit:
            timer.announced = True
            waiting = sum(self._kept_waiting(job).values())
            self._events.stall_changes(entry, snapshot, [(True, timer)], waiting)
        self._index.place(entry)

    def _end(self, entry: TrackedJob, timer: StallTimer, snapshot: Snapshot | None) -> None:
        """With no snapshot, the evidence has gone but nothing shows a recovery, so there is no event."""
        entry = self._index.entries.live[entry.key]
        self._index.lift(entry)
        entry.timers = tuple(other for other in entry.timers if other.reason != timer.reason)
        if snapshot and timer.announced:
            self._events.stall_changes(entry, snapshot, [(False, timer)])
        self._index.place(entry)

    def forget(self, witness: str) -> None:
        """Drop, with no event, the stalls that rest on a witness that is no longer asked."""
        for entry in list(self._index.with_gauges.values()):
            for timer in entry.timers:
                if timer.witness == witness:
                    self._end(entry, timer, None)
        if witness == "usage":
            self._keep({})

    # Who waits for the idle GPUs

    def _kept_waiting(self, job: Job) -> dict[tuple[str, str], int]:
        """How many jobs of other users could use its GPUs, by their partitions and user."""
        if not job.gpus:
            return {}
        here = {job.partition, *(name for node in self._nodes_of(job) for name in node.partitions or ())}
        return {
            (partitions, user): totals[0]
            for (partitions, user), totals in self._index.totals.waiting_for_gpus().items()
            if user != job.user and not here.isdisjoint(partitions.split(","))
        }

    def fill(self, page: Samples) -> None:
        gpus: Counter[str] = Counter()
        waiting: defaultdict[str, dict[tuple[str, str], int]] = defaultdict(dict)
        for entry in self._index.with_gauges.values():
            job = entry.job
            if job.gpus and entry.idle_stalls:
                gpus[home_partition(job.partition)] += job.gpus
                waiting[home_partition(job.partition)] |= self._kept_waiting(job)
        for partition, count in gpus.items():
            page.set(IDLE_GPUS, (self._cluster, partition), count)
            page.set(KEPT_WAITING, (self._cluster, partition), sum(waiting[partition].values()))


def _is_running(entry: TrackedJob) -> bool:
    """A job that is still in its prolog has a stall of its own."""
    job = entry.job
    return entry.state == "RUNNING" and not (entry.phase or entry.missing_since or job.reason == "Prolog")


def _is_timed_by(entry: TrackedJob, witness: str) -> bool:
    return any(timer.witness == witness for timer in entry.timers)


def _has_gpu_work(reading: Reading) -> bool:
    if reading.gpu_mean and reading.gpu_mean * (len(reading.gpus) or 1) > IDLE_GPU:
        return True
    return bool(reading.gpus) and any(gpu.use > IDLE_GPU for gpu in reading.gpus)


def _node_names(job: Job) -> list[str]:
    names = job.node_list or ""
    return list(hosts(names)) if "[" in names else names.split(",")
