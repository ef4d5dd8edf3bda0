"""No reader holds up the daemon, and none sees half of a commit."""

import threading
from contextlib import closing

import pytest

from jobtail.model.filter import Filter
from jobtail.store import Store, StoreReader, writer
from tests.support.replaying import Bench
from tests.support.slurm import J, dump


@pytest.fixture(params=["log", "no log"])
def bench(request, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "is_local", lambda _: request.param == "log")
    monkeypatch.setattr(writer, "_LOCK_WAIT_SECONDS", 0)  # so that a commit that had to wait would fail
    with closing(Store.open(tmp_path)) as store:
        yield Bench(store)


def add_job(bench):
    number = bench.store.last_event_id() + 1
    bench.poll(number / 60, *map(J, range(1, number + 1)))


def sizes(reader):
    return len(reader.jobs("1")), len(list(reader.events(Filter()))), reader.last_event_id()


@pytest.mark.parametrize("commits", [1, 20])
def test_commits_in_the_middle_of_a_read_neither_wait_nor_show(bench, tmp_path, commits):
    add_job(bench)
    reader, left = StoreReader.open(tmp_path), [None] * commits

    def slow():
        before = sizes(reader)
        if left:
            left.pop()
            add_job(bench)
        return {*before, *sizes(reader)}

    assert len(reader.read(slow)) == 1
    assert sizes(reader) == (1 + commits - len(left),) * 3


def test_a_reader_beside_a_busy_writer_always_sees_whole_commits(bench, tmp_path):
    def write():
        for size in range(20, 620, 20):
            bench.replay(dump(size, *map(J, range(1, size + 1))))

    writing, reader, seen = threading.Thread(target=write), StoreReader.open(tmp_path), set()
    writing.start()
    while writing.is_alive():
        seen.add(reader.read(lambda: sizes(reader)))
    assert [each for each in seen if len(set(each)) > 1] == []
    assert sizes(reader) == (600, 600, 600)
