"""`report` against a real sreport, with a running job, a requeue, a node that is down and a tree of accounts.

sreport knows only whole hours, so the lab is moved to a zone in which an hour is about to end.
"""

import sys
import time

import pytest

from tests.labs.slurm import SlurmLab
from tests.support import require, until
from tests.support.commands import json_lines

TREE = "add account science", "modify account physics set parent=science", "add account lasers parent=physics"
JOBTAIL = (sys.executable, "-m", "jobtail")
CONFIG = 'state_dir = "state"\nsocket = false\nlisten = false\n[[source]]\nkind = "squeue"\n'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require("sreport", users=True)
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab") as cluster:
        for change in (*TREE, "add user alice account=lasers"):
            cluster.run("sacctmgr", "-i", *change.split(), user="root")
        (cluster.folder / "home/olga/own.toml").write_text(CONFIG)
        yield cluster


def test_an_hour_agrees_with_sreport(lab, monkeypatch):
    lab.run(*JOBTAIL, "run", "--once", "--config=own.toml", user="olga")
    lab.run("scontrol", "update", "nodename=node02", "state=down", "reason=fan", user="root")
    lab.submit("sleep 600", "-A", "physics", "-c8")
    crossing = lab.submit("sleep 600", "-A", "lasers", "-c4", "--gres=gpu:2")
    again = lab.submit("sleep 600", "-A", "lasers", "-c6")
    failed = lab.submit("sleep 2; exit 1", "-c10", user="bob")
    until(lambda: lab.state(failed) == "FAILED")
    # Starts reach accounting some seconds late, and sreport counts only what is there at the rollup.
    states = ("sacct", "-anX", "--format=state", "--name=wrap")
    until(lambda: lab.run(*states, user="root").split() == ["RUNNING"] * 3 + ["FAILED"])
    lab.run("scontrol", "requeue", again)
    until(lambda: "REQUEUED" in lab.run("sacct", "-DX", "-j", again))
    end = int(time.time()) + 1
    monkeypatch.setenv("TZ", f"LAB+0:{end // 60 % 60:02}:{end % 60:02}")
    lab.stop("dbd")
    lab.start("dbd")
    until(lambda: time.time() > end + 1)
    lab.run("sh", "-c", f"scancel {crossing}; scontrol update nodename=node02 state=resume", user="root")
    until(lambda: "CANCELLED" in lab.run("bash", "-c", f"sacct -X -j {crossing} || true"))

    since, before = (lab.run("date", "+%FT%T", "-d", f"@{moment}").strip() for moment in (end - 3600, end))
    lab.run("sacctmgr", "-i", "rollup", since, before, user="root")
    hour = ("-nP", "-tseconds", "-Tcpu,gres/gpu", f"start={since}", f"end={before}")
    table = lab.run(
        "sreport", "cluster", "AccountUtilizationByUser", *hour, "format=accounts,login,tresname,used"
    )
    expected = {
        (account, tres): int(used)
        for account, login, tres, used in (line.split("|") for line in table.splitlines())
        if not login and account != "root" and int(used)
    }
    assert expected["science", "cpu"] == expected["physics", "cpu"] > expected["lasers", "cpu"]

    def report(*options):
        words = (*JOBTAIL, "report", "--by=account", "--json", f"--since={since}", f"--until={before}")
        rows = json_lines(lab.run(*words, *options, user="olga"))
        fields = (("cpu", "cpu_seconds"), ("gres/gpu", "gpu_seconds"))
        return {(row["account"], tres): row[field] for row in rows for tres, field in fields if row[field]}

    # A running job's start is known to a second, and the one that still runs has 8 CPUs.
    assert report() == pytest.approx(expected, abs=8)
    down = lab.run("sreport", "cluster", "utilization", *hour, "format=down").split()[0]
    nodes = json_lines(lab.run(*JOBTAIL, "report", "--by=node", "--json", f"--until={before}", user="olga"))
    assert sum(row["cpu_down_seconds"] or 0 for row in nodes) == pytest.approx(int(down), abs=32) != 0
    assert {account for account, _ in report("--account=physics")} == {"physics", "lasers"}
    lab.run(*JOBTAIL, "run", "--once", "--config=own.toml", user="olga")
    assert report("--config=own.toml") == pytest.approx(expected, abs=8)
