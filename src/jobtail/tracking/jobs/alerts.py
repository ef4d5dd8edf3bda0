"""The series that alerts fire on: recent unsuccessful ends, how widely jobs fail, and stalls.

A new series is a new alert. So a series stands for what a person would call one thing: a job, a heterogeneous
job, or those tasks of an array that ended or stalled in one way. When many jobs of one user end or stall in
one way, the first are named and the rest share a series whose job is OTHER.

An end has its series for an hour. Ends of long ago, as in an old capture, are left out. Each user's ends of
one kind may take only a share of the series that are still free. So however great a flood is, there is room
for another user's failure, and for another kind of failure of the same user.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from jobtail.model.hostlist import hosts
from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.metrics import OTHER, OVERFLOW, Samples, counter, gauge
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, REJECTED, UNSUCCESSFUL_ENDS
from jobtail.model.stored import Health, Suspect
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.index import UNKNOWN, home_partition, normalise_reason
from jobtail.tracking.samples import nodes_in
from jobtail.tracking.snapshot import source_of
from jobtail.tracking.unit_of_work import UnitOfWork

END_SHOWN_FOR = HOUR
OLD_NEWS = DAY
NAMED_JOBS = 20  # of one user's that end or stall alike

_BURST_GAP = 5 * MINUTE  # ends that are closer than this came "at once"
_NAMED_ROWS = SERIES_PER_METRIC // 2  # the rest is kept for each user's first end of a kind, and for OTHER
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
        self.spread = FailureSpread(cluster, work)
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
        if now - ended_at > OLD_NEWS or job.cause == REJECTED:  # its owner saw the refusal at once
            return
        self._work.counters.add(ENDS, (self._cluster, job.state), count)
        self.spread.record(job, count)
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
        """Add a job to an existing series. Its time and labels stay, or its alert would be sent again."""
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
        self.spread.expire()

    def fill(self, page: Samples) -> None:
        cluster = self._cluster
        for end in self._ends.live.values():
            series = (cluster, end.job_id, end.user, end.state, end.exit_code)
            page.set(END_RECORDED, series, max(end.recorded_at, page.values[END_RECORDED].get(series, 0)))
            place = (end.job_id, end.user, end.account, end.partition)
            page.set(ENDED_JOBS, (cluster, *place, end.state, end.exit_code, end.cause), end.count)


def known_as(job: Job) -> str:
    """The id that sbatch printed: an array's own, or that of a heterogeneous job's first component."""
    return job.array.job_id if job.array else job.het_job_id or job.job_id


def _says_more(end: RecordedEnd, known: RecordedEnd) -> bool:
    """Of a heterogeneous job's ends, a failure matters more than the cancellations that it causes."""
    is_another_run = end.recorded_at - known.recorded_at >= _BURST_GAP
    return is_another_run or (known.state == "CANCELLED" and end.state != "CANCELLED")


_WINDOW = 15 * MINUTE
_MOST_FAILURES_OF_A_USER = 10

USERS = gauge("recent_users", "", "Users with a job that completed or failed in the last 15 minutes.")
FAILING_USERS = gauge("recent_failing_users", "kind", "Those with more failures than completions.")
FAILURES = gauge(
    "recent_failures", "kind", f"Those users' failures, counting at most {_MOST_FAILURES_OF_A_USER} for each."
)

_OUTCOMES = {
    "COMPLETED": "completed",
    "FAILED": "job",
    "OUT_OF_MEMORY": "job",
    "NODE_FAIL": "node",
    "BOOT_FAIL": "node",
}


class _Ends(Struct, array_like=True):
    """One user's ends in one minute. Stored by position: add a field at the end."""

    user: str
    minute: int  # its start
    outcomes: dict[str, int]
    failed_on: dict[str, int] = {}  # the failures of kind `job` among them, by node list


class FailureSpread:
    """Are many users' jobs failing, or many jobs of one user?

    A share of all ends cannot say: one broken array outweighs everybody else, and one scancel hides an
    outage. So each user has one vote, and ends that say nothing of the cluster, like scancel's, have none.
    Nor have failures on a suspect node, which has an alert of its own.
    """

    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._table = work.table(f"spread/{cluster}", _Ends)

    def record(self, job: Job, count: int) -> None:
        if outcome := _OUTCOMES.get(job.state):
            user, minute = job.user or UNKNOWN, int(self._work.now) // MINUTE * MINUTE
            key = f"{minute} {user}"
            ends = self._table.live.get(key) or _Ends(user, minute, {})
            ends.outcomes[outcome] = ends.outcomes.get(outcome, 0) + count
            if outcome == "job" and job.node_list:
                ends.failed_on[job.node_list] = ends.failed_on.get(job.node_list, 0) + count
            self._table.put(key, ends)

    def expire(self) -> None:
        now = self._work.now
        for key in [key for key, ends in self._table.live.items() if abs(now - ends.minute) >= _WINDOW]:
            self._table.delete(key)

    def fill(self, page: Samples, suspects: Mapping[str, Suspect]) -> None:
        users: dict[str, dict[str, int]] = {}
        for ends in self._table.live.values():
            sums = users.get(ends.user) or users.setdefault(ends.user, dict.fromkeys(_OUTCOMES.values(), 0))
            for outcome, count in ends.outcomes.items():
                sums[outcome] += count
            for node_list, count in ends.failed_on.items() if suspects else ():
                named = (suspects[node] for node in nodes_in(node_list) if node in suspects)
                if any(ends.minute <= (suspect.cleared_at or ends.minute) for suspect in named):
                    sums["job"] -= count
        page.set(USERS, (self._cluster,), sum(any(sums.values()) for sums in users.values()))
        for kind in ("job", "node"):
            failures = [sums[kind] for sums in users.values() if sums[kind] > sums["completed"]]
            page.set(FAILING_USERS, (self._cluster, kind), len(failures))
            page.set(FAILURES, (self._cluster, kind), sum(min(n, _MOST_FAILURES_OF_A_USER) for n in failures))


JOB_STALLED = gauge("job_stalled_since_timestamp_seconds", "job_id user reason", "Start of a job's stall.")
STALLED_JOBS = gauge(
    "stalled_jobs",
    "job_id user account partition reason source",
    "How many jobs or tasks such a stall stands for, unless they wait on their own limit.",
)
ON_OWN_LIMIT = gauge(
    "job_waiting_on_own_limit",
    "job_id user limit",
    "1 for a stalled job that waits on a limit of its QOS or association, as the site meant it to.",
)
STUCK_ON_NODE = gauge("node_stuck_jobs", "node", "Jobs that a node has failed to start, stop or clean up.")

_NODES_FAULT = frozenset({"stuck_completing", "stuck_configuring", "stuck_in_prolog", "over_time_limit"})
# A limit of the job's QOS or association. While a job waits on one, Slurm is working as it was set to.
_OWN_LIMIT = re.compile(
    r"(?:QOS|Assoc|Association)(?:Grp|Max|Job|Resource|Time)|Max|QOSMin|QOSUsageThreshold"
)


class _StallKind(NamedTuple):
    user: str
    reason: str
    is_own_limit: bool


class _Stall(Struct):
    since: int
    count: int
    entry: TrackedJob  # it gives the labels


def add_stalls(
    page: Samples,
    cluster: str,
    entries: Iterable[TrackedJob],
    silent_nodes: Set[str],
    sources: Mapping[str, Health],
) -> None:
    kinds: dict[_StallKind, dict[str, _Stall]] = {}
    stuck: Counter[str] = Counter()
    for entry in entries:
        for timer in entry.timers:
            if not timer.announced:
                continue
            job = entry.job
            is_limited = timer.reason == "pending_too_long" and bool(_OWN_LIMIT.match(job.reason or ""))
            stalls = kinds.setdefault(_StallKind(job.user or UNKNOWN, timer.reason, is_limited), {})
            stall = stalls.setdefault(known_as(job), _Stall(timer.since, 0, entry))
            stall.since = min(stall.since, timer.since)
            stall.count = 1 if job.het_job_id else stall.count + entry.count
            if entry.key < stall.entry.key:
                stall.entry = entry
            if timer.reason in _NODES_FAULT and job.node_list:
                stuck[_blamed_node(job.node_list, silent_nodes)] += entry.count
    named = min(NAMED_JOBS, max(0, SERIES_PER_METRIC // (len(kinds) or 1) - 1))
    for kind, stalls in kinds.items():
        oldest_first = sorted(stalls.items(), key=lambda item: (item[1].since, len(item[0]), item[0]))
        shown, rest = oldest_first[:named], [stall for _, stall in oldest_first[named:]]
        if rest:
            shown.append((OTHER, _Stall(rest[0].since, sum(stall.count for stall in rest), rest[0].entry)))
            page.leave_out(cluster, JOB_STALLED, len(rest))
        for job_id, stall in shown:
            _add_stall(page, cluster, job_id, kind, stall, sources)
    for node, count in stuck.items():
        page.set(STUCK_ON_NODE, (cluster, node), count)


def _add_stall(
    page: Samples, cluster: str, job_id: str, kind: _StallKind, stall: _Stall, sources: Mapping[str, Health]
) -> None:
    job, whose = stall.entry.job, (cluster, job_id, kind.user)
    series = (*whose, kind.reason)
    page.set(JOB_STALLED, series, min(stall.since, page.values[JOB_STALLED].get(series, stall.since)))
    if kind.is_own_limit:
        page.set(ON_OWN_LIMIT, (*whose, OTHER if job_id == OTHER else normalise_reason(job.reason)), 1)
        return
    # The labels of the folded series must not change as its jobs come and go, or its alert is sent again.
    place = (OTHER, OTHER) if job_id == OTHER else (job.account or UNKNOWN, home_partition(job.partition))
    page.set(STALLED_JOBS, (*whose, *place, kind.reason, _witness(stall.entry, sources)), stall.count)


def _witness(entry: TrackedJob, sources: Mapping[str, Health]) -> str:
    """The name of a source that lists the job. One that is up is preferred."""
    names = sorted(map(source_of, entry.listers))
    return min(names, key=lambda name: name not in sources or sources[name].announced_down)


def _blamed_node(node_list: str, silent_nodes: Set[str]) -> str:
    """The job's node that does not respond, or else all of its nodes, as Slurm lists them."""
    silent = (node for node in hosts(node_list) if node in silent_nodes) if silent_nodes else iter(())
    return next(silent, node_list)
