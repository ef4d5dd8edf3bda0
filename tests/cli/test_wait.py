"""`wait`, on a clock that moves only when it sleeps."""

import time

import pytest

from jobtail.intake.slurm.sweep import Sweep
from jobtail.model.policy import Origin, Scope
from tests.support.commands import json_lines
from tests.support.slurm import T0, J

DONE, BROKEN = J(1, "COMPLETED", end=T0 - 5), J(2, "FAILED", "1:0", end=T0 - 5)
DOOMED = J(3, "PENDING", reason="DependencyNeverSatisfied")


@pytest.fixture
def clock(bench, monkeypatch):
    """`at` holds what happens at each second after T0."""

    class Clock:
        def __init__(self):
            self.seconds, self.at = 0.0, {}

        def sleep(self, seconds):
            self.seconds += max(seconds, 1)
            assert self.seconds < 300, "it would wait for ever"
            for due in sorted(due for due in self.at if due <= self.seconds):
                self.at.pop(due)()

        def poll(self, seconds, *jobs):
            self.at[seconds] = lambda: bench.poll(seconds / 60, *jobs)

    made = Clock()
    monkeypatch.setattr(time, "sleep", made.sleep)
    monkeypatch.setattr(time, "time", lambda: T0 + made.seconds)
    monkeypatch.setattr(time, "monotonic", lambda: made.seconds)
    return made


@pytest.mark.parametrize(("jobs", "code"), [([1], 0), ([2], 1), ([1, 2], 1), ([3], 1), (["1;default"], 0)])
def test_what_is_over_returns_at_once_even_with_no_daemon(bench, clock, ask, jobs, code):
    bench.poll(0, DONE, BROKEN, DOOMED)
    bench.store.close()
    assert (ask("wait", *jobs).exit_code, clock.seconds) == (code, 0)


def test_it_waits_for_all_even_after_a_failure(bench, clock, ask):
    bench.poll(0, J(1), BROKEN)
    clock.poll(100, DONE.but(end=T0 + 99), BROKEN)
    result = ask("wait", 1, 2, "--json")
    assert (result.exit_code, clock.seconds) == (1, 100)
    assert [row["state"] for row in json_lines(result.stdout)] == ["COMPLETED", "FAILED"]


def test_a_requeue_is_no_end(bench, clock, ask):
    bench.poll(0, J(1))
    clock.poll(10, J(1, "PENDING", restarts=1, submit=T0 + 9))
    clock.poll(20, DONE.but(restarts=1, submit=T0 + 9, start=T0 + 12, end=T0 + 19))
    assert (ask("wait", 1).exit_code, clock.seconds) == (0, 20)


@pytest.mark.parametrize(("job", "code", "seconds"), [("5_1", 0, 0), ("5_2", 0, 10), ("5", 1, 20)])
def test_an_array_ends_with_its_last_task(bench, clock, ask, job, code, seconds):
    first, second = DONE.but(id=6, array=(5, "1")), DONE.but(id=7, array=(5, "2"), end=T0 + 9)
    bench.poll(0, first, J(5, "PENDING", array=(5, "2-4")))
    clock.poll(10, first, second, J(5, "PENDING", array=(5, "3-4")))
    clock.poll(20, first, second, J(5, "CANCELLED", array=(5, "3-4"), end=T0 + 19))
    assert (ask("wait", job).exit_code, clock.seconds) == (code, seconds)


def test_a_job_that_is_not_seen_yet_is_waited_for(bench, clock, ask):
    bench.poll(0)
    clock.poll(1)  # it began before the job was submitted
    clock.poll(120, DONE)
    assert (ask("wait", 1).exit_code, clock.seconds) == (0, 120)


def test_an_id_that_never_turns_up_is_an_error(bench, clock, ask):
    for seconds in range(0, 100, 20):
        clock.poll(seconds, DONE)
    result = ask("wait", 404)
    assert (result.exit_code, clock.seconds, "no job 404 is known" in result.stderr) == (125, 40, True)


def test_a_job_that_no_poll_saw_is_waited_for_until_accounting_has_been_searched(bench, clock, ask):
    live = Origin("live", live=True)

    def search(seconds):
        health = bench.pipeline.tracker.health.edit(live)
        health.accounting_works = health.queries["sacct"] = True
        Sweep(bench.pipeline.tracker, live, T0).swept(T0, T0 + seconds, 0, T0 + seconds)
        bench.pipeline.commit()

    bench.poll(0)
    search(0)
    for seconds in range(20, 200, 20):
        clock.poll(seconds)
    clock.at[150] = lambda: search(140)
    assert (ask("wait", 404).exit_code, clock.seconds) == (125, 150)


def test_an_old_job_does_not_answer_for_a_new_one_with_its_id(bench, clock, ask):
    week = 7 * 86400
    bench.poll(
        -week / 60, J(9, "FAILED", "1:0", submit=T0 - week - 9, start=T0 - week - 8, end=T0 - week - 1)
    )
    bench.poll(-1, J(8, submit=T0 - 70))
    bench.poll(0, J(8, submit=T0 - 70))
    clock.poll(10, J(9, "COMPLETED", submit=T0, start=T0 + 1, end=T0 + 9))
    assert (ask("wait", 9).exit_code, clock.seconds) == (0, 10)


@pytest.mark.parametrize("timeout", ["90", "1m30s"])
def test_the_timeout(bench, clock, ask, timeout):
    bench.poll(0, J(1))
    result = ask("wait", 1, 7, "--timeout", timeout)
    assert (result.exit_code, clock.seconds) == (124, 90)
    assert "waiting for jobs 1, 7 (not seen yet)" in result.stderr


def test_a_daemon_that_dies_is_an_error_once_it_could_have_restarted(bench, clock, ask):
    bench.poll(0, J(1))
    clock.at[50] = bench.store.close
    result = ask("wait", 1)
    assert (result.exit_code, clock.seconds, "not running" in result.stderr) == (125, 65, True)
    assert (ask("wait", 1).exit_code, clock.seconds) == (125, 65)


def test_an_outage_is_told_once_and_outlasted(bench, clock, ask):
    bench.poll(0, J(1))
    for seconds in (10, 20, 30, 40):
        clock.at[seconds] = lambda: bench.fail(clock.seconds / 60)
    clock.poll(50, DONE)
    result = ask("wait", 1)
    assert (result.exit_code, result.stderr.count("Source live is down")) == (0, 1)


@pytest.mark.parametrize(("dependency", "code"), [("afterok:4", 1), ("afterok:4?afterok:1", 124)])
def test_a_job_far_behind_a_failed_dependency_can_never_start(bench, clock, ask, dependency, code):
    behind = J(4, "PENDING", reason="Dependency", dependency="afterok:3(unfulfilled)")
    doomed = DOOMED.but(dependency="afterok:2(failed)")
    bench.poll(0, J(1), BROKEN, doomed, behind, behind.but(id=5, dependency=dependency))
    assert ask("wait", 5, "--timeout", "5").exit_code == code


def test_a_job_that_is_no_longer_followed_is_an_error(bench, clock, ask):
    bench.poll(0, J(1))
    narrowed = Origin("live", scope=Scope(users=frozenset({"bob"})), live=True)
    bench.pipeline.tracker.configure([narrowed], bench.limits)
    bench.pipeline.commit()
    result = ask("wait", 1)
    assert (result.exit_code, "no longer follows job 1" in result.stderr) == (125, True)
    assert json_lines(ask("jobs", 1, "--json").stdout)[0]["followed"] is False
