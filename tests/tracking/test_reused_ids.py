"""Slurm gives ids out again after `slurmctld -c`. Each job of an id keeps its own attempts and events."""

import pytest

from jobtail.intake.slurm.accounting import AccountingRound
from jobtail.model.policy import Origin
from tests.support import samples, story
from tests.support.replaying import Bench, accounts
from tests.support.slurm import T0, J

RESET = T0 + 100


def old(job_id, state="RUNNING", **fields):
    return J(job_id, state, **{"submit": T0 + 10, "start": T0 + 11} | fields)


def new(job_id, state="RUNNING", **fields):
    return J(job_id, state, **{"submit": RESET + 7, "start": RESET + 8} | fields)


def ended(job, state="FAILED", after=5):
    return job.but(state=state, end=job.start + after)


def flushed(job):
    """Accounting's row for a job that the controller has forgotten."""
    return job.but(state="CANCELLED", end=RESET, node="" if job.state == "PENDING" else job.node)


def tasks(make, array_id, *numbers, **fields):
    return [make(array_id + 10 * n, array=(array_id, str(n)), **fields) for n in numbers]


def begun(*jobs):
    bench = Bench()
    bench.poll(0, accounts=accounts())
    bench.poll(1, *jobs, accounts=accounts(*jobs))
    bench.restart()
    return bench


def attempts(bench):
    """Each with which job of its id it belongs to."""
    return sorted(
        (one.key.partition("#")[0], "new" if one.incarnation > RESET else "old", one.number, one.job.state)
        for one in bench.attempts()
    )


def polls(bench, queue, rows):
    """The events of three polls, after which a restart and another poll must find nothing."""
    events = [
        event for minute in (3, 4, 4.5) for event in bench.poll(minute, *queue, accounts=accounts(*rows))
    ]
    bench.restart()
    assert bench.poll(5, *queue, accounts=accounts(*rows)) == []
    return story(events)


@pytest.mark.parametrize("was_seen", [True, False])
@pytest.mark.parametrize("is_listed", [True, False])
def test_the_same_script_is_submitted_again(was_seen, is_listed):
    first, second = ended(old(1)), ended(new(1), "COMPLETED")
    bench = begun(*[first] * was_seen)
    events = polls(bench, [second] * is_listed, [first, second])
    assert sorted(events) == ["1 >COMPLETED", *["1 >FAILED"] * (not was_seen)]
    assert attempts(bench) == [("1", "new", 1, "COMPLETED"), ("1", "old", 1, "FAILED")]


@pytest.mark.parametrize(
    "later",
    [
        new(1),
        new(1, "PENDING", reason="JobHeldUser", eligible=RESET + 900),  # its row could be a requeue's
        new(1, user="bob"),
    ],
)
def test_a_job_that_was_forgotten_gets_its_end_before_the_next_of_its_id(later):
    bench = begun(old(1))
    assert polls(bench, [later], [flushed(old(1)), later]) == ["1 RUNNING>CANCELLED", f"1 >{later.state}"]
    assert samples(bench.metrics(), "jobtail_jobs") == [1]


def test_a_job_that_accounting_lacks_vanishes_and_lends_the_next_no_attempt():
    bench, later = begun(old(1)), ended(new(1))
    assert polls(bench, [later], [later]) == ["1 vanished", "1 >FAILED"]
    assert attempts(bench) == [("1", "new", 1, "FAILED")]


def test_the_next_job_waits_only_a_little_for_accounting_and_the_end_still_comes():
    bench = begun(old(1))
    assert bench.poll(3, new(1), answered=False) == []
    assert story(bench.poll(5, new(1), answered=False)) == ["1 vanished", "1 >RUNNING"]
    assert story(bench.poll(6, new(1), accounts=accounts(flushed(old(1)), new(1)))) == ["1 RUNNING>CANCELLED"]
    assert samples(bench.metrics(), "jobtail_jobs", state="RUNNING") == [1]


@pytest.mark.parametrize("restarts", [0, 1])
def test_the_next_job_has_been_requeued_by_the_time_it_is_seen(restarts):
    forgotten, again = old(1, restarts=restarts), new(1, restarts=1, submit=RESET + 13, start=RESET + 20)
    bench = begun(forgotten)
    events = polls(bench, [again], [flushed(forgotten), ended(new(1), "NODE_FAIL"), again])
    assert events == ["1 RUNNING>CANCELLED", "1 requeued", "1 >RUNNING"]
    assert ("1", "new", 1, "NODE_FAIL") in attempts(bench)


def test_an_earlier_job_that_only_the_queue_tells_apart():
    later = new(1, "PENDING", reason="BeginTime", eligible=RESET + 900)
    bench = begun()
    assert sorted(polls(bench, [later], [ended(old(1)), later])) == ["1 >FAILED", "1 >PENDING"]
    assert attempts(bench) == [("1", "old", 1, "FAILED")]


@pytest.mark.parametrize("first_state", ["REQUEUED", "NODE_FAIL", "FAILED"])
def test_a_requeue_that_no_poll_saw_is_still_one_job(first_state):
    bench, again = begun(), ended(new(1, restarts=1, eligible=RESET + 128))
    assert polls(bench, [], [ended(old(1), first_state), again]) == ["1 requeued", "1 >FAILED"]
    assert [number for _, _, number, _ in attempts(bench)] == [1, 2]


def test_a_requeue_that_is_made_to_start_at_once_is_still_one_job():
    bench, again = begun(), ended(old(1, submit=T0 + 46, start=T0 + 46))
    assert polls(bench, [], [ended(old(1), "REQUEUED"), again]) == ["1 requeued", "1 >FAILED"]


def test_an_array_is_submitted_again_while_the_first_was_still_queued():
    before = [*tasks(old, 1, 1), old(1, "PENDING", array=(1, "2-4"))]
    after = [*tasks(new, 1, 2), new(1, "PENDING", array=(1, "1,3-6"))]
    rows = [flushed(before[0]), flushed(before[1]).but(array=(1, "[2-4]")), after[0]]
    bench = begun(*before)
    assert polls(bench, after, rows) == [
        "1_1 RUNNING>CANCELLED",
        "1_2-4 PENDING>CANCELLED",
        "1_2 >RUNNING",
        "1_1,3-6 >PENDING",
    ]
    assert sum(samples(bench.metrics(), "jobtail_jobs")) == 6


@pytest.mark.parametrize("order", [("old", "new"), ("new", "old")], ids=["sweep", "history"])
def test_two_throttled_arrays_that_only_accounting_saw(order):
    def array(make):
        held_back = tasks(make, 1, 2, 3, reason="JobArrayTaskLimit", eligible=make(1).submit + 1)
        return [ended(task) for task in (*held_back, *tasks(make, 1, 1))]

    bench, rows = begun(), {"old": array(old), "new": [job.but(id=job.id + 1) for job in array(new)]}
    events = [event for age in order * 2 for event in bench.poll(3, accounts=accounts(*rows[age]))]
    assert sorted(story(events)) == sorted(["1_1 >FAILED", "1_2 >FAILED", "1_3 >FAILED"] * 2)
    assert attempts(bench) == [(f"1_{n}", age, 1, "FAILED") for n in (1, 2, 3) for age in ("new", "old")]


def test_an_earlier_cancelled_job_is_not_the_lost_task_list_of_a_later_array():
    waiting, cancelled = new(1, "PENDING", array=(1, "1-3")), flushed(old(1, "PENDING"))
    bench = begun()
    assert sorted(polls(bench, [waiting], [cancelled])) == ["1 >CANCELLED", "1_1-3 >PENDING"]


def test_a_later_cancelled_job_is_not_the_lost_task_list_of_an_earlier_array():
    bench, cancelled = begun(*map(ended, tasks(old, 1, 1))), ended(new(1, node=""), "CANCELLED")
    assert polls(bench, [cancelled], [cancelled]) == ["1 >CANCELLED"]


def test_a_sweep_asks_about_an_earlier_job_until_it_is_on_record():
    first, second = ended(old(1)), ended(new(1))
    bench = begun()
    bench.poll(3, second, accounts=accounts(second))

    def asked():
        return AccountingRound(bench.pipeline, Origin("live", live=True)).sift(accounts(first), False).jobs

    assert asked() == {"1"}
    bench.poll(4, accounts=accounts(first, second))
    assert asked() == set()
