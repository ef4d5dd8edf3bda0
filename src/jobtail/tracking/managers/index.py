"""Keeps the runs and their histories, and finds the run that a status record or a log belongs to.

A record is known by its port, start, owner and project. A manager's logs hold none of these but the start,
so a log is joined to the run that started just before its first line. A run keeps the key of whichever came
first, and the others become aliases of that key.

A manager that gets only the safe queries has no known start. A record is joined to it by its address, and a
log by its process id or by a worker that both name.
"""

import json
from collections.abc import Iterable
from typing import Literal, TypeAlias

from jobtail.model.limits import MANAGERS
from jobtail.model.managers import HISTORY_POINTS, HISTORY_SPACE, RUN_SPACE, Counts, Poll, Run, run_id
from jobtail.model.metrics import OVERFLOW
from jobtail.model.records import Category, Manager
from jobtail.model.times import MINUTE
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

Part: TypeAlias = Literal["status", "poll", "performance", "transactions"]

# In microseconds. TaskVine opens its logs as it starts; Work Queue, when the application asks for them.
_JOIN_WITHIN = {"taskvine": 250_000, "work_queue": 1_000_000}
_STALE_RECORD = 5 * MINUTE  # a manager that answers a poll also updates its catalog, once a minute


def are_apart(one: Manager, other: Manager) -> bool:
    """Whether two hosts certainly differ. An address and a name cannot be compared, so they may not."""
    if one.address or other.address:
        return bool(one.address and other.address and one.address != other.address)
    return bool(one.host and other.host and one.host != other.host)


class RunIndex:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self.runs = work.table(RUN_SPACE + cluster, Run)
        self._aliases = work.table(f"manager_alias/{cluster}", str, preload=False)
        self._histories = work.table(HISTORY_SPACE + cluster, list[Counts], preload=False)
        self._last_alias = ("", "")  # saves a look-up for each line of a log

    def known(self, identity: str) -> tuple[str, Run | None]:
        key = identity
        if identity == self._last_alias[0]:
            key = self._last_alias[1]
        elif identity not in self.runs.live and (alias := self._aliases.get(identity)):
            self._last_alias = identity, (key := alias)
        return key, self.runs.get(key)

    def of_record(self, manager: Manager, snapshot: Snapshot) -> tuple[str, Run | None]:
        """The key of a record's run, and the run unless it is new."""
        if manager.is_anonymous:
            identity = f"performance {manager.start_microseconds}"
        else:
            identity = json.dumps([manager.port, manager.start_time, manager.owner, manager.project])
        key, run = self.known(identity)
        if run and are_apart(run.manager, manager):
            identity += f" {manager.address or manager.host}"  # a twin, started in the same second elsewhere
            key, run = self.known(identity)
        part: Part = "performance" if manager.is_anonymous else "status"
        return (key, run) if run else self.join(part, identity, manager, snapshot)

    def join(self, part: Part, identity: str, manager: Manager, snapshot: Snapshot) -> tuple[str, Run | None]:
        """Add a record or a log to the run that started at the same moment, if that has none of its kind."""
        gaps = {
            key: gap
            for key, run in self.runs.live.items()
            if _lacks(run, part, identity) and (gap := _gap(run.manager, manager)) is not None
        }
        if part == "status" and not gaps and is_fresh(manager, snapshot.time):
            gaps = {
                key: 0
                for key, run in self.runs.live.items()
                if run.poll and run.manager.start_microseconds is None and _lacks(run, part, identity)
                if _may_describe(manager, run.poll)
            }
        if not gaps:
            return identity, None
        key = min(gaps, key=gaps.__getitem__)
        self._aliases.retire(identity, key, snapshot.time)
        run = self.runs.live[key]
        run.joined[part] = identity
        self.runs.put(key, run)
        return key, run

    def listed_as(self, poll: Poll) -> tuple[str, Run] | None:
        """The run that is known from a full record of the manager at this address."""
        for key, run in self.runs.live.items():
            is_free = run.poll is None and run.status in ("active", "silent") and not run.released_all
            if is_free and _may_describe(run.manager, poll):
                return key, run
        return None

    def logged_as(self, poll: Poll) -> tuple[str, Run] | None:
        """The run that is known only from the logs of the manager at this address."""
        workers = {worker.partition(" ")[0] for worker in poll.workers}
        for key, run in self.runs.live.items():
            manager, log = run.manager, run.log
            if not (log and manager.is_anonymous and manager.system == poll.system) or run.ended_at:
                continue
            is_same_process = log.pid == poll.listener.pid and log.time >= poll.listener.process_start
            if is_same_process or log.newest_worker in workers:
                return key, run
        return None

    def redirect(self, old_key: str, key: str, snapshot: Snapshot) -> None:
        """Two runs have turned out to be one, which keeps `key`."""
        for identity in self.runs.live[old_key].joined.values():
            self._aliases.retire(identity, key, snapshot.time)
        self.runs.delete(old_key)
        self._last_alias = ("", "")

    def new_run(self, key: str, part: Part, manager: Manager, time: int, snapshot: Snapshot) -> Run | None:
        """None if there are too many runs, or if it is so old that the store may have pruned it."""
        if not snapshot.origin.live and time <= self.runs.horizon:
            return None
        if len(self.runs.live) >= MANAGERS:
            self._work.counters.add(OVERFLOW, (self._cluster, "jobtail_manager_info"))
            return None
        run = Run(manager, snapshot.origin.name, time, snapshot.time, first_seen=snapshot.time)
        run.id, run.joined[part] = run_id(key), key
        return run

    def sample(self, run: Run) -> None:
        """Add its counts to its history. The older a run is, the further apart its points are."""
        now = max(run.record_time, run.log.time if run.log else 0)
        age = now - (run.manager.start_time or run.first_seen)
        if now - run.sampled_at < max(1, age // HISTORY_POINTS):
            return
        counts = run.counts
        if counts.time <= run.sampled_at:
            return
        points = [*(self._histories.get(run.id) or ()), counts]
        if len(points) > HISTORY_POINTS:
            inner = range(1, HISTORY_POINTS)
            del points[min(inner, key=lambda at: points[at + 1].time - points[at - 1].time)]
        run.sampled_at = counts.time
        self._histories.retire(run.id, points, counts.time)


def has_fallen(earlier: Iterable[Category], later: Iterable[Category]) -> bool:
    """Whether a category's count of successes has fallen, which only a restart can cause."""
    succeeded = {category.name: category.tasks_succeeded or 0 for category in later}
    return any((category.tasks_succeeded or 0) > succeeded.get(category.name, 0) for category in earlier)


def _may_describe(record: Manager, poll: Poll) -> bool:
    """Whether a full record can be of the polled manager. A catalog also lists those that have ended."""
    listener, names = poll.listener, {record.address, record.host, (record.host or "").partition(".")[0]}
    if (record.system, record.port) != (poll.system, listener.port) or names.isdisjoint(listener.names):
        return False
    if record.start_time is None or record.start_time < poll.started_after:
        return False
    heard = record.last_heard_time or record.own_clock or record.start_time
    if heard < listener.process_start:
        return False
    return heard >= int(poll.time) or not has_fallen(record.categories, poll.categories.values())


def is_fresh(record: Manager, now: int) -> bool:
    return now - (record.last_heard_time or now) < _STALE_RECORD


def _lacks(run: Run, part: Part, identity: str) -> bool:
    if part == "status":
        return run.manager.is_anonymous or ("poll" in run.joined and "status" not in run.joined)
    return run.joined.get(part, identity) == identity


def _gap(one: Manager, other: Manager) -> int | None:
    """The microseconds between two starts, if they are close enough to be the same."""
    if one.system != other.system or one.start_time is None or other.start_time is None:
        return None
    if one.start_microseconds and other.start_microseconds:
        gap = abs(one.start_microseconds - other.start_microseconds)
        return gap if gap <= _JOIN_WITHIN[one.system] else None
    return 10**6 if one.start_time == other.start_time else None  # a lean record has only the second
