"""The unsuccessful ends that alerts fire on. Those of long ago, as in an old capture, are left out.

An end has a row for an hour, and a new row is a new alert. So a row stands for what a person would call one
thing: a job, a heterogeneous job, or those tasks of an array that ended in one way. When many jobs of one
user end in one way, the first are named and the rest share a row whose job is OTHER.

Each user's ends of one kind may take only a share of the rows that are still free. So however great a flood
is, there is room for another user's failure, and for another kind of failure of the same user.
"""

from typing import TypeAlias

from msgspec import Struct

from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import OTHER, OVERFLOW, Samples, counter, gauge
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.tracking.jobs.failure_spread import FailureSpread
from jobtail.tracking.jobs.totals import UNKNOWN, home_partition
from jobtail.tracking.unit_of_work import UnitOfWork

END_SHOWN_FOR = HOUR
OLD_NEWS = DAY
NAMED_JOBS = 20  # of one user's that end or stall alike

_BURST_GAP = 5 * MINUTE  # ends that are closer than this came "at once"
_NAMED_ROWS = SERIES_PER_METRIC // 2  # the rest is kept for a user's first of a kind, and for folds
_ROWS = SERIES_PER_METRIC - 100  # the rest is kept for a row of all users for each kind of end
_SHARE_OF_FREE_ROWS = 0.1

ENDS = counter("job_ends_total", "state", "Job ends of the last day as recorded; starts at 0, for rates.")
END_RECORDED = gauge(
    "job_end_recorded_timestamp_seconds",
    "job_id user state exit_code",
    "When jobtail recorded an unsuccessful end; kept for an hour.",
)
ENDED_JOBS = gauge(
    "recently_ended_jobs",
    "job_id user account partition state exit_code cause",
    "How many jobs or tasks such an end stands for, and its cause.",
)

_Kind: TypeAlias = tuple[str, str, str]  # user, state, cause


class RecordedEnd(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    job_id: str
    user: str
    state: str
    exit_code: str  # of the first that it stands for, as are the cause, account and partition
    recorded_at: int
    cause: str = UNKNOWN
    account: str = UNKNOWN
    partition: str = UNKNOWN
    count: int = 1
    added_at: int = 0  # when it last took another job or task

    @property
    def last_at(self) -> int:
        return max(self.recorded_at, self.added_at)

    @property
    def kind(self) -> _Kind:
        # Accounting may name who cancelled only some of the jobs that one scancel ended.
        is_telling = self.state == "FAILED" or self.cause == "cancelled_by_other"
        return (self.user, self.state, self.cause if is_telling else "")

    @property
    def key(self) -> str:
        return " ".join((self.job_id, *self.kind))


class _Burst(Struct):
    named: int = 0
    last_at: int = 0


class RecentEnds:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._ends = work.table(f"end/{cluster}", RecordedEnd)
        self._spread = FailureSpread(cluster, work)
        self._find_bursts()
        for state in sorted(END_STATES):
            work.counters.add(ENDS, (cluster, state), 0)

    def _find_bursts(self) -> None:
        self._bursts: dict[_Kind, _Burst] = {}
        for end in self._ends.live.values():
            burst = self._bursts.setdefault(end.kind, _Burst())
            burst.named += end.job_id != OTHER
            burst.last_at = max(burst.last_at, end.last_at)
        self._named = sum(burst.named for burst in self._bursts.values())

    def record(self, job: Job, count: int, ended_at: int) -> None:
        """Take the end of a job, or of `count` tasks of an array."""
        now = int(self._work.now)
        if now - ended_at > OLD_NEWS:
            return
        self._work.counters.add(ENDS, (self._cluster, job.state), count)
        self._spread.record(job, count)
        if job.state not in UNSUCCESSFUL_ENDS:
            return
        end = RecordedEnd(
            known_as(job),
            job.user or UNKNOWN,
            job.state,
            job.exit_code or UNKNOWN,
            now,
            job.cause or UNKNOWN,
            job.account or UNKNOWN,
            home_partition(job.partition),
            count,
        )
        key = f"{end.job_id} components" if job.het_job_id else end.key
        known = self._ends.live.get(key)
        if known is None or now - known.last_at >= END_SHOWN_FOR:
            self._add(key, end)
        elif job.array:
            self._extend(key, known, end)
        elif not job.het_job_id or _says_more(end, known):
            self._ends.put(key, end)

    def _add(self, key: str, end: RecordedEnd) -> None:
        burst = self._bursts.setdefault(end.kind, _Burst())
        goes_on = end.recorded_at - burst.last_at < _BURST_GAP
        burst.last_at = end.recorded_at
        is_folding = goes_on and (burst.named >= NAMED_JOBS or self._open_fold(end.kind) is not None)
        share = max(1, (_NAMED_ROWS - self._named) * _SHARE_OF_FREE_ROWS)
        is_full = len(self._ends.live) >= _ROWS
        if not is_folding and not is_full and burst.named < share:
            burst.named += 1
            self._named += 1
            self._ends.put(key, end)
            return
        self._work.counters.add(OVERFLOW, (self._cluster, END_RECORDED.name))
        end.job_id = OTHER
        if is_full and end.key not in self._ends.live:
            end.user = OTHER
        if fold := self._open_fold(end.kind):
            self._extend(end.key, fold, end)
        else:
            self._ends.put(end.key, end)

    def _open_fold(self, kind: _Kind) -> RecordedEnd | None:
        fold = self._ends.live.get(" ".join((OTHER, *kind)))
        return fold if fold and self._work.now - fold.last_at < _BURST_GAP else None

    def _extend(self, key: str, known: RecordedEnd, end: RecordedEnd) -> None:
        """Its time and labels stay, or its alert would be sent again."""
        known.count += end.count
        known.added_at = end.recorded_at
        self._ends.put(key, known)

    def expire(self) -> None:
        ends, now = self._ends, self._work.now
        expired = [key for key, end in ends.live.items() if abs(now - end.last_at) >= END_SHOWN_FOR]
        for key in expired:
            ends.delete(key)
        if expired:
            self._find_bursts()
        self._spread.expire()

    def fill(self, page: Samples) -> None:
        cluster = self._cluster
        for end in self._ends.live.values():
            series = (cluster, end.job_id, end.user, end.state, end.exit_code)
            page.set(END_RECORDED, series, max(end.recorded_at, page.values[END_RECORDED].get(series, 0)))
            place = (end.job_id, end.user, end.account, end.partition)
            page.set(ENDED_JOBS, (cluster, *place, end.state, end.exit_code, end.cause), end.count)
        self._spread.fill(page)


def known_as(job: Job) -> str:
    """The id that sbatch printed: an array's own, or that of a heterogeneous job's first component."""
    return job.array.job_id if job.array else job.het_job_id or job.job_id


def _says_more(end: RecordedEnd, known: RecordedEnd) -> bool:
    """Of a heterogeneous job's ends, a failure matters more than the cancellations that it causes."""
    is_another_run = end.recorded_at - known.recorded_at >= _BURST_GAP
    return is_another_run or (known.state == "CANCELLED" and end.state != "CANCELLED")
