"""Short runs of the long benchmarks, and what else must not grow."""

import gc
import tracemalloc

import pytest

from benchmarks import crashes, soak
from jobtail.model.policy import Scope
from jobtail.tracking.snapshot import Snapshot
from tests.support.replaying import Bench
from tests.support.slurm import J


def test_kill_9_loses_and_repeats_nothing(tmp_path):
    outcome = crashes.run(tmp_path, kills=12)
    assert outcome.events > 120
    assert (outcome.lost, outcome.repeated, outcome.counters_agree) == (0, 0, True)


def test_nothing_grows_with_the_jobs_that_have_passed(tmp_path):
    *_, warm, _, _, _, _, last = soak.run(tmp_path, 6000, queue_size=150, kept=1800)
    assert last.series < 1.15 * warm.series
    assert last.store_mib < 1.15 * warm.store_mib
    assert last.jobs_in_memory < 200
    assert last.open_files <= warm.open_files  # those of earlier tests may be closed meanwhile


@pytest.mark.parametrize("kind", ["squeue", "scontrol"])
def test_a_poll_is_freed_without_the_garbage_collector(kind):
    def snapshots():
        return sum(type(held) is Snapshot for held in gc.get_objects())

    bench = Bench()
    gc.disable()
    try:
        before = snapshots()
        for minute in range(3):
            bench.poll(minute, J(1, "RUNNING"), kind=kind)
        assert snapshots() == before
    finally:
        gc.enable()


def test_new_filters_unpack_only_the_jobs_that_they_leave_out():
    bench = Bench()
    bench.poll(0, *(J(number, "PENDING", user="ann" if number == 1 else "bob") for number in range(1, 2001)))
    jobs = bench.pipeline.tracker.cluster("default").jobs
    tracemalloc.start()
    jobs.departures.narrow("live", Scope(users=frozenset({"bob"})))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(jobs.index.entries.live) == 1999
    assert peak < 200_000
