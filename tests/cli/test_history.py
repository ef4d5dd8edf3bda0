"""`events`, `status` and `show`."""

import subprocess
import sys
from contextlib import closing

import pytest

from jobtail.store import Store
from tests.support import STATUS_PAGE, story
from tests.support.commands import jobtail, json_lines
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump

STUCK = J(2, "PENDING", reason="DependencyNeverSatisfied", user="bob", name="a very long name " * 9)
RANGE = J(5, "PENDING", array=(5, "1-9"))


@pytest.fixture
def bench(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        made = Bench(store)
        made.replay(
            dump(0, J(1), STUCK, RANGE) + dump(5, J(1, "CANCELLED", "0:15", end=T0 + 90), STUCK, RANGE)
        )
        made.replay(STATUS_PAGE)
        yield made


@pytest.fixture
def ask(bench, tmp_path):
    return lambda *arguments: jobtail(*arguments, "--state-dir", tmp_path)


@pytest.mark.parametrize(
    ("options", "told"),
    [
        (("--job", 1), ["1 >RUNNING", "1 RUNNING>CANCELLED"]),
        (("--job", "5_7"), ["5_1-9 >PENDING"]),
        (("--job", "5_10"), []),
        (("--user", "bob", "--kind", "job_stalled"), ["2 stalled dependency_never_satisfied"]),
        (("--since", "2026-09-21T14:15"), ["1 RUNNING>CANCELLED"]),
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


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (("status",), ["dependency_never_satisfied", "PENDING", "10", "MANAGER"]),
        (("show", 1), ["RUNNING → CANCELLED 0:15 SIGTERM", "+2m00s"]),
        (("events",), ["stalled: dependency_never_satisfied"]),
    ],
)
def test_views_fit_eighty_columns(ask, command, words):
    output = ask(*command).stdout
    assert [word for word in words if word not in output] == []
    assert max(map(len, output.splitlines())) <= 80


def test_status_says_when_the_daemon_is_down(ask, bench):
    assert "not running" not in ask("status").stdout
    bench.store.close()
    assert "not running" in ask("status").stdout


def test_what_is_not_there_is_said_so(ask, tmp_path):
    assert "no event of job 404" in ask("show", 404).stderr
    assert "there is no store" in jobtail("events", "--state-dir", tmp_path / "elsewhere").stderr
    assert not (tmp_path / "elsewhere").exists()
