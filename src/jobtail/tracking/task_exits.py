"""Task ends from a manager's transaction log, the only place that has their exit codes."""

from jobtail.model.events import TaskEvent
from jobtail.model.metrics import counter
from jobtail.model.records import TaskExit
from jobtail.model.states import signal_name
from jobtail.model.times import iso
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.unit_of_work import UnitOfWork

TASK_EXITS = counter("task_exits_total", "source result exit_code", "Task ends in a transaction log.")


class TaskExitTracker:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._cluster, self._work = cluster, work
        self._told = work.table(f"task/{cluster}", bool, preload=False)

    def observe(self, task: TaskExit, snapshot: Snapshot) -> None:
        key = f"{task.microseconds} {task.manager_pid} {task.task_id}"
        if self._told.get(key) or snapshot.time <= self._told.horizon:
            return
        self._told.retire(key, True, snapshot.time)
        # For a task killed by a signal, the log has the signal's number in place of an exit code.
        status = -1 if task.exit_status is None else task.exit_status
        code = None if status < 0 else f"0:{status}" if task.result == "SIGNAL" else f"{status}:0"
        labels = (self._cluster, snapshot.origin.name, task.result, code or "(none)")
        self._work.counters.add(TASK_EXITS, labels)
        if status > 0 or task.result == "SIGNAL":
            origin = (
                "task_exited",
                snapshot.origin.name,
                self._cluster,
                1,
                iso(snapshot.time),
                iso(snapshot.time),
            )
            event = TaskEvent(
                0, *origin, task.manager_pid, task.task_id, task.result, code, signal_name(code)
            )
            self._work.emit(event)
