"""Finds the TrackedJob that a record speaks of, or makes one if the job is new and wanted."""

from msgspec import structs

from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range, task_key, with_tasks
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.snapshot import Snapshot


def key_of(job: Job) -> str:
    """The key of a plain job or of a single task."""
    return task_key(job.array) if job.array else job.job_id


def is_followed(entry: TrackedJob, job: Job, snapshot: Snapshot) -> bool:
    """A job that was let go when a filter was narrowed is not taken up again."""
    return bool(entry.listers) or entry.vanished or snapshot.origin.scope.holds_job(job)


class EntryFinder:
    def __init__(self, index: JobIndex, arrays: Arrays, events: JobEvents) -> None:
        self._index, self._arrays, self._events = index, arrays, events

    def find(
        self, job: Job, snapshot: Snapshot, is_from_accounting: bool = False
    ) -> list[tuple[TrackedJob | None, Job]]:
        """Each entry with its part of the record. The entry is None for a job, or tasks, that are new."""
        array = job.array
        if array is None:
            return [(self._index.entries.get(job.job_id), job)]
        if not (snapshot.origin.scope.holds_job(job) or array.job_id in self._index.array_entries):
            return []
        if not is_range(array):
            return [(self._arrays.single(job, array, snapshot), job)]
        parts: list[tuple[TrackedJob | None, Job]] = []
        for found in self._arrays.ranges(job, array, snapshot, is_from_accounting):
            if isinstance(found, TaskSet):
                parts.append((None, with_tasks(job, found)))
            else:
                assert found.job.array is not None
                own = structs.replace(array, tasks=found.job.array.tasks, count=found.count)
                parts.append((found, structs.replace(job, array=own)))
        return parts

    def is_wanted(self, job: Job, snapshot: Snapshot, is_queued_now: bool) -> bool:
        """Filters apply at first sight only, so a job that moves out of scope still gets its end."""
        if not snapshot.origin.scope.holds_job(job):
            return False
        # What is older than the store's memory may have had its events already.
        last_seen = job.end_time or snapshot.time if job.state in END_STATES else snapshot.time
        return is_queued_now or last_seen > self._index.entries.horizon

    def create(self, job: Job, snapshot: Snapshot) -> TrackedJob:
        array, now = job.array, snapshot.time
        if array is None:
            return TrackedJob(job.job_id, job, None, now, incarnation=job.submit_time or now)
        entry = TrackedJob(self._arrays.register(array), job, None, now)
        entry.incarnation = self._arrays.incarnation(array.job_id)
        if array.throttled:  # between starts it shows an ordinary reason and an old EligibleTime
            entry.waiting_since = now
        return entry

    def replace(self, entry: TrackedJob, job: Job, snapshot: Snapshot) -> TrackedJob:
        """Slurm has given the entry's id to another job. The entry must have been lifted."""
        if snapshot.lister in entry.listers and entry.state not in END_STATES and not entry.vanished:
            self._events.vanish(entry, snapshot)
        self._index.delist(entry, *entry.listers)
        incarnation = self._arrays.incarnation(job.array.job_id) if job.array else 0
        if incarnation in (0, entry.incarnation):
            incarnation = job.submit_time or snapshot.time
        return TrackedJob(entry.key, job, None, snapshot.time, incarnation=incarnation)
