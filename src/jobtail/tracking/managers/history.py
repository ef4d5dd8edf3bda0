"""A run's counts over time, thinned so that they stay few, and the rate that they give."""

from collections.abc import Sequence

from jobtail.model.times import MINUTE
from jobtail.tracking.managers.run import Counts, Run
from jobtail.tracking.unit_of_work import UnitOfWork

SPACE = "manager_history/"
MOST_POINTS = 240
_RATE_WINDOW = 15 * MINUTE
_RATE_TASKS = 10


class Histories:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._table = work.table(SPACE + cluster, list[Counts], preload=False)

    def sample(self, run: Run) -> None:
        now = max(run.record_time, run.log.time if run.log else 0)
        age = now - (run.manager.start_time or run.first_seen)
        if now - run.sampled_at < max(1, age // MOST_POINTS) or (counts := run.counts).time <= run.sampled_at:
            return
        points = [*(self._table.get(run.id) or ()), counts]
        if len(points) > MOST_POINTS:
            del points[min(range(1, MOST_POINTS), key=lambda at: points[at + 1].time - points[at - 1].time)]
        run.sampled_at = counts.time
        self._table.retire(run.id, points, counts.time)


def recent_span(points: Sequence[Counts], last: Counts) -> tuple[int, int] | None:
    """The tasks done lately and the seconds that they took, or None if no rate is known.

    It goes back a quarter of an hour, and further where tasks are long, until it holds ten of them.
    """
    span = None
    for point in reversed(points):
        if point.done is None or last.done is None or point.time >= last.time:
            continue
        span = max(0, last.done - point.done), last.time - point.time
        if span[0] >= _RATE_TASKS and span[1] >= _RATE_WINDOW:
            break
        if span[0] and not point.running and point.done == 0:
            break  # before this, it had not begun to work
    return span
