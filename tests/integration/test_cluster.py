"""The cluster view against real Slurm. JOBTAIL_DEBIAN13 names a folder in which to run 24.11 instead."""

import json
import os

import pytest

from tests.labs.slurm import SlurmLab
from tests.support import of_kind, samples, until
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon

SETTINGS = (
    "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0\n"
    "Licenses=ansys:5\nPriorityType=priority/multifactor\n"
    "AccountingStorageTRES=cpu"  # Slurm's default: GPUs are not accounted for
)
SOURCE = (
    '[[source]]\nkind = "squeue"\ninterval = "1s"\nshares_interval = "2s"\nreservations_interval = "2s"\n'
)
USERS = ("alice", "bob", "olga")
DEBIAN13 = os.environ.get("JOBTAIL_DEBIAN13")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", SETTINGS, debian13=DEBIAN13) as lab:
        yield lab


@pytest.fixture(scope="module")
def daemon(lab, tmp_path_factory):
    with RunningDaemon(tmp_path_factory.mktemp("daemon"), SOURCE, lab.path) as daemon:
        until(lambda: of_kind(daemon.events(), "node_state_changed"), 60)
        yield daemon


def shows(daemon, name, values, **labels):
    until(lambda: samples(daemon.scrape(), f"jobtail_{name}", **labels) == values, 60)


def nodes(daemon, *arguments):
    return json_lines(jobtail("nodes", "--json", "--state-dir", daemon.state_dir, *arguments).stdout)


def test_a_node_that_fails_its_jobs_is_named_and_then_cleared(lab, daemon):
    """The jobs need a scratch folder that node02 lacks until it is mended."""
    scratch = lab.folder / "run/scratch"
    for node in ("node01", "node03"):
        (scratch / node).mkdir(parents=True)

    def run_on(node, tasks):
        for user in USERS:
            lab.submit(
                "cd /run/lab/run/scratch/$SLURMD_NODENAME", f"--array=1-{tasks}", "-w", node, user=user
            )

    run_on("node01", 8)
    run_on("node02", 3)
    [event] = until(lambda: of_kind(daemon.events(), "node_suspect"), 120)
    assert (event["name"], event["failures"] == event["attempts"], event["failures_elsewhere"]) == (
        "node02",
        True,
        0,
    )
    until(
        lambda: [(row["name"], row["unsuccessful"]) for row in nodes(daemon, "--suspect")] == [("node02", 9)],
        60,
    )
    assert "drain" not in lab.run("sinfo", "-h", "-o", "%t")

    (scratch / "node02").mkdir()
    run_on("node02", 4)
    [event] = until(lambda: of_kind(daemon.events(), "node_cleared"), 120)
    assert (event["name"], event["reason"]) == ("node02", "recovered")
    assert len(of_kind(daemon.events(), "node_suspect")) == 1


def test_capacity_demand_licences_reservations_and_shares(lab, daemon):
    lab.submit("sleep 300", "--time=10", "--gres=gpu:3", "--licenses=ansys:2", "--cpus-per-task=4")
    lab.submit("true", "--time=10", "--gres=gpu:2")
    maintenance = (
        "starttime=now+14hours",
        "duration=60",
        "flags=maint,ignore_jobs",
        "nodes=node[02-03]",
        "users=root",
    )
    lab.run("scontrol", "create", "reservation", "reservationname=maint", *maintenance, user="root")
    assert "gres/gpu" not in lab.run("scontrol", "show", "node", "node03")
    for partition in ("batch", "urgent"):
        shows(daemon, "partition_gpus", [3, 1, 0], partition=partition, type="a100")
    shows(daemon, "node_cpus", [4, 92, 0])
    shows(daemon, "partition_waiting_gpus", [2], partition="batch")
    shows(daemon, "licenses", [2], license="ansys", state="used")
    shows(daemon, "reservation_nodes", [2], reservation="maint")
    shows(daemon, "fairshare_shares_ratio", [0.333333], account="physics")
    lab.run("scancel", "--user=alice")


def test_a_drain_and_its_new_reason(lab, daemon):
    for reason in ("bad fan", "fan ordered [ticket 7]"):
        lab.run("scontrol", "update", "nodename=node01", "state=drain", f"reason={reason}", user="root")
        until(lambda reason=reason: of_kind(daemon.events(), "node_state_changed", reason=reason), 60)
    [row] = nodes(daemon, "--unavailable")
    assert (row["name"], row["flags"], row["reason"], row["reason_by"]) == (
        "node01",
        ["DRAIN"],
        reason,
        "root",
    )
    assert json.loads(daemon.get("/api/v1/nodes?state=drain")[1])["nodes"] == [row]
    assert daemon.get("/api/v1/nodes?colour=red")[0] == 400


def test_counters_go_on_when_sdiag_is_reset(lab, daemon):
    def submitted():
        return sum(samples(daemon.scrape(), "jobtail_scheduler_jobs_total", action="submitted"))

    lab.submit("true", "--hold")
    before = int(lab.run("sdiag").partition("Jobs submitted:")[2].split()[0])
    until(lambda: submitted() == before, 60)
    lab.run("sdiag", "--reset", user="root")
    lab.submit("true", "--hold")
    until(lambda: submitted() == before + 1, 60)


def test_a_site_with_private_nodes_and_no_accounting(tmp_path):
    with (
        SlurmLab(tmp_path / "lab", "PrivateData=nodes", accounting=False, debian13=DEBIAN13) as lab,
        RunningDaemon(tmp_path, SOURCE, lab.path) as daemon,
    ):
        for query in ("nodes", "shares"):
            shows(daemon, "source_query_off", [1], query=query)
        for query in ("scheduler", "licenses", "reservations"):
            shows(daemon, "source_query_up", [1], query=query)
        assert "PrivateData" in jobtail("nodes", "--state-dir", daemon.state_dir).stderr
    assert daemon.log().count("PrivateData") == 2
    assert "query_failed" not in daemon.log()
