import pytest

from jobtail.model.policy import Scope
from tests.support import samples, story
from tests.support.managers import listing, status
from tests.support.replaying import Bench, replay
from tests.support.slurm import T0

BUSY = {"workers_connected": 2, "tasks_on_workers": 2, "tasks_waiting": 5}


def told(*records):
    return story(replay("".join(map(listing, records))))[1:]


def watch(bench, minutes, *records):
    return story([event for minute in minutes for event in bench.poll_catalog(minute, listing(*records))])


def test_the_first_record_is_the_baseline():
    assert story(replay(listing(status(9, tasks_failed=4, workers_joined=9)))) == ["manager_started"]


def test_each_counter_gives_its_event():
    rises = {"workers_joined": 9, "workers_removed": 7, "workers_released": 2, "workers_idled_out": 1}
    rises |= {"workers_lost": 99, "tasks_failed": 5, "tasks_cancelled": 6, "tasks_exhausted_attempts": 7}
    assert told(status(0, tasks_waiting=1), status(1, workers_connected=2, **rises)) == [
        "workers_joined 9",
        "workers_left 3",
        "workers_lost 4",
        "tasks_failed 5",
        "tasks_cancelled 6",
        "tasks_exhausted 7",
        "queue_drained",
    ]


def test_an_older_record_undoes_nothing():
    records = (status(0), status(2, tasks_failed=2), status(1, tasks_failed=1), status(3, tasks_failed=2))
    assert told(*records) == ["tasks_failed 2"]


def test_counters_do_not_cross_a_restart():
    again = status(2, started=T0 + 90, tasks_failed=9)
    assert told(status(1, tasks_failed=3), again, status(1, tasks_failed=3)) == ["manager_restarted"]


def test_a_new_port_is_a_restart_only_once_the_old_run_is_silent():
    bench, old = Bench(), status(0, **BUSY)
    assert watch(bench, [0, 5], old) == ["manager_started", "manager_silent"]
    assert watch(bench, [6], old, status(6, T0 + 360, port=9124)) == ["manager_restarted"]
    assert watch(bench, [7], status(7, T0 + 360, port=9124), status(7, T0 + 400, port=9125)) == [
        "manager_started"
    ]


def test_twins_on_two_hosts_are_two_managers():
    assert watch(Bench(), [0], status(0), status(0, address="127.0.0.2", name="b")) == ["manager_started"] * 2


def test_a_direct_reply_and_the_catalog_are_one_manager():
    bench = Bench()
    direct = {
        key: value for key, value in status(1, tasks_failed=1).items() if key not in ("name", "address")
    }
    watch(bench, [0], status(0))
    assert story(bench.poll_catalog(1, listing(direct), "direct", "localhost")) == ["tasks_failed"]
    assert watch(bench, [2], status(2, tasks_failed=1)) == []


def test_silence_stops_the_gauges_until_the_manager_resumes():
    bench = Bench()
    assert watch(bench, [0, 4, 5, 6], status(0, **BUSY)) == ["manager_started", "manager_silent"]
    assert samples(bench.metrics(), "jobtail_manager_tasks") == []
    assert samples(bench.metrics(), "jobtail_manager_silent_since_timestamp_seconds") == [T0]
    assert watch(bench, [7], status(7, **BUSY)) == ["manager_resumed"]
    assert samples(bench.metrics(), "jobtail_manager_tasks", state="waiting") == [5]


def test_a_clean_exit_is_no_starvation():
    bench = Bench()
    watch(bench, [0], status(0, **BUSY))
    last = status(1, workers_released=2, workers_removed=2, tasks_waiting=7)
    assert watch(bench, range(1, 40), last) == ["workers_left 2", "manager_exited"]
    assert bench.events[-1]["tasks_left"] == 7
    assert watch(bench, [40]) + watch(bench, [41, 42]) == ["manager_gone"]


def test_a_catalog_outage_is_source_down_and_nothing_else():
    bench = Bench()
    watch(bench, [0], status(0, **BUSY))
    assert story([event for minute in range(1, 60) for event in bench.fail(minute)]) == [
        "source_down no answer"
    ]
    assert watch(bench, [60, 60.5, 61]) == ["source_up"]
    assert watch(bench, [61.5], status(61, **BUSY)) == []


def test_when_every_manager_goes_silent_the_catalog_is_blamed():
    bench, frozen = Bench(), (status(0, **BUSY), status(0, port=2, project="b"))
    assert [line.split()[0] for line in watch(bench, range(9), *frozen)] == [
        *["manager_started"] * 2,
        "source_down",
    ]
    assert watch(bench, [9], status(9, **BUSY), frozen[1]) == ["source_up"]


def test_a_clock_step_silences_nobody():
    bench = Bench()
    watch(bench, [0], status(0))
    assert bench.poll_catalog(600, listing(status(0)), step=599 * 60) == []


@pytest.mark.parametrize(
    ("stuck", "minutes", "reason"),
    [
        (lambda minute: {"tasks_waiting": 5}, 30, "no_workers"),
        (lambda minute: {"tasks_waiting": 5, "workers_connected": 1}, 10, "not_dispatching"),
        (lambda minute: {**BUSY, "tasks_dispatched": minute}, 31, "churning"),
        (
            lambda minute: {**BUSY, "tasks_done": 2, "time_workers_execute": 3600 * 10**6},
            120,
            "no_completions",
        ),
    ],
)
def test_stalls_and_recovery(stuck, minutes, reason):
    records = [status(minute, **stuck(minute)) for minute in range(minutes + 5)]
    assert told(*records[:minutes]) == []
    moving = status(minutes + 5, **{**stuck(minutes + 5), **BUSY, "tasks_done": 9})
    assert told(*records, moving) == [f"manager_stalled {reason}", f"manager_recovered {reason}"]


def test_a_growing_pool_is_not_churning():
    growing = (
        status(n, tasks_waiting=99, workers_connected=n, tasks_on_workers=n, tasks_dispatched=n)
        for n in range(1, 60)
    )
    assert told(*growing) == []


def test_filters():
    bench = Bench(scope=Scope(owners=frozenset({"alice"}), projects=frozenset({"demo"})))
    assert watch(bench, [0], status(0), status(0, owner="eve"), status(0, project="x")) == ["manager_started"]


def test_a_flood_of_records_cannot_push_a_manager_out_of_the_metrics():
    bench = Bench()
    watch(bench, [0], status(0))
    watch(bench, [1], *(status(1, port=port, project=f"a{port}") for port in range(1, 51)), status(1))
    page = bench.metrics(max_managers=10)
    assert len(samples(page, "jobtail_manager_info")) == 10
    assert samples(page, "jobtail_manager_info", project="demo") == [1]
    assert samples(page, "jobtail_series_overflow_total") == [41]


def test_counters_too_large_to_store_are_unknown():
    huge = dict.fromkeys(("workers_released", "workers_idled_out", "workers_fast_aborted"), 2**63 - 1)
    assert story(Bench().poll_catalog(0, listing(status(0, **huge)))) == ["manager_started"]
