"""The daemon as a process: signals, systemd's protocol, and sources that hang."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import aiohttp
import pytest

from jobtail.config import Config
from jobtail.daemon import Daemon
from tests.support import JOB_PAGE, lacks, of_kind, require, samples, story, until
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon, free_port
from tests.support.slurm import J, dump

FILES = '[[source]]\nkind = "file"\npath = "capture.txt"\n'
TRANSITIONS = "jobtail_job_transitions_total"


def test_from_an_append_to_the_metric_the_log_and_a_clean_stop(tmp_path):
    with RunningDaemon(tmp_path, FILES) as daemon:
        (tmp_path / "capture.txt").write_text(JOB_PAGE)
        until(lambda: daemon.total(TRANSITIONS) == 2)
        assert daemon.get("/readyz") == (200, "ok\n")
        assert daemon.stop() == 0
        daemon.start()
        assert daemon.started().total(TRANSITIONS) == 2
    lines = json_lines(daemon.log())
    assert [line["to"] for line in lines if line["event"] == "job_state_changed"] == ["RUNNING", "CANCELLED"]
    assert [line["event"] for line in lines].count("stopped") == 2


def test_sigterm_ends_a_hung_notifier_and_folds_the_write_ahead_log_in(tmp_path):
    rule = '[[notify]]\nfold = "0s"\nmax_age = "36000d"\n'
    rule += f'command = ["sh", "-c", "echo $$ > {tmp_path}/pid; exec sleep 30"]\n'
    with RunningDaemon(tmp_path, FILES + rule) as daemon:
        (tmp_path / "capture.txt").write_text(JOB_PAGE)
        pid = int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
        assert daemon.stop() == 0
    assert json_lines(daemon.log())[-1]["event"] == "stopped"
    assert not Path(f"/proc/{pid}").exists()
    assert not (daemon.state_dir / "jobtail.db-wal").exists()


async def test_a_stopped_page_process_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setattr("jobtail.web.page_process._STUCK_SECONDS", 0.5)
    async with Daemon(Config(("127.0.0.1", 0), tmp_path)) as daemon, aiohttp.ClientSession() as client:
        assert (await client.get(f"{daemon.url}jobs")).status == 200
        own_child = ["pgrep", "-P", str(os.getpid()), "-f", str(tmp_path)]
        pid = int(subprocess.check_output(own_child))
        assert pid > 1
        os.kill(pid, signal.SIGSTOP)
        async with asyncio.timeout(30):
            assert (await client.get(f"{daemon.url}jobs")).status == 200
        assert int(subprocess.check_output(own_child)) != pid


def test_a_large_first_snapshot_is_one_line_of_the_log(tmp_path):
    (tmp_path / "capture.txt").write_text(dump(0, *map(J, range(1, 8001))))
    with RunningDaemon(tmp_path, FILES) as daemon:
        until(lambda: '"first_snapshot"' in daemon.log())
    news = [line for line in json_lines(daemon.log()) if line["event"] not in ("started", "stopped")]
    assert [(line["event"], line["jobs"]) for line in news] == [("first_snapshot", 8000)]


def test_a_bad_record_is_counted_each_time_and_logged_once(tmp_path):
    (tmp_path / "capture.txt").write_text(
        "".join(dump(minute, J(1), J(2, "???"), J(3)) for minute in range(3))
    )
    with RunningDaemon(tmp_path, FILES) as daemon:
        until(lambda: daemon.total("jobtail_records_rejected_total") == 3)
    (line,) = [line for line in json_lines(daemon.log()) if line["event"] == "record_unreadable"]
    assert line["place"].endswith("capture.txt:28")


def test_a_reload_takes_a_good_configuration_and_refuses_a_bad_one(tmp_path):
    (tmp_path / "capture.txt").write_text(JOB_PAGE)
    (tmp_path / "more.txt").write_text(dump(0, J(1), J(2)))
    with RunningDaemon(tmp_path, FILES) as daemon:
        daemon.configure(FILES + 'intervall = "1s"\n')
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "did you mean 'interval'" in daemon.log())
        assert daemon.total("jobtail_config_last_reload_successful") == 0
        until(lambda: daemon.total("jobtail_source_up") == 1)

        daemon.configure('[[source]]\nname = "more"\nkind = "file"\npath = "more.txt"\n')
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.total(TRANSITIONS) == 4)
        assert daemon.total("jobtail_config_last_reload_successful") == 1
        assert samples(daemon.scrape(), "jobtail_source_up", source="file") == []


def test_systemd_hears_ready_watchdog_and_stopping(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("")
        systemd.settimeout(30)
        environment = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}", "WATCHDOG_USEC": "400000"}
        with RunningDaemon(tmp_path, FILES, environment=environment):
            assert systemd.recv(999).startswith(b"READY=1")
            assert [systemd.recv(999) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        assert until(lambda: systemd.recv(999) == b"STOPPING=1")


def test_journald_gets_priorities(tmp_path):
    (tmp_path / "log").touch()
    (tmp_path / "capture.txt").write_text(JOB_PAGE)
    log = (tmp_path / "log").stat()
    with RunningDaemon(
        tmp_path, FILES, environment={"JOURNAL_STREAM": f"{log.st_dev}:{log.st_ino}"}
    ) as daemon:
        until(lambda: "CANCELLED" in daemon.log())
    assert [line[:4] for line in daemon.log().splitlines() if "job_state_changed" in line] == ["<6>{", "<4>{"]


# As on a hung mount, a call on any path with "hung" in it never returns.
HUNG_MOUNT = """
import os, runpy, sys, threading
def hanging(call):
    def hung_or_not(path, **keys):
        return threading.Event().wait() if "/hung" in str(path) else call(path, **keys)
    return hung_or_not
os.stat, os.scandir = hanging(os.stat), hanging(os.scandir)
sys.argv = sys.argv[3:]
runpy.run_module("jobtail", run_name="__main__")
"""


def test_what_hangs_holds_up_only_its_own_source(tmp_path, scheduler):
    scheduler.script("squeue", "exec sleep 600")
    config = FILES + '[[source]]\nkind = "squeue"\ntimeout = "10m"\n'
    config += "".join(
        f'[[source]]\nname = "m{n}"\nkind = "file"\npath = "hung/{n}"\ntimeout = "200ms"\n' for n in range(8)
    )
    with RunningDaemon(tmp_path, config, wrapper=(sys.executable, "-c", HUNG_MOUNT)) as daemon:
        until(lambda: len(of_kind(daemon.events(), "source_down")) == 8)
        (tmp_path / "capture.txt").write_text(JOB_PAGE)
        until(lambda: daemon.total(TRANSITIONS) == 2)
        assert daemon.total("jobtail_source_up") == 1
        assert daemon.stop() == 0
    assert json_lines(daemon.log())[-1]["event"] == "stopped"


def test_a_full_disk_pauses_intake_and_loses_nothing(tmp_path):
    require("unshare", root=True)
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        lacks("mount namespaces")
    (tmp_path / "state").mkdir()
    small_disk = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=8m none "$0"; exec "$@"',
        tmp_path / "state",
    )
    with RunningDaemon(tmp_path, FILES, wrapper=small_disk) as daemon:
        filler = Path(f"/proc/{daemon.process.pid}/root{tmp_path}/state/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(9 << 20))
        (tmp_path / "capture.txt").write_text(dump(0, *map(J, range(1, 501))))
        until(lambda: "cannot be written" in daemon.get("/readyz")[1])
        assert (daemon.get("/readyz")[0], daemon.get("/healthz")[0]) == (503, 200)
        assert daemon.total(TRANSITIONS) == daemon.total("jobtail_store_writable") == 0
        inside = ("nsenter", "--mount", f"--target={daemon.process.pid}", sys.executable, "-m", "jobtail")
        for words in (["status"], ["wait", "1", "--timeout=1s"]):
            done = subprocess.run([*inside, *words, "--state-dir", daemon.state_dir], capture_output=True)
            assert b"cannot write to its store" in done.stdout + done.stderr
        filler.unlink()
        until(lambda: daemon.total(TRANSITIONS) == 500 and daemon.get("/readyz")[0] == 200)
        (page,) = json_lines(daemon.get("/api/v1/events?limit=1000")[1])
    assert story(page["events"]) == [f"{number} >RUNNING" for number in range(1, 501)]


def test_a_taken_port_or_state_folder_is_refused_with_the_mend(tmp_path):
    with RunningDaemon(tmp_path, FILES) as daemon:
        same_port = jobtail("run", "x", "--listen", f"127.0.0.1:{daemon.port}")
        same_state = jobtail("run", "x", "--listen", "127.0.0.1:0", "--state-dir", daemon.state_dir)
    assert (same_port.returncode, same_state.returncode) == (1, 1)
    assert "--listen" in same_port.stderr
    assert "another jobtail" in same_state.stderr


def test_the_demo_shows_every_kind_of_capture_and_a_stall():
    command = [sys.executable, "-m", "jobtail", "demo", "--listen", f"127.0.0.1:{free_port()}"]
    wanted = {"CANCELLED 0:15", "job_stalled", "workers_lost", "profile_recorded"}
    with subprocess.Popen(["timeout", "60", *command], stderr=subprocess.PIPE, text=True) as demo:
        for (line,) in map(json_lines, demo.stderr):
            wanted -= {line["event"], f"{line.get('to')} {line.get('exit_code')}"}
            if not wanted:
                demo.terminate()
                break
        demo.stderr.read()
    assert not wanted


def test_with_no_source_it_polls_scontrol_and_a_scrape_asks_nothing(tmp_path, scheduler):
    scheduler.hold(J(1))
    with RunningDaemon(tmp_path, "") as daemon:
        until(lambda: samples(daemon.scrape(), "jobtail_source_query_up", query="sacct"))
        assert "scontrol --all show job" in scheduler.calls()
        assert [daemon.total("jobtail_jobs{") for _ in range(5)] == [1] * 5
        assert scheduler.calls() == []


def test_two_clusters_may_use_one_job_id(tmp_path):
    config = ""
    for name, state in (("east", "RUNNING"), ("west", "PENDING")):
        (tmp_path / name).write_text(dump(0, J(1, state)))
        config += f'[[source]]\nname = "{name}"\ncluster = "{name}"\nkind = "file"\npath = "{name}"\n'
    with RunningDaemon(tmp_path, config) as daemon:
        until(lambda: daemon.total(TRANSITIONS) == 2)
        told = {(event["cluster"], event["from"], event["to"]) for event in daemon.events()}
    assert told == {("east", None, "RUNNING"), ("west", None, "PENDING")}


async def test_a_stuck_pipeline_stops_feeding_the_watchdog(tmp_path, monkeypatch):
    beats, release = [], threading.Event()
    monkeypatch.setenv("WATCHDOG_USEC", "80000")
    monkeypatch.setattr("jobtail.host.systemd.notify", beats.append)
    async with Daemon(Config(("127.0.0.1", 0), tmp_path)) as daemon:
        stuck = asyncio.ensure_future(daemon.gate.call(lambda _: release.wait()))
        await asyncio.sleep(0.5)
        beats.clear()
        await asyncio.sleep(0.3)
        assert beats == []
        release.set()
        await stuck
        await asyncio.to_thread(until, lambda: "WATCHDOG=1" in beats)


def test_the_daemon_does_not_load_the_library_that_draws_tables(tmp_path):
    config = '[[source]]\nkind = "file"\npath = "*.txt"\n'
    with RunningDaemon(tmp_path, config, environment={"PYTHONPROFILEIMPORTTIME": "1"}) as daemon:
        loaded = {line.rpartition("|")[2].strip() for line in daemon.log().splitlines()}
    assert "structlog" in loaded
    assert "rich.table" not in loaded
