"""An array as a grid of cells. Where a cell has several tasks, the worst of them gives its colour."""

from collections.abc import Mapping
from itertools import count

from msgspec import Struct

from jobtail.model.tasks import TaskSet
from jobtail.web.pages.words import TONES, tone

_MOST_CELLS = 1000


class Cell(Struct):
    first: int
    last: int
    counts: dict[str, int]  # by state, the worst first


class TaskMap(Struct):
    cells: list[Cell]
    tasks_per_cell: int  # at most


def task_map(task_states: Mapping[str, str]) -> TaskMap:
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
