"""A job's life as stretches of time in each state."""

from msgspec import Struct, field

from jobtail.api.job_rows import JobRow
from jobtail.model.events import StoredEvent
from jobtail.model.states import END_STATES, VANISHED, WAITING_STATES
from jobtail.model.times import unix_time


class Stretch(Struct):
    """An end, such as FAILED, takes no time."""

    state: str
    start: int
    end: int


class Timeline(Struct):
    stretches: list[Stretch] = field(default_factory=list)
    stalls: list[Stretch] = field(default_factory=list)

    @property
    def start(self) -> int:
        return min(stretch.start for stretch in (*self.stretches, *self.stalls))

    @property
    def end(self) -> int:
        return max(stretch.end for stretch in (*self.stretches, *self.stalls))

    def enter(self, state: str, at: int, seen_at: int) -> None:
        """A state that is no end lasts until `seen_at`, unless another follows."""
        if self.stretches:
            last = self.stretches[-1]
            if state == last.state and not _is_end(state):
                return
            at = max(at, last.start)
            last.end = last.start if _is_end(last.state) else at
        self.stretches.append(Stretch(state, at, at if _is_end(state) else max(at, seen_at)))


def _is_end(state: str) -> bool:
    return state in END_STATES or state == VANISHED


def of_events(events: list[StoredEvent], seen_at: int) -> Timeline:
    """From the events of one job or task, oldest first. Nothing is known of it after `seen_at`."""
    line, open_stalls = Timeline(), dict[str, Stretch]()
    for event in events:
        kind, at = event["kind"], unix_time(event["time"])
        over: list[str] = []
        if kind in ("job_state_changed", "job_vanished"):
            state = event["to"] or VANISHED
            if state in END_STATES:
                _add_unseen_run(line, event, seen_at)
            line.enter(state, at, seen_at)
            over = list(open_stalls) if _is_end(state) else []
        elif kind == "job_requeued":
            _add_unseen_run(line, event, seen_at)
            line.enter("PENDING", at, seen_at)
            if event.get("state") == "RUNNING":  # it may have no change of state to show for that
                line.enter("RUNNING", at, seen_at)
        elif kind == "job_stalled":
            since = unix_time(event["since"])
            open_stalls[event["reason"]] = Stretch(event["reason"], since, max(at, seen_at))
            line.stalls.append(open_stalls[event["reason"]])
        elif kind == "job_recovered" and event["reason"] in open_stalls:
            over = [event["reason"]]
        for stall in map(open_stalls.pop, over):
            stall.end = max(at, stall.start)
    return line


def _add_unseen_run(line: Timeline, end: StoredEvent, seen_at: int) -> None:
    """An attempt may start and end between two polls."""
    if end["run_time_seconds"] and (not line.stretches or line.stretches[-1].state in WAITING_STATES):
        line.enter("RUNNING", unix_time(end["time"]) - end["run_time_seconds"], seen_at)


def of_row(row: JobRow, seen_at: int) -> Timeline:
    """Of the latest attempt, from the times in a job's row."""
    line = Timeline()
    if row.submit_time:
        line.enter("PENDING", unix_time(row.submit_time), seen_at)
    if row.start_time and (row.node_list or row.run_time_seconds):
        line.enter("RUNNING", unix_time(row.start_time), seen_at)
    if row.end_time:
        line.enter(row.state, unix_time(row.end_time), seen_at)
    return line
