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
    IDLE_STALLS,
    MIG_PROFILE,
    JobUse,
    Progress,
    Reading,
    UseGroup,
    use_group,
    use_space,
)
from jobtail.model.metrics import Samples, gauge
from jobtail.model.records import Job, Node
from jobtail.model.states import stage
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
_EFFICIENCY_STEP = 0.005  # a smaller change is not worth a write of the job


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


class UseTracker:
    def __init__(
        self, cluster: str, work: UnitOfWork, jobs: JobTracker, nodes: Mapping[str, TrackedNode]
    ) -> None:
        self._cluster, self._nodes = cluster, nodes
        self._index, self._watcher, self._events = jobs.index, jobs.watcher, jobs.events
        self._groups = work.table(use_space(cluster), UseGroup)

    def _use_of(self, job: Job) -> JobUse | None:
        use = self._groups.live.get(use_group(job.job_id), {}).get(job.job_id)
        return use if use and use.is_of(job) else None

    # Prometheus

    def take_round(self, taken: Round, snapshot: Snapshot) -> Coverage:
        coverage, now, readings = Coverage(), snapshot.time, taken.readings
        groups: defaultdict[str, UseGroup] = defaultdict(dict)
        for entry in self._index.entries.live.peek_all():
            job = entry.job
            if stage(job.state) != 1:
                continue
            use = self._use_of(job)
            if _is_running(entry):
                coverage.running += 1
                coverage.with_gpus += bool(job.gpus)
                # A site's prolog may have written an array task's id as 12_3.
                if reading := readings.get(job.job_id) or readings.get(entry.key):
                    coverage.measured += 1
                    use = use or JobUse(job.user, job.account, job.start_time, job.restarts)
                    self._take_reading(entry, use, reading, taken, snapshot, coverage)
                else:
                    coverage.overdue += now - (job.start_time or now) > taken.interval
            if use:
                groups[use_group(job.job_id)][job.job_id] = use
        self._keep(groups)
        return coverage

    def _keep(self, groups: Mapping[str, UseGroup]) -> None:
        for name in self._groups.live.keys() - groups.keys():
            self._groups.delete(name)
        for name, group in groups.items():
            self._groups.put(name, group)

    def _take_reading(
        self,
        entry: TrackedJob,
        use: JobUse,
        reading: Reading,
        taken: Round,
        snapshot: Snapshot,
        seen: Coverage,
    ) -> None:
        job, now, nodes = entry.job, snapshot.time, len(_node_names(entry.job))
        age, since_last = now - (job.start_time or 0), now - use.measured_at
        follows = taken.recent if since_last <= taken.recent + 1 else 0
        cpu_seconds, gpu_seconds = follows * (use.cpus is not None), follows * bool(use.gpus)
        measured_nodes = nodes if reading.nodes is None else reading.nodes
        seen.ambiguous += measured_nodes > nodes or len(reading.gpus) > (job.gpus or len(reading.gpus))

        # A young job's means reach back before its start, where an earlier attempt may have run.
        is_young = age < taken.window
        use.cpus = None if measured_nodes != nodes or (is_young and job.restarts) else reading.cpus
        if use.cpus and is_young:
            use.cpus = min(use.cpus * taken.window / max(age, 1), job.cpus or 1)
        use.memory_bytes = reading.memory_bytes if measured_nodes in (0, nodes) else None
        use.gpus = reading.gpus if len(reading.gpus) == job.gpus else ()
        gpu_use = None
        if use.gpus:
            seen.gpus_measured += 1
            gpu_use = reading.gpu_mean
            if gpu_use is None or is_young:
                gpu_use = sum(gpu.use for gpu in use.gpus) / len(use.gpus)
            self._add_gpu_time(entry, use, gpu_use, max(1, min(since_last, age, taken.window)))
        use.add_point(job, now, taken.interval, gpu_use)

        gpus_idle = _are_gpus_idle(job, reading)
        if gpus_idle is not None:
            use.were_gpus_idle = gpus_idle
            if job.gpus and (gpus_idle or entry.timers):
                self._judge(entry, "idle_gpus", gpus_idle, "usage", gpu_seconds, snapshot)
        use.has_had_cpu_data |= measured_nodes > 0
        if gpus_idle is False or reading.cpus > IDLE_CPUS * nodes:
            if entry.timers:
                self._judge(entry, "no_progress", False, "usage", 0, snapshot)
        elif measured_nodes >= nodes:
            has_unseen_gpus = job.gpus and (taken.has_gpu_data or use.were_gpus_idle is not None)
            if gpus_idle or not has_unseen_gpus:
                seconds = min(cpu_seconds, gpu_seconds) if gpus_idle else cpu_seconds
                self._judge(entry, "no_progress", True, "usage", seconds, snapshot)

    def _add_gpu_time(self, entry: TrackedJob, use: JobUse, share: float, seconds: int) -> None:
        use.gpu_seconds_used += share * seconds
        use.gpu_seconds_measured += seconds
        mean, stored = use.gpu_seconds_used / use.gpu_seconds_measured, entry.job.gpu_efficiency
        if stored is None or abs(mean - stored) >= _EFFICIENCY_STEP:
            entry = self._index.entries.live[entry.key]
            entry.job.gpu_efficiency = round(mean, 3)
            self._index.entries.put(entry.key, entry)

    def _is_left_to_prometheus(self, job: Job) -> bool:
        """Also while Prometheus is silent, or its outage would start the stalls that it had ruled out."""
        use = self._use_of(job)
        return use is not None and (use.has_had_cpu_data or use.were_gpus_idle is False)

    # sstat

    def take_sstat(self, measured: Mapping[str, Progress], snapshot: Snapshot) -> None:
        """By entry key. A GPU may work between two samples, so only its peak can show it idle."""
        for key, progress in measured.items():
            entry = self._index.entries.live.get(key)
            if entry is None or not _is_running(entry):
                continue
            job, counters = entry.job, (progress.cpu_seconds, progress.bytes_moved)
            use = self._use_of(job)
            is_unseen = use is None or use.were_gpus_idle is None
            if job.gpus and is_unseen and progress.gpu_peak is not None and not self._may_have_mig(job):
                self._judge(entry, "idle_gpus", not progress.gpu_peak, "sstat", None, snapshot)
            if self._is_left_to_prometheus(job):
                continue
            if progress.gpu_use:
                self._judge(entry, "no_progress", False, "sstat", None, snapshot)
            elif any(counters):
                self._watcher.measure("no_progress", {key: counters}, snapshot)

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
        for entry in self._index.entries.live.peek_all() if quiet or watched else ():
            job = entry.job
            if not (_is_running(entry) and job.node_list):
                continue
            timer, names = entry.timer("no_progress"), _node_names(job)
            if quiet.issuperset(names):
                if (timer is None or timer.witness == "load") and not self._is_left_to_prometheus(job):
                    self._judge(entry, "no_progress", True, "load", 0 if follows_gap else None, snapshot)
            elif timer and entry.key in watched:
                highest = max(loads.get(name, 0) for name in names)
                if highest > (_WORKING_LOAD if timer.announced else IDLE_LOAD):
                    is_alone = sum(node.cpus_allocated or 0 for node in self._nodes_of(job)) <= (
                        job.cpus or 0
                    )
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
        if old and old.announced and old.witness == witness:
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
        """It is no longer asked."""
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
            if job.gpus and any(timer.announced and timer.reason in IDLE_STALLS for timer in entry.timers):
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


def _are_gpus_idle(job: Job, reading: Reading) -> bool | None:
    """One GPU at work is enough. To call them idle, all must have been seen."""
    if reading.gpu_mean is None and not reading.gpus:
        return None
    if (reading.gpu_mean or 0) * (job.gpus or 1) > IDLE_GPU or any(
        gpu.use > IDLE_GPU for gpu in reading.gpus
    ):
        return False
    return True if len(reading.gpus) >= (job.gpus or 1) else None


def _node_names(job: Job) -> list[str]:
    names = job.node_list or ""
    return list(hosts(names)) if "[" in names else names.split(",")
