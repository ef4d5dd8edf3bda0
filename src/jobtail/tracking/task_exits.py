"""Task ends from a manager's transaction log, the only place that has their exit codes."""

from jobtail.model import metrics
from jobtail.model.events import TaskEvent
from jobtail.model.records import TaskExit
from jobtail.model.states import signal_name
from jobtail.model.times import iso
from jobtail.tracking.ledger import Ledger
from jobtail.tracking.view import View


class TaskExitTracker:
    def __init__(self, cluster: str, ledger: Ledger) -> None:
        self._cluster, self._ledger = cluster, ledger
        self._told = ledger.table(f"task/{cluster}", bool, preload=False)

    def observe(self, task: TaskExit, view: View) -> None:
        key = f"{task.microseconds} {task.manager_pid} {task.task_id}"
        if self._told.get(key) or view.time <= self._told.horizon:
            return
        self._told.retire(key, True, view.time)
        # For a task killed by a signal, the log has the signal's number in place of an exit code.
        status = task.exit_status
        code = None if status < 0 else f"0:{status}" if task.result == "SIGNAL" else f"{status}:0"
        labels = (self._cluster, view.origin.name, task.result, code or "(none)")
        self._ledger.counters.add(metrics.TASK_EXITS, labels)
        if status > 0 or task.result == "SIGNAL":
            origin = ("task_exited", view.origin.name, self._cluster, 1, iso(view.time), iso(view.time))
            event = TaskEvent(
                0, *origin, task.manager_pid, task.task_id, task.result, code, signal_name(code)
            )
            self._ledger.emit(event)
