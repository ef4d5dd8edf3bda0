"""Follows each task and worker through a manager's transaction log, the only place that says how tasks end.

A run may hold millions of tasks, so they are kept in the store and not in memory. The same lines can be read
twice, as when a log is copied. So a task's end is remembered by its line, and any other line counts only if
it is no older than the last.
"""

from math import prod

from msgspec import Struct

from jobtail.model.events import TaskEvent
from jobtail.model.managers import FailingWorker, LogSummary, LoopingTask, Run
from jobtail.model.metrics import counter
from jobtail.model.records import TaskExit, Transaction
from jobtail.model.states import signal_name
from jobtail.tracking.managers import task_causes
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.task_causes import Failure
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

LOOPING_AFTER = 5  # failed attempts
_LOOPING_LISTED = 20

TASK_EXITS = counter("task_exits_total", "source result exit_code", "Task ends in a transaction log.")
TASK_FAILURES = counter(
    "task_failures_total", "source cause outcome", "Tasks that failed, and attempts that were retried."
)

_FEWEST_FAILURES = 3
_CHANCE = 0.02  # that any of a run's workers fares so badly by bad luck
_MOST_WATCHED = 100  # failing workers of one run
_NOT_THE_WORKERS_DOING = ("input_missing", "deadline", "retry_limit", "library_missing", "worker_lost")


class TrackedTask(Struct, array_like=True):
    """Stored by position: add a field at the end."""

    category: str | None = None
    is_queued: bool = False  # the log showed it being submitted, so it is in the run's counts
    is_running: bool = False
    is_library: bool = False
    worker: str | None = None
    attempts: int = 0
    failed_attempts: int = 0
    result: str | None = None  # of this attempt, once it has been fetched
    exceeded: str | None = None
    last_evidence: str | None = None


class TaskTracker:
    def __init__(self, cluster: str, work: UnitOfWork, events: ManagerEvents) -> None:
        self._cluster, self._work, self._events = cluster, work, events
        self._workers = Workers(cluster, work, events)
        self._open = work.table(f"manager_task/{cluster}", TrackedTask, preload=False)
        self._ended = work.table(f"task/{cluster}", bool, preload=False)

    def is_forgotten(self, snapshot: Snapshot) -> bool:
        """Whether lines of this age may have been announced, and then pruned from the store."""
        return snapshot.time <= self._ended.horizon

    def observe_step(self, run: Run, log: LogSummary, line: Transaction, snapshot: Snapshot) -> None:
        if line.step in ("connected", "disconnected"):
            self._workers.observe(log, line, snapshot)
            return
        key = f"{log.id} {line.task_id}"
        task = self._open.get(key) or TrackedTask()
        if line.step == "cancelled":
            log.cancelled += task.is_queued
            self._close(log, line.task_id, task)
            return
        _count(log, task, -1)
        if line.step == "waiting":
            task.category = line.category or task.category
            if task.is_running:
                self._retry(run, log, line.task_id, task, snapshot)
            task.is_queued, task.is_running, task.result, task.exceeded = True, False, None, None
            task.attempts = max(task.attempts, (line.attempt or 0) - 1)
        elif line.step == "running":
            task.attempts += not task.is_running
            task.is_running, task.worker = True, line.worker
        elif line.step == "library":
            task.is_library, task.is_queued = True, False
            self._workers.note_library(log, task.worker, False, snapshot)
        else:
            task.result, task.exceeded = line.result, line.exceeded
            if line.result == "LIBRARY_EXIT":
                self._workers.note_library(log, task.worker, True, snapshot)
        _count(log, task, 1)
        self._open.retire(key, task, snapshot.time)

    def _retry(self, run: Run, log: LogSummary, task_id: int, task: TrackedTask, snapshot: Snapshot) -> None:
        """A task that was on a worker is waiting again."""
        failure = self._why_it_came_back(log, task)
        if failure is None:
            return
        task.failed_attempts += 1
        task.last_evidence = failure.evidence
        self._note_failure(log, task_id, task, failure, "retried", snapshot)
        if task.failed_attempts <= LOOPING_AFTER:  # a loop can go round many times a second
            kind = "task_looping" if task.failed_attempts == LOOPING_AFTER else "task_retried"
            event = self._events.task(kind, run, log, task_id, snapshot)
            event.result = task.result
            self._describe(event, log, task, failure)
        log.looping_count += task.failed_attempts == LOOPING_AFTER
        if task.failed_attempts >= LOOPING_AFTER and (
            task_id in log.looping or len(log.looping) < _LOOPING_LISTED
        ):
            log.looping[task_id] = LoopingTask(task.category, task.attempts, failure.evidence)
        self._workers.note_attempt(run, log, task.worker, task.category, failure, snapshot)

    def _why_it_came_back(self, log: LogSummary, task: TrackedTask) -> Failure | None:
        if task.result and task.result != "UNKNOWN":
            return task_causes.of_result(task.result, None, task.exceeded)
        worker = self._workers.get(log, task.worker)
        if worker.left_because:
            return task_causes.of_departure(worker.left_because)
        return task_causes.LIBRARY_GONE if worker.library_exited else task_causes.UNEXPLAINED

    def observe_end(self, run: Run, log: LogSummary, end: TaskExit, snapshot: Snapshot) -> None:
        line = f"{end.microseconds} {end.manager_pid} {end.task_id}"
        if self._ended.get(line):
            return
        self._ended.retire(line, True, snapshot.time)
        task = self._open.get(f"{log.id} {end.task_id}") or TrackedTask()
        self._close(log, end.task_id, task)
        if task.is_library and end.result == "UNKNOWN":
            return  # TaskVine 7.5 and 7.6 log a library's start so
        code = _exit_code(end)
        self._work.counters.add(
            TASK_EXITS, (self._cluster, snapshot.origin.name, end.result, code or "(none)")
        )
        if end.result in ("CANCELLED", "CANCELED"):
            log.cancelled += not task.is_library
            return
        if task.is_library and self._workers.get(log, task.worker).left_because:
            return  # a library ends with its worker
        failure = task_causes.of_result(end.result, end.exit_status, end.exceeded or task.exceeded)
        if not task.is_library:
            log.done += 1
            log.failed += failure is not None
        if failure:
            if failure.cause == "retry_limit" and task.last_evidence:
                failure = Failure(failure.cause, f"{failure.evidence}; last time, {task.last_evidence}")
            self._note_failure(log, end.task_id, task, failure, "failed", snapshot)
            event = self._events.task("task_exited", run, log, end.task_id, snapshot)
            event.result, event.exit_code, event.signal = end.result, code, signal_name(code)
            self._describe(event, log, task, failure)
        if task.is_running and not task.is_library:
            self._workers.note_attempt(run, log, task.worker, task.category, failure, snapshot)

    def _close(self, log: LogSummary, task_id: int, task: TrackedTask) -> None:
        _count(log, task, -1)
        log.looping_count -= task.failed_attempts >= LOOPING_AFTER
        log.looping.pop(task_id, None)
        self._open.delete(f"{log.id} {task_id}")

    def _note_failure(
        self,
        log: LogSummary,
        task_id: int,
        task: TrackedTask,
        failure: Failure,
        outcome: str,
        snapshot: Snapshot,
    ) -> None:
        labels = (self._cluster, snapshot.origin.name, failure.cause or "(unknown)", outcome)
        self._work.counters.add(TASK_FAILURES, labels)
        group = log.failure_group("(library)" if task.is_library else task.category, failure.cause)
        group.tasks += outcome == "failed"
        group.retried += outcome == "retried"
        group.task_id, group.evidence = task_id, failure.evidence
        group.worker = self._workers.get(log, task.worker).address or task.worker

    def _describe(self, event: TaskEvent, log: LogSummary, task: TrackedTask, failure: Failure) -> None:
        event.cause, event.evidence = failure
        event.category, event.attempt = task.category, task.attempts or None
        event.worker, event.worker_address = task.worker, self._workers.get(log, task.worker).address


def _count(log: LogSummary, task: TrackedTask, step: int) -> None:
    if task.is_queued and task.is_running:
        log.running += step
    elif task.is_queued:
        log.waiting += step


def _exit_code(end: TaskExit) -> str | None:
    """The exit code as Slurm spells one. With the result SIGNAL, the logged status is the signal."""
    if end.exit_status is None or end.exit_status < 0:
        return None
    return f"0:{end.exit_status}" if end.result == "SIGNAL" else f"{end.exit_status}:0"


class TrackedWorker(Struct, array_like=True):
    address: str | None = None
    is_connected: bool = False
    left_because: str | None = None
    has_succeeded: bool = False
    library_exited: bool = False  # since it was last sent a library


class Workers:
    """The workers in a log, and which of them fail every task.

    Tasks that fail everywhere say nothing about a worker. One is suspected only when none of its tasks has
    succeeded, and that is too unlikely given how the same categories do on the other workers.
    """

    def __init__(self, cluster: str, work: UnitOfWork, events: ManagerEvents) -> None:
        self._events = events
        self._table = work.table(f"manager_worker/{cluster}", TrackedWorker, preload=False)

    def get(self, log: LogSummary, name: str | None) -> TrackedWorker:
        return (self._table.get(f"{log.id} {name}") if name else None) or TrackedWorker()

    def _save(self, log: LogSummary, name: str, worker: TrackedWorker, snapshot: Snapshot) -> None:
        self._table.retire(f"{log.id} {name}", worker, snapshot.time)

    def observe(self, log: LogSummary, line: Transaction, snapshot: Snapshot) -> None:
        """A worker connects or leaves."""
        assert line.worker is not None
        worker, is_connected = self.get(log, line.worker), line.step == "connected"
        log.workers += is_connected - worker.is_connected
        if is_connected:
            worker = TrackedWorker(line.address, is_connected=True)
            log.newest_worker = line.address
        else:
            worker.is_connected, worker.left_because = False, line.result or "UNKNOWN"
            if failing := log.failing_workers.get(line.worker):
                failing.has_left = True
        self._save(log, line.worker, worker, snapshot)

    def note_library(self, log: LogSummary, name: str | None, has_exited: bool, snapshot: Snapshot) -> None:
        if name:
            worker = self.get(log, name)
            worker.library_exited = has_exited
            self._save(log, name, worker, snapshot)

    def note_attempt(
        self,
        run: Run,
        log: LogSummary,
        name: str | None,
        category: str | None,
        failure: Failure | None,
        snapshot: Snapshot,
    ) -> None:
        if name is None or (failure and failure.cause in _NOT_THE_WORKERS_DOING):
            return
        category, worker = log.category(category), self.get(log, name)
        if failure is None:
            log.categories[category].succeeded += 1
            log.failing_workers.pop(name, None)
            if not worker.has_succeeded:
                worker.has_succeeded = True
                self._save(log, name, worker, snapshot)
            # A bad worker fails its tasks at once, often before a good one has finished any.
            doubted = [
                other for other, failing in log.failing_workers.items() if category in failing.failures
            ]
        else:
            log.categories[category].failed += 1
            doubted = [] if worker.has_succeeded else _watch(log, name, worker, category, failure)
        for other in doubted:
            failing = log.failing_workers[other]
            if not failing.is_suspect and _is_beyond_bad_luck(log, failing):
                failing.is_suspect = True
                self._events.worker_suspect(run, log, other, failing, snapshot)


def _watch(log: LogSummary, name: str, worker: TrackedWorker, category: str, failure: Failure) -> list[str]:
    watched = log.failing_workers
    if name not in watched and len(watched) >= _MOST_WATCHED:
        spare = min(
            watched, key=lambda each: (not watched[each].has_left, sum(watched[each].failures.values()))
        )
        if watched[spare].is_suspect and not watched[spare].has_left:
            return []
        del watched[spare]
    failing = watched.setdefault(name, FailingWorker(worker.address))
    failing.failures[category] = failing.failures.get(category, 0) + 1
    failing.cause, failing.evidence = failure
    return [name]


def _is_beyond_bad_luck(log: LogSummary, worker: FailingWorker) -> bool:
    def failure_rate_elsewhere(category: str) -> float:
        tally = log.categories[category]
        failed = tally.failed - worker.failures[category]
        return (failed + 1) / (failed + tally.succeeded + 2) if tally.succeeded else 1

    if sum(worker.failures.values()) < _FEWEST_FAILURES:
        return False
    chance = prod(failure_rate_elsewhere(category) ** count for category, count in worker.failures.items())
    return chance * max(log.workers, 2) < _CHANCE
