"""Which nodes are named as suspect, and which must not be."""

from itertools import count

import pytest

from jobtail.model.times import DAY
from tests.support import of_kind, samples
from tests.support.node_trials import Simulation, Site, failures_until_named
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump

USERS = ("ann", "bob", "cy", "di")
SUSPECT = "jobtail_node_suspect_since_timestamp_seconds"


class Day:
    """Dumps, a minute apart, of jobs that have just ended."""

    def __init__(self):
        self.dumps, self.minute, self._ids = [], 0, count(1)

    def add(self, *ends):
        """Each is a user, a node list and a state."""
        self.minute += 1
        at = T0 + 60 * self.minute
        times = {"submit": at - 50, "start": at - 40, "end": at - 1}
        jobs = [
            J(number, state, f"{int(state == 'FAILED')}:0", user=user, node=node, name=f"j{number}", **times)
            for (user, node, state), number in zip(ends, self._ids, strict=False)
        ]
        self.dumps.append(dump(self.minute, *jobs))
        return self

    def usual(self, minutes=5):
        for _ in range(minutes):
            self.add(*((user, node, "COMPLETED") for user in USERS for node in ("n1", "n2")))
        return self

    def ends_on(self, node, state="FAILED", users=USERS, rounds=2):
        for user in users * rounds:
            self.add((user, node, state), (user, "n1", "COMPLETED"))
        return self

    def verdicts(self):
        return verdicts(Bench().replay("".join(self.dumps)))


def verdicts(events):
    return [
        (e["kind"], e["name"], e.get("reason"))
        for e in events
        if e["kind"] in ("node_suspect", "node_cleared")
    ]


def test_a_node_that_fails_several_users_is_named_once_with_its_evidence():
    bench = Bench()
    [event] = of_kind(bench.replay("".join(Day().usual().ends_on("bad").dumps)), "node_suspect")
    assert (event["name"], event["attempts"], event["failures"], event["users"]) == ("bad", 5, 5, 4)
    assert (event["failures_elsewhere"], event["attempts_elsewhere"]) == (0, 45)
    assert list(event["failed_jobs"]) == ["41", "43", "45", "47", "49"]
    assert event["p_value"] < 1e-6
    assert samples(bench.metrics(), SUSPECT, node="bad") == [T0 + 599]


def test_failures_on_a_suspect_node_are_no_spike_even_once_it_is_cleared():
    day, bench = Day().usual(), Bench()

    def failures():
        bench.replay("".join(day.dumps))
        bench.restart()
        return samples(bench.metrics(), "jobtail_recent_failures", kind="job")

    day.add(*[(user, "bad", "FAILED") for user in USERS] * 20, *((user, "n1", "COMPLETED") for user in USERS))
    assert (failures(), len(samples(bench.metrics(), SUSPECT))) == ([0], 1)
    day.add(*[(user, "bad", "COMPLETED") for user in USERS] * 2)
    assert (failures(), samples(bench.metrics(), SUSPECT)) == ([0], [])
    day.add(*[(user, f"n{number}", "FAILED") for user in USERS for number in range(20)])
    assert failures() == [40]


def test_restarts_and_reading_again_change_nothing():
    day, bench = Day().usual().ends_on("bad").ends_on("bad", "COMPLETED", rounds=3), Bench()
    for text in day.dumps:
        bench.replay(text)
        bench.restart()
    bench.replay("".join(day.dumps), source="a copy")
    expected = [("node_suspect", "bad", None), ("node_cleared", "bad", "recovered")]
    assert verdicts(bench.events) == day.verdicts() == expected
    assert samples(bench.metrics(), SUSPECT) == []


def test_a_cleared_node_is_named_again_only_for_new_failures():
    day = Day().usual().ends_on("bad").ends_on("bad", "COMPLETED", rounds=3).add(("ann", "bad", "FAILED"))
    assert len(day.verdicts()) == 2
    assert day.ends_on("bad").verdicts()[2:] == [("node_suspect", "bad", None)]


def test_a_node_that_gets_no_more_jobs_is_cleared_after_three_days():
    day = Day().usual().ends_on("bad")
    day.minute += 3 * 24 * 60
    assert day.usual(2).verdicts()[1:] == [("node_cleared", "bad", "no_recent_failures")]


def test_one_bad_node_does_not_hide_another():
    day = Day().usual().ends_on("bad", rounds=10).ends_on("worse")
    assert [name for _, name, _ in day.verdicts()] == ["bad", "worse"]


@pytest.mark.parametrize("state", ["CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED"])
def test_ends_that_are_not_a_nodes_doing(state):
    assert Day().usual().ends_on("n3", state, rounds=5).verdicts() == []


def test_one_users_broken_script_with_a_little_bad_luck_of_others():
    day = Day().usual().ends_on("n3", users=("ann",), rounds=40).ends_on("n3", users=("bob", "cy"), rounds=1)
    assert day.verdicts() == []


@pytest.mark.parametrize("nodes", [("n1", "n2", "n3"), ("n3",)], ids=["everywhere", "where-every-job-goes"])
def test_a_site_wide_outage(nodes):
    day = Day().usual()
    day.minute += 30
    for _ in range(10):
        day.add(*((user, node, "FAILED") for node in nodes for user in USERS))
    day.add(*((user, node, "COMPLETED") for node in nodes for user in USERS))
    assert day.usual().verdicts() == []


def test_one_crash_that_takes_every_job_on_the_node():
    assert Day().usual().add(*((user, "n3", "NODE_FAIL") for user in USERS * 4)).usual().verdicts() == []


def test_jobs_on_several_nodes_accuse_only_the_one_that_they_share():
    day = Day().usual()
    for partner in range(16):
        day.ends_on(f"bad,p{partner % 4}", users=(USERS[partner // 4],), rounds=1)
    assert day.verdicts() == []  # four sets of nodes are half a failure each
    for partner in range(4, 16):
        day.ends_on(f"bad,p{partner}", users=(USERS[partner % 4],), rounds=1)
    assert day.verdicts() == [("node_suspect", "bad", None)]


def test_in_the_simulation_a_broken_node_is_named_within_ten_failures():
    counts = [failures_until_named(Site(40, 20, 30), seed, most=11) for seed in range(20)]
    assert sum(failures is not None and failures <= 10 for failures in counts) >= 19


def test_in_the_simulation_no_healthy_node_is_named():
    simulation = Simulation(Site(500, 100, 20, is_clumped=True, outages_per_day=3), seed=1)
    assert simulation.run(DAY) == []
    assert simulation.outages > 0
    assert simulation.failures > 500
