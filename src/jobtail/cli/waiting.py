"""Watches the store until jobs are over, and knows when waiting is of no use.

A job that the store lacks may have been submitted a moment ago, so it is waited for. Only once the daemon
has had an answer from well after the wait began is the id taken to be wrong.
"""

import time
from collections.abc import Callable, Sequence

from jobtail.api.job_lookup import NamedJob, find_newest, no_such_job
from jobtail.api.outcomes import Outcome, may_be_reused, outcome
from jobtail.api.view import View
from jobtail.model.errors import JobtailError
from jobtail.model.filter import JobId
from jobtail.model.stored import FAILURES_BEFORE_DOWN, Health
from jobtail.model.text import clip

RESTART_SECONDS = 15  # the shipped units start a daemon again within 10
UNSEEN_SECONDS = 30
_PAUSE_SECONDS = 0.2
_PAUSE_PER_SECOND_OF_WORK = 20  # so that a wait for a huge array takes 5% of a core at most


class Waiter:
    def __init__(
        self, store: View, jobs: Sequence[JobId], cluster: str | None, say: Callable[[str], None]
    ) -> None:
        """`say` is given what the person waiting should know meanwhile."""
        self._store, self._cluster, self._say = store, cluster, say
        self._found: dict[JobId, dict[NamedJob, Outcome]] = {job: {} for job in jobs}
        self._open = list(jobs)
        self._started = time.time()
        self._daemon_seen: float = store.written_at() or 0
        self._down_sources: set[str] = set()

    def run(self, timeout: float | None) -> bool:
        """False at the timeout. Raises JobtailError if no answer can come."""
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        while True:
            has_daemon, worked = self._store.has_daemon(), time.process_time()
            self._look(has_daemon)
            if not self._open:
                return True
            left = deadline - time.monotonic()
            if has_daemon:
                self._daemon_seen = time.time()
            elif left <= 0 or time.time() - self._daemon_seen > RESTART_SECONDS:
                raise JobtailError(
                    f"the daemon is not running, so no news of {self.awaited()} can come. "
                    "Start `jobtail run`, and wait again."
                )
            if left <= 0:
                return False
            pause = max(_PAUSE_SECONDS, (time.process_time() - worked) * _PAUSE_PER_SECOND_OF_WORK)
            time.sleep(min(pause, left))

    @property
    def outcomes(self) -> list[tuple[NamedJob, Outcome]]:
        return [pair for outcomes in self._found.values() for pair in outcomes.items()]

    def awaited(self) -> str:
        jobs = [str(job) if self._found[job] else f"{job} (not seen yet)" for job in self._open]
        return f"{'job' if len(jobs) == 1 else 'jobs'} {clip(', '.join(jobs), 200)}"

    def _look(self, has_daemon: bool) -> None:
        # The sources are read first, so that the jobs are at least as new as they say.
        every_source = self._store.space("source", Health).items()
        sources = {name: health for name, health in every_source if self._cluster in (None, health.cluster)}
        polls = [health.polled_at for health in sources.values() if health.polled_at]
        answers = polls or [max((health.last_data or 0 for health in sources.values()), default=0)]
        has_caught_up = min(answers) > self._started + UNSEEN_SECONDS
        expects_poll = has_daemon and bool(polls) and min(polls) <= self._started
        self._found |= self._store.read(lambda: {job: self._ask(job, expects_poll) for job in self._open})
        self._open = [job for job in self._open if _is_open(self._found[job])]
        for job, outcomes in self._found.items():
            if not outcomes and has_caught_up:
                raise no_such_job(self._store, job, self._cluster)
            if Outcome.UNFOLLOWED in outcomes.values():
                raise JobtailError(
                    f"the daemon no longer follows job {job}, so its end will not be seen. "
                    "Check the `users` and `partitions` of its source."
                )
        if has_daemon and self._open:
            self._tell_of_outages(sources)

    def _ask(self, job: JobId, expects_poll: bool) -> dict[NamedJob, Outcome]:
        store = self._store
        outcomes = {named: outcome(store, named) for named in find_newest(store, job, self._cluster)}
        is_doubtful = expects_poll and not self._found[job] and not _is_open(outcomes)
        if is_doubtful and any(may_be_reused(store, named.submission) for named in outcomes):
            return {}
        return outcomes

    def _tell_of_outages(self, sources: dict[str, Health]) -> None:
        down = {name for name, health in sources.items() if health.failures >= FAILURES_BEFORE_DOWN}
        for name in sorted(down - self._down_sources):
            self._say(f"Source {name} is down ({sources[name].error}). Still waiting.")
        self._down_sources = down


def _is_open(outcomes: dict[NamedJob, Outcome]) -> bool:
    return not outcomes or Outcome.OPEN in outcomes.values()
