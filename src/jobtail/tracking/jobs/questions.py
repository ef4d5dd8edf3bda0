"""Decides what accounting must be asked, so that work follows what changed.

A job is asked about when the queue shows that an attempt has ended, when it leaves the queue with no end, and
when a sweep of time finds an end that is not yet on record. An answer that is incomplete is asked for again,
at growing pauses, for a couple of minutes. After that the sweep will find it.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from jobtail.model.attempts import JobRows, Question
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, PHASES
from jobtail.model.times import MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range
from jobtail.tracking.jobs.entries import EntryFinder, key_of
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.merging import whole_exit_code
from jobtail.tracking.snapshot import Snapshot

_FOLLOW_UP_SECONDS = 2 * MINUTE


class FollowUp(Struct, gc=False):
    since: int
    due: int


def _awaits_rows(entry: TrackedJob) -> bool:
    has_ended = entry.state in END_STATES
    return bool(entry.open_ends) or (has_ended and entry.accounted_number < entry.attempt_number)


def _is_rewritten(row: Job, known: Job) -> bool:
    """A restarted controller may write an end again, and a short job's start can come after its end."""
    if row.exit_code is not None and whole_exit_code(row.exit_code, known.exit_code) != known.exit_code:
        return True
    return (row.run_time_seconds or 0) > (known.run_time_seconds or 0)


class Questions:
    def __init__(self, index: JobIndex, arrays: Arrays, finder: EntryFinder) -> None:
        self._index, self._arrays, self._finder = index, arrays, finder
        self._follow_ups: defaultdict[str, dict[str, FollowUp]] = defaultdict(dict)  # by lister and key
        self.latest_end = 0  # that a queue has shown, of a job that ran and so must get a row

    def about(self, jobs: Iterable[Job]) -> Question:
        question = Question()
        for job in jobs:
            if self.is_shared(job):
                question.arrays.add(job.array.job_id if job.array else job.job_id)
            elif job.array and job.job_id == job.array.job_id:  # the id alone would bring every task
                question.jobs.add(key_of(job))
            elif (entry := self._index.entries.live.get(job.job_id)) and entry.job.is_cron:
                question.cron_jobs[job.job_id] = entry.accounted_submit_time or entry.incarnation
            else:
                question.jobs.add(job.job_id)
        return question

    def is_shared(self, job: Job) -> bool:
        """Is this an array's record of tasks that have never started?"""
        if job.array is None:
            return self._arrays.has_lost_task_list(job)
        is_unstarted = job.job_id == job.array.job_id and not (job.node_list or job.restarts)
        return is_unstarted or is_range(job.array)

    def is_requeued(self, job: Job, news_since: int) -> bool:
        """Does this record from the queue show a requeue that has yet to be told?"""
        if not job.restarts or job.state in PHASES:
            return False
        entry = self._index.entries.live.get(key_of(job))
        if entry is None or entry.state is None:
            return (job.submit_time or 0) >= news_since
        return job.restarts > (entry.job.restarts or 0)

    def lacks_row(self, job: Job, rows: JobRows) -> bool:
        """Has accounting no end for the attempt in which this job was last seen, nor for a later one?"""
        entry = self._index.entries.live.get(key_of(job))
        since = (entry and entry.job.submit_time) or 0
        return not any(row.job.state in ATTEMPT_ENDS and (row.job.submit_time or 0) >= since for row in rows)

    def has_just_ended(self, job: Job) -> bool:
        if job.state not in END_STATES:
            return False
        if self._arrays.has_lost_task_list(job):
            return bool(self._arrays.waiting(job.job_id))
        entry = self._index.entries.live.get(key_of(job))
        return entry is None or entry.state not in END_STATES

    def is_settled(self, job: Job, snapshot: Snapshot) -> bool:
        """Given one of a job's rows: is there nothing to learn from the others, or from their steps?"""
        if self._arrays.has_lost_task_list(job):
            return not self._arrays.waiting(job.job_id)
        entry = self._index.entries.get(key_of(job))
        if entry is None and job.array and self.is_shared(job):
            ranges = self._arrays.ended_ranges(job.array)
            if ranges and not self._arrays.waiting(job.array.job_id):
                return all(entry.accounted_number for entry in ranges)
        if entry is None:
            return not self._finder.is_wanted(job, snapshot, is_queued_now=False)
        if (job.submit_time or 0) == entry.accounted_submit_time and not _awaits_rows(entry):
            return entry.accounted_number != entry.attempt_number or not _is_rewritten(job, entry.job)
        return (job.submit_time or 0) <= entry.accounted_submit_time

    def follow_up(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        if entry.state in END_STATES and entry.job.node_list:
            self.latest_end = max(self.latest_end, entry.job.end_time or 0)
        if _awaits_rows(entry):
            self._follow_ups[snapshot.lister][entry.key] = FollowUp(snapshot.time, snapshot.time + 1)

    def has_follow_ups(self, snapshot: Snapshot) -> bool:
        return any(one.due <= snapshot.time for one in self._follow_ups[snapshot.lister].values())

    def take_follow_ups(self, snapshot: Snapshot) -> tuple[list[TrackedJob], list[TrackedJob]]:
        """The jobs to ask about now, and those among them that will not be asked about again."""
        follow_ups, now = self._follow_ups[snapshot.lister], snapshot.time
        due, last = [], []
        for key, follow_up in list(follow_ups.items()):
            if follow_up.due > now:
                continue
            entry, age = self._index.entries.get(key), now - follow_up.since
            follow_up.due = now + age
            if entry and _awaits_rows(entry):
                due.append(entry)
                if age < _FOLLOW_UP_SECONDS:
                    continue
                last.append(entry)
            del follow_ups[key]
        return due, last
