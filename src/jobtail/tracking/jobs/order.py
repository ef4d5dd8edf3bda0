"""Decides whether a record is news, an older view of the same job, or another job with the same id.

Slurm's restart count and the order of a job's states are trusted first, because clocks step and differ. The
time of the snapshot settles only what they leave open. A field that a record lacks decides nothing.
"""

from enum import Enum, auto

from jobtail.model.attempts import JobRows
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, PHASES, stage
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.snapshot import Snapshot


class Verdict(Enum):
    NEWER = auto()
    OLDER = auto()
    NEW_JOB = auto()


def restarts_rise(old: Job, job: Job) -> int:
    return 0 if old.restarts is None or job.restarts is None else job.restarts - old.restarts


def judge(entry: TrackedJob, job: Job, snapshot: Snapshot, known_until: int) -> Verdict:
    old = entry.job
    is_same_lister = entry.state_lister == snapshot.lister
    had_ended, has_ended = old.state in END_STATES, job.state in END_STATES
    rise, resubmitted = restarts_rise(old, job), _submit_shift(old, job, is_same_lister)
    if had_ended and job.state == old.state and job.end_time == old.end_time and not resubmitted:
        rise = min(rise, 0)  # accounting may have counted fewer attempts than the queue did
    if resubmitted < (-DAY if rise > 0 else 0):
        return Verdict.OLDER
    if job.state in PHASES and not entry.listers and snapshot.exact and snapshot.time <= known_until:
        return Verdict.OLDER  # a phase leaves no mark on the entry, so only its time shows it to be old
    if rise > 0:
        return Verdict.NEWER
    if resubmitted > 0:
        # A requeue resets SubmitTime only once its cleanup is over, which is after Restarts has risen.
        requeued = rise == 0 and job.restarts != 0 and not had_ended and not _differ(job.user, old.user)
        return Verdict.NEWER if requeued else Verdict.NEW_JOB
    if rise < 0 or (had_ended and (job.state in PHASES or (has_ended and job.state != old.state))):
        return Verdict.OLDER
    if entry.state is None and not entry.listers and job.state not in PHASES:  # only accounting has named it
        return Verdict.NEWER
    in_sequence = is_same_lister and snapshot.origin.live
    progress = 0 if job.state in PHASES or entry.state is None else stage(job.state) - stage(old.state)
    if progress > 0 or in_sequence:
        return Verdict.NEWER
    if progress < 0:
        return (
            Verdict.NEWER
            if is_same_lister and snapshot.exact and snapshot.time > known_until
            else Verdict.OLDER
        )
    if not entry.listers:
        return Verdict.NEWER if snapshot.time > known_until else Verdict.OLDER
    undatable = not snapshot.exact and job.state == old.state
    return Verdict.NEWER if snapshot.time >= known_until or undatable else Verdict.OLDER


def judge_rows(entry: TrackedJob, rows: JobRows) -> Verdict:
    """For accounting's rows of one job. NEWER means only that they are this job's."""
    old, first = entry.job, rows[0].job
    if old.submit_time is None or first.submit_time is None:
        return Verdict.NEWER
    has_ended = old.state in END_STATES
    is_later = first.submit_time > max(old.submit_time, (has_ended and old.end_time) or 0) + 1
    if _differ(first.user, old.user):
        return Verdict.NEW_JOB if is_later else Verdict.OLDER
    return Verdict.NEW_JOB if is_later and has_ended else Verdict.NEWER


def _differ(one: str | None, other: str | None) -> bool:
    return one is not None and other is not None and one != other


def _submit_shift(old: Job, job: Job, is_same_lister: bool) -> int:
    """How much later the job was submitted, unless that is only the same wall time in another zone."""
    if old.submit_time is None or job.submit_time is None:
        return 0
    shift = job.submit_time - old.submit_time
    if not shift or _differ(job.user, old.user) or _differ(job.name, old.name):
        return shift
    if old.state in END_STATES and job.state not in END_STATES:
        return shift
    is_zone = abs(shift) == HOUR if is_same_lister else shift % (15 * MINUTE) == 0 and abs(shift) <= 14 * HOUR
    return 0 if is_zone else shift
