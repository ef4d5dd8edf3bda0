"""A real factory submits a real manager's workers to real Slurm."""

import shutil

import pytest
from click.testing import CliRunner

from jobtail.cli import main
from tests.labs.slurm import SlurmLab
from tests.labs.work_queue import CATALOG, MANAGER_PORT, RULE, SCRIPT, cctools_prefix, messages
from tests.support import of_kind, story, until
from tests.support.process import RunningDaemon
from tests.support.replaying import replay

QUEUE = '[[source]]\nkind = "squeue"\ninterval = "500ms"\n'
CONFIG = f"""{QUEUE}
[stall]
no_workers = "2s"
[[source]]
kind = "work_queue"
manager = "127.0.0.1:{MANAGER_PORT}"
interval = "500ms"
[[source]]  # gives the owner, as this machine does not know the lab's users
name = "catalog"
kind = "work_queue"
catalog = "{CATALOG}"
interval = "500ms"
"""


@pytest.fixture
def slurm(tmp_path):
    """The lab's network has only loopback, and all in it ends with it."""
    prefix = cctools_prefix()
    with SlurmLab(tmp_path / "lab", accounting=False) as lab:
        for name in (SCRIPT.name, "lab_manager.c"):
            shutil.copy(SCRIPT.with_name(name), lab.folder / "home/alice")
        lab.run("env", f"CCTOOLS_PREFIX={prefix}", "WQ_MANAGER_PORT=0", "bash", SCRIPT.name, "up", "wq")
        yield lab


def test_a_manager_without_workers_is_explained_by_their_jobs(slurm, tmp_path):
    def why():
        return CliRunner().invoke(main, ["why", "tiles", "--state-dir", str(daemon.state_dir)]).output

    slurm.run("bash", SCRIPT.name, "manager", "wq", "m1", "tiles", MANAGER_PORT, "submit 6 -- true")
    options = ("-T", "slurm", "--min-workers", 2, "--max-workers", 2, "--batch-options", "--hold")
    slurm.run("bash", SCRIPT.name, "factory", "wq", "factory", "tiles", *options)
    other = slurm.submit("true", "--hold", "--job-name", "analysis")
    broken = slurm.submit("no_such_worker", "--job-name", "wqWorker")
    until(lambda: broken not in slurm.run("squeue", "-h", "-o", "%i").split(), 60)
    init = (slurm.folder / "lab.pid").read_text().split()[0]
    path, wrapper = f"{slurm.path}:{cctools_prefix()}/bin", ("nsenter", f"--net=/proc/{init}/ns/net")
    with RunningDaemon(tmp_path, QUEUE, path, wrapper) as daemon:  # or the stall could come before any job
        until(lambda: any(event.get("job_id") == broken for event in daemon.events()))
    with RunningDaemon(tmp_path, CONFIG + RULE.format(tmp_path), path, wrapper) as daemon:
        until(lambda: len(slurm.run("squeue", "-h", "-o", "%i").split()) == 3, 60)
        first, second = sorted(set(slurm.run("squeue", "-h", "-o", "%i").split()) - {other}, key=int)
        until(lambda: f"Jobs {first} and {second} wait (JobHeldUser)" in why() and "stalled" in why(), 60)
        (message,) = until(lambda: messages(tmp_path, "stalled"))
        assert f"Job {broken} failed with exit code 127 (command not found)." in message
        slurm.run("scontrol", "release", f"{first},{second}")
        until(lambda: of_kind(daemon.events(), "queue_drained"), 120)
        assert "6 of 6 done" in why()
        assert [line for line in story(daemon.events()) if line.startswith("manager_")] == [
            "manager_started",
            "manager_stalled no_workers",
            "manager_recovered no_workers",
        ]
    factory_log = (slurm.folder / "home/alice/wq/factory.log").read_text()
    started = replay(factory_log, timezone="UTC")[0]
    assert (started["kind"], started["project"], started["tasks_waiting"]) == ("manager_started", "tiles", 6)
    assert started["observed_at"].replace("-", "/").replace("T", " ")[:-1] in factory_log
