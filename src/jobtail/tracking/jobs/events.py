"""Writes job events, and moves the counters that go with them."""

from jobtail.model.events import JobEvent
from jobtail.model.metrics import DURATION_BUCKETS, counter, histogram
from jobtail.model.records import Job
from jobtail.model.states import signal_name, stage
from jobtail.model.times import MINUTE, iso
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.recent_ends import RecentEnds
from jobtail.tracking.jobs.stalls import StallChange
from jobtail.tracking.jobs.totals import UNKNOWN, home_partition
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

# A date line is written before its dump, so a change may be dated a little after its snapshot.
_FORECAST = MINUTE

TRANSITIONS = counter("job_transitions_total", "from to partition", "State changes; from is NONE at first.")
EXITS = counter("job_exits_total", "state exit_code partition", "Job ends by exit code.")
REQUEUES = counter("job_requeues_total", "partition", "Requeues.")
WAIT = histogram("job_wait_seconds", "partition", "Time from eligible to started.", DURATION_BUCKETS)
RUN = histogram("job_run_seconds", "state partition", "Run time of ended jobs.", DURATION_BUCKETS)
CPU_SECONDS = counter("job_cpu_seconds_total", "state partition", "Allocated CPU time by outcome.")
GPU_SECONDS = counter("job_gpu_seconds_total", "state partition", "Allocated GPU time by outcome.")


class JobEvents:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work, self._counters = cluster, work, work.counters
        self.recent_ends = RecentEnds(cluster, work)

    def _event(self, kind: str, job: Job, snapshot: Snapshot, time: int | None = None) -> JobEvent:
        array, observed = job.array, iso(snapshot.time)
        event = JobEvent(
            0,
            kind,
            snapshot.origin.name,
            self._cluster,
            array.count if array else 1,
            iso(time) if time and time <= snapshot.time + _FORECAST else observed,
            observed,
            job.job_id,
            job.name,
            job.user,
            job.account,
            job.partition,
            None,
            None,
            None,
            None,
            None,
            None,
            job.cpus,
            job.gpus,
            array.job_id if array else None,
            array.tasks if array else None,
            job.het_job_id,
            job.node_list,
        )
        self._work.emit(event)
        return event

    def state_change(
        self, previous: str | None, job: Job, snapshot: Snapshot, requeued: bool, via: str | None
    ) -> None:
        state, progress = job.state, stage(job.state)
        was_waiting = previous is None or requeued or stage(previous) == 0
        event = self._event(
            "job_state_changed", job, snapshot, _change_time(job, progress, previous, was_waiting, requeued)
        )
        event.previous, event.to, event.reason, event.via = previous, state, job.reason, via
        event.run_time_seconds = job.run_time_seconds
        count, partition = event.count, home_partition(job.partition)
        self._counters.add(TRANSITIONS, (self._cluster, previous or "NONE", state, partition), count)
        if progress and was_waiting and job.node_list and job.start_time:
            since = job.eligible_time or job.submit_time
            if since and since <= job.start_time:
                self._counters.observe(WAIT, (self._cluster, partition), job.start_time - since, count)
        if progress == 2:
            event.exit_code, event.signal = job.exit_code, signal_name(job.exit_code)
            event.cancelled_by = job.cancelled_by
            self._count_end(job, snapshot, count, partition)

    def _count_end(self, job: Job, snapshot: Snapshot, count: int, partition: str) -> None:
        cluster, exit_code = self._cluster, job.exit_code or UNKNOWN
        self._counters.add(EXITS, (cluster, job.state, exit_code, partition), count)
        if job.run_time_seconds is not None and (job.run_time_seconds or job.node_list):
            self._counters.observe(RUN, (cluster, job.state, partition), job.run_time_seconds, count)
            self._count_spent(job, job.state, job.run_time_seconds * count)
        self.recent_ends.record(job, count, job.end_time or snapshot.time)

    def _count_spent(self, job: Job, outcome: str, seconds: int) -> None:
        labels = (self._cluster, outcome, home_partition(job.partition))
        for family, amount in ((CPU_SECONDS, job.cpus), (GPU_SECONDS, job.gpus)):
            if amount:
                self._counters.add(family, labels, amount * seconds)

    def requeue(self, old: Job, job: Job, snapshot: Snapshot, rise: int, via: str | None) -> None:
        event = self._event("job_requeued", job, snapshot, job.submit_time)
        event.count *= rise
        event.restarts, event.state, event.reason, event.via = job.restarts, job.state, job.reason, via
        self._counters.add(REQUEUES, (self._cluster, home_partition(job.partition)), event.count)
        # Over several requeues, only the last one's time is known, and the job may have waited between.
        if stage(old.state) == 1 and rise == 1 and old.start_time and job.submit_time:
            self._count_spent(old, "REQUEUED", max(0, job.submit_time - old.start_time))

    def vanish(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        self._event("job_vanished", entry.job, snapshot).previous = entry.state

    def stall_changes(self, entry: TrackedJob, snapshot: Snapshot, changes: list[StallChange]) -> None:
        for stalled, timer in changes:
            event = self._event("job_stalled" if stalled else "job_recovered", entry.job, snapshot)
            event.reason, event.since, event.state = (
                timer.reason,
                iso(timer.since),
                entry.phase or entry.state,
            )


def _change_time(
    job: Job, progress: int, previous: str | None, was_waiting: bool, requeued: bool
) -> int | None:
    """The scheduler's own time for the change, where the record has one."""
    if progress == 2:
        return job.end_time
    if progress == 0:
        return job.submit_time if previous is None or requeued else None
    if job.state == "SUSPENDED" or (previous == "SUSPENDED" and not was_waiting):
        return job.suspend_time
    return job.start_time if was_waiting and job.state != "STOPPED" else None
