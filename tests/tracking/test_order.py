"""Each case in the table that judges a record, and the verdicts on accounting's rows."""

import pytest
from msgspec import structs

from jobtail.model.attempts import Accounting, AccountingRow
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.times import DAY, HOUR
from jobtail.model.tracked import TrackedJob
from jobtail.tracking.jobs.order import CASES, NEW_JOB, NEWER, OLDER, OTHERWISE, judge, judge_rows
from jobtail.tracking.snapshot import Snapshot

SUBMITTED, KNOWN_UNTIL = 10 * DAY, 10 * DAY + 600


def job(state="RUNNING", submitted=0, restarts=0, user="ann", **fields):
    return Job("1", state, user=user, restarts=restarts, submit_time=SUBMITTED + submitted, **fields)


def entry(known, **fields):
    return structs.replace(TrackedJob("1", known, known.state, KNOWN_UNTIL, ("own",), "own"), **fields)


def snapshot(lead=0, lister="other", live=False, exact=True):
    return Snapshot(Origin(lister, live=live), lister, KNOWN_UNTIL + lead, exact)


RUNNING, FAILED = entry(job()), entry(job("FAILED", end_time=SUBMITTED + 100))
LEFT = entry(job(), listers=())

# Wherever the clock is not the reason, it points the other way.
EXAMPLES = {
    "submitted earlier": (OLDER, RUNNING, job(submitted=-5), snapshot(9)),
    "a phase from before the job left": (OLDER, LEFT, job("COMPLETING", restarts=1), snapshot()),
    "submitted later by another user": (NEW_JOB, RUNNING, job("RUNNING", 5, 1, "ben"), snapshot(-9)),
    "first submitted later, and requeued since": (
        NEW_JOB,
        RUNNING,
        job("PENDING", 50, 1),
        structs.replace(snapshot(-9), accounting=Accounting({"1": [AccountingRow(job("REQUEUED", 5))]})),
    ),
    "more restarts": (NEWER, FAILED, job("PENDING", -HOUR, 1), snapshot(-9)),
    "the end of a requeue's cleanup": (NEWER, entry(job(restarts=1)), job("PENDING", 5, 1), snapshot(-9)),
    "submitted later": (NEW_JOB, RUNNING, job(submitted=5), snapshot(-9)),
    "fewer restarts": (OLDER, entry(job(restarts=1)), job("FAILED"), snapshot(9)),
    "a phase after the end": (OLDER, FAILED, job("COMPLETING"), snapshot(9, "own", live=True)),
    "a second end of one attempt": (OLDER, FAILED, job("CANCELLED"), snapshot(9, "own", live=True)),
    "a later stage": (NEWER, RUNNING, job("FAILED"), snapshot(-9)),
    "the next poll of a live source": (NEWER, RUNNING, job("PENDING"), snapshot(-9, "own", live=True)),
    "the first state of a job that only accounting has named": (
        NEWER,
        entry(job(), state=None, listers=()),
        job(),
        snapshot(-9),
    ),
    "a later dump of one series": (NEWER, RUNNING, job("PENDING"), snapshot(9, "own")),
    "an earlier stage": (OLDER, RUNNING, job("PENDING"), snapshot(9)),
    "a later snapshot": (NEWER, LEFT, job("SUSPENDED"), snapshot(9)),
    "a job that has left since": (OLDER, LEFT, job(), snapshot()),
    "a snapshot of the same second": (NEWER, RUNNING, job("SUSPENDED"), snapshot()),
    "the same state, with no date": (NEWER, RUNNING, job(), snapshot(-9, exact=False)),
    "an earlier snapshot": (OLDER, RUNNING, job("SUSPENDED"), snapshot(-9, exact=False)),
}


def judged(*compared):
    return judge(*compared, lambda entry: entry.observed_at)


@pytest.mark.parametrize("name", [case.name for case in (*CASES, OTHERWISE)])
def test_each_case(name):
    verdict, *compared = EXAMPLES[name]
    assert judged(*compared)[:2] == (name, verdict)


@pytest.mark.parametrize(
    ("known", "record", "taken", "verdict"),
    [
        (RUNNING, job(submitted=2 * HOUR), snapshot(9), NEWER),  # the same wall time in another zone
        (RUNNING, job(submitted=2 * HOUR), snapshot(9, "own"), NEW_JOB),
        (RUNNING, job(submitted=HOUR), snapshot(9, "own"), NEWER),  # summer time
        (FAILED, job(submitted=HOUR), snapshot(9, "own"), NEW_JOB),
        (RUNNING, job(submitted=-2 * DAY, restarts=1), snapshot(9), OLDER),
        (entry(job("FAILED", restarts=1)), job("PENDING", 5, 1), snapshot(9), NEW_JOB),
        (FAILED, job("FAILED", restarts=1, end_time=SUBMITTED + 100), snapshot(-9), OLDER),
    ],
)
def test_what_counts_as_a_change_of_submit_time_or_of_restarts(known, record, taken, verdict):
    assert judged(known, record, taken).verdict is verdict


@pytest.mark.parametrize(
    ("known", "first_row", "verdict"),
    [
        (FAILED, job("FAILED"), NEWER),
        (FAILED, job("FAILED", 101), NEWER),  # requeued as it ended
        (FAILED, job("FAILED", 200), NEW_JOB),
        (RUNNING, job("FAILED", 200), NEWER),  # accounting has no row for the attempt that was seen
        (RUNNING, job("FAILED", 200, user="ben"), NEW_JOB),
        (RUNNING, job("FAILED", -200, user="ben"), OLDER),
    ],
)
def test_whose_accountings_rows_are(known, first_row, verdict):
    assert judge_rows(known, [AccountingRow(structs.replace(first_row, restarts=None))]) is verdict
