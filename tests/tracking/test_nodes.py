"""Nodes' events, outages and capacity."""

import pytest

from tests.support import of_kind, samples
from tests.support.cluster import node_record
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, date_line

UNAVAILABLE = "jobtail_node_unavailable_since_timestamp_seconds"


def history(*records):
    """A record a minute."""
    return "".join(date_line(T0 + 60 * minute) + record for minute, record in enumerate(records))


def metrics_of(*records):
    bench = Bench()
    bench.replay(history(*records))
    return bench.metrics()


@pytest.mark.parametrize(
    ("state", "counted_as", "has_series"),
    [
        ("DOWN+NOT_RESPONDING", "DOWN", True),
        ("DOWN*", "DOWN", True),
        ("IDLE+NOT_RESPONDING", "NOT_RESPONDING", True),
        ("MIXED+DRAIN", "DRAIN", True),
        ("IDLE+DRAIN+INVALID_REG", "FAIL", True),
        ("IDLE+MAINTENANCE+RESERVED", "MAINTENANCE", True),
        ("DOWN+CLOUD+POWERED_DOWN", "DOWN", True),
        ("IDLE+CLOUD+POWERED_DOWN", "POWERED_DOWN", False),
        ("IDLE+CLOUD+POWERED_DOWN+NOT_RESPONDING", "POWERED_DOWN", False),
        ("ALLOCATED+CLOUD+NOT_RESPONDING+POWERING_UP", "ALLOCATED", False),
        ("IDLE+RESERVED", "RESERVED", False),
        ("MIXED", "MIXED", False),
    ],
)
def test_only_a_node_out_of_service_has_a_series(state, counted_as, has_series):
    page = metrics_of(node_record("n1", state))
    assert samples(page, "jobtail_nodes", state=counted_as) == [1]
    assert ('node="n1"' in page) == has_series


def test_unavailable_since_the_first_reason_through_later_changes_and_a_restart():
    bench = Bench()
    drained, down = (
        node_record("n1", "IDLE+DRAIN", "fan", T0 + 20),
        node_record("n1", "DOWN", "dead", T0 + 100),
    )
    events = bench.replay(history(node_record("n1"), drained, down))
    assert [(e["to"], e.get("reason_by")) for e in events] == [
        ("IDLE", None),
        ("IDLE+DRAIN", "root"),
        ("DOWN", "root"),
    ]
    bench.restart()
    assert samples(bench.metrics(), UNAVAILABLE, node="n1", state="DOWN") == [T0 + 20]
    assert sum(samples(bench.metrics(), "jobtail_node_outages_total")) == 1


def test_a_reason_that_sinfo_cut_is_no_new_reason():
    whole, cut = (
        node_record("n1", "IDLE+DRAIN", reason) for reason in ("waiting for a new fan", "waiting for…")
    )
    events = Bench().replay(history(cut, whole, cut, whole, node_record("n1", "IDLE+DRAIN", "fan came")))
    assert [event["reason"] for event in events] == ["waiting for…", "fan came"]


def test_a_node_flaps_from_its_third_outage_until_a_day_has_passed():
    outage = (
        node_record("n1", "IDLE+NOT_RESPONDING"),
        node_record("n1", "DOWN+NOT_RESPONDING"),
        node_record("n1"),
    )
    assert samples(metrics_of(node_record("n1"), *outage * 2), "jobtail_node_flapping_outages") == []
    bench = Bench()
    bench.replay(history(node_record("n1"), *outage * 3))
    assert samples(bench.metrics(), "jobtail_node_flapping_outages", node="n1") == [3]
    bench.poll(25 * 60)
    assert 'node="n1"' not in bench.metrics()


def test_a_node_counts_in_each_partition_and_once_in_the_cluster():
    gpus = {"gres": "gpu:a100:2,gpu:1g.5gb:7", "used": "gpu:a100:1(IDX:0),gpu:1g.5gb:3(IDX:2-4)"}
    shared = node_record("n1", "MIXED", partitions="batch,gpu", cpus=8, **gpus)
    page = metrics_of(
        node_record("n1", partitions="old") + node_record("n2"),
        shared + node_record("n2", "MIXED+DRAIN", "fan", cpus=2),
    )
    # Allocated, idle and unavailable.
    assert samples(page, "jobtail_partition_cpus", partition="batch") == [10, 24, 30]
    assert samples(page, "jobtail_partition_cpus", partition="gpu") == [8, 24, 0]
    assert samples(page, "jobtail_node_cpus") == [10, 24, 30]
    assert samples(page, "jobtail_partition_gpus", partition="gpu", type="1g.5gb") == [3, 4, 0]
    assert samples(page, "jobtail_node_gpus") == [4, 5, 0]
    assert samples(page, "jobtail_partition_memory_bytes", partition="gpu") == [8000 << 20, 56000 << 20, 0]
    assert 'partition="old"' not in page


def test_demand_is_of_the_jobs_that_more_nodes_would_start():
    bench = Bench()
    bench.replay(history(node_record("n1", partitions="batch,gpu,quiet")))
    waiting = J(
        1, "PENDING", reason="Resources", partition="batch,gpu", tres="cpu=4,mem=8G,node=1,gres/gpu=1"
    )
    array = J(2, "PENDING", reason="Priority", array=(2, "1-10"))
    bench.poll(
        1, waiting, array, J(3, "PENDING", reason="JobHeldUser"), J(4, "PENDING", reason="Dependency"), J(5)
    )
    page = bench.metrics()
    assert samples(page, "jobtail_partition_waiting_jobs") == [11, 1, 0]
    assert samples(page, "jobtail_partition_waiting_cpus") == [44, 4, 0]
    assert samples(page, "jobtail_partition_waiting_gpus") == [1, 1, 0]


def test_healthy_nodes_add_no_series():
    def series(count):
        return metrics_of("".join(node_record(f"n{number}") for number in range(count))).count("\n")

    assert series(300) == series(3)


def test_a_job_on_a_node_that_is_down_and_silent_still_stalls():
    bench = Bench(node_not_responding=0)
    bench.poll(0, J(1, node="n1"))
    bench.replay(history(node_record("n1", "DOWN+NOT_RESPONDING")))
    bench.poll(1, J(1, node="n1"))
    assert len(of_kind(bench.events, "job_stalled", reason="node_not_responding")) == 1


@pytest.mark.parametrize(
    ("minutes_and_states", "is_known"),
    [
        ([(0, "IDLE+MAINTENANCE"), (1, "IDLE+MAINTENANCE")], False),
        ([(0, "IDLE"), (600, "IDLE+MAINTENANCE"), (601, "IDLE+MAINTENANCE")], False),
        ([(0, "IDLE"), (1, "IDLE+MAINTENANCE"), (600, "IDLE+MAINTENANCE")], True),
    ],
)
def test_the_start_of_a_state_is_known_only_if_it_was_seen(minutes_and_states, is_known):
    bench = Bench()
    bench.replay(
        "".join(date_line(T0 + 60 * at) + node_record("n1", state) for at, state in minutes_and_states)
    )
    assert bench.pipeline.tracker.cluster("default").nodes.entries.get("n1").since_is_known == is_known
