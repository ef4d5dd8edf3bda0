from contextlib import closing

from jobtail.model.policy import Origin
from jobtail.store import Store, StoreReader
from tests.support.questions import status_of
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

STUCK = J(5, "PENDING", reason="DependencyNeverSatisfied", array=(5, "1-9"))


def test_the_status_follows_each_commit_and_says_when_the_daemon_is_gone(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        bench, reader = Bench(store), StoreReader.open(tmp_path)
        bench.poll(0, J(1), J(2), STUCK)
        status = status_of(reader)
        assert status.jobs == {"default": {"PENDING": 9, "RUNNING": 2}}
        assert [(stall.job_id, stall.count) for stall in status.stalls] == [("5", 9)]
        assert status.freshness.daemon_running

        bench.restart()
        bench.poll(1, J(1, "COMPLETING"), J(2), STUCK.but(reason="Priority"))
        bench.fail(2)
    status = status_of(reader)
    assert status.jobs == {"default": {"PENDING": 9, "RUNNING": 1, "COMPLETING": 1}}
    assert status.stalls == []
    assert [(source.up, source.note) for source in status.sources] == [(False, "no answer")]
    assert (status.freshness.daemon_running, status.freshness.written_at) == (False, T0 + 120)


def test_a_cluster_hides_the_others():
    bench = Bench()
    bench.poll(0, STUCK)
    bench.pipeline.succeeded(Origin("other", cluster="elsewhere"), 0, True)
    bench.pipeline.commit()
    status = status_of(bench.store, "elsewhere")
    assert ([source.name for source in status.sources], status.stalls, status.jobs) == (["other"], [], {})
    assert status_of(bench.store, "default").stalls == status_of(bench.store).stalls != []


def test_a_query_that_fails_is_told_apart_from_one_that_the_site_lacks(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        bench = Bench(store)
        bench.poll(0, J(1))
        (name,) = bench.pipeline.tracker.health.table.live
        bench.pipeline.query_answered(Origin(name), "shares", False, "no fair share")
        bench.pipeline.query_answered(Origin(name), "usage", False)
        assert status_of(store).sources[0].note == "no shares (no fair share); the query for usage fails"
