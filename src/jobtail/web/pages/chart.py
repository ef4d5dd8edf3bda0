"""A manager's counts over time, as lines in a square whose side is 100."""

from collections.abc import Sequence
from itertools import count

from msgspec import Struct

from jobtail.model.managers import Counts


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
    """None if no figure is known. One that is missing is left out, and not drawn as 0."""
    known = {
        name: [(point.time, value) for point in counts if (value := getattr(point, name)) is not None]
        for name in fields
    }
    if not (highest := {name: max(value for _, value in own) for name, own in known.items() if own}):
        return None
    round_tops = (step * 10**power for power in count() for step in (1, 2, 3, 4, 5, 6, 8))
    top = next(top for top in round_tops if top >= max(highest.values()))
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
