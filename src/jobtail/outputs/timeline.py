"""A job's events as stretches of time in each state."""

from msgspec import Struct

from jobtail.model.events import StoredEvent
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip
from jobtail.model.times import unix_time

_MOST_LANES = 40


class Stretch(Struct):
    state: str
    start: int
    end: int | None = None  # None while it lasts


class Lane(Struct):
    """One job, or the tasks of an array that have shared a history."""

    label: str
    stretches: list[Stretch]
    stalls: list[Stretch]
    outcome: str | None


def lanes(events: list[StoredEvent]) -> list[Lane]:
    """From the events of one job or array, oldest first."""
    return [_lane(label, history) for label, history in _histories(events)] if events else []


def _histories(events: list[StoredEvent]) -> list[tuple[str, list[StoredEvent]]]:
    tasks = [(TaskSet.parse(event["array_tasks"]), event) for event in events if "array_tasks" in event]
    if not tasks:
        return [(events[0]["job_id"], events)]
    # The latest events name the finest groups: a range only ever splits.
    groups: list[TaskSet] = []
    covered = TaskSet()
    for named, _ in reversed(tasks):
        if len(groups) < _MOST_LANES and (group := named - covered):
            groups.append(group)
            covered |= group
    groups.sort(key=lambda group: next(iter(group)))
    array_id = tasks[0][1]["array_job_id"]
    return [
        (
            f"{array_id}_{clip(str(group), 14)}",
            [event for named, event in tasks if next(iter(group)) in named],
        )
        for group in groups
    ]


def _lane(label: str, events: list[StoredEvent]) -> Lane:
    lane = Lane(label, [], [], None)
    latest = 0
    for event in events:
        kind = event["kind"]
        latest = max(latest, unix_time(event["time"]))
        if kind in ("job_state_changed", "job_vanished"):
            state = event["to"] or "VANISHED"
            is_end = state in END_STATES or kind == "job_vanished"
            if lane.stretches and lane.stretches[-1].end is None:
                lane.stretches[-1].end = latest
            elif is_end and event["run_time_seconds"]:  # first seen at its end
                lane.stretches.append(Stretch("RUNNING", latest - event["run_time_seconds"], latest))
            lane.outcome = state if is_end else None
            lane.stretches.append(Stretch(state, latest, latest if is_end else None))
        elif kind == "job_stalled":
            lane.stalls.append(Stretch(event["reason"], unix_time(event["since"])))
        for stall in lane.stalls:
            if stall.end is None and (
                lane.outcome or (kind == "job_recovered" and event["reason"] == stall.state)
            ):
                stall.end = latest
    return lane
