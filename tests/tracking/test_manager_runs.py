"""One run, told of by a catalog, a direct poll and two logs."""

import itertools

import pytest

from jobtail.intake.managers import take_refusal, take_status
from jobtail.model.policy import Origin
from jobtail.words import manager_events as manager_wording
from tests.support import of_kind, samples, story
from tests.support.manager_logs import TransactionLog, performance_log
from tests.support.managers import listing, status
from tests.support.replaying import Bench, read, replay
from tests.support.slurm import T0

DIRECT = Origin("direct", live=True)
JOINED = {"workers_connected": 2, "workers_joined": 2}


def vine(minute, **figures):
    return status(minute, type="vine_manager", **figures)


def ask_directly(bench, minute, record=None, port=9123):
    """With no record, the connection is refused. Gives whether the poll counts as answered."""
    bench.now = T0 + minute * 60
    if record:
        take_status(
            bench.pipeline, DIRECT, listing(record).encode(), "work_queue", ("login1", port), False, 0
        )
    is_answered = bool(record) or take_refusal(bench.pipeline, DIRECT, ("login1", port))
    bench.pipeline.commit()
    return is_answered


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_record_and_both_logs_are_one_run_in_any_order(order):
    log, bench = TransactionLog(), Bench()
    firsts = (listing(vine(0)), performance_log(), log.take())
    bench.replay(*(firsts[at] for at in order))
    bench.restart()
    whole_log = firsts[2] + log.at(2).run(1, code=42).take()
    bench.replay(performance_log((1, JOINED)), listing(vine(1.5, **JOINED)), whole_log)
    assert story(bench.events) == ["manager_started", "workers_joined 2", "task_exited"]
    assert len({event["manager_run"] for event in bench.events}) == 1
    assert [(event["project"], event["owner"]) for event in bench.events[1:]] == [("demo", "alice")] * 2


@pytest.mark.parametrize("record", [vine(1, started=T0 + 1), vine(1, started=T0 - 1), status(1)])
def test_a_log_is_not_given_to_a_manager_of_another_moment_or_system(record):
    *_, failure = replay(listing(record), TransactionLog().run(1, code=42).take())
    assert (failure["kind"], failure.get("project")) == ("task_exited", None)


def test_where_managers_are_polled_a_start_waits_for_its_name():
    bench = Bench()
    bench.pipeline.tracker.health.edit(DIRECT).main_collector = "managers"
    assert bench.replay(TransactionLog().take()) == []
    assert [(event["kind"], event["project"]) for event in bench.replay(listing(vine(1)))] == [
        ("manager_started", "demo")
    ]


def test_an_exit_in_the_log_is_not_told_again_by_the_catalog():
    bench, log = Bench(), TransactionLog()
    bench.replay(listing(vine(0)), log.submit(1, 2).at(1).end().take(), listing(vine(1.02, tasks_waiting=2)))
    bench.replay(*(f"@{T0 + minute * 60}\n{listing()}" for minute in (40, 41)))
    troubles = [event for event in bench.events if manager_wording.is_trouble(event)]
    assert [(event["kind"], event["tasks_left"]) for event in troubles] == [("manager_exited", 2)]
    assert story(bench.events) == ["manager_started", "manager_exited", "manager_gone"]


def test_a_performance_log_alone_gives_stalls_and_metrics():
    bench, waiting = Bench(), {"tasks_waiting": 5}
    events = bench.replay(
        performance_log((1, waiting), (32, waiting), (33, JOINED | {"tasks_on_workers": 5}))
    )
    assert story(events) == [
        "manager_started",
        "manager_stalled no_workers",
        "workers_joined 2",
        "manager_recovered no_workers",
    ]
    assert samples(bench.metrics(), "jobtail_manager_tasks", state="on_workers") == [5]


def test_a_row_that_does_not_fit_its_header_is_left_out_with_a_message():
    header, first, row = performance_log((1, JOINED)).splitlines()
    records, problems = read(f"{row}\n{header}\n{first}\n{row} 7\n")
    assert len(records) == 1
    assert ["no header" in problems[0].message, "more cells" in problems[1].message] == [True, True]


def test_a_factory_s_log_is_dated_by_its_own_lines():
    cycle = "2024/05/01 12:{:02}:00: |submitted: 5 |needed: 5 |waiting connection: 5 |requested: 0 \n"
    table = "PROJECT HOST PORT WAITING RUNNING COMPLETE WORKERS\ntiles login1 9123 40 0 0 0\n\n"
    events = replay("".join(cycle.format(minute) + table for minute in (0, 31)), timezone="Europe/Paris")
    assert [(event["kind"], event["time"]) for event in events] == [
        ("manager_started", "2024-05-01T10:00:00Z"),
        ("manager_stalled", "2024-05-01T10:31:00Z"),
    ]


WORKING = {"tasks_on_workers": 4, "tasks_done": 100, "time_workers_execute": 100 * 30 * 10**6}


@pytest.mark.parametrize(
    ("figures", "kind", "left"),
    [
        ({}, "manager_exited", 0),
        (WORKING | {"tasks_waiting": 6}, "manager_exited", None),
        (WORKING | {"tasks_waiting": 600}, "manager_gone", 604),
        ({"tasks_waiting": 3}, "manager_gone", 3),
        ({"tasks_on_workers": 3}, "manager_gone", 3),
    ],
)
def test_a_closed_port_ends_a_manager_once(figures, kind, left):
    bench = Bench()
    ask_directly(bench, 60, status(60, **figures))
    bench.restart()
    assert all(ask_directly(bench, minute) for minute in (61, 62, 63, 5000))
    assert [(event["kind"], event.get("tasks_left")) for event in bench.events[1:]] == [(kind, left)]
    assert not bench.pipeline.tracker.cluster("default").managers.runs.live


def test_a_port_at_which_nothing_ever_answered_is_a_failure():
    bench = Bench()
    ask_directly(bench, 0, status(0))
    assert not ask_directly(bench, 1, port=9124)


def test_one_refusal_ends_nothing_and_a_manager_can_come_back():
    bench = Bench()
    for minute in range(9):
        ask_directly(bench, minute, status(minute, tasks_waiting=3) if minute in (0, 2, 4, 8) else None)
    assert story(bench.events) == ["manager_started", "manager_gone", "manager_resumed"]
    assert of_kind(bench.events, "manager_gone")[0]["time"].endswith(
        f"{(T0 // 60 + 6) % 60:02}:{T0 % 60:02}Z"
    )


def test_a_second_catalog_s_managers_are_swept_too():
    bench, catalogs = Bench(), {"first": 9001, "second": 9002}
    for name, port in catalogs.items():
        bench.poll_catalog(0, listing(status(0, port=port)), name)
    runs = bench.pipeline.tracker.cluster("default").managers.runs.live
    assert len(runs) == 2
    for name in catalogs:
        bench.poll_catalog(25 * 60, listing(), name)
    assert not runs
