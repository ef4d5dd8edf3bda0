"""`why`, `show` and `managers`, asked about a manager."""

import json
import time
from itertools import pairwise

import pytest

from jobtail.api import managers
from jobtail.model.managers import HISTORY_POINTS
from tests.support.manager_logs import TransactionLog
from tests.support.managers import listing, status
from tests.support.questions import view_of
from tests.support.slurm import T0, J


@pytest.fixture(autouse=True)
def an_hour_later(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 3600)


def working(minute):
    """Ten tasks a minute at first, and then two."""
    done = 10 * min(minute, 30) + 2 * max(0, minute - 30)
    return status(minute, tasks_done=done, tasks_waiting=476 - done, tasks_on_workers=4, workers_connected=4)


def test_progress_rate_and_finish_follow_the_recent_pace(bench, ask):
    for minute in range(61):
        bench.poll_catalog(minute, listing(working(minute)))
    told = ask("why", "demo").output
    assert "Manager demo (alice, login1:9123) is running." in told
    assert "360 of 480 done (75%)" in told
    assert "120 an hour" in told and "end in about 1h" in told
    row = json.loads(ask("why", "demo", "--json").stdout)
    assert (row["tasks_per_hour"], row["tasks_waiting"], row["state"]) == (120, 116, "active")


def test_failures_are_given_by_category_and_cause(bench, ask):
    log = TransactionLog().connect("w1")
    for task in range(1, 4):
        log.run(task, "OUTPUT_MISSING", category="render")
    log.run(4, code=127, category="\x1b[31mprep").submit(5).at(50).end()
    bench.replay(listing(status(0, type="vine_manager")), log.take())
    told, shown = ask("why", "demo").output, ask("show", "demo").output
    assert "with 1 task left" in told
    assert "In category render, 3 tasks failed. The last was task 3: an output file is missing." in told
    assert ["render", "output_missing", "3", "0", "3"] in [line.split()[:5] for line in shown.splitlines()]
    assert "task 4" in shown and "\x1b[31mprep" not in told + shown
    kinds = [json.loads(line)["kind"] for line in ask("show", "demo", "--json").stdout.splitlines()]
    assert kinds == ["manager_started", *["task_exited"] * 4, "manager_exited"]


def test_looping_tasks_and_failing_workers_are_named(bench, ask):
    log = TransactionLog().connect("w1", "w2").at(59).submit(99, category="big")
    for task in range(12):
        log.run(task, code=42 * (task % 2), worker=f"w{1 + task % 2}")
        log.send(99).fetch(99, "RESOURCE_EXHAUSTION", 143, '"memory":[50,"MB"]').submit(99, category="big")
    bench.replay(log.take(), source="tiles")
    told = ask("why", "tiles").output
    assert "Task 99 (big) has been tried 12 times; last time, it ran out of memory" in told
    assert "All 6 tasks on worker 192.0.2.2:4000 failed" in told


def test_no_workers_names_the_owner_s_worker_jobs_alone(bench, ask):
    jobs = (
        *(
            J(number, "PENDING", name=f"makeflow{number}", user="alice", reason="Priority")
            for number in (11, 12)
        ),
        J(13, "FAILED", "127:0", name="wqWorker", user="alice", end=T0 + 600),
        J(14, "PENDING", name="analysis", user="alice", reason="Priority"),
        J(15, "PENDING", name="wqWorker", user="bob", reason="Priority"),
    )
    bench.poll(20, *jobs, source="slurm")
    for minute in (0, 59):
        bench.poll_catalog(minute, listing(status(minute, tasks_waiting=40)))
    told = ask("why", "demo").output
    assert "has been stalled for 59m" in told
    assert "Jobs 11 and 12 wait (Priority)" in told and "Job 13 failed with exit code 127" in told
    assert "Job 14" not in told and "Job 15" not in told


def test_each_run_of_a_name_can_be_reached(bench, ask):
    bench.poll_catalog(1, listing(status(1, tasks_done=7)))
    bench.poll_catalog(9, listing(status(9, started=T0 + 300)))
    new, old = map(json.loads, ask("managers", "demo", "--json").stdout.splitlines())
    assert (new["state"], old["state"]) == ("active", "replaced")
    assert "1 other run" in ask("why", "demo").output
    assert "7 of 7 done" in ask("why", old["manager_run"]).output
    assert old["manager_run"] in ask("managers").output
    assert ask("why", "nothing-of-that-name").exit_code and ask("show", "nothing-of-that-name").exit_code


def test_a_long_run_s_history_is_thinned_evenly(bench):
    for minute in range(0, 3000, 2):
        bench.poll_catalog(minute, listing(status(minute, tasks_done=minute)))
    times = [
        point.time
        for point in managers.counts_over_time(view_of(bench.store), *managers.all_runs(view_of(bench.store)))
    ]
    assert (times[0], times[-1]) == (T0, T0 + 2998 * 60)
    assert len(times) <= HISTORY_POINTS + 1
    assert max(later - earlier for earlier, later in pairwise(times)) <= 30 * 60
