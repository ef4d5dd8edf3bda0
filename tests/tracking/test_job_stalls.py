import pytest

from jobtail.model.hostlist import hosts
from jobtail.model.policy import Origin
from jobtail.tracking.snapshot import Snapshot
from tests.support import JOB_PAGE, samples, story
from tests.support.replaying import Bench, replay
from tests.support.slurm import T0, J, date_line, dump, node

DAY = 24 * 60


def stalls(events):
    return [line for line in story(events) if "stalled" in line or "recovered" in line]


@pytest.mark.parametrize(
    ("stuck", "minutes", "reason"),
    [
        (J(1, "PENDING", reason="Resources", submit=T0), DAY, "pending_too_long"),
        (J(1, "PENDING", reason="launch_failed_requeued_held"), 10, "held_after_failure"),
        (J(1, "SPECIAL_EXIT"), 10, "held_after_failure"),
        (J(1, "COMPLETING"), 15, "stuck_completing"),
        (J(1, "CONFIGURING"), 30, "stuck_configuring"),
        (J(1, "SUSPENDED"), 120, "suspended"),
        (J(1, "STOPPED"), 120, "suspended"),
        (J(1, limit="00:10:00", start=T0 - 1), 25, "over_time_limit"),
    ],
)
def test_a_stall_is_told_once_on_time_and_recovers(stuck, minutes, reason):
    bench = Bench()
    assert stalls(bench.poll(0, stuck) + bench.poll(minutes - 0.5, stuck)) == []
    assert stalls(bench.poll(minutes, stuck)) == [f"1 stalled {reason}"]
    bench.restart()
    assert bench.poll(minutes + 1, stuck) == []
    assert len(samples(bench.metrics(), "jobtail_job_stalled_since_timestamp_seconds", reason=reason)) == 1
    assert stalls(bench.poll(minutes + 2, J(1, submit=stuck.submit))) == [f"1 recovered {reason}"]
    assert samples(bench.metrics(), "jobtail_job_stalled_since_timestamp_seconds") == []


def test_a_stalled_job_that_ends_just_ends():
    bench = Bench()
    never = J(1, "PENDING", reason="DependencyNeverSatisfied")
    assert stalls(bench.poll(0, never)) == ["1 stalled dependency_never_satisfied"]
    assert stalls(bench.poll(1, J(1, "COMPLETING")) + bench.poll(2, J(1, "CANCELLED", end=T0 + 99))) == []


@pytest.mark.parametrize(
    "healthy",
    [
        J(1, limit="30-00:00:00"),
        *(
            J(1, "PENDING", reason=reason)
            for reason in ("JobHeldUser", "JobHeldAdmin", "Dependency", "BeginTime")
        ),
        J(1, "PENDING", reason="JobArrayTaskLimit", array=(1, "5-99%2")),
    ],
)
def test_what_is_healthy_never_stalls(healthy):
    bench = Bench()
    assert stalls([event for day in range(8) for event in bench.poll(day * DAY, healthy)]) == []


def test_the_wait_starts_again_when_a_throttle_lifts():
    bench, array = Bench(), J(1, "PENDING", reason="JobArrayTaskLimit", array=(1, "5-99%2"))
    bench.poll(0, array)
    assert bench.poll(3 * DAY, array.but(reason="Priority")) == []
    assert stalls(bench.poll(4 * DAY, array.but(reason="Priority"))) == ["1_5-99 stalled pending_too_long"]


def test_a_reason_can_be_turned_off():
    assert stalls(replay(dump(0, J(1, "SUSPENDED")) + dump(999, J(1, "SUSPENDED")), suspended=None)) == []


def test_a_requeue_loop():
    bench = Bench()
    attempts = [J(1, restarts=number, submit=T0 + number) for number in range(4)]
    told = [stalls(bench.poll(10 * number, job)) for number, job in enumerate(attempts)]
    assert told == [[], [], [], ["1 stalled requeue_loop"]]
    assert stalls(bench.poll(75, attempts[-1])) == ["1 recovered requeue_loop"]


def test_a_node_that_does_not_respond():
    jobs = (J(1, node="n[01-03,7]"), J(2, node="n04"))
    text = dump(0, *jobs) + "".join(
        date_line(T0 + 60 * minute) + node("n02", state) for minute, state in ((1, "MIXED*"), (2, "MIXED"))
    )
    assert stalls(replay(text)) == ["1 stalled node_not_responding", "1 recovered node_not_responding"]


def test_host_lists():
    assert list(hosts("a[08-10],login,r[1-2]n[1,3]")) == [
        "a08",
        "a09",
        "a10",
        "login",
        "r1n1",
        "r1n3",
        "r2n1",
        "r2n3",
    ]


def test_no_progress_needs_cpu_and_io_both_flat():
    bench = Bench()
    bench.poll(0, J(1), J(2), J(3))

    def measure(minute, readings):
        snapshot = Snapshot(Origin("live", live=True), "live", T0 + minute * 60)
        bench.pipeline.tracker.cluster("default").jobs.watcher.measure("no_progress", readings, snapshot)
        return stalls(bench.poll(minute, J(1), J(2), J(3)))

    assert measure(1, {"1": (5, 100), "2": (5, 100), "3": (5, 100)}) == []
    assert measure(40, {}) == []
    assert measure(41, {"1": (5, 400), "2": (6, 100), "3": (5, 10**6)}) == ["1 stalled no_progress"]
    assert measure(42, {"1": (6, 400)}) == ["1 recovered no_progress"]


def test_no_io_reads_a_captures_usage_block():
    first = JOB_PAGE.partition("UCT HPC clusterJOB")[0]
    later = first.replace("14:56:01", "15:56:01")
    text = first + later + later.replace("15:56:01", "15:57:01").replace("Read=9", "Read=19")
    assert stalls(replay(text)) == []
    assert stalls(replay(text, no_io=1800)) == ["94200 stalled no_io", "94200 recovered no_io"]


@pytest.mark.parametrize("outage", ["polls fail", "daemon is down"])
def test_timers_stop_while_the_source_is_down(outage):
    bench, job = Bench(), J(1, "COMPLETING")
    bench.poll(0, job)
    bench.poll(10, job)
    bench.fail(11) if outage == "polls fail" else bench.restart()
    assert stalls(bench.poll(100, job) + bench.poll(104, job)) == []
    assert stalls(bench.poll(105, job)) == ["1 stalled stuck_completing"]


def test_timers_stop_while_a_capture_holds_errors():
    job, error = J(1, "COMPLETING"), date_line(T0 + 600) + "slurm_load_jobs error: Socket timed out\n"
    assert stalls(replay(dump(0, job) + error + dump(60, job))) == []


@pytest.mark.parametrize("days", [3, -3])
def test_a_clock_step_is_no_stall_and_hides_no_change(days):
    bench = Bench()
    jobs = (J(1, "PENDING", reason="Priority"), J(2, limit="01:00:00"), J(3, "SUSPENDED"))
    bench.poll(0, *jobs, J(4), J(5))
    assert bench.poll(days * DAY + 1, *jobs, J(4), J(5), step=days * DAY * 60) == []
    assert story(bench.poll(days * DAY + 2, *jobs, J(4, "SUSPENDED"))) == [
        "4 RUNNING>SUSPENDED",
        "5 vanished",
    ]
