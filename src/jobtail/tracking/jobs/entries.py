"""Finds the TrackedJob that a record speaks of, or makes one if the job is new and wanted.

Slurm uses an id again when its counter wraps, or after `slurmctld -c`. Only the newest job of an id is ever
live, so the one before must leave before the next is taken. Accounting goes on giving rows for all of them.
`first` is the earliest record at hand of the same job, whose submit time is the job's incarnation.
"""

from msgspec import structs

from jobtail.model.attempts import JobRows
from jobtail.model.records import Job
from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
from jobtail.model.times import MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range, task_key, with_tasks
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.lifecycle import Lifecycle
from jobtail.tracking.jobs.order import is_of_earlier_job
from jobtail.tracking.snapshot import Snapshot

_WAIT_FOR_AN_END = 2 * MINUTE  # of the job that had an id, before the next job of that id is taken


def key_of(job: Job) -> str:
    """The key of a plain job or of a single task."""
    return task_key(job.array) if job.array else job.job_id


def is_followed(entry: TrackedJob, job: Job, snapshot: Snapshot) -> bool:
    """False for a job that was dropped when its source's filter was narrowed."""
    return bool(entry.listers) or entry.vanished or snapshot.origin.scope.holds_job(job)


class EntryFinder:
    def __init__(self, index: JobIndex, arrays: Arrays, lifecycle: Lifecycle) -> None:
        self._index, self._arrays, self._lifecycle = index, arrays, lifecycle
        # Since when each job has waited for an earlier one's end, by its id and its submit time.
        self._successors: dict[tuple[str, int | None], int] = {}

    def find(
        self, job: Job, first: Job, snapshot: Snapshot, rows: JobRows | None = None
    ) -> list[tuple[TrackedJob | None, Job]]:
        """The entries that a record speaks of, each with its part of it. New jobs or tasks have None."""
        array, entries = job.array, self._index.entries
        if array is None:
            entry = entries.get(job.job_id)
            while rows and entry and is_of_earlier_job(rows, entry):
                entry = entries.get(job.job_id, before=entry.incarnation)
            return [(entry, job)]
        if not (snapshot.origin.scope.holds_job(job) or array.job_id in self._index.array_entries):
            return []
        entry = entries.live.get(task_key(array))
        if entry and first.submit_time in (entry.incarnation, entry.job.submit_time):
            return [(entry, job)]
        if (outgoing := self._arrays.outgoing(first)) and not self._make_way(outgoing, first, snapshot):
            return []
        task_map = self._arrays.task_map(first, snapshot)
        if not is_range(array):
            return [(self._arrays.single(task_map, array, snapshot), job)]
        parts: list[tuple[TrackedJob | None, Job]] = []
        for found in self._arrays.ranges(task_map, array, snapshot):
            if isinstance(found, TaskSet):
                parts.append((None, with_tasks(job, found)))
            else:
                assert found.job.array is not None
                own = structs.replace(array, tasks=found.job.array.tasks, count=found.count)
                parts.append((found, structs.replace(job, array=own)))
        return parts

    def is_wanted(self, job: Job, snapshot: Snapshot, is_queued_now: bool) -> bool:
        """Whether to follow a new job. Filters apply only now, so one that leaves them gets its end."""
        if not snapshot.origin.scope.holds_job(job):
            return False
        # Retention may have deleted a job this old, and its events must not come twice.
        last_seen = job.end_time or snapshot.time if job.state in END_STATES else snapshot.time
        return is_queued_now or last_seen > self._index.entries.horizon

    def create(self, job: Job, first: Job, snapshot: Snapshot) -> TrackedJob:
        array, now = job.array, snapshot.time
        entry = TrackedJob(job.job_id, job, None, now, incarnation=first.submit_time or now)
        if array:
            task_map = self._arrays.task_map(first, snapshot)
            entry.key, entry.incarnation = self._arrays.register(task_map, array), task_map.incarnation
            if array.throttled:  # between starts it shows an ordinary reason and an old EligibleTime
                entry.waiting_since = now
        return entry

    def successor(self, entry: TrackedJob, job: Job, first: Job, snapshot: Snapshot) -> TrackedJob | None:
        """The entry of the job that has taken this entry's id, or None if it must wait."""
        if not self._make_way([entry], first, snapshot):
            return None
        incarnation = max(first.submit_time or snapshot.time, entry.incarnation + 1)
        return TrackedJob(entry.key, job, None, snapshot.time, incarnation=incarnation)

    def _make_way(self, outgoing: list[TrackedJob], first: Job, snapshot: Snapshot) -> bool:
        """Retire the entries whose id a later job has taken, unless accounting has yet to give their ends.

        In that case the later job's record is skipped. The old entries go missing, and sacct is asked.
        """
        unended = [e for e in outgoing if snapshot.lister in e.listers and e.state not in END_STATES]
        if unended and snapshot.origin.live and snapshot.accounting is not None:
            since = self._successors.setdefault((first.public_id, first.submit_time), snapshot.time)
            if 0 <= snapshot.time - since < _WAIT_FOR_AN_END:
                return False
        for entry in filter(lambda entry: entry.listers, outgoing):
            self._index.lift(entry)
            if snapshot.lister in entry.listers and entry.state not in END_STATES:
                self._lifecycle.leave(entry, snapshot)
            entry.vanished |= entry.state not in END_STATES
            self._index.delist(entry, *entry.listers)
            self._index.place(entry)
        return True

    def has_successor(self, entry: TrackedJob, first: Job) -> bool:
        """Is this the first attempt of the job that waits for the entry's id?"""
        is_later = entry.incarnation < (first.submit_time or 0)
        return is_later and (first.public_id, first.submit_time) in self._successors

    def split(self, rows: JobRows) -> list[JobRows]:
        """Split rows that look like one job's attempts, where the queue has shown that the id was reused."""
        for cut in range(len(rows) - 1, 0, -1):
            if self._begins_job(rows[cut].job, rows[:cut]):
                rows[cut - 1].is_superseded, rows[cut].job.restarts = True, 0
                return [*self.split(rows[:cut]), rows[cut:]]
        return [rows]

    def _begins_job(self, job: Job, earlier: JobRows) -> bool:
        submitted, entries = job.submit_time, self._index.entries
        if not submitted or submitted == earlier[-1].job.submit_time:
            return False
        if (job.public_id, submitted) in self._successors:
            return True
        if job.array:
            return self._arrays.begins_at(job)
        entry = entries.get(job.job_id, before=submitted + 1)
        if entry is None or entry.incarnation != submitted:
            return False
        return is_of_earlier_job(earlier, entry) or entries.get(job.job_id, before=submitted) is not None
