"""`jobs --at` and `nodes --at`."""

import time

import pytest

from jobtail.api.jobs import JobsRequest
from jobtail.api.question import ask as ask_view
from jobtail.formats.slurm.node_text import parse_outages
from jobtail.model.filter import Filter
from jobtail.model.times import DAY
from jobtail.model.viewer import Viewer
from jobtail.web.pages.data import jobs_json, nodes_json
from tests.support.commands import json_lines
from tests.support.questions import json_route, view_of
from tests.support.replaying import accounts
from tests.support.slurm import T0, J, date_line, node
from tests.tracking.test_suspects import Day


@pytest.fixture(autouse=True)
def _an_hour_later(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 3600)


@pytest.fixture
def history(bench):
    """Job 1 is first seen after a node failed under it, job 2 is suspended for a while, and 5 is an array."""
    failed = J(1, "NODE_FAIL", submit=T0 - 300, start=T0 - 200, end=T0 - 100, node="n[1-2]")
    again, paused = J(1, restarts=1, submit=T0 - 100, start=T0 - 50, node="n3"), J(2, user="bob", node="n2")
    first, rest = J(6, array=(5, "1"), start=T0 - 10, node="n3"), J(5, "PENDING", array=(5, "2-4"))
    done = first.but(state="COMPLETED", end=T0 + 90)
    bench.poll(0, again, paused, first, rest, accounts=accounts(failed, again))
    bench.poll(1, again, paused.but(state="SUSPENDED"), first, rest, accounts=accounts(failed, again))
    bench.poll(2, again, paused, done, rest, accounts=accounts(failed, again, done))
    return bench


@pytest.mark.parametrize(
    ("seconds", "options", "expected"),
    [
        (-301, "", ""),
        (-250, "", "1 PENDING None"),
        (-200, "", "1 RUNNING n[1-2]"),
        (-150, "--node n2", "1 RUNNING n[1-2]"),
        (-150, "--node n3", ""),
        (-100, "", "1 PENDING None"),
        (-20, "", "1 RUNNING n3, 2 RUNNING n2, 5 PENDING None"),
        (70, "", "1 RUNNING n3, 2 SUSPENDED n2, 5 RUNNING n3"),
        (70, "--state R --tasks", "1 RUNNING n3, 5_1 RUNNING n3"),
        (70, "5_1 5_4", "5_1 RUNNING n3, 5_4 PENDING None"),
        (90, "5", "5 PENDING None"),
        (130, "--user bob", "2 RUNNING n2"),
    ],
)
def test_jobs_have_the_state_and_the_nodes_that_they_had_then(history, ask, seconds, options, expected):
    rows = json_lines(ask("jobs", "--json", "--at", T0 + seconds, *options.split()).stdout)
    assert ", ".join(f"{row['job_id']} {row['state']} {row['node_list']}" for row in rows) == expected
    assert not any(row["end_time"] or row["cause"] or row["exit_code"] for row in rows)


def test_a_viewer_sees_only_their_own_past(history):
    found = ask_view(view_of(history.store, Viewer("bob")), JobsRequest(Filter(at=T0), with_counts=True))
    assert ([row.job_id for row in found.rows], found.total) == (["2"], 1)
    assert len(json_route(jobs_json, history.store, [("at", str(T0))])["jobs"]) == 3


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (f"--at {T0 + DAY}", "in the future"),
        ("--at 1h --since 2h", "does not go with since"),
        ("--at 1h --cause signal", "does not go with cause"),
        ("--at 1h --attempts", "use one of them"),
    ],
)
def test_what_one_moment_cannot_answer_is_refused(history, ask, options, words):
    refused = ask("jobs", *options.split())
    assert refused.exit_code and words in refused.stderr


def test_nodes_have_the_state_and_the_reason_that_they_had_then(bench, ask):
    changes = ((0, "MIXED", None), (100, "IDLE+DRAIN", "bad fan"), (200, "IDLE", None))
    bench.replay("".join(date_line(T0 + at) + node("n1", *state) for at, *state in changes))

    def then(seconds):
        (row,) = json_lines(ask("nodes", "--json", "--at", T0 + seconds).stdout)
        return row["state"], row["flags"], row["reason"], row["cpus_allocated"]

    assert [then(seconds) for seconds in (-1, 99, 100, 300)] == [
        (None, None, None, None),
        ("MIXED", [], None, None),
        ("IDLE", ["DRAIN"], "bad fan", None),
        ("IDLE", [], None, None),
    ]
    assert "not on record" in ask("nodes", "--at", T0 - 1).stderr
    assert (
        len(json_route(nodes_json, bench.store, [("at", str(T0 + 150)), ("unavailable", "")])["nodes"]) == 1
    )


def test_a_node_whose_last_event_is_deleted_still_has_its_state(bench, ask):
    for at, states in ((T0 - 9 * DAY, ("IDLE", "MIXED")), (T0, ("IDLE", "DOWN"))):
        bench.now = at
        bench.replay(date_line(at) + node("n1", states[0]) + node("n2", states[1]), "")
    while bench.store.prune(T0 - 5 * DAY, 2**30):
        pass
    assert [row["state"] for row in json_lines(ask("nodes", "--json", "--at", "2d").stdout)] == [
        "IDLE",
        "MIXED",
    ]
    assert [row["state"] for row in json_lines(ask("nodes", "--json", "--at", "10d").stdout)] == [None, None]


def test_a_node_was_suspect_only_once_it_had_been_named(bench, ask):
    bench.replay("".join(Day().usual().ends_on("bad").dumps))
    assert ["SUSPECT" in ask("nodes", "--at", T0 + at).stdout for at in (0, 3000)] == [False, True]


def test_slurms_outages_have_their_times_and_reasons():
    reply = b"n1|100|200|DOWN|root(0)|a|b\nn2|150|Unknown|DRAIN|ann(7)|fan\nn3|50|150|DOWN*|slurm(1)|silent\n"
    assert [
        (one.name, one.state, one.reason, one.reason_by, *times) for one, *times in parse_outages(reply)
    ] == [
        ("n1", "DOWN", "a|b", "root", 100, 200),
        ("n2", "DRAIN", "fan", "ann", 150, None),
        ("n3", "DOWN*", "silent", "slurm", 50, 150),
    ]
