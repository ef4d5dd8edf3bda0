"""The pages' pictures: a manager's counts over time, a report's trend, and an array's tasks."""

from collections.abc import Mapping, Sequence
from itertools import count, islice

from msgspec import Struct

from jobtail.api.report import Report
from jobtail.model.calendar import Period, divided
from jobtail.model.managers import Counts
from jobtail.model.tasks import TaskSet
from jobtail.model.times import HOUR
from jobtail.web.pages.words import TONES, tone

_MOST_CELLS = 1000
_MOST_BARS = 400
_LEAST_SHARE_DRAWN = 0.1  # of capacity; under it, the bars would be too low to compare


class Line(Struct):
    name: str
    points: str  # for an SVG polyline
    latest: int
    highest: int


class Chart(Struct):
    title: str
    lines: list[Line]
    top: int
    start: int
    end: int


def chart(title: str, counts: Sequence[Counts], fields: Sequence[str]) -> Chart | None:
    """Lines in a square whose side is 100. None if no figure is known.

    One that is missing is left out, and not drawn as 0.
    """
    known = {
        name: [(point.time, value) for point in counts if (value := getattr(point, name)) is not None]
        for name in fields
    }
    if not (highest := {name: max(value for _, value in own) for name, own in known.items() if own}):
        return None
    top = _round_top(max(highest.values()))
    start, end = counts[0].time, counts[-1].time
    lines = []
    for name in highest:
        # A count holds until the next is known, so the line goes in steps.
        steps, level = [], None
        for at, value in known[name]:
            x, y = 100 * (at - start) / max(1, end - start), 100 - 100 * value / top
            steps += [f"{x:.1f},{height:.1f}" for height in (y if level is None else level, y)]
            level = y
        lines.append(Line(name, " ".join(steps), known[name][-1][1], highest[name]))
    return Chart(title, lines, top, start, end)


def _round_top(highest: float) -> int:
    return next(
        top for n in count() for step in (1, 2, 3, 4, 5, 6, 8) if (top := step * int(10**n)) >= highest
    )


class Bar(Struct):
    """Its amounts are in hours."""

    period: Period
    allocated: float
    wasted: float
    capacity: float
    down: float


class Trend(Struct):
    resource: str
    unit: str
    bars: list[Bar]
    top: int
    has_capacity: bool


def trend(report: Report, unit: str, resource: str) -> Trend | None:
    """A bar for each hour, day or month of a report by that unit. None if there is nothing to compare."""
    rows = {row[unit]: row for row in report.rows}
    names = (f"{resource}_seconds", f"wasted_{resource}_seconds")
    fields = (*names, f"{resource}_capacity_seconds", f"{resource}_down_seconds")
    bars = []
    for period in islice(divided(Period(report.since, report.until), unit), _MOST_BARS + 1):
        row = rows.pop(period.name, {})
        bars.append(Bar(period, *((row.get(field) or 0) / HOUR for field in fields)))
    if not 1 < len(bars) <= _MOST_BARS or not (highest := max(bar.allocated for bar in bars)):
        return None
    capacity = max(bar.capacity for bar in bars)
    has_capacity = 0 < _LEAST_SHARE_DRAWN * capacity <= highest
    return Trend(resource, unit, bars, _round_top(max(highest, capacity * has_capacity)), has_capacity)


class Cell(Struct):
    first: int
    last: int
    counts: dict[str, int]  # by state, the worst first


class TaskMap(Struct):
    cells: list[Cell]
    tasks_per_cell: int  # at most


def task_map(task_states: Mapping[str, str]) -> TaskMap:
    """An array as a grid. Where a cell has several tasks, the worst of them gives its colour."""
    states = sorted(task_states, key=lambda state: TONES.index(tone(state)))
    tasks = {state: TaskSet.parse(task_states[state]) for state in states}
    if sum(map(len, tasks.values())) <= _MOST_CELLS:
        cells = [Cell(task, task, {state: 1}) for state, own in tasks.items() for task in own]
        return TaskMap(sorted(cells, key=lambda cell: cell.first), 1)
    lowest = min(next(iter(own)) for own in tasks.values())
    highest = max(next(own.last(1)) for own in tasks.values())
    round_widths = (step * 10**power for power in count() for step in (1, 2, 5))
    width = next(width for width in round_widths if width * _MOST_CELLS > highest - lowest)
    cells = []
    for first in range(lowest, highest + 1, width):
        span = TaskSet([range(first, first + width)])
        if counts := {state: size for state, own in tasks.items() if (size := len(span & own))}:
            cells.append(Cell(first, min(first + width - 1, highest), counts))
    return TaskMap(cells, width)
