"""Sets of array task ids, held as ranges so that their cost follows their text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice
from math import lcm
from operator import attrgetter
from typing import Self

from jobtail.model.limits import HIGHEST_ARRAY_TASK

_RUN = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,9}))?)?", re.ASCII)
_start = attrgetter("start")


class TaskSet:
    """Its runs are sorted, and none begins before the one before it has ended.

    The operators give new sets. `add` and `remove` change this one, so that a task costs no copy of the rest.
    """

    __slots__ = ("_runs",)

    def __init__(self, runs: Iterable[range] = ()) -> None:
        self._runs: list[range] = []
        for run in runs:
            self._append(run)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read Slurm's spelling: "3", "1-4,6-20" or "0-30:3"."""
        runs = []
        for piece in text.split(",") if text else ():
            match = _RUN.fullmatch(piece)
            if not match:
                raise ValueError(f"{piece[:40]!r} is not an array task range")
            first, last = int(match[1]), int(match[2] or match[1])
            if not first <= last <= HIGHEST_ARRAY_TASK:
                raise ValueError(f"array tasks {piece} are backwards or past {HIGHEST_ARRAY_TASK:,}")
            runs.append(range(first, last + 1, int(match[3] or 1)))
        return cls(sorted(runs, key=_start))

    def _append(self, run: range) -> None:
        if len(run) < 2:
            if not run:
                return
            run = range(run.start, run.start + 1)
        if self._runs:
            last = self._runs[-1]
            if run.start <= last[-1]:
                raise ValueError("array task ranges overlap")
            if last.step == run.step == 1 and last.stop == run.start:
                run = range(self._runs.pop().start, run.stop)
        self._runs.append(run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def __bool__(self) -> bool:
        return bool(self._runs)

    def __iter__(self) -> Iterator[int]:
        return (task for run in self._runs for task in run)

    def __contains__(self, task: int) -> bool:
        index = bisect_right(self._runs, task, key=_start)
        return index > 0 and task in self._runs[index - 1]

    def __str__(self) -> str:
        return ",".join(map(_spell, self._runs))

    def __eq__(self, other: object) -> bool:
        """Whether they are spelled alike, so that a request with tasks in it can be a cache's key."""
        return isinstance(other, TaskSet) and self._runs == other._runs

    def __hash__(self) -> int:
        return hash(tuple(self._runs))

    def __and__(self, other: "TaskSet") -> "TaskSet":
        return TaskSet(shared for run in self._runs for shared in other._shared_with(run))

    def __sub__(self, other: "TaskSet") -> "TaskSet":
        return TaskSet(rest for run in self._runs for rest in _without(run, other._shared_with(run)))

    def __or__(self, other: "TaskSet") -> "TaskSet":
        added = other - self
        try:
            return TaskSet(sorted(self._runs + added._runs, key=_start))
        except ValueError:  # a strided run has new tasks in its gaps
            return TaskSet(range(task, task + 1) for task in sorted([*self, *added]))

    def add(self, task: int) -> None:
        if task not in self:
            self._splice(task, range(task, task + 1))

    def remove(self, task: int) -> None:
        self._splice(task, range(0))

    def _splice(self, task: int, middle: range) -> None:
        """Cut the run that spans `task`, and put `middle` in the task's place."""
        index = bisect_right(self._runs, task, key=_start)
        nearby = slice(max(index - 1, 0), index + 1)
        below = [run[: bisect_left(run, task)] for run in self._runs[nearby]]
        above = [run[bisect_right(run, task) :] for run in self._runs[nearby]]
        self._runs[nearby] = TaskSet((*below, middle, *above))._runs

    def last(self, count: int) -> Iterator[int]:
        """The highest tasks, from the top down."""
        return islice((task for run in reversed(self._runs) for task in reversed(run)), count)

    def beyond(self, other: "TaskSet") -> "TaskSet":
        """The tasks higher than every task of `other`."""
        return self & TaskSet([range(other._runs[-1][-1] + 1, HIGHEST_ARRAY_TASK + 1)])

    def _shared_with(self, run: range) -> Iterator[range]:
        first = max(bisect_right(self._runs, run.start, key=_start) - 1, 0)
        for own in self._runs[first : bisect_right(self._runs, run[-1], key=_start)]:
            if shared := _intersect(own, run):
                yield shared


def _spell(run: range) -> str:
    if len(run) == 1:
        return str(run.start)
    return f"{run.start}-{run[-1]}" + (f":{run.step}" if run.step > 1 else "")


def _intersect(a: range, b: range) -> range:
    coarse, fine = (a, b) if a.step >= b.step else (b, a)
    skip = max(0, -((coarse.start - fine.start) // coarse.step))
    # Remainders repeat after `fine.step` tries, so a shared task shows by then or never.
    for task in islice(coarse[skip:], fine.step):
        if task in fine:
            return range(task, min(a[-1], b[-1]) + 1, lcm(a.step, b.step))
    return range(0)


def _without(run: range, holes: Iterable[range]) -> Iterator[range]:
    start = run.start
    for hole in holes:
        yield range(start, hole.start, run.step)
        if hole.step == 2 * run.step:
            yield range(hole.start + run.step, hole[-1], hole.step)
        elif hole.step > run.step:
            yield from (range(task + run.step, task + hole.step, run.step) for task in hole[:-1])
        start = hole[-1] + run.step
    yield range(start, run.stop, run.step)
