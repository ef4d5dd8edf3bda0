"""Keeps the watermark: the time up to which accounting's ends have been read.

sacct exits 0 while its database is behind, so an empty window proves nothing. But the controller sends its
news in order. Once accounting shows an end, it has all that came before. So the watermark, which is
`Health.accounted_until`, follows the latest end that accounting has shown, and each pass over time starts
again from there. A pass that is too long for one query is made in several windows.
"""

from collections.abc import Iterable

from jobtail.model.attempts import JobRows
from jobtail.model.policy import Origin
from jobtail.model.stored import SweepState, sweep_space
from jobtail.model.times import HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.tables import Table
from jobtail.tracking.tracker import Tracker

# Ends reach accounting a little out of order, and a short job's first row is a stub.
_DISORDER = 2 * MINUTE
# Where no job ends there is no proof. Once accounting has answered for an hour, it is taken to lag by less.
_LONGEST_LAG = 6 * HOUR


def sweep_states(tracker: Tracker, cluster: str) -> Table[SweepState]:
    """How far each of a cluster's sources has read accounting."""
    return tracker.work.table(sweep_space(cluster), SweepState)


class Sweep:
    def __init__(self, tracker: Tracker, origin: Origin, now: int) -> None:
        self._tracker, self._origin = tracker, origin
        self._states = sweep_states(tracker, origin.cluster)
        health = tracker.health.of(origin)
        if not health.accounted_until:
            tracker.health.edit(origin).accounted_until = now
        since = health.accounted_until or now
        self.state = self._states.live.get(origin.name) or SweepState(since, since, since, origin.scope)
        if origin.name not in self._states.live:
            self.save()
        if self.state.scope != origin.scope:  # what a wider filter lets in from the past is no news
            tracker.health.edit(origin).accounted_until = max(since, self.state.reached - _DISORDER)
            self.state.scope, self.state.cursor = origin.scope, 0
            self.save()

    def save(self) -> None:
        self._states.put(self._origin.name, self.state)

    @property
    def _watermark(self) -> int:
        return self._tracker.health.of(self._origin).accounted_until or 0

    def next_window(self, longest: int, polled_at: int) -> tuple[int, int]:
        """A job that ended after the last poll of the queue is left to the next poll."""
        since = min(self.state.cursor or self._watermark, polled_at)
        return since, min(since + longest, polled_at)

    def note_ends(self, jobs: Iterable[JobRows], now: int) -> int:
        """Gives the time up to which these rows show accounting to be complete."""
        latest = min(max((row.job.end_time or 0 for rows in jobs for row in rows), default=0), now)
        if latest > self.state.latest_end:
            self.state.latest_end = latest
            self.save()
        return latest

    def proven_until(self, now: int) -> int:
        state = self.state
        has_settled = state.answering_since is not None and now - state.answering_since >= HOUR
        return max(state.latest_end, now - _LONGEST_LAG if has_settled else 0)

    def swept(self, since: int, until: int, proven_until: int, polled_at: int) -> None:
        """`proven_until` must have been known when the window was asked for, or come from its reply."""
        state, watermark = self.state, self._watermark
        if since <= watermark:
            watermark = max(watermark, min(until, proven_until - _DISORDER))
            self._tracker.health.edit(self._origin).accounted_until = watermark
        # Going back a little keeps the watermark moving. Going back far would keep the pass from moving.
        is_close = until - watermark <= (until - since) // 2
        state.cursor = 0 if until >= polled_at else watermark if is_close else until
        state.reached = max(state.reached, until)
        self.save()

    def need_no_answer(self, missing: list[TrackedJob]) -> list[TrackedJob]:
        """The missing jobs that can only have been cancelled, as they cannot have run between two polls.

        They could have if a poll was missed, or if Slurm dropped another end between the same polls.
        """
        unsure = {
            self.state.resumed_at,
            *(entry.missing_since for entry in missing if not entry.presumed_end),
        }
        return [entry for entry in missing if entry.missing_since not in unsure]

    def note_answer(self, has_answered: bool, now: int) -> None:
        self.state.answering_since = (self.state.answering_since or now) if has_answered else None
        self.save()

    def rewind(self, clock_step: int, now: int) -> None:
        """After the clock is put back, no mark may lie in the future."""
        if clock_step >= 0 and self.state.reached <= now:
            return
        step, state = min(clock_step, 0), self.state
        self._tracker.health.edit(self._origin).accounted_until = min(self._watermark + step, now)
        state.reached, state.latest_end = min(state.reached + step, now), min(state.latest_end + step, now)
        state.news_since, state.cursor, state.answering_since = min(state.news_since, now), 0, None
        self.save()
