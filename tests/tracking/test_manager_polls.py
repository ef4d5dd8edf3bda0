"""A manager that is asked only for its categories and workers."""

import itertools
import json

import pytest

from jobtail.formats.cctools.status import parse_categories, parse_workers
from jobtail.intake.managers import take_refusal, take_safe_reply, take_status
from jobtail.model.managers import Listener, SafeReply
from jobtail.model.policy import Origin
from tests.support import of_kind, samples, story
from tests.support.manager_logs import TransactionLog, performance_log
from tests.support.managers import category, listing, status, worker
from tests.support.replaying import Bench
from tests.support.slurm import T0

DIRECT, ADDRESS = Origin("direct", live=True), ("login1", 9123)


def poll(bench, minute, *categories, workers=(), system="work_queue", **listener):
    """`workers` has the number of tasks that each holds, by its number. Gives the version that is known."""
    bench.now = T0 + minute * 60
    listed = None
    if workers is not None:
        listed = parse_workers(json.dumps([worker(*each) for each in dict(workers).items()]).encode())
    reply = SafeReply(bench.now, parse_categories(json.dumps(categories).encode()), listed)
    listener = Listener(*ADDRESS, ("login1",), **listener)
    version = take_safe_reply(bench.pipeline, DIRECT, reply, system, listener, False, 0)
    bench.pipeline.commit()
    return version


def refuse(bench, *minutes):
    for minute in minutes:
        bench.now = T0 + minute * 60
        assert take_refusal(bench.pipeline, DIRECT, ADDRESS)
        bench.pipeline.commit()


def test_a_worker_that_goes_with_tasks_is_lost_and_an_idle_one_has_left():
    bench = Bench()
    poll(bench, 0, category(running=2), workers={1: 2, 2: 0})
    bench.restart()
    poll(bench, 1, category(waiting=1, running=1), category("b", waiting=4), workers={3: 1})
    assert story(bench.events) == ["manager_started", "workers_joined", "workers_lost", "workers_left"]
    assert samples(bench.metrics(), "jobtail_manager_tasks", state="waiting") == [5]
    assert samples(bench.metrics(), "jobtail_manager_cores", state="total") == [4]


def test_a_worker_that_is_released_after_the_last_task_is_not_lost():
    bench = Bench()
    poll(bench, 0, category(running=1), workers={1: 1})
    poll(bench, 1, category(done=1))
    assert story(bench.events) == ["manager_started", "workers_left", "queue_drained"]


def test_a_category_of_failures_that_is_no_longer_listed_is_no_restart():
    bench = Bench()
    poll(bench, 0, category(waiting=9), category("bad", waiting=2))
    poll(bench, 1, category(waiting=9), category("bad", waiting=1, failed=1))
    poll(bench, 2, category(waiting=8, failed=1))
    assert story(bench.events) == ["manager_started", "tasks_failed", "tasks_failed"]


@pytest.mark.parametrize(
    ("reason", "reply"),
    [
        ("no_workers", lambda minute: (category(waiting=3), {})),
        ("not_dispatching", lambda minute: (category(waiting=3), {1: 0})),
        ("churning", lambda minute: (category(running=3), {minute: 3})),
        ("no_completions", lambda minute: (category(running=3, done=min(minute, 5)), {1: 3})),
        ("no_completions", lambda minute: (category(running=3, done=min(minute, 5)), None)),
    ],
)
def test_each_stall_is_seen(reason, reply):
    bench = Bench()
    for minute in range(70):
        tasks, workers = reply(minute)
        poll(bench, minute, tasks, workers=workers)
    assert [event["reason"] for event in of_kind(bench.events, "manager_stalled")] == [reason]


def test_a_list_of_workers_that_cannot_be_read_loses_none_and_ends_a_want_of_them():
    bench = Bench()
    poll(bench, 0, category(waiting=3))
    poll(bench, 31, category(waiting=3))
    poll(bench, 32, category(waiting=2, running=1), workers=None)
    assert story(bench.events)[1:] == ["manager_stalled no_workers", "manager_recovered no_workers"]
    assert samples(bench.metrics(), "jobtail_manager_workers", state="connected") == []


@pytest.mark.parametrize("sign", ["count", "socket", "refusal"])
def test_a_restart_is_seen(sign):
    bench = Bench()
    poll(bench, 0, category(done=5), socket=1 if sign == "socket" else None)
    if sign == "refusal":
        refuse(bench, 1)
    poll(bench, 2, category(done=4 if sign == "count" else 6), socket=2 if sign == "socket" else None)
    assert story(bench.events) == ["manager_started", "manager_restarted"]
    assert len({event["manager_run"] for event in bench.events}) == 2


@pytest.mark.parametrize(("waiting", "end"), [(4, "manager_exited"), (400, "manager_gone")])
def test_the_pace_between_polls_tells_a_finish_from_a_crash(waiting, end):
    bench = Bench()
    poll(bench, 0, category(waiting=waiting + 8, running=4), workers={1: 4})
    poll(bench, 1, category(waiting=waiting, running=4, done=8), workers={1: 4})
    refuse(bench, 2, 3)
    assert story(bench.events) == ["manager_started", end]


@pytest.mark.parametrize("is_poll_first", [True, False])
def test_a_catalog_names_the_run_and_tells_no_loss_again(is_poll_first):
    bench, past = Bench(), {"workers_joined": 9, "workers_removed": 7, "workers_connected": 2}
    steps = [
        lambda: poll(bench, 1, category(running=2), workers={1: 1, 2: 1}),
        lambda: bench.poll_catalog(1, listing(status(0.5, tasks_on_workers=2, **past))),
    ]
    for step in steps if is_poll_first else reversed(steps):
        step()
    poll(bench, 2, category(waiting=1, running=1), workers={1: 1})
    later = past | {"workers_removed": 8, "workers_connected": 1}
    bench.poll_catalog(3, listing(status(2.5, tasks_waiting=1, tasks_on_workers=1, **later)))
    poll(bench, 3, category(waiting=1, running=1), workers={1: 1})
    assert story(bench.events) == ["manager_started", "workers_lost"]
    assert len({event["manager_run"] for event in bench.events}) == 1
    assert bench.events[1]["project"] == "demo"


@pytest.mark.parametrize(
    ("record", "listener", "version"),
    [
        (status(59), {}, "7.17.1"),
        (status(40), {}, None),
        (status(59), {"process_start": T0 + 3590}, None),
        (status(59, port=9124), {}, None),
        (status(59, name="login2"), {}, None),
        (status(59, categories=[category(done=5)]), {}, None),
    ],
    ids=["its own", "stale", "before its process", "other port", "other host", "more done"],
)
def test_only_a_record_of_this_very_run_gives_its_version(record, listener, version):
    bench = Bench()
    bench.poll_catalog(60, listing(record | {"version": "7.17.1"}))
    assert poll(bench, 60, **listener) == version


def test_a_version_does_not_pass_to_the_next_manager_on_the_port():
    bench, record = Bench(), listing(status(1, version="7.17.1"))
    bench.poll_catalog(1, record)
    assert poll(bench, 1.1, socket=1) == "7.17.1"
    assert poll(bench, 1.2, socket=2) is None
    bench.poll_catalog(1.3, record)
    assert poll(bench, 1.4, socket=2) is None


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_a_local_manager_and_its_logs_are_one_run_in_any_order(order):
    bench, log = Bench(), TransactionLog()
    bench.pipeline.tracker.health.edit(DIRECT).main_collector = "managers"
    start = log.take()
    steps = [
        lambda: poll(bench, 0, system="taskvine", pid=log.pid, owner="alice"),
        lambda: bench.replay(performance_log()),
        lambda: bench.replay(start),
    ]
    for at in order:
        steps[at]()
    bench.replay(performance_log((1, {"workers_connected": 1, "workers_joined": 1})))
    poll(bench, 1.5, workers={1: 0}, system="taskvine", pid=log.pid, owner="alice")
    bench.replay(start + log.at(2).run(1, code=42).take())
    assert story(bench.events) == ["manager_started", "workers_joined", "task_exited"]
    assert len({(event["manager_run"], event["owner"]) for event in bench.events}) == 1


def test_another_machine_s_manager_is_joined_to_its_log_by_a_worker():
    bench, log = Bench(), TransactionLog()
    bench.pipeline.tracker.health.edit(DIRECT).main_collector = "managers"
    poll(bench, 0, system="taskvine")
    first = log.connect("w1").submit(1, category="early").send(1).take()
    bench.replay(first)
    poll(bench, 1, category(running=1), workers={1: 1}, system="taskvine")
    bench.replay(first + log.at(2).finish(1, code=42).take())
    assert story(bench.events) == ["manager_started", "workers_joined", "task_exited"]
    assert len({event["manager_run"] for event in bench.events}) == 1
    assert bench.events[-1]["category"] == "early"


def test_a_run_that_had_the_full_query_goes_on():
    bench = Bench()
    record = status(0, workers_joined=50, workers_removed=49, workers_connected=1, capacity_tasks=10)
    take_status(bench.pipeline, DIRECT, listing(record).encode(), "work_queue", ADDRESS, False, 0)
    assert poll(bench, 1, category(running=1), workers={1: 1}) is None
    poll(bench, 2, category(waiting=1))
    assert story(bench.events) == ["manager_started", "workers_lost"]
    assert bench.events[1]["project"] == "demo"
    assert samples(bench.metrics(), "jobtail_manager_capacity_tasks") == []
