"""Long polling for `wait`: an answer with no news is held back, so that a waiting user costs little.

The answer is sent as soon as one of its jobs has an event, and the command then asks again.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress

from jobtail.api.question import from_json
from jobtail.api.wait import AwaitedJob, AwaitedJobs, WaitRequest
from jobtail.model.events import Event, JobEvent
from jobtail.web.page_process import PageResponse

_LONGEST_HOLD = 1800
_HOLD_OF_DEPENDENT = 300  # shorter, because only one chain of a job's dependencies is watched
_LONGEST_OVER_TCP = 50  # a proxy gives up after a minute
_HOLD_OF_UNSEEN = 2  # an unseen job may be another user's, so its events must not end the hold


def touched_jobs(events: Collection[Event]) -> frozenset[str] | None:
    """The ids that these events are about, or None if they concern everyone who waits."""
    if any(event.kind in ("source_down", "source_up") for event in events):
        return None
    jobs = (event for event in events if isinstance(event, JobEvent))
    return frozenset(event.array_job_id or event.job_id for event in jobs)


def _longest_hold(jobs: list[AwaitedJob], is_over_tcp: bool) -> int:
    if not all(job.statuses for job in jobs):
        return _HOLD_OF_UNSEEN
    if is_over_tcp:
        return _LONGEST_OVER_TCP
    has_dependencies = any(len(job.watched) > len(job.statuses) for job in jobs)
    return _HOLD_OF_DEPENDENT if has_dependencies else _LONGEST_HOLD


class Waiters:
    def __init__(self) -> None:
        self._held: dict[asyncio.Event, list[str]] = {}
        self._wakes = 0

    def wake(self, job_ids: frozenset[str] | None = None) -> None:
        self._wakes += 1
        for woken, watched in self._held.items():
            if job_ids is None or not job_ids.isdisjoint(watched):
                woken.set()

    async def hold(
        self, question: bytes, ask: Callable[[], Awaitable[PageResponse]], is_over_tcp: bool
    ) -> PageResponse:
        wakes, response = self._wakes, await ask()
        if response.status != 200 or wakes != self._wakes:  # an event that came meanwhile may not be in it
            return response
        jobs = from_json(response.body, AwaitedJobs).jobs
        seconds = min(from_json(question, WaitRequest).hold_seconds, _longest_hold(jobs, is_over_tcp))
        if seconds and all(job.is_open for job in jobs):
            self._held[woken := asyncio.Event()] = [job_id for job in jobs for job_id in job.watched]
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await woken.wait()
            finally:
                del self._held[woken]
        return response
