import shutil
import signal
import stat
import subprocess
import sys
from contextlib import closing

import pytest

from jobtail.model.errors import StoreError
from jobtail.model.filter import Filter
from jobtail.store import Store, StoreReader
from jobtail.store.backup import back_up
from tests.store.conftest import day_of_jobs
from tests.support import story, until
from tests.support.commands import jobtail
from tests.support.process import RunningDaemon
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump


def test_a_daemon_goes_on_from_a_backup_taken_while_it_ran(tmp_path):
    capture, backup = tmp_path / "queue.txt", tmp_path / "backup.db"
    capture.write_text(dump(0, J(1), J(2)))
    with RunningDaemon(tmp_path, '[[source]]\nkind = "file"\npath = "*.txt"\n') as daemon:
        until(lambda: len(daemon.events()) == 2)
        assert jobtail("backup", backup, "--state-dir", daemon.state_dir).returncode == 0
        assert stat.S_IMODE(backup.stat().st_mode) == 0o600
        with open(capture, "a") as file:
            file.write(dump(1, J(1, "FAILED", "1:0", end=T0 + 30), J(2)))
        until(lambda: len(daemon.events()) == 3)
        daemon.crash()

        daemon.state_dir.rename(tmp_path / "aside")
        daemon.state_dir.mkdir()
        shutil.copy(backup, daemon.state_dir / "jobtail.db")
        assert len(daemon.events()) == 2
        daemon.start()
        daemon.started()
        until(lambda: daemon.total("jobtail_job_exits_total") == 1)
        assert story(daemon.events()) == ["1 >RUNNING", "2 >RUNNING", "1 RUNNING>FAILED"]


def test_with_no_write_ahead_log_a_backup_replaces_the_last(tmp_path, no_log):
    (tmp_path / "copy").mkdir()
    with closing(Store.open(tmp_path / "state")) as store:
        bench = Bench(store)
        for day in (0, 1):
            bench.replay(day_of_jobs(day))
            back_up(store.path, tmp_path / "copy/jobtail.db")
            assert list(StoreReader.open(tmp_path / "copy").events(Filter())) == bench.events
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["jobtail.db"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("state/jobtail.db", "part of a daemon's store"),
        ("state/jobtail.db-wal", "part of a daemon's store"),
        ("link", "part of a daemon's store"),
        ("thesis.tex", "is not a backup"),
        ("state", "is a folder"),
        ("nowhere/backup.db", "No such file or directory"),
    ],
)
def test_a_backup_overwrites_nothing_else(store, tmp_path, name, words):
    (tmp_path / "thesis.tex").write_text("years of work")
    (tmp_path / "link").symlink_to(store.path)
    with pytest.raises(StoreError, match=words):
        back_up(store.path, tmp_path / name)
    assert (tmp_path / "thesis.tex").read_text() == "years of work"
    assert store.why_lost() is None


# A backup that sends itself a signal once the copy is written.
SIGNALLED = """
import os, sys
from jobtail.store import backup
from pathlib import Path

backup.check_pages = lambda *_: os.kill(os.getpid(), int(sys.argv[1]))
backup.back_up(*map(Path, sys.argv[2:]))
"""


def signalled_backup(launcher, number, store, target):
    command = [*launcher, sys.executable, "-c", SIGNALLED, str(int(number)), store.path, target]
    return subprocess.run(command, capture_output=True).returncode


def test_a_backup_under_nohup_outlives_a_hangup(store, tmp_path):
    assert signalled_backup(["nohup"], signal.SIGHUP, store, tmp_path / "backup.db") == 0
    assert (tmp_path / "backup.db").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_backup_that_is_ended_leaves_nothing_behind(store, tmp_path, number):
    (tmp_path / "backups").mkdir()
    target = tmp_path / "backups/[daily].db"
    assert signalled_backup(["env", "--default-signal"], number, store, target) == -number
    assert len(list(target.parent.iterdir())) == (number == signal.SIGKILL)  # until the next backup
    back_up(store.path, target)
    assert list(target.parent.iterdir()) == [target]


def test_a_backup_leaves_alone_another_that_is_under_way(store, tmp_path, monkeypatch):
    def second_backup(*_):
        monkeypatch.undo()
        back_up(store.path, tmp_path / "backup.db")
        assert len(list(tmp_path.glob(".*.partial"))) == 1

    monkeypatch.setattr("jobtail.store.backup.check_pages", second_backup)
    back_up(store.path, tmp_path / "backup.db")
    assert list(tmp_path.glob(".*")) == []


def test_a_damaged_store_does_not_replace_a_good_backup(store, tmp_path):
    Bench(store).replay(day_of_jobs(0))
    back_up(store.path, tmp_path / "backup.db")
    good = (tmp_path / "backup.db").read_bytes()
    ((page,),) = store.rows("SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    store.close()
    with open(store.path, "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with pytest.raises(StoreError, match=r"jobtail\.db is damaged"):
        back_up(store.path, tmp_path / "backup.db")
    assert (tmp_path / "backup.db").read_bytes() == good
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.db", "state"]
