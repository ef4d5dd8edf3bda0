"""A run's counts over time, thinned so that they stay few, and the rate that they give."""

from jobtail.model.managers import HISTORY_POINTS, HISTORY_SPACE, Counts, Run
from jobtail.tracking.unit_of_work import UnitOfWork


class Histories:
    def __init__(self, cluster: str, work: UnitOfWork) -> None:
        self._table = work.table(HISTORY_SPACE + cluster, list[Counts], preload=False)

    def sample(self, run: Run) -> None:
        now = max(run.record_time, run.log.time if run.log else 0)
        age = now - (run.manager.start_time or run.first_seen)
        if (
            now - run.sampled_at < max(1, age // HISTORY_POINTS)
            or (counts := run.counts).time <= run.sampled_at
        ):
            return
        points = [*(self._table.get(run.id) or ()), counts]
        if len(points) > HISTORY_POINTS:
            del points[
                min(range(1, HISTORY_POINTS), key=lambda at: points[at + 1].time - points[at - 1].time)
            ]
        run.sampled_at = counts.time
        self._table.retire(run.id, points, counts.time)
