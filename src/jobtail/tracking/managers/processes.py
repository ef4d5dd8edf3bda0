"""What a look at a manager's process adds to its logs: its owner, that it still waits, or that it died."""

from msgspec import Struct

from jobtail.model.managers import Run
from jobtail.model.times import MINUTE
from jobtail.tracking.managers.index import RunIndex
from jobtail.tracking.managers.presence import Presence
from jobtail.tracking.managers.status import StatusChanges
from jobtail.tracking.snapshot import Snapshot


class ProcessCheck(Struct):
    """Taken before the logs were last read, so an absent process's last line has been seen."""

    table: str  # names the machine and the namespace in which these ids hold
    owners: dict[int, str | None]  # of the processes that have a log open
    absent: set[int]


class Processes:
    def __init__(self, index: RunIndex, status: StatusChanges, presence: Presence) -> None:
        self._runs, self._status, self._presence = index.runs, status, presence

    def _open_runs(self, source: str) -> dict[int, tuple[str, Run]]:
        """By process id. Of two runs with one id, the later has the process."""
        runs = sorted(self._runs.live.items(), key=lambda item: item[1].manager.start_time or 0)
        return {
            run.log.pid: (key, run)
            for key, run in runs
            if run.log and run.log.source == source and not run.ended_at and run.status != "gone"
        }

    def pids(self, source: str) -> list[int]:
        return list(self._open_runs(source))

    def take(self, check: ProcessCheck, snapshot: Snapshot) -> None:
        for pid, (key, run) in self._open_runs(snapshot.origin.name).items():
            if pid in check.owners:
                self._note_alive(key, run, check.owners[pid], check.table, snapshot)
            elif pid in check.absent and run.process_table == check.table:
                self._presence.process_ended(run, snapshot)
                self._runs.put(key, run)

    def _note_alive(self, key: str, run: Run, owner: str | None, table: str, snapshot: Snapshot) -> None:
        has_changed = run.process_table != table or snapshot.time - run.alive_at >= MINUTE
        run.process_table = table
        if run.manager.is_anonymous:  # else polls bring its news
            run.manager.owner = owner
            has_changed |= self._status.review_waiting(run, snapshot)
        if has_changed:
            run.alive_at = snapshot.time
            if run.manager.is_anonymous:
                run.heard_at = max(run.heard_at, snapshot.time)
            self._runs.put(key, run)
