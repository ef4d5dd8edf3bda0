from contextlib import closing

import pytest
from structlog.testing import capture_logs

from benchmarks.big_store import build_store
from jobtail.intake.pruning import Pruner
from jobtail.model.attempts import Attempt
from jobtail.model.changes import Changes, JobChanges
from jobtail.model.filter import Filter
from jobtail.model.records import Job
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.model.tracked import TrackedJob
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
    assert 100 <= len(kept) <= 800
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
    assert store.path.stat().st_size < size / 3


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


def run_until(bench, moment):
    """Time passes with no jump, as it does for a daemon."""
    for now in range(bench.now, moment + 1, MINUTE):
        bench.store.trusted_time(now)
    bench.now = moment


def ended(number, day, state="COMPLETED", **fields):
    at = T0 + day * DAY
    return J(number, state, "1:0" if state == "FAILED" else "0:0", end=at - 1, **fields)


def keys(store, table):
    return sorted(key for (key,) in store.rows(f"SELECT key FROM {table} WHERE public_id < 999"))


@pytest.mark.parametrize("kind", ["array", "heterogeneous"])
@pytest.mark.parametrize("setting", ["max_age", "max_size"])
def test_a_job_of_several_parts_is_kept_or_forgotten_whole(store, kind, setting):
    bench = Bench(store)
    parts = [J(5 + n, array=(5, str(n)) if kind == "array" else None) for n in range(2)]

    def show(day, *jobs):
        bench.now, text = T0 + day * DAY, dump(day * 1440, *jobs) + dump(day * 1440 + 1, jobs[-1])
        for n in range(2) if kind == "heterogeneous" else ():
            text = text.replace(f"JobId={5 + n} ", f"JobId={5 + n} HetJobId=5 HetJobOffset={n} ")
        bench.replay(text, "")

    def forget_plain_jobs_before(day):
        if setting == "max_age":
            prune(store, T0 + day * DAY, 2**30)
        while store.rows("SELECT 1 FROM jobs WHERE public_id BETWEEN 1000 AND ?", (1000 + day - 1,)):
            assert store.prune(0, store.size - 1)
        return len(keys(store, "jobs")), len(keys(store, "attempts"))

    show(0, parts[0].but(state="FAILED", end=T0 - 1), parts[1])
    show(1, ended(1001, 1), parts[1])
    assert forget_plain_jobs_before(2) == (2, 1)
    show(2, ended(1002, 2), parts[1])
    show(3, parts[1].but(state="COMPLETED", end=T0 + 3 * DAY - 1), J(9999))
    show(4, ended(1004, 4), J(9999))
    assert forget_plain_jobs_before(3) == (2, 2)
    assert forget_plain_jobs_before(5) == (0, 0)


def test_events_go_before_jobs_but_the_newest_stay(store):
    five_days(store)
    first_event, jobs = prune(store, 0, store.size * 4 // 5)
    assert (first_event > 400, jobs) == (True, 1000)
    first_event, jobs = prune(store, 0, store.size * 5 // 8)
    assert 800 < first_event < 950
    assert 400 < jobs < 1000


def test_the_newest_jobs_stay_in_whatever_order_they_were_read(store):
    for day in reversed(range(10)):
        at = T0 + day * DAY
        jobs = [
            Job(str(day * 1000 + number), "FAILED", end_time=at, work_dir="/" * 300) for number in range(200)
        ]
        left = [TrackedJob(job.job_id, job, job.state, at) for job in jobs]
        store.commit(Changes(T0 + 11 * DAY - day * MINUTE, [], [], [], [], [JobChanges("lab", retired=left)]))
        prune(store, 0, 780_000)
    by_day = dict(store.rows("SELECT public_id / 1000, count(*) FROM jobs GROUP BY 1"))
    assert (by_day[9], by_day[8]) == (200, 200)
    assert list(by_day) == list(range(min(by_day), 10))
    assert store.horizon("job/lab") <= T0 + min(by_day) * DAY
    assert min(by_day) > 3


@pytest.mark.parametrize("days", [100, -100])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_that_is_wrong_for_hours_erases_nothing(tmp_path, days, restarts):
    bench = Bench(Store.open(tmp_path))

    def tidy(moment):
        run_until(bench, moment)
        while Pruner(bench.pipeline).step(90 * DAY, 2**30, None):
            pass
        return bench.store.first_event_id(), len(bench.store.jobs("1"))

    bench.replay(day_of_jobs(0), dump(1))
    bench.now += days * DAY
    bench.replay(dump(2, ended(999, 0)), dump(3))
    if restarts:
        bench.store.close()
        bench.store = Store.open(tmp_path)
        bench.restart()
    assert tidy(bench.now + 20 * HOUR) == (1, 201)
    bench.now = T0 + 20 * HOUR
    assert tidy(T0 + 3 * DAY) == (1, 201)
    bench.store.close()


def test_after_a_long_outage_old_jobs_go_a_day_later(store):
    bench = five_days(store)
    bench.now = T0 + 100 * DAY
    pruner = Pruner(bench.pipeline)
    assert not pruner.step(90 * DAY, 2**30, None)
    run_until(bench, T0 + 101 * DAY)
    while pruner.step(90 * DAY, 2**30, None):
        pass
    assert store.jobs("1") == []


def test_undelivered_events_and_all_jobs_outlast_the_size_limit(store):
    five_days(store)
    assert prune(store, 0, 1, 400) == (401, 1000)
    assert prune(store, 0, 1, 1000) == (1001, 0)


def test_undelivered_events_go_for_their_age_or_far_past_the_size_limit(store, monkeypatch):
    five_days(store)
    assert prune(store, T0 + DAY, 2**30, 0) == (201, 800)
    monkeypatch.setattr(retention, "_UNDELIVERED_ALLOWANCE", 1000)
    assert prune(store, 0, 1, 0) == (1001, 0)


@pytest.mark.parametrize(("is_cron", "kept"), [(False, [(1,), (2,), (3,)]), (True, [(3,)])])
def test_a_queued_job_keeps_its_attempts_unless_it_never_leaves(store, is_cron, kept):
    Bench(store).replay(dump(0, J(1)))
    (job,) = store.jobs("1")
    for day in range(3):
        run = Job("1", "REQUEUED", is_cron=is_cron)
        attempt = Attempt(job.cluster, "1", job.entry.incarnation, day + 1, run, True)
        store.commit(Changes(T0 + day * DAY, [], [], [], [attempt]))
    assert prune(store, T0 + 2 * DAY, 2**30) == (2, 1)
    assert store.rows("SELECT number FROM attempts") == kept


def test_with_nothing_to_forget_nothing_is_written(store):
    five_days(store)
    commits = store.rows("SELECT commits FROM writer")
    assert not store.prune(0, 2**30)
    assert store.rows("SELECT commits FROM writer") == commits


def test_what_is_forgotten_is_counted_and_logged(store):
    bench = five_days(store)
    run_until(bench, T0 + 5 * DAY)
    pruner = Pruner(bench.pipeline)

    def counted(**labels):
        return samples(bench.metrics(), "jobtail_store_forgotten_total", **labels)

    assert not pruner.step(90 * DAY, 2**30, None)
    assert counted() == [0, 0, 0, 0]
    with capture_logs() as lines:
        while pruner.step(4 * DAY, 1, None):
            pass
    assert counted(reason="max_age") == [200, 200]
    assert counted(reason="max_size") == [800, 800]
    assert [(line["log_level"], line["limit"], line["events"], line["jobs"]) for line in lines] == [
        ("info", "retention.max_age", 200, 200),
        ("warning", "retention.max_size", 800, 800),
    ]
