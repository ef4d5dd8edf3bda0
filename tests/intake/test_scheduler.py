"""The scheduler in a running daemon: what a reload forgets, and what a slow collector may delay."""

import time

import pytest

from jobtail.intake.registry import COLLECTORS
from jobtail.model.metrics import FAMILIES
from tests.support import of_kind
from tests.support.in_process import InProcessDaemon
from tests.support.slurm import J, dump

NOW = int(time.time())
ALICES = J(1, submit=NOW - 60, start=NOW - 30)
BOBS = ALICES.but(id=2, user="bob", partition="urgent")
MARKER = ALICES.but(id=9)  # once it is told of, a poll has passed
SLURM = '[[source]]\nkind = "squeue"\ncluster = "c"\ninterval = "100ms"\n'


def show_node(scheduler, state):
    record = (
        f"NodeName=node01 CPUAlloc=0 CPUTot=4\\n   State={state} ThreadsPerCore=1\\n   Partitions=batch\\n"
    )
    scheduler.script("scontrol", f'case "$*" in *"show node"*) printf "{record}\\n" ;; *) exit 1 ;; esac')


@pytest.mark.parametrize("narrowed", ['users = ["alice"]', 'partitions = ["batch"]'])
async def test_narrowing_the_filters_makes_no_job_vanish(tmp_path, scheduler, narrowed):
    config = f"{SLURM}nodes = false\naccounting = false\n"
    scheduler.hold(ALICES, BOBS)
    async with InProcessDaemon(tmp_path, config) as daemon:
        await daemon.tells("2 >RUNNING")
        await daemon.reload(config + narrowed)
        scheduler.hold(ALICES, MARKER)
        await daemon.tells("9 >RUNNING")
        await daemon.until(lambda: sum(daemon.values("jobtail_jobs")) == 2)
        assert daemon.story() == ["1 >RUNNING", "2 >RUNNING", "9 >RUNNING"]


async def test_nodes_are_polled_until_they_are_turned_off_and_then_forgotten(tmp_path, scheduler):
    stall = '[stall]\nnode_not_responding = "0s"\n'
    show_node(scheduler, "IDLE")
    async with InProcessDaemon(tmp_path, f'{SLURM}node_interval = "100ms"\n{stall}') as daemon:
        await daemon.until(lambda: sum(daemon.values("jobtail_nodes")) == 1)
        show_node(scheduler, "IDLE+NOT_RESPONDING")
        await daemon.until(lambda: of_kind(daemon.events(), "node_state_changed", to="IDLE+NOT_RESPONDING"))

        await daemon.reload(f"{SLURM}nodes = false\n{stall}")
        for job in (ALICES, MARKER):
            scheduler.hold(ALICES, *[job] * (job is MARKER))
            await daemon.tells(f"{job.id} >RUNNING")
        assert daemon.values("jobtail_nodes") == daemon.values("jobtail_source_query_up", query="nodes") == []
        assert of_kind(daemon.events(), "job_stalled") == []


async def test_a_cancellation_is_told_while_accounting_and_the_node_query_hang(tmp_path, scheduler):
    for program in ("sacct", "scontrol", "sstat", "sdiag", "sshare"):
        scheduler.script(program, "exec sleep 600")
    scheduler.hold(ALICES, BOBS)
    async with InProcessDaemon(tmp_path, f'{SLURM}timeout = "10m"\n') as daemon:
        await daemon.tells("2 >RUNNING")
        scheduler.hold(ALICES.but(state="CANCELLED", code="0:15", end=NOW))
        await daemon.tells("1 RUNNING>CANCELLED")
        assert of_kind(daemon.events(), "job_vanished") == []


async def test_after_a_change_of_path_the_old_file_is_left_alone(tmp_path):
    def tailing(name):
        return f'[[source]]\nkind = "file"\npath = "{name}"\ninterval = "50ms"\n'

    (tmp_path / "old").write_text(dump(0, J(1)))
    async with InProcessDaemon(tmp_path, tailing("old")) as daemon:
        await daemon.tells("1 >RUNNING")
        await daemon.reload(tailing("new"))
        with open(tmp_path / "old", "a") as old:
            old.write(dump(1, J(1, "FAILED"), J(2)))
        (tmp_path / "new").write_text(dump(2, J(1), J(3)))
        await daemon.tells("3 >RUNNING")
        assert daemon.story() == ["1 >RUNNING", "3 >RUNNING"]


async def test_a_write_wakes_a_file_source_ahead_of_its_interval(tmp_path):
    (tmp_path / "captures").mkdir()
    config = '[[source]]\nkind = "file"\npath = "captures/*"\ninterval = "1h"\n'
    async with InProcessDaemon(tmp_path, config) as daemon:
        await daemon.until(lambda: daemon.values("jobtail_source_up") == [1])

        def write_and_look():  # the watch begins a moment after the first scan
            with open(tmp_path / "captures/queue", "a") as capture:
                capture.write(dump(0, J(1)))
            return daemon.story() == ["1 >RUNNING"]

        assert await daemon.until(write_and_look)


@pytest.fixture
def example_collector():
    from tests.intake.example_collector import PARTITIONS, PartitionCollector

    COLLECTORS.append(PartitionCollector)
    yield
    COLLECTORS.remove(PartitionCollector)
    del FAMILIES[PARTITIONS.name]


async def test_a_new_collector_is_one_file_and_one_line(tmp_path, scheduler, example_collector):
    def partitions():
        return daemon.values("jobtail_example_partitions", cluster="c")

    scheduler.script("sinfo", "echo batch")
    async with InProcessDaemon(tmp_path, SLURM) as daemon:
        await daemon.until(lambda: partitions() == [1])
        scheduler.script("sinfo", "exit 1")
        await daemon.until(lambda: daemon.values("jobtail_source_query_up", query="partitions") == [0])
        assert partitions() == []
        scheduler.script("sinfo", "echo batch; echo urgent")
        await daemon.until(lambda: partitions() == [2])
        await daemon.reload(f"{SLURM}nodes = false")
        assert partitions() == daemon.values("jobtail_source_query_up", query="partitions") == []
