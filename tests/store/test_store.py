import fcntl
import os
import shutil
import socket
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from jobtail.host.filesystems import filesystem_type
from jobtail.intake.pipeline import Pipeline
from jobtail.model.changes import Changes
from jobtail.model.errors import StoreError
from jobtail.model.filter import Filter
from jobtail.store import Store, StoreReader, lock, snapshots, writer
from jobtail.store.event_index import BLOCK
from tests.store.conftest import day_of_jobs
from tests.support import story, until
from tests.support.process import RunningDaemon
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump, node


def test_its_files_are_private(store, tmp_path):
    Bench(store).replay(dump(0, J(1)))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").iterdir()}
    assert (stat.S_IMODE((tmp_path / "state").stat().st_mode), modes) == (0o700, {0o600})


def test_a_second_daemon_is_refused_but_a_reader_is_not(store, tmp_path):
    with pytest.raises(StoreError, match=f"another jobtail .*pid {os.getpid()} on {socket.gethostname()}"):
        Store.open(tmp_path / "state")
    with closing(StoreReader.open(tmp_path / "state")) as reader:
        assert reader.has_daemon()


def garble(path):
    path.write_bytes(b"my thesis\n" * 1000)


def tear(path):
    with open(path, "r+b") as file:
        file.seek(path.stat().st_size // 2 // 4096 * 4096)
        file.write(b"\xff" * 4096)


def halve(path):
    os.truncate(path, path.stat().st_size // 2)


def pragma(text):
    def change(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(f"PRAGMA {text}")

    return change


@pytest.mark.parametrize(
    ("spoil", "mend"),
    [
        (garble, "move it aside"),
        (tear, "move it aside"),
        (halve, "move it aside"),
        (pragma("application_id = 7"), "another program's"),
        (pragma("user_version = 99"), "Upgrade jobtail"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(store, spoil, mend):
    Bench(store).replay(dump(0, *map(J, range(1, 300))))
    store.close()
    spoil(store.path)
    before = store.path.read_bytes()
    with pytest.raises(StoreError, match=mend):
        Store.open(store.path.parent)
    assert store.path.read_bytes() == before


def test_a_network_folder_gets_no_write_ahead_log(store, monkeypatch):
    Bench(store).replay(dump(0, J(1)))
    store.close()
    monkeypatch.setattr(writer, "is_local", lambda _: False)
    with closing(Store.open(store.path.parent)) as moved:
        assert story(Bench(moved).replay(dump(1, J(1, "FAILED", end=T0 + 5)))) == ["1 RUNNING>FAILED"]
        assert not list(store.path.parent.glob("*-wal"))


@pytest.mark.parametrize(
    ("path", "kind"), [("/home/alice/.local", "nfs4"), ("/homework", "ext4"), ("/mnt/big disk/x", "lustre")]
)
def test_the_deepest_mount_gives_the_type(path, kind):
    mounts = "/dev/sda / ext4 rw 0 0\nfiler:/home /home nfs4 rw 0 0\nmds:/s /mnt/big\\040disk lustre rw 0 0\n"
    assert filesystem_type(path, mounts) == kind


def test_a_failed_write_is_tried_again_whole(store):
    bench, failures = Bench(store), []
    limit = "PRAGMA max_page_count = {}"

    def make_room(error):
        failures.append(str(error))
        assert list(store.events(Filter())) == []
        store.rows(limit.format(10**6))

    store.rows(limit.format(1))
    bench.pipeline = Pipeline(store, bench.limits, lambda: T0, on_write_failure=make_room)
    bench.replay(day_of_jobs(0))
    assert len(failures) == 1
    assert "the disk is full" in failures[0]
    assert [event["id"] for event in store.events(Filter())] == list(range(1, 201))
    assert store.rows("SELECT count(*) FROM jobs") == [(200,)]


def test_a_second_daemon_is_refused_after_the_lock_file_is_removed(store):
    lock = store.path.with_name("jobtail.db.lock")
    lock.unlink()
    with pytest.raises(StoreError, match="another jobtail is using"):
        Store.open(store.path.parent)
    assert StoreReader.open(store.path.parent).has_daemon()
    Bench(store).replay(dump(0, J(1)))
    assert lock.exists()


def test_where_the_folder_cannot_be_locked_only_the_last_daemon_writes(tmp_path, no_log):
    with closing(Store.open(tmp_path)) as first:
        old = Bench(first)
        old.replay(dump(0, J(1)))
        (tmp_path / "jobtail.db.lock").unlink()
        with closing(Store.open(tmp_path)) as second:
            Bench(second).replay(dump(1, J(1), J(2)))
            with pytest.raises(StoreError, match="has taken over"):
                old.replay(dump(1, J(1), J(3)))
            assert "has taken over" in first.why_lost()
            assert story(second.events(Filter())) == ["1 >RUNNING", "2 >RUNNING"]


@pytest.fixture
def log_in(monkeypatch, no_log):
    """Moves to another host of a file system that grants a lock on each."""
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(lock, "_HEARTBEAT_SECONDS", 0.1)
    return lambda host: monkeypatch.setattr(socket, "gethostname", lambda: host)


def test_where_locks_are_local_a_daemon_on_another_host_is_seen(tmp_path, log_in):
    log_in("login1")
    with closing(Store.open(tmp_path)) as first:
        log_in("login2")
        with pytest.raises(StoreError, match=rf"another jobtail is using .* \(pid {os.getpid()} on login1\)"):
            Store.open(tmp_path)
        assert StoreReader.open(tmp_path).has_daemon()
        assert story(Bench(first).replay(dump(0, J(1)))) == ["1 >RUNNING"]
    assert not StoreReader.open(tmp_path).has_daemon()
    Store.open(tmp_path).close()


def test_a_daemon_whose_heart_has_stopped_is_replaced_and_writes_no_more(tmp_path, log_in, monkeypatch):
    monkeypatch.setattr(lock.StoreLock, "_beat", lambda *_: None)
    log_in("login1")
    with closing(Store.open(tmp_path)) as first:
        log_in("login2")
        with closing(Store.open(tmp_path)):
            with pytest.raises(StoreError, match=r"has taken over .* on login2\)"):
                Bench(first).replay(dump(0, J(1)))
            first.close()
            assert "login2" in (tmp_path / "jobtail.db.lock").read_text()


def test_a_reader_on_another_host_does_not_roll_back_a_commit_under_way(tmp_path, log_in, monkeypatch):
    monkeypatch.setattr(snapshots, "_TIMEOUT_SECONDS", 0)
    log_in("login1")
    with closing(Store.open(tmp_path)):
        log_in("login2")
        journal = tmp_path / "jobtail.db-journal"
        journal.write_bytes(b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7" + bytes(504))
        os.utime(tmp_path / "jobtail.db.lock", (0, time.time() - 3600))  # as if the clocks differed
        with pytest.raises(StoreError, match="the daemon wrote to it"):
            StoreReader.open(tmp_path)
        assert journal.stat().st_size == 512


def test_a_store_that_is_moved_away_takes_no_commit_until_it_is_back(store, tmp_path):
    assert store.why_lost() is None
    (tmp_path / "state").rename(tmp_path / "aside")
    assert "deleted or moved" in store.why_lost()
    with pytest.raises(StoreError, match="deleted or moved"):
        store.commit(Changes(T0, [], [], [], []))
    (tmp_path / "aside").rename(tmp_path / "state")
    assert story(Bench(store).replay(dump(0, J(1)))) == ["1 >RUNNING"]


def test_a_store_that_is_replaced_is_noticed(store, tmp_path):
    (tmp_path / "other").touch()
    (tmp_path / "other").replace(store.path)
    assert "replaced by another file" in store.why_lost()


@pytest.mark.parametrize("value", ["x'c1'", "x''", "x'93010203'", "'text'", "7"])
@pytest.mark.parametrize(
    "rows",
    [
        "state SET data = {} WHERE space = 'counter'",
        "state SET data = {} WHERE space = 'source'",
        "state SET data = {} WHERE space GLOB 'node/*'",
        "jobs SET extra = {}",
    ],
)
def test_a_damaged_row_is_named_as_damage(store, rows, value):
    Bench(store).replay(dump(0, J(1)), node("n1", "IDLE"))
    store.rows(f"UPDATE {rows.format(value)}")
    with pytest.raises(StoreError, match=r"is damaged.*Restore it from a backup"):
        Bench(store)


@pytest.mark.parametrize("body", ["x'ff00'", "'[1]'", "'{'", "7"])
def test_a_damaged_event_is_named_as_damage_and_does_not_stop_intake(store, body):
    bench = Bench(store)
    bench.replay(dump(0, J(1)))
    store.rows(f"UPDATE events SET body = {body}")
    with pytest.raises(StoreError, match="is damaged"):
        store.page(Filter())
    assert len(bench.replay(dump(1, *map(J, range(1, BLOCK + 2))))) == BLOCK


def test_a_daemon_whose_state_folder_is_deleted_is_not_ready(tmp_path):
    with RunningDaemon(tmp_path, '[[source]]\nkind = "file"\npath = "*.txt"\n') as daemon:
        until(lambda: daemon.get("/readyz")[0] == 200)
        shutil.rmtree(daemon.state_dir)
        assert daemon.get("/readyz")[0] == 503
        (tmp_path / "queue.txt").write_text(dump(0, J(1)))
        until(lambda: "has been deleted or moved" in daemon.log())
