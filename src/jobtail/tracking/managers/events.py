"""Makes the events of managers, tasks and workers."""

from jobtail.model.events import ManagerEvent, TaskEvent, WorkerEvent
from jobtail.model.managers import FailingWorker, LogSummary, Run
from jobtail.model.times import MINUTE, iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork


class ManagerEvents:
    """Each method gives the event back, for its caller to add what only that kind has."""

    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work

    def _head(self, kind: str, snapshot: Snapshot, time: int) -> tuple[int, str, str, str, int, str, str]:
        return 0, kind, snapshot.origin.name, self._cluster, 1, iso(time), iso(snapshot.time)

    def manager(self, kind: str, run: Run, snapshot: Snapshot, time: int | None = None) -> ManagerEvent:
        manager, counts = run.manager, run.counts
        running = manager.figures.get("tasks_running") if counts.time == run.record_time else None
        event = ManagerEvent(
            *self._head(kind, snapshot, min(time or run.record_time, snapshot.time + MINUTE)),
            project=manager.project,
            owner=manager.owner,
            host=manager.host,
            port=None if manager.is_anonymous else manager.port,
            tasks_waiting=counts.waiting,
            tasks_running=counts.running if running is None else int(running),
            workers_connected=counts.workers,
            manager_run=run.id,
            manager_pid=run.log.pid if run.log else None,
        )
        self._work.emit(event)
        return event

    def task(self, kind: str, run: Run, log: LogSummary, task_id: int, snapshot: Snapshot) -> TaskEvent:
        event = TaskEvent(
            *self._head(kind, snapshot, snapshot.time),
            manager_pid=log.pid,
            task_id=task_id,
            result=None,
            exit_code=None,
            signal=None,
            project=run.manager.project,
            owner=run.manager.owner,
            manager_run=run.id,
        )
        self._work.emit(event)
        return event

    def worker_suspect(
        self, run: Run, log: LogSummary, name: str, worker: FailingWorker, snapshot: Snapshot
    ) -> None:
        event = WorkerEvent(
            *self._head("worker_suspect", snapshot, snapshot.time),
            manager_pid=log.pid,
            worker=name,
            worker_address=worker.address,
            failures=sum(worker.failures.values()),
            cause=worker.cause,
            evidence=worker.evidence,
            project=run.manager.project,
            owner=run.manager.owner,
            manager_run=run.id,
        )
        self._work.emit(event)
