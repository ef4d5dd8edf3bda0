"""The series that job alerts fire on: what is named, what is folded, and who gets room."""

from dataclasses import dataclass

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobtail.model.limits import SERIES_PER_METRIC
from tests.support import samples
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump, node


@dataclass
class Component(J):
    """Of the heterogeneous job 7."""

    def text(self, *arguments):
        return super().text(*arguments).replace(" JobName", f" HetJobId=7 HetJobOffset={self.id - 7} JobName")


def series(bench, name, *labels):
    """Each value, by these of its labels."""
    families = text_string_to_metric_families(bench.metrics())
    found = [one for family in families if family.name == f"jobtail_{name}" for one in family.samples]
    values = {" ".join(one.labels[label] for label in labels): one.value for one in found}
    assert len(values) == len(found)
    return values


def ends(bench):
    return series(bench, "recently_ended_jobs", "user", "job_id", "state")


def ended(ids, state="CANCELLED", minute=0, **fields):
    return [J(number, state, end=T0 + int(minute * 60), **fields) for number in ids]


def wait(bench, minutes):
    bench.now += minutes * 60
    bench.pipeline.tick()
    bench.pipeline.tracker.expire()


def test_a_flood_is_folded_and_hides_no_other_failure():
    bench = Bench()
    bench.poll(0, *ended(range(1, 5051)))
    bench.restart()
    later = [*ended([6000], "FAILED", user="bob"), *ended([6001], "TIMEOUT"), *ended([6002])]
    bench.poll(1, *later)
    named = {f"alice {number} CANCELLED": 1 for number in range(1, 21)}
    others = {"alice (other) CANCELLED": 5031, "bob 6000 FAILED": 1, "alice 6001 TIMEOUT": 1}
    assert ends(bench) == named | others
    recorded = series(bench, "job_end_recorded_timestamp_seconds", "job_id")
    assert (len(recorded), recorded["(other)"], recorded["6000"]) == (23, T0, T0 + 60)


def test_an_end_that_comes_after_a_flood_is_named():
    bench = Bench()
    bench.poll(0, *ended(range(1, 101)))
    bench.poll(6, *ended([200], minute=6))
    assert ends(bench)["alice 200 CANCELLED"] == 1


def test_a_steady_stream_of_like_ends_stays_one_folded_series():
    bench = Bench()
    for number in range(1, 61):
        bench.poll(2 * number, *ended([number], "FAILED", minute=2 * number))
        wait(bench, 0)
    assert ends(bench) == {"alice (other) FAILED": 40}
    assert samples(bench.metrics(), "jobtail_job_end_recorded_timestamp_seconds") == [T0 + 42 * 60]


@pytest.mark.parametrize(("users", "job_id"), [(260, "9999"), (5200, "(other)")])
def test_the_cap_is_shared_however_many_users_flood_it(users, job_id):
    bench = Bench()
    each = 5200 // users
    flood = [job.but(user=f"u{job.id // each}") for job in ended(range(1, 5201))]
    bench.poll(0, *flood, *ended([9999], "FAILED", user="bob"))
    shown = ends(bench)
    assert len(shown) <= SERIES_PER_METRIC
    assert len({key.split()[0] for key in shown}) > min(users, SERIES_PER_METRIC - 100)
    assert sum(shown.values()) == 5201
    assert [key.split()[1] for key in shown if "FAILED" in key] == [job_id]


def test_each_way_that_an_array_fails_has_one_series_for_as_long_as_it_goes_on():
    def task(number, minute, state, code):
        return ended([10 + number], state, minute, code=code, array=(10, str(number)))[0]

    bench = Bench()
    bench.poll(0, task(1, 0, "FAILED", "1:0"), task(2, 0, "FAILED", "2:0"))
    bench.poll(
        50, task(3, 50, "FAILED", "1:0"), task(4, 50, "FAILED", "127:0"), task(5, 50, "TIMEOUT", "0:0")
    )
    wait(bench, 30)
    assert series(bench, "recently_ended_jobs", "job_id", "cause") == {
        "10 exit_status": 3,
        "10 command_not_found": 1,
        "10 time_limit": 1,
    }
    assert series(bench, "job_end_recorded_timestamp_seconds", "exit_code")["1:0"] == T0


@pytest.mark.parametrize(
    "states", ["FAILED FAILED", "CANCELLED FAILED", "FAILED CANCELLED", "FAILED TIMEOUT"]
)
def test_a_heterogeneous_job_ends_once(states):
    bench = Bench()
    parts = (Component(7 + n, state, f"{n + 1}:0", end=T0) for n, state in enumerate(states.split()))
    bench.replay(dump(0, *parts))
    assert ends(bench) == {"alice 7 FAILED": 1}


def test_a_heterogeneous_job_stalls_once():
    bench = Bench()
    never = Component(7, "PENDING", reason="DependencyNeverSatisfied")
    bench.replay(dump(0, never, never.but(id=8, partition="gpu")))
    assert series(bench, "stalled_jobs", "job_id", "partition", "source") == {"7 batch captures": 1}


def test_one_users_stalls_are_folded_and_hide_no_others():
    bench = Bench()
    never = J(0, "PENDING", reason="DependencyNeverSatisfied")
    bench.poll(0, *(never.but(id=number) for number in range(1, 5051)), never.but(id=6000, user="bob"))
    named = {f"alice {number}": 1 for number in range(1, 21)}
    assert series(bench, "stalled_jobs", "user", "job_id") == named | {"alice (other)": 5030, "bob 6000": 1}
    assert len(series(bench, "job_stalled_since_timestamp_seconds", "job_id")) == 22


def test_a_stall_is_put_down_to_a_source_that_answers():
    bench, never = Bench(), J(1, "PENDING", reason="DependencyNeverSatisfied")
    for source in "ab":
        bench.poll(0, never, source=source)
    assert series(bench, "stalled_jobs", "source") == {"a": 1}
    for minute in (1, 2, 3):
        bench.fail(minute, source="a")
    assert series(bench, "stalled_jobs", "source") == {"b": 1}


def test_a_stuck_job_is_put_down_to_its_silent_node():
    bench = Bench()
    jobs = [J(1, node="n[1-3]", reason="Prolog"), J(2, node="n[4-5]", reason="Prolog"), J(3, node="n2")]
    bench.replay(dump(0, *jobs) + node("n2", "MIXED+NOT_RESPONDING"), dump(31, *jobs))
    assert series(bench, "node_stuck_jobs", "node") == {"n2": 1, "n[4-5]": 1}


def test_each_user_has_one_vote_on_whether_jobs_are_failing():
    bench = Bench()
    bench.poll(
        0,
        *ended(range(1, 301), "FAILED"),
        *ended(range(301, 304), "OUT_OF_MEMORY", user="bob"),
        *ended(range(401, 901), user="bob"),
        *ended([1001], "FAILED", user="olga"),
        *ended([1002, 1003], "COMPLETED", user="olga"),
        *ended([1004], "NODE_FAIL", user="dan"),
        *ended([1005], user="eve"),
    )
    bench.restart()
    assert series(bench, "recent_users") == {"": 4}
    assert series(bench, "recent_failing_users", "kind") == {"job": 2, "node": 1}
    assert series(bench, "recent_failures", "kind") == {"job": 13, "node": 1}
    wait(bench, 15)
    assert series(bench, "recent_failures", "kind") == {"job": 0, "node": 0}
