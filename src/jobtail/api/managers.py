"""`managers`: the runs of Work Queue and TaskVine managers. Other questions find runs here too."""

from typing import NamedTuple

from msgspec import Struct

from jobtail.api.notices import Reach, Topic
from jobtail.api.question import Answer, Request
from jobtail.api.view import View
from jobtail.model.filter import Filter
from jobtail.model.managers import (
    FACTORY_SILENT_AFTER,
    FACTORY_SPACE,
    HISTORY_SPACE,
    RUN_SPACE,
    Counts,
    FailureGroup,
    Run,
    TrackedFactory,
)
from jobtail.model.records import Factory
from jobtail.model.times import HOUR, LATEST, MINUTE, iso
from jobtail.store.job_rows import StoredJob

MANAGER_FILTERS = ("cluster", "user", "name", "failed", "stalled", "since", "until")
MOST_WORKER_JOBS = 5000
_RATE_WINDOW = 15 * MINUTE
_RATE_TASKS = 10


class StoredRun(NamedTuple):
    cluster: str
    run: Run
    is_followed: bool  # False once its source has had no news of it for a day, or has been removed

    @property
    def state(self) -> str:
        """One of active, silent, exited, gone, replaced (by a restart) and unknown (no longer followed)."""
        if self.run.has_exited or self.run.status in ("exited", "gone"):
            return "exited" if self.run.has_exited else self.run.status
        if self.run.replaced:
            return "replaced"
        return self.run.status if self.is_followed else "unknown"

    @property
    def stalls(self) -> dict[str, int]:
        """When each of the run's stalls began, by its reason."""
        timers = self.run.timers if self.state == "active" else {}
        return {reason: timer.since for reason, timer in timers.items() if timer.announced}


class ManagerRow(Struct):
    """One run of a manager. Unknown is None."""

    cluster: str
    manager_run: str
    name: str
    project: str | None
    owner: str | None
    host: str | None
    port: int | None
    manager_pid: int | None
    system: str
    source: str
    state: str
    stall: str | None
    start_time: str | None
    last_news_time: str
    tasks_waiting: int | None
    tasks_running: int | None
    tasks_done: int | None
    tasks_failed: int | None
    workers: int | None
    tasks_per_hour: float | None = None
    expected_end_time: str | None = None


class Pace(NamedTuple):
    tasks: int
    seconds: int
    expected_end: int | None  # of the tasks submitted so far

    @property
    def per_hour(self) -> float:
        return self.tasks / self.seconds * HOUR


class ManagerList(Answer):
    rows: list[ManagerRow]


class ManagersRequest(Request[ManagerList], frozen=True, kw_only=True):
    name: str | None = None  # as for `find_runs`
    with_pace: bool = False  # it takes a read of each run's history

    def topics(self) -> tuple[Topic, ...]:
        return ("managers",)

    def reach(self, view: View, found: ManagerList) -> Reach:
        return {"managers": self.wanted.since or 0}


def answer(view: View, request: ManagersRequest) -> ManagerList:
    wanted = request.wanted
    runs = find_runs(view, request.name, wanted.cluster) if request.name else all_runs(view, wanted.cluster)
    chosen = [stored for stored in runs if matches(stored, wanted)]
    return ManagerList(
        [manager_row(stored, pace(view, stored) if request.with_pace else None) for stored in chosen]
    )


def matches(stored: StoredRun, wanted: Filter) -> bool:
    """A user is an owner, and a name a project. No run passes a filter that only a job could pass."""
    run = stored.run
    if any((wanted.jobs, wanted.accounts, wanted.partitions, wanted.nodes, wanted.states, wanted.causes)):
        return False
    if (wanted.users and run.manager.owner not in wanted.users) or not wanted.matches_name(run.name):
        return False
    if (wanted.failed and not run.counts.failed) or (wanted.stalled and not stored.stalls):
        return False
    if wanted.since is not None and max(run.counts.time, run.record_time) < wanted.since:
        return False
    return wanted.until is None or _start(run) <= wanted.until


def all_runs(view: View, cluster: str | None = None) -> list[StoredRun]:
    """Every run that the store has: the active ones first, and then the last to start first."""
    found = [
        StoredRun(name, run, not retired)
        for space in view.spaces(RUN_SPACE)
        if cluster in (None, name := space.removeprefix(RUN_SPACE))
        for retired in (False, True)
        for run in view.space(space, Run, retired).values()
    ]
    return sorted(found, key=lambda each: (each.state != "active", -_start(each.run), each.run.id))


def _start(run: Run) -> int:
    return run.manager.start_time or run.first_seen


def find_runs(view: View, name: str, cluster: str | None = None) -> list[StoredRun]:
    """The runs with this id, project or name, or else with this source. The last to start comes first."""
    runs = all_runs(view, cluster)
    found = [each for each in runs if name in (each.run.id, each.run.manager.project, each.run.name)]
    found = found or [each for each in runs if each.run.source == name]
    return sorted(found, key=lambda each: (-_start(each.run), -(each.run.manager.start_microseconds or 0)))


def current(runs: list[StoredRun], asker: str | None) -> list[StoredRun]:
    """Which runs of one name to show: the newest, and others still active. The asker's own are preferred."""
    runs = [each for each in runs if asker and each.run.manager.owner == asker] or runs
    # Logs do not show that a manager was killed, so an older one known only from them may well be dead.
    others = [
        each
        for each in runs[1:]
        if each.state == "active"
        and not (each.run.manager.is_anonymous and each.run.news_time < _start(runs[0].run))
    ]
    return runs[:1] + others


def counts_over_time(view: View, stored: StoredRun) -> list[Counts]:
    """The run's counts, from the oldest to the latest. A long run is thinned to about HISTORY_POINTS."""
    points = view.recall(HISTORY_SPACE + stored.cluster, stored.run.id, list[Counts]) or []
    last = stored.run.counts
    return [point for point in points if point.time < last.time] + [last]


def pace(view: View, stored: StoredRun) -> Pace | None:
    *points, last = counts_over_time(view, stored)
    start = stored.run.manager.start_time
    if start and (not points or points[0].time > start):  # it was first seen in mid-run
        points.insert(0, Counts(start, None, None, 0, None, None))
    if (span := _recent_span(points, last)) is None:
        return None
    tasks, seconds = span
    is_moving = tasks and last.workers != 0 and stored.state == "active" and not stored.stalls
    end = last.time + round(last.unfinished * seconds / tasks) if is_moving and last.unfinished else None
    return Pace(tasks, seconds, end if end and end <= LATEST else None)


def _recent_span(points: list[Counts], last: Counts) -> tuple[int, int] | None:
    """The tasks done lately and the seconds that they took, or None if no rate is known.

    It goes back a quarter of an hour, and further where tasks are long, until it holds ten of them.
    """
    span = None
    for point in reversed(points):
        if point.done is None or last.done is None or point.time >= last.time:
            continue
        span = max(0, last.done - point.done), last.time - point.time
        if span[0] >= _RATE_TASKS and span[1] >= _RATE_WINDOW:
            break
        if span[0] and not point.running and point.done == 0:
            break  # before this, it had not begun to work
    return span


def manager_row(stored: StoredRun, pace: Pace | None = None) -> ManagerRow:
    run, manager, counts = stored.run, stored.run.manager, stored.run.counts
    return ManagerRow(
        cluster=stored.cluster,
        manager_run=run.id,
        name=run.name,
        project=manager.project,
        owner=manager.owner,
        host=manager.host,
        port=manager.port or None,
        manager_pid=run.log.pid if run.log else None,
        system=manager.system,
        source=run.source,
        state=stored.state,
        stall=next(iter(stored.stalls), None),
        start_time=iso(manager.start_time) if manager.start_time else None,
        last_news_time=iso(run.news_time),
        tasks_waiting=counts.waiting,
        tasks_running=counts.running,
        tasks_done=counts.done,
        tasks_failed=counts.failed,
        workers=counts.workers,
        tasks_per_hour=round(pace.per_hour, 2) if pace else None,
        expected_end_time=iso(pace.expected_end) if pace and pace.expected_end else None,
    )


def failure_groups(run: Run) -> list[FailureGroup]:
    """The run's failures by category and cause, the largest group first. Only a transaction log has them."""
    groups = run.log.failures.values() if run.log else ()
    return sorted(groups, key=lambda group: (-group.tasks, -group.retried, group.category))


def factories_of(view: View, stored: StoredRun) -> list[Factory]:
    """The owner's factories that were heard from lately and name this project."""
    manager = stored.run.manager
    entries = view.space(FACTORY_SPACE + stored.cluster, TrackedFactory).values()
    return [
        entry.factory
        for entry in entries
        # A factory's pattern is untrusted, so it is compared as text and never run.
        if manager.project
        and (entry.factory.owner, (entry.factory.project or "").strip("^$"))
        == (manager.owner, manager.project)
        and stored.run.heard_at - entry.heard_at < FACTORY_SILENT_AFTER
    ]


def worker_jobs(view: View, stored: StoredRun) -> list[StoredJob]:
    """The owner's Slurm jobs, on any cluster and during the run, that are named like workers."""
    manager = stored.run.manager
    if manager.owner is None:
        return []
    # A factory names its jobs makeflow0, makeflow1 and so on; the submit scripts, wqWorker and vineWorker.
    where = (
        "user = ? AND present_until >= ? AND (name GLOB 'makeflow[0-9]*' OR name LIKE '%worker%' "
        f"OR name = ?) ORDER BY present_until DESC LIMIT {MOST_WORKER_JOBS}"
    )
    return view.jobs(where, (manager.owner, _start(stored.run), manager.project))
