"""Which of the jobs that have had one id an event belongs to.

An incarnation is a job's first submit time, so an event belongs to the last one that is not after it.
But that a job has vanished, and so is no longer stalled, may be noticed only when its id is seen on the next.
"""

from bisect import bisect_right
from collections.abc import Sequence

from jobtail.model.events import StoredEvent
from jobtail.model.times import iso


def incarnations_of(events: Sequence[StoredEvent], incarnations: Sequence[int]) -> list[int]:
    """One for each event. The events are of one id in one cluster, and both lists are oldest first."""
    starts = [iso(incarnation) for incarnation in incarnations]
    found: list[int] = []
    for event in events:
        if found and event["kind"] in ("job_vanished", "job_recovered"):
            found.append(found[-1])
        else:
            found.append(incarnations[max(0, bisect_right(starts, event["time"]) - 1)])
    return found
