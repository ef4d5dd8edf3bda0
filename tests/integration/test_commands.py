"""`wait`, `jobs` and `report` on a real Slurm cluster, against what sacct says."""

from collections import Counter

import pytest

from tests.labs.slurm import SlurmLab
from tests.support import until
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon

SETTINGS = (
    "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0\n"
    "AuthInfo=socket=/run/lab/munge/socket,cred_expire=5"  # a requeued job waits this long
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def ask(lab, tmp_path_factory):
    source = '[[source]]\nname = "slurm"\nkind = "squeue"\ninterval = "1s"\n'
    with RunningDaemon(tmp_path_factory.mktemp("daemon"), source, lab.path) as daemon:
        until(lambda: daemon.total("jobtail_source_up"))
        yield lambda *arguments: jobtail(*arguments, "--config", daemon.folder / "config.toml")


def test_wait_straight_after_sbatch(lab, ask):
    assert ask("wait", lab.submit("sleep 1"), "--timeout", "90s").returncode == 0
    first = lab.submit("exit 3")
    second = lab.submit("true", f"--dependency=afterok:{first}")
    third = lab.submit("true", f"--dependency=afterok:{second}")
    done = ask("wait", third, "--timeout", "90s")
    assert (done.returncode, f"Job {third} can never start" in done.stderr) == (1, True)
    lab.run("scancel", third, second)


def test_an_arrays_failures_and_the_reports_totals_are_saccts(lab, ask):
    array = lab.submit("sleep 1; [ $((SLURM_ARRAY_TASK_ID % 7)) != 3 ]", "--array=1-20")
    again = lab.submit(
        'sleep 2; [ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
    )
    others = [
        lab.submit("sleep 2; exit 1", "--gpus=2", "-c3", user="bob"),
        lab.submit("sleep 1", "-N2", user="bob"),
    ]
    assert ask("wait", array, again, *others, "--timeout", "150s").returncode == 1
    (row,) = json_lines(ask("jobs", array, "--json").stdout)
    assert row["task_states"] == {"FAILED": "3,10,17", "COMPLETED": "1-2,4-9,11-16,18-20"}
    assert json_lines(ask("jobs", again, "--json").stdout)[0]["attempts"] == 2

    def accounted():
        sums = Counter()
        fields = "User,State,CPUTimeRAW,ElapsedRaw,AllocTRES"
        for line in lab.run("sacct", "-aDXnP", "-j", every_id, "-o", fields, user="olga").splitlines():
            user, state, cpu, elapsed, resources = line.split("|")
            gpu = int(dict(pair.split("=") for pair in resources.split(",") if pair).get("gres/gpu", 0))
            own = {"attempts": 1, "cpu_seconds": int(cpu), "gpu_seconds": gpu * int(elapsed)}
            if state != "COMPLETED":
                own |= {"unsuccessful": 1, "wasted_cpu_seconds": int(cpu)}
            sums.update({(user, field): amount for field, amount in own.items()})
        return sums

    def reported():
        fields = ("attempts", "unsuccessful", "cpu_seconds", "gpu_seconds", "wasted_cpu_seconds")
        rows = json_lines(ask("report", "--by", "user", "--json").stdout)
        return Counter({(row["user"], field): row[field] for row in rows for field in fields})

    every_id = ",".join(row["job_id"] for row in json_lines(ask("jobs", "--json").stdout))
    until(lambda: reported() == accounted(), 90)
    assert reported()["bob", "wasted_cpu_seconds"] >= 6
