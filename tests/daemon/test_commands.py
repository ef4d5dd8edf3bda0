"""`run --once`, and the commands that ask a daemon through its socket."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from click.testing import CliRunner

from jobtail.api.remote import RemoteClient
from jobtail.api.wait import WaitRequest
from jobtail.cli import main
from jobtail.model.filter import Filter, JobId
from tests.support import JOB_PAGE, story, until
from tests.support.cluster import ONLY_JOBS
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon
from tests.support.slurm import J

SLURM = f'[[source]]\nkind = "squeue"\ncluster = "lab"\ninterval = "200ms"\n{ONLY_JOBS}'


def job(number, state="RUNNING", **fields):
    return J(number, state, submit=1_000, start=2_000, **fields)


def run_once(tmp_path, config):
    (tmp_path / "config.toml").write_text(f'state_dir = "state"\n{config}')
    assert jobtail("run", "--once", "--config", tmp_path / "config.toml").returncode == 0
    return story(json_lines(jobtail("events", "--json", "--state-dir", tmp_path / "state").stdout))


def test_a_stall_is_timed_across_single_runs(scheduler, tmp_path):
    config = SLURM + '[stall]\nsuspended = "1s"\n'
    scheduler.hold(job(1, "SUSPENDED"))
    assert run_once(tmp_path, config) == ["1 >SUSPENDED"]
    time.sleep(1)
    assert run_once(tmp_path, config) == ["1 >SUSPENDED", "1 stalled suspended"]


def test_a_single_run_reads_a_file_to_its_end_and_outlives_a_dead_source(scheduler, tmp_path):
    (tmp_path / "capture.txt").write_text(JOB_PAGE)
    scheduler.script("squeue", "exit 1")
    assert len(run_once(tmp_path, SLURM + '[[source]]\nkind = "file"\npath = "capture.txt"\n')) == 2


def test_wait_is_held_until_its_own_job_has_news_and_outlasts_a_restart(scheduler, tmp_path):
    scheduler.hold(job(1), job(2))
    socket, ended = str(tmp_path / "socket"), {"end": int(time.time())}
    with RunningDaemon(tmp_path, f'socket = "socket"\n{SLURM}') as daemon, ThreadPoolExecutor() as threads:
        until(daemon.events)
        command = [sys.executable, "-m", "jobtail", "wait", "2", "--timeout", "60s"]
        waiting = subprocess.Popen(command, env=os.environ | {"JOBTAIL_SERVER": socket})
        request = WaitRequest(Filter(jobs=(JobId("1"),)), hold_seconds=60)
        held = threads.submit(RemoteClient(socket).ask, request)
        assert "is running" in jobtail("why", "1", "--server", socket).stdout
        scheduler.hold(job(1), job(2), job(3))
        until(lambda: len(daemon.events()) == 3)
        assert jobtail("jobs", "3", "--server", socket).returncode == 0 and not held.done()
        scheduler.hold(job(1, "COMPLETED", **ended), job(2))
        held.result(30)
        daemon.stop()
        scheduler.hold(job(2, "COMPLETED", **ended))
        daemon.start()
        assert waiting.wait(60) == 0


def test_commands_print_from_the_socket_what_they_print_from_the_store(scheduler, tmp_path, monkeypatch):
    scheduler.hold(job(1, "FAILED", code="1:0", end=int(time.time())))
    with RunningDaemon(tmp_path, f'socket = "socket"\n{SLURM}') as daemon:
        until(daemon.events)
        (tmp_path / "user.toml").write_text('socket = "socket"')
        monkeypatch.setenv("JOBTAIL_CONFIG", str(tmp_path / "user.toml"))
        report = f"report --until {int(time.time()) - 1}"  # or the two could end in different seconds
        lines = "why 1, why 9, jobs, wait 1, events --csv, show 1, nodes, managers"
        lines += f", {report}, {report} --by day"
        for line in lines.split(","):
            asked = CliRunner().invoke(main, line.split())
            read = CliRunner().invoke(main, [*line.split(), "--state-dir", str(daemon.state_dir)])
            assert (asked.exit_code, asked.output) == (read.exit_code, read.output) and asked.output
        assert "need no daemon of your own" in jobtail("init").stdout
        typed = {"_JOBTAIL_COMPLETE": "bash_complete", "COMP_WORDS": "jobtail why ", "COMP_CWORD": "2"}
        assert CliRunner().invoke(main, env=typed, prog_name="jobtail").output == "plain,1\n"
