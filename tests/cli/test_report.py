"""`report`, on attempts whose sums are easy to do by hand."""

import csv
import io

import pytest
from msgspec import msgpack

from jobtail.api.question import ask as ask_view
from jobtail.api.report import ReportRequest
from jobtail.api.view import View
from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes
from jobtail.model.records import ArrayPart, Job
from jobtail.model.times import DAY, iso
from jobtail.model.viewer import Viewer
from tests.support.commands import json_lines
from tests.support.replaying import accounts
from tests.support.slurm import T0, J, dump, node

SUMS = ("attempts", "unsuccessful", "cpu_seconds", "wasted_cpu_seconds", "gpu_seconds", "wasted_gpu_seconds")


def attempt(job_id, user, state, end, ran, waited=0, number=1, **fields):
    times = {"eligible_time": end - ran - waited, "start_time": end - ran, "end_time": end}
    fields = {"cpus": 2, "gpus": 0, "node_list": "n1", "partition": "batch", **times, **fields}
    job = Job(str(job_id), state, user=user, run_time_seconds=ran, submit_time=T0 - 9 * DAY, **fields)
    return Attempt(
        "default", f"{job_id}#1" if job.array else str(job_id), 1, number, job, state == "COMPLETED"
    )


@pytest.fixture
def report(bench, ask):
    never_ran = {"node_list": None, "array": ArrayPart("4", "1-50", 50), "cause": "cancelled"}
    attempts = [
        attempt(1, "ann", "NODE_FAIL", T0 - 3 * DAY, 100, waited=10, cause="node_failure", gpus=1),
        attempt(1, "ann", "COMPLETED", T0 - 2 * DAY, 300, waited=30, number=2, gpus=1, cpu_seconds_used=150),
        attempt(2, "ann", "COMPLETED", T0, 50, waited=20, cpus=8, node_list="n[1-2]", cpu_seconds_used=350),
        attempt(
            3, "bob", "TIMEOUT", T0 + 9, 60, waited=5, cause="time_limit", node_list="n2", partition="gpu"
        ),
        attempt(4, "bob", "CANCELLED", T0, 0, waited=999, **never_ran),
    ]
    bench.store.commit(Changes(T0, [], [], [], attempts))

    def run(by, *options, fields=SUMS):
        rows = json_lines(ask("report", "--json", "--by", by, *options).stdout)
        return {row[by]: [row[field] for field in fields] for row in rows}

    return run


def test_every_attempt_and_every_task_counts(report):
    assert report("user") == {"ann": [3, 1, 1200, 200, 400, 100], "bob": [51, 51, 120, 120, 0, 0]}
    by_cause = {None: [2], "node_failure": [1], "time_limit": [1], "cancelled": [50]}
    assert report("cause", fields=["attempts"]) == by_cause


def test_efficiency_and_waits_leave_out_what_is_unknown(report):
    fields = ("cpu_efficiency", "wait_p50_seconds", "wait_p99_seconds")
    assert report("user", fields=fields) == {"ann": [0.5, 20, 30], "bob": [None, 5, 5]}


def test_nodes_share_an_attempts_time(report, ask):
    fields = ("attempts", "cpu_seconds")
    assert report("node", fields=fields) == {"n1": [3, 1000], "n2": [2, 320], None: [50, 0]}
    assert report("node", "--node", "n2", fields=fields) == {"n2": [2, 320]}
    assert ask("report", "--by", "node").stdout.splitlines()[-1].split()[:3] == ["total", "54", "52"]


@pytest.mark.parametrize("narrower", [(), ("--user", "ann,bob")])
@pytest.mark.parametrize(
    ("options", "counts"),
    [
        (("--since", iso(T0 - 2 * DAY), "--until", iso(T0 - 1)), {"ann": [1], "bob": [0]}),
        (("--since", iso(T0 - 2 * DAY + 1)), {"ann": [1], "bob": [51]}),
        (("--until", iso(T0 - 2 * DAY)), {"ann": [2]}),
        (("--failed", "--partition", "batch"), {"ann": [1], "bob": [50]}),
        (("--since", iso(T0 + 10)), {}),
        (("--since", iso(T0), "--until", iso(T0 + 8)), {"ann": [1], "bob": [50]}),
        (("--since", iso(T0 - DAY), "--until", iso(T0 - 1)), {"ann": [0], "bob": [0]}),
        (("--until", iso(T0 - 2 * DAY - 1)), {"ann": [1]}),
    ],
)
def test_filters(report, options, counts, narrower):
    assert report("user", *options, *narrower, fields=["attempts"]) == counts


def test_only_the_time_inside_the_period_counts(report, ask):
    period = ("--since", iso(T0 - 40), "--until", iso(T0 - 10))
    assert report("user", *period) == {"ann": [0, 0, 240, 0, 0, 0], "bob": [0, 0, 60, 60, 0, 0]}
    row = next(csv.DictReader(io.StringIO(ask("report", "--csv", *period).stdout)))
    assert (row["since"], row["until"]) == period[1::2]


def only_row(ask, *options):
    (row,) = json_lines(ask("report", "--json", *options).stdout)
    return row


def test_a_running_job_counts_up_to_the_last_poll_and_once_when_it_ends(bench, ask):
    job = J(1, start=T0)
    for minute in (1, 10):
        bench.poll(minute, job, accounts=accounts())
    assert [only_row(ask)[field] for field in ("attempts", "cpu_seconds")] == [0, 4 * 600]
    done = job.but(state="COMPLETED", end=T0 + 630)
    bench.poll(11, done, accounts=accounts(done))
    assert [only_row(ask)[field] for field in ("attempts", "cpu_seconds")] == [1, 4 * 630]


def test_a_job_that_vanishes_in_an_outage_counts_as_far_as_it_was_seen(bench, ask):
    for minute in (1, 10):
        bench.poll(minute, J(1, start=T0))
    bench.restart()
    for minute in (600, 610):
        bench.poll(minute)
    row = only_row(ask)
    assert [row[field] for field in SUMS[:4]] + [row["vanished"]] == [0, 0, 4 * 600, 0, 1]
    assert "1 job vanished" in ask("report").stderr


def test_use_is_set_against_capacity_and_a_node_is_down_once_it_has_drained(bench, ask):
    for minute, state in ((0, "IDLE"), (10, "MIXED+DRAIN"), (20, "IDLE+DRAIN"), (50, "IDLE"), (100, "IDLE")):
        nodes = node("node01", "MIXED") + node("node02", state, "fan" if "DRAIN" in state else None)
        bench.replay(dump(minute, J(1, start=T0)) + nodes)
    rows = json_lines(ask("report", "--json", "--by=node").stdout)
    fields = ("cpu_capacity_seconds", "cpu_down_seconds", "gpu_down_seconds", "cpu_utilization")
    assert {row["node"]: [row[field] for field in fields] for row in rows} == {
        "node01": [32 * 6000, 0, 0, 4 / 32],
        "node02": [32 * 6000, 32 * 1800, 4 * 1800, 0],
    }
    assert "6% were allocated, and 15% were lost to downtime" in ask("report").stdout
    blind = ask_view(View(bench.store, Viewer("alice"), T0 + 6000), ReportRequest())
    assert (blind.total["cpu_seconds"], blind.total["cpu_capacity_seconds"]) == (4 * 6000, None)


def test_an_account_has_the_time_of_those_below_it(bench, ask):
    ends = [
        attempt(n, "ann", "COMPLETED", T0, n, account=name) for n, name in ((1, "a"), (10, "a1"), (100, "b"))
    ]
    tree = bytearray(msgpack.encode({"a": "top", "a1": "a"}))
    bench.poll(0)
    bench.store.commit(Changes(T0, [], [("accounts/default", "live", tree, 0, 0)], [], ends))

    def shown(rows):
        return [(row["account"], row["parent"], row["cpu_seconds"]) for row in rows]

    def asked(*options):
        return shown(json_lines(ask("report", "--json", "--by=account", *options).stdout))

    assert asked() == [("b", None, 200), ("top", None, 22), ("a", "top", 22), ("a1", "a", 20)]
    assert asked("--account=a") == [("a", None, 22), ("a1", "a", 20)]
    coordinator = View(bench.store, Viewer("cy", accounts=("a", "a1")), T0)
    assert shown(ask_view(coordinator, ReportRequest(by="account")).rows) == asked("--account=a")
