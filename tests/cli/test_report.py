"""`report`, on attempts whose sums are easy to do by hand."""

import pytest

from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes
from jobtail.model.records import ArrayPart, Job
from jobtail.model.times import DAY, iso
from tests.support.commands import json_lines
from tests.support.slurm import T0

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
