"""Follows a manager through the two status queries that are safe in every version of CCTools.

Their replies list its categories and its workers. They do not say who the manager is, when it started, or
how many workers have come and gone. So a run is known by its address, a restart shows in counts that fall
or in a new socket, and the counters are added up here from one reply to the next.

Such a counter misses what happens between two polls, so it is never above the manager's own. Where a
catalog or a performance log gives that too, the higher of the two counts, and no change is told twice.
"""

from collections import Counter

from msgspec import structs

from jobtail.model.limits import CATEGORIES_PER_MANAGER
from jobtail.model.managers import Listener, Poll, Run, SafeReply
from jobtail.model.records import Category, Manager
from jobtail.tracking.managers.index import RunIndex, has_fallen, is_fresh
from jobtail.tracking.managers.presence import Presence
from jobtail.tracking.managers.status import POLLED_COUNTERS, StatusChanges
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

_REMEMBERED_CATEGORIES = 2000


class DirectPolls:
    """The sources that ask one manager, whether with the safe queries or the full one."""

    def __init__(
        self, cluster: str, work: UnitOfWork, index: RunIndex, status: StatusChanges, presence: Presence
    ) -> None:
        self._index, self._runs, self._status, self._presence = index, index.runs, status, presence
        self._polled = work.table(f"manager_poll/{cluster}", tuple[str, str])  # by source: address, run's key

    def observe(self, reply: SafeReply, system: str, listener: Listener, snapshot: Snapshot) -> str | None:
        """Gives the manager's version, if a catalog lists this very run."""
        owners = snapshot.origin.scope.owners
        if owners and listener.owner and listener.owner not in owners:
            return None
        key, run = self._last_polled((listener.host, listener.port), snapshot)
        if run and run.poll and _is_same_run(run.poll, reply, listener, run.refusals > 0):
            _add_reply(run.poll, reply, listener)
        else:
            key, run = self._begin_polling(reply, system, listener, snapshot)
        if run is None or run.poll is None:
            return None
        self._join_logs(key, run, snapshot)
        run.manager.categories = tuple(reply.categories[:CATEGORIES_PER_MANAGER])
        self._status.advance_by_poll(run, snapshot)
        run.poll.is_listed |= bool(run.lister and is_fresh(run.manager, snapshot.time))
        self._index.sample(run)
        self._runs.put(key, run)
        snapshot.seen.add(key)
        return run.manager.version if run.poll.is_listed else None

    def _begin_polling(
        self, reply: SafeReply, system: str, listener: Listener, snapshot: Snapshot
    ) -> tuple[str, Run | None]:
        """Take a run's first safe reply. A catalog or a log may have started the run already."""
        previous_key, previous = self._last_polled((listener.host, listener.port), snapshot)
        poll = Poll(system, listener, reply.asked_at)
        poll.started_after = int(previous.poll.time) if previous and previous.poll else 0
        _add_reply(poll, reply, listener)
        key, run = self._index.listed_as(poll) or ("", None)
        if previous and previous is not run:
            previous.replaced = True
            self._runs.retire(previous_key, previous, snapshot.time)
        if run:
            if run is previous and not run.lister and "performance" not in run.joined:
                # It had the full query until now. Nothing will renew its other figures, so they go.
                counters = {name: n for name, n in run.manager.figures.items() if name in POLLED_COUNTERS}
                poll.figures |= counters
                run.manager.figures, run.manager.own_clock = counters, None
            run.poll = poll
            return key, run

        manager = Manager.anonymous(system, None)
        manager.host, manager.port, manager.owner = listener.host, listener.port, listener.owner
        manager.figures = dict(poll.figures)
        key = f"poll {listener.host}:{listener.port} {reply.asked_at}"
        if run := self._index.new_run(key, "poll", manager, snapshot.time, snapshot):
            run.poll = poll
            logged = self._join_logs(key, run, snapshot)
            if logged:
                run.id, run.first_seen = logged.id, logged.first_seen
            if logged is None or logged.awaits_name:
                self._status.begin_polled(run, previous, snapshot)
        return key, run

    def join_new_log(self, snapshot: Snapshot) -> None:
        """A transaction log has begun, which may be that of a manager that is already polled."""
        for key, run in list(self._runs.live.items()):
            self._join_logs(key, run, snapshot)

    def _join_logs(self, key: str, run: Run, snapshot: Snapshot) -> Run | None:
        """Merge the run that was known only from its logs into the polled run, and give the merged-in run."""
        found = self._index.logged_as(run.poll) if run.poll and not run.log else None
        if not found:
            return None
        logged_key, logged = found
        self._index.redirect(logged_key, key, snapshot)
        run.manager = structs.replace(
            run.manager,
            owner=run.manager.owner or logged.manager.owner,
            start_time=logged.manager.start_time,
            start_microseconds=logged.manager.start_microseconds,
            own_clock=logged.manager.own_clock,
            figures=logged.manager.figures | run.manager.figures,
        )
        run.log, run.process_table, run.joined = logged.log, logged.process_table, run.joined | logged.joined
        run.timers = logged.timers | {
            reason: timer for reason, timer in run.timers.items() if timer.announced
        }
        for kind, peak in logged.peaks.items():
            run.peaks[kind] = max(peak, run.peaks.get(kind, 0))
        self._runs.put(key, run)
        return logged

    def _last_polled(self, address: tuple[str, int], snapshot: Snapshot) -> tuple[str, Run | None]:
        """The key of the run that last answered this source at this address, and the run if it is live."""
        answered_at, key = self._polled.live.get(snapshot.origin.name, ("", ""))
        return (key, self._runs.live.get(key)) if answered_at == _as_text(address) else ("", None)

    def answered(self, address: tuple[str, int], snapshot: Snapshot) -> None:
        """Remember which run answered, to know whose end it is when the port closes."""
        for key in snapshot.seen:
            if self._polled.live.get(snapshot.origin.name) != (_as_text(address), key):
                self._polled.put(snapshot.origin.name, (_as_text(address), key))
            if (run := self._runs.live.get(key)) and run.refusals:
                run.refusals = 0
                self._runs.put(key, run)

    def port_closed(self, address: tuple[str, int], snapshot: Snapshot) -> bool:
        """False if no manager has answered at this address, which may then be a wrong one."""
        key, run = self._last_polled(address, snapshot)
        if not key:
            return False
        if run:
            self._presence.port_closed(key, run, snapshot)
        return True

    def forget(self, source: str) -> None:
        if source in self._polled.live:
            self._polled.delete(source)


def _as_text(address: tuple[str, int]) -> str:
    return f"{address[0]}:{address[1]}"


def _is_same_run(poll: Poll, reply: SafeReply, listener: Listener, was_closed: bool) -> bool:
    """Whether the manager that gave this reply is the one that gave the last."""
    if any(worker.id in poll.workers for worker in reply.workers or ()):
        return True
    if poll.listener.socket and listener.socket:
        if poll.listener.socket != listener.socket:
            return False
    elif was_closed:
        return False
    return not has_fallen(poll.categories.values(), reply.categories)


def _add_reply(poll: Poll, reply: SafeReply, listener: Listener) -> None:
    before, elapsed = poll.figures, max(0.0, reply.asked_at - poll.time)
    poll.time, poll.listener = reply.asked_at, listener
    poll.figures = {name: before[name] for name in POLLED_COUNTERS if name in before}
    _count_tasks(poll, reply.categories)
    _count_workers(poll, reply)
    figures = poll.figures
    dispatched = figures["tasks_done"] + figures["tasks_on_workers"] + poll.tasks_requeued
    figures["tasks_dispatched"] = max(dispatched, before.get("tasks_dispatched", 0))

    poll.busy_seconds += elapsed * before.get("tasks_on_workers", 0)
    if "tasks_on_workers" in before and figures["tasks_done"] > before["tasks_done"]:
        poll.tasks_timed += int(figures["tasks_done"] - before["tasks_done"])
        poll.mean_task_seconds = poll.busy_seconds / poll.tasks_timed


def _count_tasks(poll: Poll, categories: list[Category]) -> None:
    # A category in which every task failed is left out of the reply as soon as it is empty.
    known = poll.categories | {category.name: category for category in categories}
    poll.categories = dict(list(known.items())[:_REMEMBERED_CATEGORIES])
    failed = sum(category.tasks_failed or 0 for category in known.values())
    done = failed + sum(category.tasks_succeeded or 0 for category in known.values())
    poll.figures |= {
        "tasks_waiting": sum(category.tasks_waiting or 0 for category in categories),
        "tasks_running": sum(category.tasks_running or 0 for category in categories),
        # TaskVine adds up tasks_on_workers before it counts the task that it has just started.
        "tasks_on_workers": sum(max(c.tasks_on_workers or 0, c.tasks_running or 0) for c in categories),
        "tasks_done": max(done, poll.figures.get("tasks_done", 0)),
        "tasks_failed": max(failed, poll.figures.get("tasks_failed", 0)),
    }


def _count_workers(poll: Poll, reply: SafeReply) -> None:
    if reply.workers is None:
        return
    figures, workers = poll.figures, {worker.id: worker.tasks for worker in reply.workers}
    departed = [tasks for worker, tasks in poll.workers.items() if worker not in workers]
    # With no task left, a worker has most likely finished its own and been released.
    has_work = figures["tasks_waiting"] + figures["tasks_on_workers"] > 0
    lost = [tasks for tasks in departed if tasks and has_work]
    joined = workers.keys() - poll.workers.keys()
    for name, rise in (("joined", joined), ("removed", departed), ("lost", lost)):
        figures[f"workers_{name}"] = figures.get(f"workers_{name}", 0) + len(rise)
    poll.workers, poll.tasks_requeued = workers, poll.tasks_requeued + sum(lost)

    busy = sum(tasks > 0 for tasks in workers.values())
    figures |= {"workers_connected": len(workers), "workers_busy": busy, "workers_idle": len(workers) - busy}
    totals: Counter[str] = Counter(dict.fromkeys(SafeReply.RESOURCES, 0))
    for worker in reply.workers:
        totals.update(worker.resources)
    figures |= totals
