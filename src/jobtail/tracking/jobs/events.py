"""Writes job events, and moves the counters that go with them."""

from jobtail.model.events import JobEvent
from jobtail.model.job_use import idle_evidence
from jobtail.model.records import Job
from jobtail.model.states import REJECTED, signal_name, stage
from jobtail.model.times import HOUR, MINUTE, iso
from jobtail.model.tracked import IDLE_STALLS, StallTimer, TrackedJob
from jobtail.model.workflows import step_of
from jobtail.tracking.jobs.alerts import RecentEnds
from jobtail.tracking.jobs.metrics import JobCounters
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

# A date line is written before its dump, so a change may be dated a little after its snapshot.
_FORECAST = MINUTE

# A stall that began (True) or that the job has recovered from (False).
StallChange = tuple[bool, StallTimer]


class JobEvents:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.counters = JobCounters(cluster, work)
        self.recent_ends = RecentEnds(cluster, work)

    def _emit(self, kind: str, job: Job, snapshot: Snapshot, time: int | None = None) -> JobEvent:
        """The caller fills in the fields that are particular to the kind."""
        array, observed = job.array, iso(snapshot.time)
        happened = iso(time) if time and time <= snapshot.time + _FORECAST else observed
        # By position, as so many keywords would take four times as long.
        event = JobEvent(
            0, kind, snapshot.origin.name, self._cluster, array.count if array else 1, happened, observed,
            job.job_id, job.name, job.user, job.account, job.partition, None, None, None, None, None, None,
            job.cpus, job.gpus, het_job_id=job.het_job_id, node_list=job.node_list,
        )  # fmt: skip
        if array:
            event.array_job_id, event.array_tasks = array.job_id, array.tasks
        if step := step_of(job):
            event.workflow, event.workflow_step = step.run, step.name
        self._work.emit(event)
        return event

    def state_change(self, previous: str | None, job: Job, snapshot: Snapshot, requeued: bool) -> None:
        progress = stage(job.state)
        was_waiting = previous is None or requeued or stage(previous) == 0
        time = _change_time(job, progress, previous, was_waiting, requeued)
        event = self._emit("job_state_changed", job, snapshot, time)
        event.previous, event.to, event.reason, event.via = previous, job.state, job.reason, snapshot.via
        event.run_time_seconds = job.run_time_seconds
        if job.cause == REJECTED:  # its exit code is a stand-in, and no counter or alert may call it FAILED
            event.cause = job.cause
            return
        self.counters.transition(previous, job, event.count)
        if progress and was_waiting:
            self.counters.start(job, event.count)
        if progress == 2:
            event.exit_code, event.signal = job.exit_code, signal_name(job.exit_code)
            event.cancelled_by, event.cause = job.cancelled_by, job.cause
            event.interactive = job.is_interactive
            self.counters.end(job, event.count)
            self.recent_ends.record(job, event.count, job.end_time or snapshot.time)

    def requeue(self, ended: Job, now: Job, snapshot: Snapshot, *, is_known: bool, times: int = 1) -> None:
        """`ended` is the attempt that is over, and `now` is the job's latest record.

        Requeues of which nothing is known share one event, with `times` as its count.
        """
        restarts = ended.attempt_number
        time = (now.submit_time if restarts == now.restarts else None) or ended.end_time
        if time and time < (ended.start_time or 0):  # Slurm has kept the old submit time
            time = ended.end_time
        event = self._emit("job_requeued", ended, snapshot, time)
        event.count *= times
        event.restarts, event.state, event.reason, event.via = restarts, now.state, now.reason, snapshot.via
        event.cause, event.attempt_state = ended.cause, ended.state if is_known else None
        event.run_time_seconds = ended.run_time_seconds
        event.exit_code, event.signal = ended.exit_code, signal_name(ended.exit_code)
        self.counters.requeue(ended, event.count)

    def vanish(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        self._emit("job_vanished", entry.job, snapshot).previous = entry.state

    def near_limit(self, job: Job, snapshot: Snapshot, reason: str, limit: int, used: int) -> None:
        event = self._emit("job_near_limit", job, snapshot)
        event.reason, event.state = reason, job.state
        if reason == "time":
            event.time_limit_seconds, event.run_time_seconds = limit, used
        else:
            event.memory_bytes, event.max_rss_bytes = limit, used

    def stall_changes(
        self, entry: TrackedJob, snapshot: Snapshot, changes: list[StallChange], waiting_jobs: int = 0
    ) -> None:
        job = entry.job
        for stalled, timer in changes:
            event = self._emit("job_stalled" if stalled else "job_recovered", job, snapshot)
            event.reason, event.since = timer.reason, iso(timer.since)
            event.state = entry.phase or entry.state
            if stalled and timer.reason in IDLE_STALLS:
                event.evidence = idle_evidence(job, timer, snapshot.time)
                event.gpu_hours = round((job.gpus or 0) * (snapshot.time - timer.since) / HOUR, 4)
                event.interactive, event.waiting_jobs = job.is_interactive, waiting_jobs or None
                event.after = next((other.reason for other in entry.idle_stalls if other is not timer), None)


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
