"""Follows a manager through the two status queries that are safe in every version of CCTools.

Their replies list its categories and its workers. They do not say who the manager is, when it started, or
how many workers have come and gone. So a run is known by its address, a restart shows in counts that fall
or in a new socket, and the counters are added up here from one reply to the next.

Such a counter misses what happens between two polls, so it is never above the manager's own. Where a
catalog or a performance log gives that too, the higher of the two counts, and no change is told twice.
"""

from collections import Counter
from collections.abc import Iterable

from jobtail.model.managers import Listener, Poll, SafeReply
from jobtail.model.records import Category, Manager

COUNTERS = (
    "tasks_done",
    "tasks_failed",
    "tasks_dispatched",
    "workers_joined",
    "workers_removed",
    "workers_lost",
)
_MOST_CATEGORIES = 2000


def is_same_run(poll: Poll, reply: SafeReply, listener: Listener, was_closed: bool) -> bool:
    """Whether the manager that gave this reply is the one that gave the last."""
    if any(worker.id in poll.workers for worker in reply.workers or ()):
        return True
    if poll.listener.socket and listener.socket:
        if poll.listener.socket != listener.socket:
            return False
    elif was_closed:
        return False
    return not has_fallen(poll.categories.values(), reply.categories)


def has_fallen(earlier: Iterable[Category], later: Iterable[Category]) -> bool:
    """A category stays listed once one of its tasks has succeeded, and that count only rises."""
    succeeded = {category.name: category.tasks_succeeded or 0 for category in later}
    return any((category.tasks_succeeded or 0) > succeeded.get(category.name, 0) for category in earlier)


def may_describe(record: Manager, poll: Poll) -> bool:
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


def add_reply(poll: Poll, reply: SafeReply, listener: Listener) -> None:
    before, elapsed = poll.figures, max(0.0, reply.asked_at - poll.time)
    poll.time, poll.listener = reply.asked_at, listener
    poll.figures = {name: before[name] for name in COUNTERS if name in before}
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
    poll.categories = dict(list(known.items())[:_MOST_CATEGORIES])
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


def merged_figures(manager: Manager, poll: Poll) -> dict[str, int | float]:
    """A record's figures, with the poll's in their place if the poll is the newer."""
    figures = manager.figures
    is_newer = poll.time > (manager.own_clock or manager.last_heard_time or 0)
    counters = {
        name: max(poll.figures[name], figures.get(name, 0)) for name in COUNTERS if name in poll.figures
    }
    return (figures | poll.figures if is_newer else poll.figures | figures) | counters
