import os
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobtail.model.limits import SERIES_PER_METRIC
from jobtail.model.policy import Origin
from tests.support import JOB_PAGE, STATUS_PAGE, TOPOLOGY, require, samples
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump, node

GOLDEN = Path(__file__).parent / "golden/metrics.txt"
GPU = J(3, partition="gpu", tres="cpu=4,mem=8G,node=1,gres/gpu=2", user="bob")
WAITING = J(
    5, "PENDING", reason="ReqNodeNotAvail,_UnavailableNodes:n[1-2]", partition="debug,high", array=(5, "1-10")
)


def a_bit_of_everything():
    bench = Bench()
    bench.now = T0 + 600
    queue = dump(0, J(1), GPU, WAITING) + dump(
        5, J(1, restarts=1), GPU.but(state="FAILED", code="1:0", end=T0 + 70), WAITING
    )
    for name, text in (("page", JOB_PAGE), ("status", STATUS_PAGE), ("profile", TOPOLOGY), ("queue", queue)):
        bench.replay(text, source=name)
    bench.replay(node("n1", "MIXED") + node("n2", "IDLE+DRAIN", "fan"), source="queue")
    bench.pipeline.succeeded(Origin("queue"), 0.25, True)
    return bench


def test_the_whole_page():
    """UPDATE_GOLDEN=1 rewrites the expected page."""
    page = a_bit_of_everything().metrics()
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(page)
    assert page == GOLDEN.read_text()


def test_promtool_finds_no_fault():
    require("promtool")
    page = a_bit_of_everything().metrics()
    done = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "labels", "values"),
    [
        ("jobs", {"state": "PENDING", "partition": "debug"}, [10]),
        ("jobs", {"partition": "debug,high"}, []),
        ("pending_jobs", {"reason": "ReqNodeNotAvail"}, [10]),
        ("user_job_cpus", {"state": "PENDING", "user": "alice"}, [40]),
        ("job_gpu_seconds_total", {"state": "FAILED"}, [200]),
        ("job_requeues_total", {}, [1]),
        ("job_end_recorded_timestamp_seconds", {}, [T0 + 600]),
        ("node_cpus", {"state": "unavailable"}, [28]),
    ],
)
def test_values(name, labels, values):
    found = samples(a_bit_of_everything().metrics(), f"jobtail_{name}", **labels)
    assert [value for value in found if value] == values  # counters are born at 0


def test_a_restart_changes_nothing():
    bench = a_bit_of_everything()
    before = bench.metrics()
    bench.restart()
    assert bench.metrics() == before


def test_a_recorded_end_lives_for_an_hour():
    bench = a_bit_of_everything()
    for seconds, count in ((3599, 1), (1, 0)):
        bench.now += seconds
        bench.pipeline.tick()
        bench.pipeline.tracker.expire()
        assert len(samples(bench.metrics(), "jobtail_job_end_recorded_timestamp_seconds")) == count


def test_users_past_the_cap_are_summed_and_can_be_turned_off():
    bench = Bench()
    bench.poll(0, *(J(number, user=f"u{number % 30}") for number in range(1, 100)))
    page = bench.metrics(max_users=10)
    assert (len(samples(page, "jobtail_user_jobs")), sum(samples(page, "jobtail_user_jobs"))) == (11, 99)
    assert samples(page, "jobtail_series_overflow_total", metric="jobtail_user_jobs") == [20]
    assert "jobtail_user_" not in bench.metrics(by_user=False)


def test_no_counter_grows_past_its_cap():
    bench, jobs = Bench(), SERIES_PER_METRIC + 100
    bench.poll(0, *(J(number, partition=f"p{number}") for number in range(1, jobs + 1)))
    counted = samples(bench.metrics(), "jobtail_job_transitions_total")
    assert (len(counted), sum(counted)) == (SERIES_PER_METRIC + 1, jobs)


def test_labels_hold_any_text():
    accounts = ['a"} 1', "b\\", "c\nd", "c\\nd", "é" * 500, "é" * 501, "\x1b"]
    bench = Bench()
    bench.poll(0, *(J(number, account=account) for number, account in enumerate(accounts, 1)))
    families = {family.name: family for family in text_string_to_metric_families(bench.metrics())}
    shown = {sample.labels["account"] for sample in families["jobtail_account_jobs"].samples}
    assert len(shown) == len(accounts)
    assert {'a"} 1', "b\\"} < shown
