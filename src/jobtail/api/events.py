"""Events that pass a filter, and one id's events sorted into the jobs that have had that id."""

from collections.abc import Iterable

from msgspec import Struct

from jobtail.api.filters import Filter, JobId
from jobtail.model.events import StoredEvent
from jobtail.model.times import iso
from jobtail.store import EventFilter, StoreReader


class History(Struct):
    """The events of one job or array, oldest first."""

    cluster: str
    job_id: str  # an array's own, for its tasks
    incarnation: int  # its first submit time, which tells apart the jobs of a recycled id; 0 if unknown
    events: list[StoredEvent]


def event_filter(wanted: Filter) -> EventFilter:
    """What to give the store's `page` or `events`."""
    return EventFilter(
        kinds=wanted.kinds,
        since=None if wanted.since is None else iso(wanted.since),
        until=None if wanted.until is None else iso(wanted.until + 1),
        cluster=wanted.cluster,
        jobs=tuple(job.id if job.tasks is None else str(job) for job in wanted.jobs),
        users=wanted.users,
        accounts=wanted.accounts,
        partitions=wanted.partitions,
        nodes=wanted.nodes,
        names=wanted.names,
        states=wanted.states,
        causes=wanted.causes,
        failed=wanted.failed,
        stalled=wanted.stalled,
    )


def job_histories(store: StoreReader, job: JobId, cluster: str | None = None) -> list[History]:
    """One history for each job that has had this id, newest first.

    Two clusters count alike, and Slurm uses its ids again, so there may be several.
    """
    wanted = event_filter(Filter(jobs=(job,), cluster=cluster))
    return store.read(lambda: split_by_job(store, store.events(wanted)))


def split_by_job(store: StoreReader, events: Iterable[StoredEvent]) -> list[History]:
    """Jobs' events, given oldest first, as a history for each job, newest first."""
    histories = [History(*job, own) for job, own in store.by_incarnation(events).items()]
    return sorted(histories, key=lambda history: (-history.incarnation, -history.events[-1]["id"]))
