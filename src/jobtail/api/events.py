"""Events that pass a filter, and one id's events sorted into the jobs that have had that id."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

from msgspec import Struct

from jobtail.api.view import View
from jobtail.model.events import StoredEvent
from jobtail.model.filter import Filter, JobId
from jobtail.model.times import iso
from jobtail.model.tracked import NEVER


class History(Struct):
    """The events of one job or array, oldest first."""

    cluster: str
    job_id: str  # an array's own, for its tasks
    incarnation: int  # its first submit time, which tells apart the jobs of a recycled id; 0 if unknown
    events: list[StoredEvent]


def job_histories(view: View, job: JobId, cluster: str | None = None) -> list[History]:
    """One history for each job that has had this id, newest first.

    Two clusters count alike, and Slurm uses its ids again, so there may be several.
    """
    wanted = Filter(jobs=(job,), cluster=cluster)
    return view.read(lambda: split_by_job(view, view.events(wanted, limit=NEVER)))


def split_by_job(view: View, events: Iterable[StoredEvent]) -> list[History]:
    """Jobs' events, given oldest first, as a history for each job, newest first."""
    by_id: dict[tuple[str, str], list[StoredEvent]] = {}
    for event in events:
        by_id.setdefault((event["cluster"], event.get("array_job_id") or event["job_id"]), []).append(event)
    query = "SELECT DISTINCT incarnation FROM jobs WHERE cluster = ? AND public_id = ? ORDER BY 1"
    found: dict[tuple[str, str, int], list[StoredEvent]] = {}
    for job, own in by_id.items():
        known = [incarnation for (incarnation,) in view.rows(query, job)] or [0]
        for event, incarnation in zip(own, incarnations_of(own, known), strict=True):
            found.setdefault((*job, incarnation), []).append(event)
    histories = [History(*job, own) for job, own in found.items()]
    return sorted(histories, key=lambda history: (-history.incarnation, -history.events[-1]["id"]))


def incarnations_of(events: Sequence[StoredEvent], incarnations: Sequence[int]) -> list[int]:
    """The incarnation of each event of one job id. Both lists are oldest first.

    An incarnation is a job's first submit time, so an event belongs to the last one that is not after it.
    The exception is a job that vanished, which may be noticed only when the next job has its id.
    """
    starts = [iso(incarnation) for incarnation in incarnations]
    found: list[int] = []
    for event in events:
        if found and event["kind"] in ("job_vanished", "job_recovered"):
            found.append(found[-1])
        else:
            found.append(incarnations[max(0, bisect_right(starts, event["time"]) - 1)])
    return found
