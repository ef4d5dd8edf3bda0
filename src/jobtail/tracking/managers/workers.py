"""The workers in a transaction log, and which of them fail every task.

Tasks that fail everywhere say nothing about a worker. One is named only when none of its tasks has
succeeded, and that is too unlikely given how the same categories fare on the other workers.
"""

from math import prod

from msgspec import Struct

from jobtail.model.managers import FailingWorker, LogSummary, Run
from jobtail.model.records import Transaction
from jobtail.tracking.managers.events import ManagerEvents
from jobtail.tracking.managers.task_causes import Failure
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

_FEWEST_FAILURES = 3
_CHANCE = 0.02  # that any of a run's workers fares so badly by bad luck
_MOST_WATCHED = 100  # failing workers of one run
_NOT_THE_WORKERS_DOING = ("input_missing", "deadline", "retry_limit", "library_missing", "worker_lost")


class TrackedWorker(Struct, array_like=True):
    address: str | None = None
    is_connected: bool = False
    left_because: str | None = None
    has_succeeded: bool = False
    library_exited: bool = False  # since it was last sent a library


class Workers:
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
