"""Idle jobs where there is no Prometheus: from the load of their nodes, from sstat, and from accounting."""

import time
from functools import partial

import pytest

from jobtail.formats.slurm.accounting import SACCT_FIELDS, parse_sacct, parse_sstat
from jobtail.formats.slurm.node_text import busy_loads, fingerprinted
from jobtail.intake.slurm.nodes import take_nodes
from jobtail.model.policy import Origin
from jobtail.tracking.snapshot import Snapshot
from tests.support import of_kind, story
from tests.support.cluster import node_record
from tests.support.questions import view_of
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

ON_GPU = "cpu=4,mem=8G,node=1,gres/gpu=1"


def look(bench, minute, jobs, nodes, sstat=""):
    bench.poll(minute, *jobs)
    before, snapshot = len(bench.events), Snapshot(Origin("live", live=True), "live", bench.now)
    records, use = fingerprinted("".join(nodes).encode()), bench.pipeline.tracker.cluster("default").use
    take_nodes(bench.pipeline, snapshot, records)
    use.take_loads(busy_loads(records.values()), False, snapshot)
    use.take_sstat(parse_sstat(sstat.encode()), 300, snapshot)
    bench.pipeline.commit()
    return [line for line in story(bench.events[before:]) if line[0].isdigit()]


def loaded(name, load, cpus=4, state="MIXED", **more):
    return node_record(name, state, cpus=cpus, load=7 * load, **more)


def test_a_load_that_stays_near_zero_shows_every_job_of_the_node_idle():
    bench = Bench()
    jobs = [J(1, node="a"), J(2, node="b"), J(3, node="b"), J(4, node="a,c"), J(5, node="d"), J(6, node="e")]

    def nodes(load, minute=0):
        yield from (loaded("a", load), loaded("b", load, cpus=8), loaded("c", 3))
        yield loaded("d", 1 if minute == 15 else 0)
        yield loaded("e", 0).replace("CPULoad=0.00", "CPULoad=N/A")

    assert [line for at in range(0, 30, 5) for line in look(bench, at, jobs, nodes(0.02, at))] == []
    assert look(bench, 30, jobs, nodes(0.02)) == [f"{number} stalled no_progress" for number in (1, 2, 3)]
    assert bench.events[-1]["evidence"] == "the load of b has been near zero for 30m00s"
    assert look(bench, 35, jobs, nodes(0.1)) == []
    # Either job on b may be the one that works, so neither has recovered, nor is it still called stalled.
    assert look(bench, 40, jobs, nodes(1)) == ["1 recovered no_progress"]
    assert "jobtail_job_stalled_since_timestamp_seconds{" not in bench.metrics()


def test_the_load_of_a_silent_node_is_old():
    assert busy_loads(fingerprinted(loaded("a", 0, state="MIXED+NOT_RESPONDING").encode()).values()) == {}


def test_sstat_finds_a_gpu_that_was_never_used():
    bench, told = Bench(), []
    jobs = [J(number, tres=ON_GPU, node="mig" if number == 4 else "a") for number in range(1, 6)]
    nodes = [loaded("a", 1, gres="gpu:a100:4"), loaded("mig", 1, gres="gpu:1g.5gb:7")]
    for minute in range(0, 40, 5):
        cpu = f"cpu=00:{minute:02}:01"
        sstat = (
            f"1.batch|{cpu},gres/gpuutil=0||gres/gpuutil=0\n"
            f"2.batch|{cpu},gres/gpuutil=0||gres/gpuutil=80\n"  # it works between the samples
            "3.batch|cpu=00:00:01,gres/gpuutil=0||gres/gpuutil=0\n"
            "3.0|cpu=00:00:01,gres/gpuutil=90||gres/gpuutil=90\n"  # its CPU rests
            f"4.batch|{cpu},gres/gpuutil=0||gres/gpuutil=0\n5.batch|{cpu}||\n"
        )
        told += look(bench, minute, jobs, nodes, sstat)
    assert told == ["1 stalled idle_gpus"]
    assert of_kind(bench.events, "job_stalled")[0]["gpu_hours"] == 0.5
    used = "1.batch|cpu=01:00:00,gres/gpuutil=0||gres/gpuutil=5\n"
    assert look(bench, 40, jobs, nodes, used) == ["1 recovered idle_gpus"]


def test_sstats_figures_are_kept_while_the_job_runs():
    bench, nodes = Bench(), [loaded("node01", 2)]
    for minute in (0, 5):
        look(bench, minute, [J(1)], nodes, f"1.batch|cpu=00:{2 * minute:02}:30,mem=2G||")
    view = view_of(bench.store)
    (stored,) = view.jobs("1")
    assert list(view.job_use(stored).points()) == [(T0, 0.25, 0.25, None), (T0 + 300, 0.5, 0.25, None)]
    bench.poll(6, J(1, "COMPLETED", end=T0 + 330))
    bench.pipeline.tracker.cluster("default").use.drop_ended_sstat_figures()
    bench.pipeline.commit()
    assert view.job_use(stored) is None


@pytest.mark.parametrize(("timeout", "stalls"), [(300, 1), (3600, 0)])
async def test_the_load_is_used_where_slurm_refreshes_it_often(stepping, scheduler, timeout, stalls):
    scheduler.hold(J(1))
    scheduler.set(nodes=loaded("node01", 1), config=f"SlurmdTimeout           = {timeout} sec\n")
    source, now = stepping('kind = "squeue"\naccounting = false', no_progress=600), time.time()
    await source.step()
    scheduler.set(nodes=loaded("node01", 0))
    told = []
    for passed in (300, 900):
        source.pipeline.clock = partial(float, now + passed)
        told += await source.step(30)
    assert len(of_kind(told, "job_stalled", reason="no_progress")) == stalls


def test_sstat_is_believed_over_the_load():
    bench, nodes = Bench(), [loaded("node01", 0)]
    copying = (
        look(bench, at, [J(1, tres=ON_GPU)], nodes, f"1.0|fs/disk={at + 1}M||") for at in range(0, 60, 5)
    )
    assert not any(copying)


@pytest.mark.parametrize(
    ("peak", "tres", "efficiency"), [(0, "", 0), (70, "", None), (0, ",gres/gpu:1g.5gb=1", None)]
)
def test_accounting_shows_only_a_gpu_that_was_never_used(peak, tres, efficiency):
    job = J(
        1, "COMPLETED", end=T0 + 600, tres=ON_GPU + tres, steps=[("batch", "COMPLETED", "0:0", "00:01", 9)]
    )
    rows = job.account_rows(SACCT_FIELDS, "@s").replace("vmem=", f"gres/gpuutil={peak},vmem=")
    assert parse_sacct(rows.encode(), "s", {}).jobs["1"][0].job.gpu_efficiency == efficiency
