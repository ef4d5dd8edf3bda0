"""`events`, `status` and `show`."""

import csv
import io
import re
import subprocess
import sys
import time

import pytest

from tests.support import STATUS_PAGE, story
from tests.support.commands import jobtail, json_lines
from tests.support.slurm import T0, J, dump

STUCK = J(2, "PENDING", reason="DependencyNeverSatisfied", user="bob", name="a very long name " * 9)
RANGE = J(5, "PENDING", array=(5, "1-9"))


@pytest.fixture(autouse=True)
def _history(bench):
    bench.replay(dump(0, J(1), STUCK, RANGE) + dump(5, J(1, "CANCELLED", "0:15", end=T0 + 90), STUCK, RANGE))
    bench.replay(STATUS_PAGE)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (("--job", 1), ["1 >RUNNING", "1 RUNNING>CANCELLED"]),
        (("--job", "5_7"), ["5_1-9 >PENDING"]),
        (("--job", "5_10"), []),
        (("--user", "bob", "--kind", "job_stalled"), ["2 stalled dependency_never_satisfied"]),
        (("--since", "2026-09-21T14:15"), ["1 RUNNING>CANCELLED"]),
        (("--job", 1, "--until", "2026-09-21T14:15"), ["1 >RUNNING"]),
        (("--failed", "--account", "physics"), ["1 RUNNING>CANCELLED"]),
        (("--name", "a very*", "--state", "PD", "--kind", "job_state_changed"), ["2 >PENDING"]),
    ],
)
def test_filters(ask, options, told):
    assert story(json_lines(ask("events", "--json", *options).stdout)) == told


def test_a_mistyped_kind_gets_a_suggestion(ask):
    assert "did you mean 'job_stalled'" in ask("events", "--kind", "stalled").stderr


def test_follow_prints_what_comes_later(bench, tmp_path):
    command = [
        sys.executable,
        "-m",
        "jobtail",
        "events",
        "-f",
        "--json",
        "--job",
        "2",
        "--state-dir",
        tmp_path,
    ]
    with subprocess.Popen(["timeout", "60", *command], stdout=subprocess.PIPE, text=True) as following:
        lines = [following.stdout.readline() for _ in range(2)]
        bench.replay(dump(6, STUCK.but(state="CANCELLED", end=T0 + 350)))
        lines.append(following.stdout.readline())
        following.terminate()
    assert story(json_lines("".join(lines)))[2] == "2 PENDING>CANCELLED"


def test_csv_has_every_field_of_every_event(ask):
    table = list(csv.DictReader(io.StringIO(ask("events", "--csv").stdout)))
    events = json_lines(ask("events", "--json").stdout)
    assert [row["id"] for row in table] == [str(event["id"]) for event in events]
    assert {field for event in events for field in event} <= table[0].keys()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("status",), ["dependency_never_satisfied", "PENDING", "10", "MANAGER", STUCK.name.strip()]),
        (("show", 1), ["2026-09-21 23:15:30  +2m00s  RUNNING → CANCELLED 0:15 SIGTERM"]),
        (("show", 2), [STUCK.name.strip()]),
        (("events",), ["stalled: dependency_never_satisfied", STUCK.name.strip()]),
    ],
)
def test_views_are_whole_in_a_pipe_and_in_local_time(ask, command, words, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    output = ask(*command).stdout
    assert [word for word in words if word not in output] == []


def test_show_keeps_the_jobs_of_a_recycled_id_apart(ask, bench):
    week = 7 * 86400
    again = J(1, name="again", submit=T0 + week - 9, start=T0 + week - 5)
    bench.replay(dump(10, STUCK) + dump(week / 60, again) + dump(week / 60 + 1, again))
    assert re.findall("(?m)^job 1 .*", ask("show", 1).stdout) == ["job 1  work", "job 1  again"]
    as_json = ask("show", 1, "--json")
    assert {event["name"] for event in json_lines(as_json.stdout)} == {"again"}
    assert "An earlier job had this id" in as_json.stderr


def test_status_says_when_the_daemon_is_down(ask, bench):
    assert "not running" not in ask("status").stdout
    bench.store.close()
    assert "not running" in ask("status").stdout
    assert json_lines(ask("status", "--json").stdout)[0]["daemon_running"] is False


def test_what_is_not_there_is_said_so(ask, tmp_path):
    assert "no event of job 404" in ask("show", 404).stderr
    assert "there is no store" in jobtail("events", "--state-dir", tmp_path / "elsewhere").stderr
    assert not (tmp_path / "elsewhere").exists()
