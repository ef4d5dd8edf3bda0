"""`jobtail nodes` and its API."""

import csv
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.cli import main
from jobtail.model.times import iso
from jobtail.store import Store, StoreReader
from jobtail.web.pages.data import nodes_json
from tests.support.cluster import node_record
from tests.support.commands import json_lines
from tests.support.questions import json_route
from tests.support.replaying import Bench
from tests.support.slurm import T0, date_line
from tests.tracking.test_suspects import Day

REASON = "=fan \x1b[2J [red]"


@pytest.fixture(scope="module")
def state_dir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    with closing(Store.open(folder)) as store:
        nodes = node_record("n1", "MIXED", cpus=4) + node_record("n10", "IDLE+DRAIN", REASON, T0 - 99, "gpu")
        flaps = (
            date_line(T0 + at) + node_record("n2", state) for at, state in enumerate(("IDLE", "DOWN") * 3)
        )
        Bench(store).replay(date_line(T0) + nodes + "".join((*flaps, *Day().usual().ends_on("n3").dumps)))
    return folder


def nodes(state_dir, *arguments):
    return CliRunner().invoke(main, ["nodes", "--state-dir", str(state_dir), *arguments])


def api(state_dir, *pairs):
    with closing(StoreReader.open(state_dir)) as store:
        return json_route(nodes_json, store, pairs)["nodes"]


def test_rows(state_dir):
    busy, down, suspect, drained = json_lines(nodes(state_dir, "--json").stdout)
    assert [
        (row["name"], row["attempts"], row["unsuccessful"]) for row in (busy, down, suspect, drained)
    ] == [
        ("n1", 28, 0),
        ("n2", 20, 0),
        ("n3", 8, 8),
        ("n10", 0, 0),
    ]
    assert [drained[key] for key in ("state", "flags", "reason", "reason_by", "since")] == [
        *("IDLE", ["DRAIN"], REASON, "root", iso(T0 - 99))
    ]
    assert (suspect["state"], suspect["suspect"], suspect["evidence"]["users"]) == (None, True, 4)
    assert (busy["suspect"], busy["unavailable"], busy["gpus_allocated"]) == (False, False, 0)


@pytest.mark.parametrize(
    ("name", "value", "names"),
    [
        ("state", "drain", ["n10"]),
        ("state", "DOWN,mixed", ["n1", "n2"]),
        ("partition", "gpu", ["n10"]),
        ("node", "n[2-3]", ["n2", "n3"]),
        ("suspect", None, ["n3"]),
        ("unavailable", None, ["n2", "n10"]),
    ],
)
def test_the_command_and_the_api_take_the_same_filters(state_dir, name, value, names):
    rows = json_lines(nodes(state_dir, "--json", f"--{name}", *filter(None, [value])).stdout)
    assert (
        [row["name"] for row in rows]
        == [row["name"] for row in api(state_dir, (name, value or "true"))]
        == names
    )


def test_users_and_times_choose_the_attempts(state_dir):
    [row] = api(state_dir, ("node", "n3"), ("user", "ann"), ("since", iso(T0 + 500)))
    assert (row["attempts"], row["unsuccessful"]) == (1, 1)


def test_flapping(state_dir, monkeypatch):
    monkeypatch.setattr("time.time", lambda: T0 + 3600)
    assert "flapping: 3 outages in a day" in nodes(state_dir, "--flapping").stdout
    assert [row["name"] for row in api(state_dir, ("flapping", "1"))] == ["n2"]


def test_the_table_and_the_spreadsheet_keep_a_reason_as_text(state_dir):
    table = nodes(state_dir).stdout
    assert "IDLE+DRAIN" in table
    assert "4 nodes: 1 MIXED, 1 DOWN, 1 in no known state, 1 DRAIN." in table
    assert "[red] (root)" in table
    assert "\x1b" not in table
    assert "n3 is suspect: 5 of 5 attempts by 4 users failed on it" in table
    [row] = csv.DictReader(nodes(state_dir, "n10", "--csv").stdout.splitlines())
    assert row["reason"].startswith("'=fan")


def test_mistakes_are_named(state_dir):
    assert "did you mean 'DRAIN" in nodes(state_dir, "--state", "drian").stderr
    missing = nodes(state_dir, "n1", "n99")
    assert (missing.exit_code, "n99" in missing.stderr, "MIXED" in missing.stdout) == (1, True, True)
    with pytest.raises(ValueError, match="'colour' is not a filter"):
        api(state_dir, ("colour", "red"))
