"""The ends that alerts fire on. Those of long ago, as in an old capture, are left out."""

from msgspec import Struct

from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import (
    OVERFLOW,
    Samples,
    counter,
    gauge,
)
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.times import DAY, HOUR
from jobtail.tracking.jobs.totals import UNKNOWN
from jobtail.tracking.unit_of_work import UnitOfWork

END_SHOWN_FOR = HOUR
OLD_NEWS = DAY

ENDS = counter("job_ends_total", "state", "Job ends of the last day as recorded; starts at 0, for rates.")
END_RECORDED = gauge(
    "job_end_recorded_timestamp_seconds",
    "job_id user state exit_code",
    "When jobtail recorded an unsuccessful end; kept for an hour.",
)


class RecordedEnd(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    job_id: str
    user: str
    state: str
    exit_code: str
    recorded_at: int


class RecentEnds:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._ends = work.table(f"end/{cluster}", RecordedEnd)
        for state in sorted(END_STATES):
            work.counters.add(ENDS, (cluster, state), 0)

    def record(self, job: Job, count: int, ended_at: int) -> None:
        """Take the end of a job, or of `count` tasks of an array."""
        now, ends = int(self._work.now), self._ends
        if now - ended_at > OLD_NEWS:
            return
        self._work.counters.add(ENDS, (self._cluster, job.state), count)
        if job.state in UNSUCCESSFUL_ENDS:
            job_id = job.array.job_id if job.array else job.job_id
            key = f"{job_id} {job.state}"
            if key not in ends.live and len(ends.live) >= SERIES_PER_METRIC:
                self._work.counters.add(OVERFLOW, (self._cluster, END_RECORDED.name))
            elif not job.array or key not in ends.live or now - ends.live[key].recorded_at >= END_SHOWN_FOR:
                exit_code = job.exit_code or UNKNOWN
                ends.put(key, RecordedEnd(job_id, job.user or UNKNOWN, job.state, exit_code, now))

    def expire(self) -> None:
        ends, now = self._ends, self._work.now
        for key in [key for key, end in ends.live.items() if abs(now - end.recorded_at) >= END_SHOWN_FOR]:
            ends.delete(key)

    def fill(self, page: Samples) -> None:
        for end in self._ends.live.values():
            labels = (self._cluster, end.job_id, end.user, end.state, end.exit_code)
            page.set(END_RECORDED, labels, end.recorded_at)
