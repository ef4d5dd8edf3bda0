"""A job's life as stretches of time in each state."""

from collections.abc import Sequence

from msgspec import Struct, field

from jobtail.api.job_rows import JobRow
from jobtail.model.events import StoredEvent
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, ENDED_OR_VANISHED, VANISHED, WAITING_STATES, stage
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
        """Any state but an end lasts until the next one, or until `seen_at`."""
        if self.stretches:
            last = self.stretches[-1]
            if state == last.state and state not in ENDED_OR_VANISHED:
                return
            at = max(at, last.start)
            last.end = last.start if last.state in ENDED_OR_VANISHED else at
        self.stretches.append(Stretch(state, at, at if state in ENDED_OR_VANISHED else max(at, seen_at)))


def start_of(attempt: Job) -> int | None:
    return attempt.start_time if attempt.has_run else None


def of_job(ended: Sequence[Job], current: Job | None, events: list[StoredEvent], seen_at: int) -> Timeline:
    """The timeline of one job or task. Nothing is known of it after `seen_at`.

    Its attempts give each wait, run and end, also those that no poll saw. Its events, oldest first, add what
    no record keeps, such as a suspension or a stall.
    """
    changes: list[tuple[int, str]] = []
    free_from = 0  # a requeued job may keep its first submit time
    for attempt in (*ended, *filter(None, [current])):
        start = None if attempt is current and attempt.state in WAITING_STATES else start_of(attempt)
        end = attempt.end_time if attempt.state in END_STATES else None
        submit = max(attempt.submit_time or 0, free_from)
        recorded = ((submit, "PENDING"), (start, "RUNNING"), (end, attempt.state))
        changes += [(at, state) for at, state in recorded if at]
        free_from = end or (start or 0) + (attempt.run_time_seconds or 0)
    changes += [(unix_time(event["time"]), state) for event in events if (state := _seen(event, changes))]
    line = Timeline(stalls=_stalls(events, seen_at))
    for at, state in sorted(changes, key=lambda change: change[0]):
        line.enter(state, at, seen_at)
    return line


def _seen(event: StoredEvent, recorded: Sequence[tuple[int, str]]) -> str | None:
    """The state that an event leads to, unless the records say the same. A capture may have no times."""
    if event["kind"] != "job_state_changed":
        return VANISHED if event["kind"] == "job_vanished" else None
    state: str = event["to"]
    is_resumed = event["from"] is not None and stage(event["from"]) == stage(state) != 2
    return state if is_resumed or all(state != known for _, known in recorded) else None


def _stalls(events: list[StoredEvent], seen_at: int) -> list[Stretch]:
    stalls, open_stalls = [], dict[str, Stretch]()
    for event in events:
        kind, at = event["kind"], unix_time(event["time"])
        over: list[str] = []
        if kind == "job_vanished" or (kind == "job_state_changed" and event["to"] in ENDED_OR_VANISHED):
            over = list(open_stalls)
        elif kind == "job_stalled":
            stalls.append(Stretch(event["reason"], unix_time(event["since"]), max(at, seen_at)))
            open_stalls[event["reason"]] = stalls[-1]
        elif kind == "job_recovered" and event["reason"] in open_stalls:
            over = [event["reason"]]
        for stall in map(open_stalls.pop, over):
            stall.end = max(at, stall.start)
    return stalls


def of_row(row: JobRow, seen_at: int) -> Timeline:
    """The timeline of a job's latest attempt, from the times in its row."""
    line = Timeline()
    if row.submit_time:
        line.enter("PENDING", unix_time(row.submit_time), seen_at)
    if row.start_time and (row.node_list or row.run_time_seconds):
        line.enter("RUNNING", unix_time(row.start_time), seen_at)
    if row.end_time:
        line.enter(row.state, unix_time(row.end_time), seen_at)
    return line
