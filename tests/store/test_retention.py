from contextlib import closing

import pytest
from structlog.testing import capture_logs

from benchmarks.big_store import build_store
from jobtail.intake.pruning import Pruner
from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes
from jobtail.model.filter import Filter
from jobtail.model.records import Job
from jobtail.model.times import DAY
from jobtail.store import Store, retention
from jobtail.store.event_index import BLOCK
from tests.store.conftest import day_of_jobs
from tests.support import samples
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, dump


@pytest.mark.parametrize(("days_kept", "max_bytes"), [(3, 2**30), (1000, 700_000)])
def test_retention_bounds_the_file_and_repeats_nothing(store, days_kept, max_bytes):
    bench = Bench(store)
    for day in range(20):
        bench.now = T0 + day * DAY
        bench.replay(day_of_jobs(day), dump(day * 1440 + 1))
        bench.pipeline.tracker.expire()
        bench.pipeline.commit()
        while store.prune(bench.now - days_kept * DAY, max_bytes):
            pass
    kept = [event["id"] for event in store.events(Filter())]
    assert 200 <= len(kept) <= 800
    assert kept == list(range(4001 - len(kept), 4001))

    assert 200 <= store.rows("SELECT count(*) FROM jobs")[0][0] <= 800

    bench.restart()
    assert bench.replay(*map(day_of_jobs, range(20)), path="found-again.txt") == []
    assert sum(samples(bench.metrics(), "jobtail_job_exits_total")) == 4000
    assert bench.replay(day_of_jobs(21))[0]["id"] == 4001
    store.close()
    assert store.path.stat().st_size < 2_000_000


def test_a_job_its_attempts_and_its_events_go_together(tmp_path):
    build_store(tmp_path, 6000, 10, now=T0)
    with closing(Store.open(tmp_path)) as store:
        size = store.size
        assert prune(store, T0 - DAY, 2**30) == (15_001, 1010)
        assert store.rows("SELECT count(*) FROM attempts") == [(1000,)]
        assert store.rows("SELECT min(number) FROM event_blocks") == [(15_001 // BLOCK,)]
    assert store.path.stat().st_size < size / 4


def five_days(store):
    bench = Bench(store)
    for day in range(5):
        bench.now = T0 + day * DAY
        bench.replay(day_of_jobs(day), dump(day * 1440 + 1))
    return bench


def prune(store, *limits):
    while store.prune(*limits):
        pass
    return store.first_event_id(), store.rows("SELECT count(*) FROM jobs")[0][0]


def test_undelivered_events_and_their_jobs_outlast_the_size_limit(store):
    five_days(store)
    assert prune(store, 0, 1, 400) == (401, 600)
    assert prune(store, 0, 1, 1000) == (1001, 0)


def test_undelivered_events_go_for_their_age_or_far_past_the_size_limit(store, monkeypatch):
    five_days(store)
    assert prune(store, T0 + DAY, 2**30, 0) == (201, 800)
    monkeypatch.setattr(retention, "_UNDELIVERED_ALLOWANCE", 1000)
    assert prune(store, 0, 1, 0) == (1001, 0)


def test_a_queued_job_stays_but_its_old_attempts_go(store):
    Bench(store).replay(dump(0, J(1)))
    (job,) = store.jobs("1")
    for day in range(3):
        attempt = Attempt(job.cluster, "1", job.entry.incarnation, day + 1, Job("1", "REQUEUED"), True)
        store.commit(Changes(T0 + day * DAY, [], [], [], [attempt]))
    assert prune(store, T0 + 2 * DAY, 2**30) == (2, 1)
    assert store.rows("SELECT number FROM attempts") == [(3,)]


def test_with_nothing_to_forget_nothing_is_written(store):
    five_days(store)
    commits = store.rows("SELECT commits FROM writer")
    assert not store.prune(0, 2**30)
    assert store.rows("SELECT commits FROM writer") == commits


def test_what_is_forgotten_is_counted_and_logged(store):
    bench = five_days(store)
    pruner = Pruner(bench.pipeline)

    def counted(**labels):
        return samples(bench.metrics(), "jobtail_store_forgotten_total", **labels)

    assert not pruner.step(90 * DAY, 2**30, None)
    assert counted() == [0, 0, 0, 0]
    with capture_logs() as lines:
        while pruner.step(3 * DAY, 1, 600):
            pass
    assert counted(reason="max_age") == [200, 200]
    assert counted(reason="max_size") == [400, 400]
    assert [(line["log_level"], line["limit"], line["events"], line["jobs"]) for line in lines] == [
        ("info", "retention.max_age", 200, 200),
        ("warning", "retention.max_size", 400, 400),
    ]
