"""How a running job is doing: its use against what it holds, and its log."""

import getpass
import os
import time

import pytest

from jobtail.model.job_use import GpuUse, JobUse, UseGroup, use_group, use_space
from jobtail.model.times import HOUR, MINUTE
from jobtail.model.tracked import StallTimer
from tests.support.commands import json_lines

GIB = 2**30
CRASH = """Traceback (most recent call last):
  File "a", line 1, in <module>
ModuleNotFoundError: No module named 'x'
"""


@pytest.fixture
def running(records, why, tmp_path):
    """Adds job 7, which started 5 hours ago. Its log is a function of the time of its last write."""

    def add(log=lambda _: "", silence=0, age=0, used=None, arguments=(), **fields):
        now = int(time.time())
        held = {"cpus": 4, "memory_bytes": 8 * GIB, "node_list": "n1", "start_time": now - 5 * HOUR}
        records.add(7, "RUNNING", **held | {"work_dir": str(tmp_path), "stdout_path": "%j.out"} | fields)
        (tmp_path / "7.out").write_text(log(now - silence))
        os.utime(tmp_path / "7.out", (now - silence,) * 2)
        if used:
            use = JobUse(
                "ann", "bio", held["start_time"], fields.get("restarts"), now - age, step=300, **used
            )
            records.work.table(use_space("hpc"), UseGroup).put(use_group("7"), {"7": use})
        return why(7, *arguments).stdout

    return add


def stamped(pauses, form="%Y-%m-%dT%H:%M:%S", shift=0):
    def log(end):
        times = [end + shift - sum(pauses[at:]) for at in range(len(pauses) + 1)]
        return "".join(f"{time.strftime(form, time.gmtime(at))} step\n" for at in times)

    return log


GPUS = (GpuUse("n1", "0", 0.9, 3 * GIB), GpuUse("n1", "1", 0.000002))
USED = {"cpus": 3.5, "memory_bytes": 2 * GIB, "gpus": GPUS}


def test_its_use_stands_against_what_it_holds(running, why):
    assert """
  It keeps 3.5 CPUs busy, and holds 4.
  It uses 2 GB of its 8 GB of memory.
  Its 2 GPUs are 45% busy on average.
  GPU 1 of n1 is 0% busy.
  GPU 0 of n1 is 90% busy, with 3 GB of GPU memory in use.
  Those figures are from Prometheus 3 min ago.
  Its log last grew 5 min ago""" in running(lambda _: "a\n", 300, 180, USED, gpus=2)
    (row,) = json_lines(why(7, "--json").stdout)
    assert (row["use"]["cpus"], row["use"]["gpus"][0]["use"], row["finding"]) == (3.5, 0.9, None)
    assert row["log_written_at"]


def test_old_figures_are_unknown_and_make_no_job_busy(running):
    told = running(stamped([MINUTE] * 30), 3 * HOUR, 20 * MINUTE, USED, gpus=2)
    assert (
        "use of CPUs, memory and GPUs is not known: the last figures from Prometheus are 20 min old" in told
    )
    assert "It has written nothing for 3 h" in told and "busy" not in told


@pytest.mark.parametrize(
    ("log", "before"),
    [
        (stamped([MINUTE] * 100), "every minute"),
        (stamped([MINUTE] * 100, "[%I:%M:%S %p]"), "every minute"),
        (stamped([1, 1, 1, 1, 596] * 10), "every 10 min"),  # in bursts
        (stamped([HOUR] * 3 + [MINUTE] * 100), "every minute"),  # after an earlier attempt's lines
        (lambda _: "step\n" * 120, "120 lines in the 2 h"),
        (stamped([MINUTE] * 100, shift=HOUR), "101 lines in the 2 h"),  # a simulation's own clock
        (lambda _: "step done\n" * 300_000, "about 300,000 lines in the 2 h"),
    ],
)
def test_a_hang_that_spins(running, log, before):
    told = running(log, 3 * HOUR, used=USED)
    assert f"It is busy, but has written nothing for 3 h, where it wrote {before} before." in told
    assert "may have hung" in told and "scancel 7" in told


@pytest.mark.parametrize(
    ("log", "silence", "fields"),
    [
        (stamped([MINUTE] * 100), 2 * MINUTE, {}),
        (stamped(([MINUTE] * 30 + [20 * MINUTE]) * 3 + [MINUTE] * 30), 25 * MINUTE, {}),  # checkpoints
        (lambda _: "start\n", 3 * HOUR, {}),
        (lambda _: "step\n" * 10, HOUR, {}),
        (lambda _: "step\n" * 120, 3 * HOUR, {"restarts": 1}),
    ],
)
def test_a_silence_that_may_be_usual_is_only_stated(running, log, silence, fields):
    told = running(log, silence, used=USED, **fields)
    assert "Its log last grew" in told and "written nothing" not in told and "hung" not in told


def test_a_job_that_writes_to_either_file_is_not_silent(running, tmp_path):
    (tmp_path / "7.log").write_text("still here\n")
    told = running(stamped([MINUTE] * 100), 3 * HOUR, stderr_path="%j.out", stdout_path="%j.log")
    assert "| still here" in told and "written nothing" not in told


def test_a_fatal_error_is_its_finding(running):
    assert "Its log shows that the package x is missing." in running(lambda _: CRASH)


def test_the_end_of_an_earlier_attempt_is_no_finding(running):
    ending = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO JOB REQUEUE ***\n"
    assert json_lines(running(lambda _: ending, arguments=["--json"]))[0]["finding"] is None


def test_a_session_has_no_log_to_miss(running):
    assert "log" not in running(is_interactive=True, stdout_path=None)


def idle_timer(seen_ago=0):
    now = int(time.time())
    return StallTimer("idle_gpus", now - 2 * HOUR, True, (), "usage", now - seen_ago)


def test_a_stall_that_has_outlasted_prometheus_claims_no_later_idleness(running):
    told = running(age=HOUR, used=USED, gpus=2, timers=(idle_timer(HOUR),))
    assert told.startswith("Job 7 (fit, ann) is running, but it is stalled.\n  It has been stalled since")
    assert "That was last seen 60 min ago" in told and "until then, which is 2.00 GPU-hours" in told


def test_a_finding_replaces_the_advice_to_read_the_log(running):
    told = running(lambda _: CRASH, gpus=2, timers=(idle_timer(),))
    assert "Read its log" not in told and "scancel 7" in told


def test_a_job_that_waits_for_gpus_is_told_of_idle_ones(records):
    for job_id, user, partition in ((1, "ann", "gpu"), (2, "bob", "gpu"), (3, "ann", "other")):
        records.add(job_id, "RUNNING", user=user, partition=partition, gpus=2, timers=(idle_timer(),))
    records.add(4, "RUNNING", partition="gpu", gpus=2)
    records.add(5, "PENDING", partition="gpu", gpus=1, reason="Resources")
    assert "2 stalled jobs there hold 4 GPUs idle." in records.why(5) and "`jobtail why 1`" in records.why(5)


def test_gpus_that_prometheus_no_longer_sees_are_not_called_idle(running, why, records):
    records.add(8, "PENDING", partition="gpu", gpus=1, reason="Resources")
    running(age=HOUR, used=USED, gpus=2, partition="gpu", timers=(idle_timer(HOUR),))
    assert "idle" not in why(8).stdout


def test_sstat_measures_the_caller_s_job_on_its_own_nodes_alone(running, why, tmp_path, monkeypatch):
    def answer(node):
        sstat.write_text(f"#!/bin/sh\necho '7.batch|cpu=00:00:00,mem=1G|||{node}'\n")
        sstat.chmod(0o755)

    sstat = tmp_path / "sstat"
    monkeypatch.setenv("PATH", str(tmp_path))
    answer("n1")
    assert "It keeps no CPU busy, and holds 4." in running(user=getpass.getuser())
    answer("elsewhere")  # a job of the same id on this machine's cluster
    assert "use of CPUs and memory is not known" in why(7).stdout


def test_a_loop_of_short_commands_is_not_called_idle(running, tmp_path, monkeypatch):
    """jobacct_gather/linux counts the bytes of the commands that have ended, but not their CPU time."""
    sstat = tmp_path / "sstat"
    sstat.write_text('#!/bin/sh\necho "7.batch|cpu=00:00:00,mem=1G,fs/disk=$(date +%s%6N)|||n1"\n')
    sstat.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin")
    monkeypatch.setattr("jobtail.cli.measuring._PAUSE", 0)
    said = running(user=getpass.getuser())
    assert "use of CPUs is not known: it reads or writes" in said and "no CPU" not in said
