"""Decides whether a record is news, an older view of the same job, or another job with the same id.

The decision is the table CASES, and the first case that holds gives the verdict. Slurm's restart count and
the order of a job's states come first, because clocks step and differ. The time of the snapshot settles only
what they leave open. A field that a record lacks decides nothing.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from jobtail.model.attempts import JobRows, differ
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, FINAL_ENDS, PHASES, stage
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.snapshot import Snapshot


class Verdict(Enum):
    NEWER = auto()
    OLDER = auto()
    NEW_JOB = auto()


NEWER, OLDER, NEW_JOB = Verdict


class Comparison(Struct, gc=False):
    """A record beside the entry that has its id."""

    entry: TrackedJob
    job: Job
    snapshot: Snapshot
    known_until: Callable[[TrackedJob], int]  # few records get as far as the clock, so it is asked late
    is_same_lister: bool
    is_phase: bool
    had_ended: bool
    restarts: int  # by how much the count has risen
    resubmitted: int  # by how many seconds the submit time has moved on
    progress: int  # by how many stages the state has moved on

    @property
    def lead(self) -> int:
        """By how many seconds the snapshot is later than all that is known of the job."""
        return self.snapshot.time - self.known_until(self.entry)

    @property
    def has_other_owner(self) -> bool:
        return differ(self.job.user, self.entry.job.user)

    @property
    def began_later(self) -> bool:
        """Does accounting date this job's first attempt after the attempt that the entry holds?"""
        first = first_attempt(self.job, self.snapshot)
        return first is not self.job and _submit_shift(self.entry.job, first, self.is_same_lister) > 0


class Case(NamedTuple):
    name: str
    verdict: Verdict
    holds: Callable[[Comparison], object]


CASES = (
    # A requeue after the clock was put back has an earlier submit time, so the count may overrule a day.
    Case("submitted earlier", OLDER, lambda c: c.resubmitted < (-DAY if c.restarts > 0 else 0)),
    # A phase leaves no mark on the entry, so only its time shows it to be old.
    Case(
        "a phase from before the job left",
        OLDER,
        lambda c: c.is_phase and not c.entry.listers and c.snapshot.exact and c.lead <= 0,
    ),
    Case("submitted later by another user", NEW_JOB, lambda c: c.resubmitted > 0 and c.has_other_owner),
    Case("first submitted later, and requeued since", NEW_JOB, lambda c: c.resubmitted > 0 and c.began_later),
    Case("more restarts", NEWER, lambda c: c.restarts > 0),
    # A requeue resets the submit time only once its cleanup is over, which is after the count has risen.
    Case(
        "the end of a requeue's cleanup",
        NEWER,
        lambda c: c.resubmitted > 0 and c.restarts == 0 and c.job.restarts != 0 and not c.had_ended,
    ),
    Case("submitted later", NEW_JOB, lambda c: c.resubmitted > 0),
    Case("fewer restarts", OLDER, lambda c: c.restarts < 0),
    Case("a phase after the end", OLDER, lambda c: c.had_ended and c.is_phase),
    Case(
        "a second end of one attempt",
        OLDER,
        lambda c: c.had_ended and c.job.state in END_STATES and c.job.state != c.entry.job.state,
    ),
    Case("a later stage", NEWER, lambda c: c.progress > 0),
    Case("the next poll of a live source", NEWER, lambda c: c.is_same_lister and c.snapshot.origin.live),
    Case(
        "the first state of a job that only accounting has named",
        NEWER,
        lambda c: c.entry.state is None and not c.entry.listers and not c.is_phase,
    ),
    Case("a later dump of one series", NEWER, lambda c: c.is_same_lister and c.snapshot.exact and c.lead > 0),
    Case("an earlier stage", OLDER, lambda c: c.progress < 0),
    Case("a later snapshot", NEWER, lambda c: c.lead > 0),
    Case("a job that has left since", OLDER, lambda c: not c.entry.listers),
    Case("a snapshot of the same second", NEWER, lambda c: c.lead == 0),
    Case(
        "the same state, with no date",
        NEWER,
        lambda c: not c.snapshot.exact and c.job.state == c.entry.job.state,
    ),
)
OTHERWISE = Case("an earlier snapshot", OLDER, lambda _: True)


def judge(entry: TrackedJob, job: Job, snapshot: Snapshot, known_until: Callable[[TrackedJob], int]) -> Case:
    old = entry.job
    is_same_lister = entry.state_lister == snapshot.lister
    is_phase, had_ended = job.state in PHASES, old.state in END_STATES
    restarts, resubmitted = restarts_rise(old, job), _submit_shift(old, job, is_same_lister)
    if had_ended and job.state == old.state and job.end_time == old.end_time and not resubmitted:
        restarts = min(restarts, 0)  # accounting may have counted fewer attempts than the queue did
    progress = 0 if is_phase or entry.state is None else stage(job.state) - stage(old.state)
    comparison = Comparison(
        entry,
        job,
        snapshot,
        known_until,
        is_same_lister,
        is_phase,
        had_ended,
        restarts,
        resubmitted,
        progress,
    )
    for case in CASES:
        if case.holds(comparison):
            return case
    return OTHERWISE


def judge_rows(entry: TrackedJob, rows: JobRows) -> Verdict:
    """Judge accounting's rows of one job. NEWER means only that they belong to the entry's job."""
    old, first = entry.job, rows[0].job
    if old.submit_time is None or first.submit_time is None:
        return NEWER
    has_ended = old.state in END_STATES
    is_later = first.submit_time > max(old.submit_time, (has_ended and old.end_time) or 0) + 1
    is_later |= first.restarts == 0 and _submit_shift(old, first, False) > 0
    if differ(first.user, old.user):
        return NEW_JOB if is_later else OLDER
    return NEW_JOB if is_later and has_ended else NEWER


def is_of_earlier_job(rows: JobRows, entry: TrackedJob) -> bool:
    """Are these the rows of a job that had the id before, and not the entry's own first attempts?"""
    known, last = entry.job, rows[-1]
    if not (last.job.submit_time and last.job.submit_time < min(entry.incarnation, known.submit_time or 0)):
        return False
    if last.is_superseded or differ(last.job.user, known.user):
        return True
    is_final = last.job.state in FINAL_ENDS
    return known.restarts == 0 and is_final and _submit_shift(known, rows[0].job, False) != 0


def _submit_shift(old: Job, job: Job, is_same_lister: bool) -> int:
    """How much later the job was submitted, unless that is only the same wall time in another zone."""
    if old.submit_time is None or job.submit_time is None:
        return 0
    shift = job.submit_time - old.submit_time
    if not shift or differ(job.user, old.user) or differ(job.name, old.name):
        return shift
    if old.state in END_STATES and job.state not in END_STATES:
        return shift
    is_zone = abs(shift) == HOUR if is_same_lister else may_be_a_zone(shift)
    return 0 if is_zone else shift


def may_be_a_zone(shift: int) -> bool:
    """Could two captures give one moment as times so far apart? Most do not say what their zone is."""
    return shift % (15 * MINUTE) == 0 and abs(shift) <= 14 * HOUR


def first_attempt(job: Job, snapshot: Snapshot) -> Job:
    """Accounting's first row for a job that the queue shows to be requeued, or else the record itself."""
    if job.restarts and snapshot.accounting and (rows := snapshot.accounting.rows.get(job.job_id)):
        first, last = rows[0].job, rows[-1].job
        is_own = last.submit_time == job.submit_time or last.state not in FINAL_ENDS
        if is_own and first.restarts == 0 and (first.submit_time or 0) < (job.submit_time or 0):
            return first
    return job


def restarts_rise(old: Job, job: Job) -> int:
    return 0 if old.restarts is None or job.restarts is None else job.restarts - old.restarts
