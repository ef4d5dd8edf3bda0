"""The controller's health, from one report of sdiag after another.

Slurm sets its counts back to 0: those of jobs and cycles at midnight UTC, and all of them when it
restarts. The counters here add up the growth between reports instead, so they only rise. What happened
between the last report and a reset is never seen, and so is not counted.
"""

from heapq import nlargest

from msgspec import Struct, field

from jobtail.model.limits import LARGEST_NUMBER
from jobtail.model.metrics import Family, Samples, counter, gauge
from jobtail.model.records import CallLoad, SchedulerStats
from jobtail.model.stored import Health
from jobtail.model.times import HOUR
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

SHOWN_CALLERS = 20  # types of call, and users
_KEPT_CALLERS = 400  # twice the longest table of sdiag's
_HALF_LIFE = HOUR  # of the load by which they are ranked
_MICROSECONDS = 1e6
_SCHEDULERS = ("main", "backfill")

CYCLE = gauge(
    "scheduler_cycle_seconds", "scheduler statistic", "The last, mean and max cycle since midnight UTC."
)
DEPTH = gauge("scheduler_cycle_depth", "scheduler statistic", "Jobs that a cycle considered.")
QUEUE_LENGTH = gauge("scheduler_queue_length", "scheduler", "Jobs that were waiting for the last cycle.")
CYCLES = counter("scheduler_cycles_total", "scheduler", "Scheduling cycles.")
JOBS = counter("scheduler_jobs_total", "action", "Jobs submitted, started, completed and canceled.")
BACKFILLED = counter("scheduler_backfilled_jobs_total", "", "Jobs that backfill started.")
BUSY = counter("scheduler_busy_seconds_total", "", "Time that the controller spent on all calls.")
OWN_LOAD = gauge("scheduler_own_load_ratio", "", "The share of recent call time due to jobtail's user.")
REPORTED = gauge("scheduler_report_timestamp_seconds", "", "When sdiag made the last report.")
_BY_CALL = (
    counter("scheduler_calls_total", "call", "Calls of the types that load the controller most."),
    counter("scheduler_call_seconds_total", "call", "The controller's time on those types of call."),
)
_BY_USER = (
    counter("scheduler_user_calls_total", "user", "Calls by the users who load the controller most."),
    counter("scheduler_user_call_seconds_total", "user", "The controller's time on those users' calls."),
)
# Each of sdiag's figures, with its family and the labels after `cluster`.
_GAUGES: dict[str, tuple[Family, *tuple[str, ...]]] = {
    "threads": (gauge("scheduler_threads", "", "The controller's threads that are serving calls."),),
    "agents": (gauge("scheduler_agents", "", "Agents that are sending messages to nodes."),),
    "agent_threads": (gauge("scheduler_agent_threads", "", "The threads of those agents."),),
    "agent_queue_size": (gauge("scheduler_agent_queue_size", "", "Messages that wait to be sent to nodes."),),
    "accounting_queue_size": (
        gauge("scheduler_accounting_queue_size", "", "Messages that wait to be stored by slurmdbd."),
    ),
    "backfill_last_cycle_seconds": (
        gauge("scheduler_last_backfill_timestamp_seconds", "", "When backfill last ran."),
    ),
    "backfill_last_depth": (DEPTH, "backfill", "last"),
    **{f"{name}_mean_depth": (DEPTH, name, "mean") for name in _SCHEDULERS},
    **{f"{name}_queue_length": (QUEUE_LENGTH, name) for name in _SCHEDULERS},
    **{
        f"{name}_{statistic}_cycle_microseconds": (CYCLE, name, statistic)
        for name in _SCHEDULERS
        for statistic in ("last", "mean", "max")
    },
}
_COUNTERS: dict[str, tuple[Family, *tuple[str, ...]]] = {
    "backfilled_jobs": (BACKFILLED,),
    **{f"{name}_cycles": (CYCLES, name) for name in _SCHEDULERS},
    **{f"jobs_{action}": (JOBS, action) for action in ("submitted", "started", "completed", "canceled")},
}


class Caller(Struct, array_like=True, gc=False):
    """A type of call, or a user."""

    id: int
    count: int = 0
    microseconds: int = 0
    recent_microseconds: float = 0.0


class SchedulerHistory(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    last: SchedulerStats
    source: str
    time: int
    totals: dict[str, int] = field(default_factory=dict)
    calls: dict[str, Caller] = field(default_factory=dict)
    users: dict[str, Caller] = field(default_factory=dict)
    own_uid: int | None = None


class SchedulerTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster = cluster
        self._table = work.table("scheduler", SchedulerHistory)

    def observe(self, stats: SchedulerStats, snapshot: Snapshot, own_uid: int | None = None) -> None:
        source, time = snapshot.origin.name, stats.captured_at or snapshot.time
        history = self._table.get(self._cluster)
        if history is None:
            history = SchedulerHistory(SchedulerStats(None, None, {}), source, time)
        elif not _is_news(history, snapshot, time):
            return
        last, decay = history.last, 0.5 ** (max(0, time - history.time) / _HALF_LIFE)
        has_restarted = _has_shrunk(stats.calls, last.calls)
        # A controller that has just started prints no time of reset, and later gains one without a reset.
        is_new_day = last.reset_at not in (None, stats.reset_at)
        for name in _COUNTERS.keys() & stats.figures.keys():
            now, before = stats.figures[name], last.figures.get(name, 0)
            is_reset = has_restarted or (is_new_day and name != "backfilled_jobs")
            growth = now if is_reset or now < before else now - before
            history.totals[name] = min(history.totals.get(name, 0) + growth, LARGEST_NUMBER)
        history.calls = _grown(history.calls, stats.calls, () if has_restarted else last.calls, decay)
        history.users = _grown(history.users, stats.users, () if has_restarted else last.users, decay)
        # A capture may hold only the start of a report. The counts that it lacks stay as the baseline.
        counts = {name: last.figures[name] for name in _COUNTERS.keys() & last.figures.keys()}
        if is_new_day:
            counts = {name: count for name, count in counts.items() if name == "backfilled_jobs"}
        calls, users = stats.calls or last.calls, stats.users or (() if has_restarted else last.users)
        history.last = SchedulerStats(time, stats.reset_at, counts | stats.figures, calls, users)
        history.source, history.time, history.own_uid = source, time, own_uid
        self._table.put(self._cluster, history)

    def forget(self, source: str) -> None:
        """Stop showing this source's metrics. The totals are kept, in case its reports come back."""
        history = self._table.live.get(self._cluster)
        if history and history.source == source:
            self._table.retire(self._cluster, history, history.time)

    def fill(self, page: Samples, by_user: bool, sources: dict[str, Health]) -> None:
        history, cluster = self._table.live.get(self._cluster), self._cluster
        if history is None:
            return
        page.set(REPORTED, (cluster,), history.time)
        # While sdiag fails, the last report's gauges would pass for the present. Counters stay true.
        is_current = history.source not in sources or sources[history.source].queries.get("scheduler", True)
        for figures, series in (
            (history.last.figures if is_current else {}, _GAUGES),
            (history.totals, _COUNTERS),
        ):
            for name, (family, *labels) in series.items():
                if (value := figures.get(name)) is not None:
                    page.set(family, (cluster, *labels), value / _MICROSECONDS if family is CYCLE else value)
        if history.calls:
            page.set(
                BUSY, (cluster,), sum(call.microseconds for call in history.calls.values()) / _MICROSECONDS
            )
        own = {name: user for name, user in history.users.items() if user.id == history.own_uid}
        if own and (load := sum(call.recent_microseconds for call in history.calls.values())):
            share = sum(user.recent_microseconds for user in own.values()) / load
            page.set(OWN_LOAD, (cluster,), round(min(share, 1), 4))
        users = _heaviest(history.users, SHOWN_CALLERS) | own if by_user else {}
        for (calls, seconds), callers in (
            (_BY_CALL, _heaviest(history.calls, SHOWN_CALLERS)),
            (_BY_USER, users),
        ):
            for name, caller in callers.items():
                page.set(calls, (cluster, name), caller.count)
                page.set(seconds, (cluster, name), caller.microseconds / _MICROSECONDS)


def _is_news(history: SchedulerHistory, snapshot: Snapshot, time: int) -> bool:
    """A live source's reports come in order, even when the controller's clock steps back."""
    if snapshot.origin.name != history.source:
        return time > history.time
    return snapshot.origin.live or time >= history.time


def _has_shrunk(table: tuple[CallLoad, ...], earlier: tuple[CallLoad, ...]) -> bool:
    counts = {load.id: load.count for load in table}
    return bool(table) and any(counts.get(load.id, 0) < load.count for load in earlier)


def _grown(
    callers: dict[str, Caller], table: tuple[CallLoad, ...], earlier: tuple[CallLoad, ...], decay: float
) -> dict[str, Caller]:
    for caller in callers.values():
        caller.recent_microseconds *= decay
    baseline = {load.id: load for load in earlier}
    for load in table:
        before = baseline.get(load.id)
        count, microseconds = load.count, load.microseconds
        if before and before.count <= count:
            count, microseconds = count - before.count, max(0, microseconds - before.microseconds)
        caller = callers.setdefault(load.name, Caller(load.id))
        caller.count = min(caller.count + count, LARGEST_NUMBER)
        caller.microseconds = min(caller.microseconds + microseconds, LARGEST_NUMBER)
        caller.recent_microseconds += microseconds
    return callers if len(callers) <= _KEPT_CALLERS else _heaviest(callers, _KEPT_CALLERS)


def _heaviest(callers: dict[str, Caller], count: int) -> dict[str, Caller]:
    return dict(nlargest(count, callers.items(), key=lambda item: item[1].recent_microseconds))
