"""The label of a source whose settings name no cluster."""

import time

import pytest

from tests.support import of_kind
from tests.support.in_process import InProcessDaemon
from tests.support.scheduler import Scheduler
from tests.support.slurm import J, dump

NOW = int(time.time())
JOB = J(1, submit=NOW - 60, start=NOW - 30)


def answer_as(scheduler, cluster):
    scheduler.script("scontrol", f'[ "$*" = "show config" ] && echo "ClusterName             = {cluster}"')


@pytest.fixture
def slurm(tmp_path):
    """Makes a Slurm with one job, and the table of a source that reaches it."""

    def make(name, state="RUNNING"):
        scheduler = Scheduler(tmp_path / name)
        scheduler.hold(JOB.but(state=state))
        answer_as(scheduler, name)
        reach = f'command_prefix = ["env", "PATH={scheduler.path}"]'
        return scheduler, f'[[source]]\nname = "{name}"\nkind = "squeue"\ninterval = "100ms"\n{reach}\n'

    return make


async def job_events(daemon, count):
    await daemon.until(lambda: len(of_kind(daemon.events(), "job_state_changed")) >= count)
    return sorted((e["cluster"], e["job_id"], e["to"]) for e in of_kind(daemon.events(), "job_state_changed"))


async def test_two_clusters_get_their_own_names(tmp_path, slurm):
    async with InProcessDaemon(tmp_path, slurm("east")[1] + slurm("west", "PENDING")[1]) as daemon:
        assert await job_events(daemon, 2) == [("east", "1", "RUNNING"), ("west", "1", "PENDING")]
        assert daemon.values("jobtail_events_total", cluster="default") == []


async def test_an_installation_keeps_its_label_and_a_second_cluster_does_not_share_it(tmp_path, slurm):
    scheduler, east = slurm("east")
    async with InProcessDaemon(tmp_path, f'{east}cluster = "default"') as daemon:
        await daemon.until(lambda: daemon.values("jobtail_source_up") == [1])
    scheduler.hold(JOB, JOB.but(id=2))
    async with InProcessDaemon(tmp_path, slurm("west", "PENDING")[1] + east) as daemon:
        assert await job_events(daemon, 3) == [
            ("default", "1", "RUNNING"),
            ("default", "2", "RUNNING"),
            ("west", "1", "PENDING"),
        ]


@pytest.mark.parametrize("named", ["", 'cluster = "east"\n'])
async def test_a_capture_joins_the_one_live_cluster(tmp_path, slurm, named):
    (tmp_path / "capture").write_text(dump(0, J(7)))
    config = slurm("east")[1] + named + '[[source]]\nkind = "file"\npath = "capture"\n'
    async with InProcessDaemon(tmp_path, config) as daemon:
        assert await job_events(daemon, 2) == [("east", "1", "RUNNING"), ("east", "7", "RUNNING")]


async def test_a_controller_that_is_down_at_first_is_asked_again(tmp_path, slurm):
    scheduler, east = slurm("east")
    scheduler.script(
        "scontrol", "echo 'slurm_load_ctl_conf error: Unable to contact slurm controller' >&2; exit 1"
    )
    async with InProcessDaemon(tmp_path, east) as daemon:
        await daemon.until(lambda: of_kind(daemon.events(), "source_down"))
        answer_as(scheduler, "east")
        assert await job_events(daemon, 1) == [("east", "1", "RUNNING")]
        await daemon.tells("source_up")
