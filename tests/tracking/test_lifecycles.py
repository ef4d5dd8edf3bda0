import pytest

from jobtail.model.policy import Scope
from tests.support import JOB_PAGE, samples, story
from tests.support.replaying import Bench, accounts, replay
from tests.support.slurm import T0, J, date_line, dump, node

FAILED = J(1, "FAILED", "1:0", end=T0 + 30)


def history(*jobs, **limits):
    return story(replay("".join(dump(minute, job) for minute, job in enumerate(jobs)), **limits))


@pytest.mark.parametrize("phase", ["COMPLETING", "STAGE_OUT", "SIGNALING", "RESIZING"])
def test_a_phase_is_no_state_but_shows_in_the_gauge(phase):
    bench = Bench()
    bench.poll(0, J(1))
    assert bench.poll(1, J(1, phase)) == []
    assert (
        samples(bench.metrics(), "jobtail_jobs", state=phase)
        == samples(bench.metrics(), "jobtail_jobs")
        == [1]
    )
    assert story(bench.poll(2, FAILED)) == ["1 RUNNING>FAILED"]


def test_first_seen_in_a_phase():
    assert history(J(1, "COMPLETING"), FAILED) == ["1 >FAILED"]


def test_a_new_reason_is_no_change():
    assert history(J(1, "PENDING", reason="Priority"), J(1, "PENDING", reason="Resources")) == ["1 >PENDING"]


def test_a_state_from_a_future_slurm():
    assert history(J(1), J(1, "HIBERNATING"), J(1)) == [
        "1 >RUNNING",
        "1 RUNNING>HIBERNATING",
        "1 HIBERNATING>RUNNING",
    ]


def test_out_of_memory_is_no_signal():
    (event,) = replay(dump(1, FAILED.but(state="OUT_OF_MEMORY", code="0:125")))
    assert (event["exit_code"], event["signal"]) == ("0:125", None)


def test_requeues_between_polls():
    _, requeue = replay(dump(0, J(1)) + dump(1, J(1, restarts=2, submit=T0 + 20, start=T0 + 40)))
    assert (requeue["kind"], requeue["count"]) == ("job_requeued", 2)


def test_a_job_that_is_requeued_and_fails_again_has_two_ends():
    again = FAILED.but(restarts=1, submit=T0 + 40, start=T0 + 45, end=T0 + 50)
    assert history(FAILED, again, again) == ["1 >FAILED", "1 requeued", "1 FAILED>FAILED"]


def test_a_requeue_whose_submit_time_is_reset_late_is_the_same_job():
    steps = (J(1), J(1, "COMPLETING", restarts=1), J(1, "PENDING", restarts=1, submit=T0 + 90))
    assert history(*steps) == ["1 >RUNNING", "1 requeued", "1 RUNNING>PENDING"]


def test_a_recycled_id_is_a_new_job():
    assert history(J(1), J(1, "PENDING", submit=T0 + 50, user="bob")) == [
        "1 >RUNNING",
        "1 vanished",
        "1 >PENDING",
    ]


def test_two_sources_give_one_event_and_the_older_view_undoes_nothing():
    bench = Bench()
    bench.poll(0, J(1), J(2))
    bench.poll(5, FAILED, J(2))
    assert bench.poll(5, FAILED, J(2), source="second", kind="scontrol") == []
    assert bench.replay(dump(0, J(1), J(2)) + dump(3, J(1), J(2, "SUSPENDED")) + dump(4, FAILED, J(2))) == []


def test_snapshots_out_of_order():
    dumps = [dump(0, J(1, "PENDING"), J(2)), dump(1, J(1), J(2)), dump(2, FAILED, J(2), J(3))]
    events = replay(dumps[2] + dumps[0] + dumps[1] + dumps[2])
    assert story(events) == ["1 >FAILED", "2 >RUNNING", "3 >RUNNING"]


@pytest.mark.parametrize("undated", [False, True])
def test_reading_a_history_again_gives_nothing(undated):
    states = ("PENDING", "RUNNING", "STOPPED", "RUNNING")
    text = "".join(dump(minute, J(1, state), J(2), J(3)) for minute, state in enumerate(states))
    text += dump(5, FAILED, J(2)) + dump(6, J(2), J(4)) + dump(7, J(2), J(4))
    text = "".join(line for line in text.splitlines(True) if not (undated and " UTC " in line))
    bench = Bench()
    assert "1 STOPPED>RUNNING" in story(bench.replay(text))
    assert bench.replay(text) == []


def test_a_job_missing_from_a_whole_queue_vanishes_once():
    text = dump(0, J(1), J(2), J(3)) + dump(1, J(2), J(3)) + dump(2, J(3)) + dump(3, J(3))
    assert story(replay(text))[3:] == ["1 vanished", "2 vanished"]


def test_the_last_dump_of_a_file_may_be_half_there():
    assert story(replay(dump(0, J(1), J(2), J(3)) + dump(1, J(1), J(2))))[3:] == []


@pytest.mark.parametrize(
    "other",
    [
        JOB_PAGE.replace("2025", "2027"),
        "$ scontrol show job 2\n" + dump(1, J(2)),
        dump(1, J(2), J(3))[:-700] + "\n",
        date_line(T0 + 60),
        date_line(T0 + 60) + "slurm_load_jobs error: Socket timed out\n",
    ],
    ids=["page", "prompt", "cut", "nothing", "error"],
)
def test_what_is_no_whole_queue_makes_nothing_vanish(other):
    events = replay(dump(0, J(1), J(2), J(3)) + other + "\n" + dump(2, J(1), J(2), J(3)))
    assert "job_vanished" not in {event["kind"] for event in events}


def test_pages_of_different_jobs_say_nothing_of_each_other():
    assert story(replay("".join(dump(minute, J(1 + minute % 2)) for minute in range(6)))) == [
        "1 >RUNNING",
        "2 >RUNNING",
    ]


def test_only_the_source_that_listed_a_job_can_lose_it():
    bench = Bench()
    bench.poll(0, J(1))
    assert bench.poll(1, source="other") == []
    assert story(bench.poll(2)) == ["1 vanished"]


def test_a_vanished_job_that_turns_up_still_gets_its_end():
    bench = Bench()
    bench.poll(0, J(1))
    bench.poll(1)
    assert bench.poll(2, J(1)) == []
    assert story(bench.poll(3, FAILED)) == ["1 RUNNING>FAILED"]


def test_accounting_gives_the_end_of_a_job_that_left():
    bench = Bench()
    bench.poll(0, J(1))
    (event,) = bench.poll(1, accounts=accounts(FAILED.but(state="CANCELLED by 2001")))
    assert (event["to"], event["cancelled_by"], event["via"]) == ("CANCELLED", "alice", "sacct")


def test_an_end_is_recorded_once_though_sacct_gives_another_exit_code():
    bench, row = Bench(), FAILED.but(state="CANCELLED", code="0:0")
    bench.poll(1, row.but(code="0:15", restarts=1))
    assert bench.poll(2, accounts=accounts(row)) == bench.poll(3, accounts=accounts(row)) == []


def test_the_queue_outranks_accounting():
    bench = Bench()
    bench.poll(0, J(1))
    assert bench.poll(1, J(1), accounts=accounts(FAILED.but(state="NODE_FAIL"))) == []


def test_a_missing_job_waits_for_accounting_but_not_for_ever():
    bench = Bench()
    bench.poll(0, J(1), J(2))
    bench.pipeline.tracker.health.table.live["live"].accounting_works = True
    assert bench.poll(1, answered=False) == []
    assert story(bench.poll(2, accounts=accounts(FAILED, J(2)))) == ["1 RUNNING>FAILED"]
    assert story(bench.poll(12, accounts=accounts(J(2)))) == ["2 vanished"]


def test_filters_choose_at_first_sight():
    bench = Bench(scope=Scope(users=frozenset({"alice"}), partitions=frozenset({"high"})))
    mine = J(1, "PENDING", partition="debug,high")
    others = (J(2, user="bob", partition="high"), J(3), J(4, "PENDING", array=(4, "1-9")))
    assert story(bench.poll(0, mine, *others)) == ["1 >PENDING"]
    assert story(bench.poll(1, FAILED.but(partition="debug"), *others)) == ["1 PENDING>FAILED"]


def test_nodes_change_state_with_a_reason():
    states = (
        ("MIXED", None),
        ("MIXED+COMPLETING", None),
        ("MIXED+DRAIN", "bad disk"),
        ("MIXED+DRAIN", "worse"),
    )
    bench = Bench()
    events = bench.replay("".join(date_line(T0 + n) + node("n1", *state) for n, state in enumerate(states)))
    assert [(e["from"], e["to"], e["reason"]) for e in events] == [
        (None, "MIXED", None),
        ("MIXED", "MIXED+DRAIN", "bad disk"),
        ("MIXED+DRAIN", "MIXED+DRAIN", "worse"),
    ]
    assert samples(bench.metrics(), "jobtail_nodes", state="DRAIN") == [1]
    assert samples(bench.metrics(), "jobtail_node_gpus") == [1, 0, 3]


def test_a_job_last_seen_in_a_phase_does_not_vanish_again_when_its_history_is_read_again():
    history = dump(0, J(1), J(2), J(3)) + dump(1, J(1), J(2), J(3, "COMPLETING", restarts=1))
    history += dump(2, J(1), J(2)) + dump(3, J(1), J(2))
    bench = Bench()
    assert story(bench.replay(history))[3:] == ["3 vanished"]
    assert bench.replay(history, source="a copy") == []
