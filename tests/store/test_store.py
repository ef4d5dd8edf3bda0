import os
import sqlite3
import stat
from contextlib import closing

import pytest

from jobtail.filesystems import filesystem_type
from jobtail.model.errors import StoreError
from jobtail.model.times import DAY
from jobtail.store import EventFilter, Store, StoreReader, writer
from tests.support import samples, story
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump


@pytest.fixture
def store(tmp_path):
    with closing(Store.open(tmp_path / "state")) as opened:
        yield opened


def test_its_files_are_private(store, tmp_path):
    Bench(store).replay(dump(0, J(1)))
    modes = {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "state").iterdir()}
    assert (stat.S_IMODE((tmp_path / "state").stat().st_mode), modes) == (0o700, {0o600})


def test_a_second_daemon_is_refused_but_a_reader_is_not(store, tmp_path):
    with pytest.raises(StoreError, match="another jobtail"):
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


def day_of_jobs(day):
    at = T0 + day * DAY
    jobs = [
        J(day * 1000 + number, "FAILED", submit=at - 9, start=at - 8, end=at - 1) for number in range(1, 201)
    ]
    return dump(day * 1440, *jobs)


@pytest.mark.parametrize(("days_kept", "max_bytes"), [(3, 2**30), (1000, 400_000)])
def test_retention_bounds_the_file_and_repeats_nothing(store, days_kept, max_bytes):
    bench = Bench(store)
    for day in range(20):
        bench.now = T0 + day * DAY
        bench.replay(day_of_jobs(day), dump(day * 1440 + 1))
        bench.pipeline.tracker.expire()
        bench.pipeline.commit()
        while store.prune(bench.now - days_kept * DAY, max_bytes):
            pass
    kept = [event["id"] for event in store.events(EventFilter())]
    assert 200 <= len(kept) <= 800
    assert kept == list(range(4001 - len(kept), 4001))

    bench.restart()
    assert bench.replay(*map(day_of_jobs, range(20)), path="found-again.txt") == []
    assert samples(bench.metrics(), "jobtail_job_exits_total") == [4000]
    assert bench.replay(day_of_jobs(21))[0]["id"] == 4001
    store.close()
    assert store.path.stat().st_size < 1_400_000


def test_a_failed_write_is_tried_again_whole(store):
    bench, failures = Bench(store), []
    limit = "PRAGMA max_page_count = {}"

    def make_room(error):
        failures.append(str(error))
        assert list(store.events(EventFilter())) == []
        store._connection.execute(limit.format(10**6))

    store._connection.execute(limit.format(1))
    bench.pipeline.on_write_failure = make_room
    bench.replay(day_of_jobs(0))
    assert len(failures) == 1
    assert [event["id"] for event in store.events(EventFilter())] == list(range(1, 201))
