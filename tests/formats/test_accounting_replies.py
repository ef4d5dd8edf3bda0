import pytest

from jobtail.formats.slurm.accounting import SACCT_FIELDS, parse_sacct, parse_sstat
from jobtail.model.errors import SourceError
from tests.support.replaying import accounts
from tests.support.slurm import T0, J

DONE = J(7, "COMPLETED", end=T0)


def only_job(*rows):
    (attempts,) = accounts(*rows).jobs.values()
    return [row.job for row in attempts]


@pytest.mark.parametrize("field", ["name", "account"])
def test_a_users_text_cannot_add_a_row_or_shift_a_field(field):
    text = "x|y\n" + J(9, "FAILED", end=T0).account_rows(SACCT_FIELDS, "@guess") + "z"
    (job,) = only_job(DONE.but(**{field: text}))
    assert (job.job_id, job.state, getattr(job, field), job.work_dir) == (
        "7",
        "COMPLETED",
        text,
        "/home/alice",
    )


def test_rows_without_the_secret_are_a_failure_and_not_an_empty_answer():
    with pytest.raises(SourceError, match="SLURM_TIME_FORMAT"):
        parse_sacct(DONE.account_rows(SACCT_FIELDS, "@0123").encode(), "0123456789abcdef", {})


def test_an_earlier_job_with_the_id_is_no_attempt():
    last_year = J(7, "NODE_FAIL", submit=T0 - 10**7, end=T0 - 10**7 + 9)
    reply = accounts(last_year, J(7, "PREEMPTED", end=T0), J(7, "CANCELLED by 2001", submit=T0, end=T0 + 9))
    assert [len(rows) for rows in reply.jobs.values()] == [2, 1]
    jobs = [row.job for row in reply.jobs["7"]]
    assert [(job.state, job.cancelled_by) for job in jobs] == [("PREEMPTED", None), ("CANCELLED", "alice")]


def test_a_job_that_shrank_is_one_attempt():
    (job,) = only_job(J(7, "RESIZING", end=T0 - 10), DONE.but(submit=T0 - 10))
    assert (job.state, job.submit_time, job.run_time_seconds) == ("COMPLETED", T0 - 60, 30)


def test_an_unreadable_row_costs_only_its_own_job():
    rows = J(6, "NODE_FAIL", end=T0), J(6, "?", submit=T0, end=T0 + 9), DONE, J(8, "FAILED", array=(8, "9-1"))
    reply = accounts(*rows)
    assert list(reply.jobs) == ["7"]
    assert [problem.message[:16] for problem in reply.problems] == ["a row of job '6'", "a row of job '8'"]


def test_the_steps_of_an_unreadable_row_go_with_it():
    reply = accounts(J(6, "?", end=T0, steps=[("batch", "COMPLETED", "0:0", "00:01", 1000)]), DONE)
    assert list(reply.jobs) == ["7"]
    assert [problem.message[:16] for problem in reply.problems] == ["a row of job '6'"]


def test_cpu_time_is_summed_over_steps_and_memory_is_the_largest_steps():
    steps = [("batch", "COMPLETED", "0:0", "00:01.250", 1000), ("0", "COMPLETED", "0:0", "1-00:00:01", 3000)]
    (job,) = only_job(DONE.but(steps=steps))
    assert (job.cpu_seconds_used, job.max_rss_bytes) == (86402.25, 3000)


@pytest.mark.parametrize(
    "steps",
    [
        [],
        [("batch", "CANCELLED", "", "00:00:00", 0)],
        [("batch", "COMPLETED", "0:0", "00:01.000", 9), ("0", "RUNNING", "0:0", "00:00:00", 0)],
    ],
    ids=["no steps", "node failed", "a step has yet to report"],
)
def test_what_was_not_measured_is_unknown(steps):
    (job,) = only_job(DONE.but(steps=steps))
    assert (job.cpu_seconds_used, job.max_rss_bytes) == (None, None)


def test_a_canceller_is_named_from_any_row_that_has_the_uid():
    reply = accounts(DONE.but(state="CANCELLED by 2002"), J(8, user="bob"), J(9, "CANCELLED by 2003", end=T0))
    assert [rows[0].job.cancelled_by for rows in reply.jobs.values()] == ["bob", None, "2003"]


def test_sstat_sums_steps_and_leaves_out_the_unmeasured():
    reply = (
        b"88.batch|cpu=00:01:03,energy=0,fs/disk=100,mem=1K,vmem=9K|energy=0,fs/disk=10\n"
        b"88.0|cpu=1-00:00:00,fs/disk=1K,mem=2K|fs/disk=1\n89.batch||\n"
    )
    assert parse_sstat(reply) == {"88": (86463, 1135, 3072, None, None)}


def test_an_end_state_with_no_end_time_is_not_yet_an_end():
    assert [job.state for job in only_job(DONE.but(end=None))] == ["RUNNING"]
