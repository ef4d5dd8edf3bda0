import tracemalloc

import pytest

from jobtail.intake.slurm.accounting import AccountingRound
from jobtail.model.policy import Origin
from tests.support import samples, story
from tests.support.replaying import Bench, accounts, replay
from tests.support.slurm import T0, J, date_line


def tasks(text, state="PENDING", job_id=10, **fields):
    ended = state not in ("PENDING", "RUNNING")
    return J(job_id, state, array=(10, text), end=T0 + 30 if ended else None, **fields)


def test_a_task_leaves_its_range_whichever_record_comes_first():
    for order in (1, -1):
        bench = Bench()
        bench.poll(0, tasks("1-5%2"))
        assert story(bench.poll(1, *[tasks("2-5%2"), tasks("1", "RUNNING", 11)][::order])) == [
            "10_1 PENDING>RUNNING"
        ]
        assert samples(bench.metrics(), "jobtail_jobs") == [4, 1]


def test_the_last_task_takes_the_arrays_own_id():
    bench = Bench()
    bench.poll(0, tasks("4-5"))
    assert story(bench.poll(1, tasks("5%2"), tasks("4", "RUNNING", 11))) == ["10_4 PENDING>RUNNING"]
    assert story(bench.poll(2, tasks("5", "RUNNING"), tasks("4", "RUNNING", 11))) == ["10_5 PENDING>RUNNING"]


def test_a_cut_task_list_loses_no_task_beyond_the_cut():
    bench = Bench()
    bench.poll(0, tasks("1,4,9,16,25"))
    assert bench.poll(1, tasks("1,4,9,1...")) == []
    assert story(bench.poll(2, tasks("1,4,9,1...", "CANCELLED"))) == ["10_1,4,9,16,25 PENDING>CANCELLED"]


def test_accountings_range_does_not_end_a_task_that_has_its_own_row():
    bench = Bench()
    bench.poll(0, tasks("1-9"))
    events = bench.poll(1, accounts=accounts(tasks("[1-8]", "CANCELLED"), tasks("7", "COMPLETED", 11)))
    assert story(events) == ["10_7 PENDING>COMPLETED", "10_1-6,8 PENDING>CANCELLED", "10_9 PENDING>CANCELLED"]


def test_an_ended_array_is_remembered_across_a_restart():
    bench = Bench()
    bench.poll(0, tasks("2-9", "CANCELLED"), tasks("1", "FAILED", 11))
    bench.poll(1)
    bench.restart()
    assert bench.poll(2, accounts=accounts(tasks("[1-9]", "CANCELLED"), tasks("1", "FAILED", 11))) == []


def test_a_recycled_array_id():
    bench = Bench()
    bench.poll(0, tasks("2-3", "CANCELLED"), tasks("1", "FAILED", 11))
    bench.poll(1)
    events = bench.poll(10**5, tasks("1-3", submit=T0 + 10**6, reason="JobHeldUser"))
    assert sum(event["count"] for event in events if event["from"] is None) == 3


def test_a_million_tasks_cost_no_more_than_their_text():
    bench = Bench()
    tracemalloc.start()
    (first,) = bench.poll(0, tasks("0-3999999:2"))
    started = bench.poll(1, tasks("4-3999999:2"), tasks("0", "RUNNING", 11), tasks("2", "RUNNING", 12))
    (last,) = bench.poll(
        2, tasks("4-3999999:2", "CANCELLED"), tasks("0", "RUNNING", 11), tasks("2", "RUNNING", 12)
    )
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (first["count"], len(started), last["count"]) == (2_000_000, 2, 1_999_998)
    assert peak < 1_000_000  # under a byte for each task


def test_an_array_is_one_series_to_alert_on():
    bench = Bench()
    bench.poll(1, tasks("3-9", "CANCELLED"), tasks("1", "CANCELLED", 11, code="0:15"))
    bench.poll(2, tasks("2", "CANCELLED", 12))
    assert samples(bench.metrics(), "jobtail_job_end_recorded_timestamp_seconds") == [T0 + 60]


def test_accountings_stub_of_a_short_task_is_no_second_job():
    bench, task = Bench(), tasks("7", "COMPLETED", 11)
    bench.poll(0, task)
    assert bench.poll(1, task, accounts=accounts(task.but(array=None, partition="", name="allocation"))) == []
    assert bench.poll(2, accounts=accounts(task)) == []


WAITING = J(10, "PENDING", reason="Priority", array=(10, "6-9"))
FOLDED = WAITING.but(array=(10, "5-9"))
FIFTH = J(11, array=(10, "5"))


@pytest.mark.parametrize("rows", [None, accounts()])
def test_a_waiting_task_that_squeue_folds_into_its_arrays_row_has_not_left(rows):
    bench = Bench()
    bench.poll(0, WAITING, FIFTH.but(state="PENDING", reason="Resources"), accounts=rows)
    assert [event for minute in (1, 2, 30) for event in bench.poll(minute, FOLDED, accounts=rows)] == []
    assert samples(bench.metrics(), "jobtail_pending_jobs", reason="Priority") == [5]
    assert story(bench.poll(31, WAITING, FIFTH, accounts=rows)) == ["10_5 PENDING>RUNNING"]


def test_a_requeued_task_that_squeue_folds_is_told_once_with_its_cause():
    bench, lost = Bench(), FIFTH.but(state="NODE_FAIL", end=T0 + 20)
    bench.poll(0, WAITING, FIFTH, accounts=accounts())
    events = [event for minute in (1, 2, 30) for event in bench.poll(minute, FOLDED, accounts=accounts(lost))]
    assert (story(events), events[0]["cause"]) == (["10_5 requeued", "10_5 RUNNING>PENDING"], "node_failure")
    done = FIFTH.but(state="COMPLETED", restarts=1, submit=T0 + 21, start=T0 + 1830, end=T0 + 1850)
    assert story(bench.poll(31, WAITING, done, accounts=accounts(lost, done))) == ["10_5 PENDING>COMPLETED"]
    assert [attempt.job.state for attempt in bench.attempts()] == ["NODE_FAIL", "COMPLETED"]


def test_a_folded_task_in_a_captured_table():
    tables = ("10_5 PD\n10_[6-9] PD\n", "10_[5-9] PD\n", "10_5 R\n10_[6-9] PD\n", *["10_[5-9] PD\n"] * 3)
    text = "".join(f"{date_line(T0 + 60 * minute)}JOBID ST\n{rows}" for minute, rows in enumerate(tables))
    assert story(replay(text))[2:] == ["10_5 PENDING>RUNNING", "10_5 RUNNING>PENDING"]


def test_a_held_task_that_is_cancelled_with_no_row_in_accounting_ends():
    bench = Bench()
    bench.poll(0, WAITING, FIFTH.but(state="PENDING", reason="JobHeldUser"), accounts=accounts())
    assert story(bench.poll(10, WAITING, accounts=accounts())) == ["10_5 PENDING>CANCELLED"]


def test_a_held_task_that_left_during_an_outage_has_its_array_asked_about():
    bench = Bench()
    bench.poll(0, WAITING, FIFTH.but(state="PENDING", reason="JobHeldUser"), accounts=accounts())
    bench.restart()
    assert bench.poll(5, WAITING, accounts=accounts()) == []
    assert AccountingRound(bench.pipeline, Origin("live", live=True)).open_question().arrays == {"10"}
