"""Commands that ask Slurm themselves, in the cases that a real one is slow to bring about."""

import getpass
import os
import sys
import time
from importlib import import_module

import pytest
from click.testing import CliRunner

from jobtail import api
from jobtail.api.remote import NoDaemonError
from jobtail.api.view import View
from jobtail.cli import main
from jobtail.cli.command_client import CommandClient
from tests.support import ROOT
from tests.support.cluster import ONLY_JOBS, node_record
from tests.support.commands import jobtail, json_lines
from tests.support.slurm import J

NOW, DAY = int(time.time()), 86_400
NO_ACCOUNTING = "echo Slurm accounting storage is disabled >&2; exit 1"


def job(number, state="RUNNING", ended=None, **fields):
    times = {"submit": NOW - 5 * DAY, "start": NOW - 4 * DAY, "end": ended and NOW - ended}
    return J(number, state, user=getpass.getuser(), **times | fields)


def ask(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.fixture
def pauses(monkeypatch):
    """What happens in each of wait's pauses between two polls."""
    steps = []
    monkeypatch.setattr(time, "sleep", lambda seconds: seconds >= 2 and steps.pop(0)())
    return steps


def test_an_array_is_listed_with_the_tasks_that_ended_before_the_period(scheduler):
    old = job(6, "FAILED", 3 * DAY, code="1:0", array=(5, "1"))
    scheduler.hold(accounts=[old, job(5, "COMPLETED", 60, array=(5, "2"))])
    (row,) = json_lines(ask("jobs --json").stdout)
    assert (row["state"], row["task_states"]) == ("FAILED", {"FAILED": "1", "COMPLETED": "2"})
    scheduler.hold(job(5, array=(5, "2")), accounts=[old])
    (row,) = json_lines(ask("jobs --json --state running").stdout)
    assert row["task_states"] == {"FAILED": "1", "RUNNING": "2"}


def test_a_name_may_be_digits_and_a_mistyped_user_is_no_outage(scheduler):
    scheduler.hold(accounts=[job(1, "FAILED", 60, code="3:0", name="2024", submit=NOW - 90, start=NOW - 90)])
    assert "Job 1 (2024" in ask("why 2024").stdout and "no job 2025" in ask("why 2025").stderr
    scheduler.set(unknown_users=["alcie"])
    said = ask("jobs --user alcie").output
    assert said.endswith("Slurm knows no user alcie\n") and "answer" not in said


@pytest.mark.parametrize("has_ended", [True, False])
def test_a_log_that_the_next_job_wrote_is_no_evidence(scheduler, tmp_path, has_ended):
    (log := tmp_path / "same.out").write_text("cat: /data: No such file or directory\n")
    os.utime(log, (NOW, NOW))
    first = job(7001, "FAILED", 60, code="1:0", log=str(log))
    scheduler.hold(accounts=[first])
    assert "/data is missing" in ask("why 7001").stdout
    second = job(7002, "FAILED" if has_ended else "RUNNING", has_ended or None, start=NOW - 30, log=str(log))
    scheduler.hold(*[second] * (not has_ended), accounts=[first] + [second] * has_ended)
    said = ask("why 7001").stdout
    assert "no evidence" in said and "/data" not in said and "Read the end" not in said


def test_a_long_period_is_read_a_month_at_a_time(scheduler):
    scheduler.hold(accounts=[job(1, "COMPLETED", DAY)])
    assert json_lines(ask("jobs --json --since 119d").stdout)
    assert sum("--endtime" in call for call in scheduler.calls()) == 4


def test_a_job_is_not_denied_while_half_of_slurm_is_down(scheduler):
    scheduler.script("sacct", "echo Connection refused >&2; exit 1")
    assert "may be among those that have left the queue" in ask("why 1").stderr
    scheduler.mend()
    scheduler.script("squeue", "exit 1")
    assert "may be in the queue" in ask("why 1").stderr


def test_wait_outlasts_outages_of_the_controller_and_of_accounting(scheduler, pauses):
    def leave_unaccounted():
        scheduler.mend()
        scheduler.hold(accounts=[job(1, "COMPLETED", 1)])
        scheduler.script("sacct", "echo Connection refused >&2; exit 1")

    scheduler.hold(job(1))
    pauses += [lambda: scheduler.script("squeue", "exit 1"), leave_unaccounted, scheduler.mend]
    done = ask("wait 1")
    assert (done.exit_code, pauses) == (0, [])
    assert "controller does not answer" in done.stderr and "accounting does not answer" in done.stderr


def test_without_accounting_an_unseen_end_is_not_guessed(scheduler, pauses):
    scheduler.script("sacct", NO_ACCOUNTING)
    scheduler.hold(job(1))
    pauses.append(scheduler.hold)
    done = ask("wait 1")
    assert done.exit_code == 125 and "how it ended is not known" in done.stderr
    for line in ("why 1", "why", "jobs", "report", "nodes"):
        assert "Slurm has no accounting here" in ask(line).output


@pytest.mark.parametrize(("kept", "code"), [(300, 125), (6 * DAY, 0), (0, 0)])
def test_without_accounting_an_array_succeeds_only_if_no_task_can_have_left(scheduler, kept, code):
    scheduler.script("sacct", NO_ACCOUNTING)
    scheduler.set(config=f"MinJobAge               = {kept} sec\n")
    scheduler.hold(job(5, "COMPLETED", 1, array=(5, "2")))
    assert (ask("wait 5").exit_code, ask("wait 5_2").exit_code) == (code, 0)
    scheduler.hold(job(5, "FAILED", 1, array=(5, "2")))
    assert ask("wait 5").exit_code == 1


def test_without_accounting_a_task_that_comes_and_goes_between_polls_is_no_success(scheduler, pauses):
    scheduler.script("sacct", NO_ACCOUNTING)
    scheduler.set(config=f"MinJobAge               = {6 * DAY} sec\n")
    scheduler.hold(job(5, "PENDING", array=(5, "1-2")))
    pauses.append(lambda: scheduler.hold(job(5, "COMPLETED", 1, array=(5, "2"))))
    assert ask("wait 5").exit_code == 125


def test_accounting_that_returns_in_a_wait_gives_the_tasks_that_had_left(scheduler, pauses):
    left, last = job(6, "FAILED", DAY, code="1:0", array=(5, "1")), job(5, "COMPLETED", 1, array=(5, "2"))
    scheduler.script("sacct", "echo Connection refused >&2; exit 1")
    scheduler.hold(job(5, array=(5, "2")))
    pauses.append(lambda: (scheduler.mend(), scheduler.hold(last, accounts=[left, last])))
    assert ask("wait 5").exit_code == 1


def test_the_store_of_single_runs_adds_the_ends_and_stalls_that_slurm_lacks(scheduler, tmp_path):
    scheduler.script("sacct", NO_ACCOUNTING)
    scheduler.hold(job(1, "FAILED", 60, code="3:0"), job(2, "SUSPENDED"), job(3, "SUSPENDED"))
    config = f'[[source]]\nkind = "squeue"\n{ONLY_JOBS}[stall]\nsuspended = "0s"\n'
    (tmp_path / "config.toml").write_text(config)
    assert jobtail("run", "--once", "--config", tmp_path / "config.toml").returncode == 0
    scheduler.hold(job(2, "SUSPENDED"), job(3), job(4))
    states = [row["state"] for row in json_lines(ask("jobs --json").stdout)]
    assert states == ["FAILED", "SUSPENDED", "RUNNING", "RUNNING"]
    assert "exit code 3" in ask("why").stdout
    assert "stalled since" in ask("why 2").stdout and "is running" in ask("why 3").stdout
    assert ask("wait 1").exit_code == 1
    assert json_lines(ask("report --json").stdout)[0]["unsuccessful"] == 1


def test_the_store_of_single_runs_keeps_the_exit_status_that_accounting_cuts(scheduler, tmp_path):
    failed = job(1, "FAILED", 200, code="255:0")
    scheduler.hold(failed, accounts=[failed])
    (tmp_path / "config.toml").write_text(f'[[source]]\nkind = "squeue"\n{ONLY_JOBS}')
    assert jobtail("run", "--once", "--config", tmp_path / "config.toml").returncode == 0
    scheduler.hold(accounts=[failed])
    for line in ("why", "why 1"):
        assert "exit code 255." in ask(line).stdout and "not running" not in ask(line).output


def test_ones_own_daemon_does_not_hide_what_a_job_waits_behind(scheduler, tmp_path, monkeypatch):
    scheduler.hold(job(1, "PENDING", reason="Priority"))
    scheduler.set(nodes=node_record("n1", "DOWN"))
    (tmp_path / "config.toml").write_text('[[source]]\nkind = "squeue"\nnodes = false\n')
    assert jobtail("run", "--once", "--config", tmp_path / "config.toml").returncode == 0
    monkeypatch.setattr(View, "has_daemon", lambda _: True)
    assert "out of service" in ask("why 1").stdout
    scheduler.script("squeue", "exit 1")
    assert "jobs that it does not follow" in ask("why 1").stdout


def test_the_manuals_new_question_needs_only_its_own_file(scheduler, tmp_path, monkeypatch):
    manual = (ROOT / "docs/architecture.md").read_text()
    (tmp_path / "busiest.py").write_text(manual.partition("```python\n")[2].partition("```")[0])
    monkeypatch.setattr(api, "__path__", [*api.__path__, str(tmp_path)])
    monkeypatch.setitem(sys.modules, "jobtail.api.busiest", None)  # so that it is forgotten afterwards
    del sys.modules["jobtail.api.busiest"]
    request = import_module("jobtail.api.busiest").BusiestRequest
    scheduler.hold(job(1), job(2), accounts=[job(3, "FAILED", DAY)])
    client = CommandClient(getpass.getuser(), None, None, None)
    assert client.ask(request()).jobs == {getpass.getuser(): 2}
    assert client.ask(request(state="FAILED")).jobs == {getpass.getuser(): 1}
    monkeypatch.setattr(request, "works_without_daemon", False)
    with pytest.raises(NoDaemonError):
        client.ask(request())
