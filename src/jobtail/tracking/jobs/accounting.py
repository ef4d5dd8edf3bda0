"""Takes accounting's rows, each of which is one attempt.

For a job that the queue still lists, they only add to attempts that the queue has shown to be over: a last
row of NODE_FAIL, say, is no end while the job waits to run again. For a job that has left the queue, or
that no poll saw, they are all that there is, and they move the job on as a queue's record would.
"""

from collections.abc import Iterable

from msgspec import structs

from jobtail.model.attempts import Accounts, JobRows
from jobtail.model.records import Job
from jobtail.model.states import ATTEMPT_ENDS, END_STATES, PHASES, REVOKED
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.arrays import Arrays, is_range
from jobtail.tracking.jobs.attempts import AttemptLog
from jobtail.tracking.jobs.entries import EntryFinder, is_followed
from jobtail.tracking.jobs.index import JobIndex
from jobtail.tracking.jobs.lifecycle import VIA_ACCOUNTING, Lifecycle
from jobtail.tracking.jobs.merging import carry_over, is_cancelled_in_cleanup
from jobtail.tracking.jobs.numbering import NumberedRows, number_rows
from jobtail.tracking.jobs.order import Verdict, judge_rows
from jobtail.tracking.snapshot import Snapshot


def in_taking_order(jobs: Iterable[JobRows]) -> list[JobRows]:
    """A record for waiting tasks may name some that left it and have rows of their own, so those go first."""

    def rank(rows: JobRows) -> tuple[int, int]:
        job = rows[-1].job
        may_be_shared = is_range(job.array) if job.array else job.node_list is None
        return (1 if may_be_shared else 0, job.end_time or 0)

    return sorted(jobs, key=rank)


class Accountant:
    def __init__(
        self, index: JobIndex, arrays: Arrays, finder: EntryFinder, lifecycle: Lifecycle, attempts: AttemptLog
    ) -> None:
        self._index, self._arrays, self._finder = index, arrays, finder
        self._lifecycle, self._attempts = lifecycle, attempts

    def take(self, rows: JobRows, snapshot: Snapshot, accounts: Accounts, listed_until: int) -> None:
        """A job that ended after `listed_until` may be in a queue that has not been read yet."""
        last = rows[-1].job
        if not any(row.job.state in ATTEMPT_ENDS or row.job.state == REVOKED for row in rows):
            return
        if rows[-1].is_stub and last.job_id not in self._index.entries.live:  # it may be an array's task
            return
        if self._arrays.has_lost_task_list(last):
            self.presume_end(last)
            return
        if last.array and last.job_id == last.array.job_id and last.node_list is None:
            for ended in self._arrays.ended_ranges(last.array):
                self._take_for(ended, rows, snapshot, accounts)
        for entry, part in self._finder.find(last, snapshot, is_from_accounting=True):
            if entry is not None:
                if is_followed(entry, part, snapshot):
                    self._take_for(entry, rows, snapshot, accounts)
            elif (last.end_time or 0) < listed_until and self._finder.is_wanted(part, snapshot, False):
                entry = self._finder.create(part, snapshot)
                if not part.array:
                    entry.incarnation = rows[0].job.submit_time or entry.incarnation
                self._move_on(entry, number_rows(entry, rows), snapshot, accounts)
                self._index.place(entry)

    def presume_end(self, job: Job) -> None:
        """Take a record that has lost its task list. It stands for the tasks that were last seen in it."""
        if job.state in END_STATES:
            for entry in self._arrays.waiting(job.array.job_id if job.array else job.job_id):
                end = entry.presumed_end or job
                entry.presumed_end = structs.replace(end, cancelled_by=job.cancelled_by or end.cancelled_by)
                self._index.entries.put(entry.key, entry)

    def presume_cancelled(self, entry: TrackedJob) -> None:
        """Slurm keeps a record of each task that starts, but none of one cancelled out of its array."""
        entry.presumed_end = structs.replace(
            entry.job,
            state="CANCELLED",
            exit_code=None,
            start_time=None,
            end_time=entry.missing_since,
            cause="cancelled",
            evidence="it left its array while it waited, and accounting has no start for it",
        )

    def count_open_ends(self, entry: TrackedJob, snapshot: Snapshot) -> None:
        """Accounting has caught up, and has no row for these attempts."""
        self._index.lift(entry)
        self._attempts.close(entry, entry.attempt_number, snapshot)
        self._index.place(entry)

    def _take_for(self, entry: TrackedJob, rows: JobRows, snapshot: Snapshot, accounts: Accounts) -> None:
        verdict = judge_rows(entry, rows)
        is_queued = snapshot.lister in entry.listers and not entry.missing_since
        if verdict is Verdict.OLDER or (verdict is Verdict.NEW_JOB and is_queued):
            return
        self._index.lift(entry)
        if verdict is Verdict.NEW_JOB:
            entry = self._finder.replace(
                entry, structs.replace(rows[-1].job, array=entry.job.array), snapshot
            )
        if entry.open_ends and entry.job.start_time and is_cancelled_in_cleanup(entry.job, entry.job, rows):
            self._attempts.move_run_back(entry, rows[-1], snapshot)
        numbered = self._attempts.completed(entry, number_rows(entry, rows))
        if any(row.job.is_cron for row in rows):
            entry.job = structs.replace(entry.job, is_cron=True)
        is_newer = max(numbered, default=0) >= entry.attempt_number + (entry.state in END_STATES)
        is_newer |= entry.job.state in PHASES  # its count may have risen for the attempt that was ending
        is_disproved = entry.is_end_presumed and rows[-1].job.node_list and rows[-1].job.state != entry.state
        if (is_newer or is_disproved) and not is_queued:
            self._move_on(entry, numbered, snapshot, accounts)
        elif entry.state is not None:
            self._attempts.settle(entry, numbered, snapshot)
        self._index.place(entry)

    def _move_on(self, entry: TrackedJob, rows: NumberedRows, snapshot: Snapshot, accounts: Accounts) -> None:
        number = max(rows)
        last = rows[number].job
        job = structs.replace(last, array=entry.job.array, restarts=number - 1)
        if entry.state is not None and entry.job.restarts is None:
            entry.job = structs.replace(entry.job, restarts=0)
        if last.state in END_STATES or last.state == REVOKED:
            self._index.delist(entry, *entry.listers)
            self._lifecycle.advance(
                entry, carry_over(entry.job, job), rows, snapshot, accounts, VIA_ACCOUNTING
            )
            entry.vanished, entry.state_lister = False, VIA_ACCOUNTING
            is_past = (last.end_time or snapshot.time) < accounts.news_since
            entry.observed_at = (is_past and last.end_time) or snapshot.time
            return
        # Accounting is behind, or the queue hides the job. Its earlier attempts have ended all the same.
        if last.state == "REQUEUED":
            job = Job(job.job_id, "PENDING", restarts=number, submit_time=last.end_time, array=job.array)
        job = carry_over(entry.job, job)
        recorded = self._lifecycle.take_requeues(entry, job, rows, snapshot, accounts, VIA_ACCOUNTING)
        if recorded or entry.state is None:
            entry.job = job
        entry.vanished = not entry.listers
        self._attempts.settle(entry, rows, snapshot, recorded)
