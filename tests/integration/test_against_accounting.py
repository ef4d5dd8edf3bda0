"""jobtail against Slurm's own answers. The seeded workload runs once here, and often in benchmarks/."""

import json
import time
from contextlib import closing

import pytest

from jobtail.store import StoreReader
from tests.labs.differential import KINDS, compare
from tests.labs.slurm import SlurmLab
from tests.labs.workload import LAB_SETTINGS
from tests.support import of_kind, until
from tests.support.process import RunningDaemon

SOURCE = '[[source]]\nkind = "{}"\ninterval = "500ms"\naccounting_interval = "2s"\n'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", LAB_SETTINGS) as lab:
        yield lab


def test_every_attempt_agrees_with_sacct(lab, tmp_path):
    comparison = compare(lab, tmp_path, seed=1, rounds=1)
    assert comparison.differences == []
    assert comparison.states.total() > 50
    assert comparison.states.keys() >= {"COMPLETED", "FAILED", "CANCELLED", "REQUEUED"}


@pytest.mark.parametrize("kind", KINDS)
def test_each_waiting_task_has_the_reason_that_squeue_gives_it(lab, tmp_path, kind):
    array = lab.submit("sleep 600", "--array=1-10%2")

    def agrees():
        listed = lab.run("squeue", "-hr", "-t", "PD", "-o", "%i %r", "-j", array).splitlines()
        rows = json.loads(daemon.get(f"/api/v1/jobs?job={array}&tasks=true&state=PD")[1])["jobs"]
        reasons = {row["job_id"]: row["reason"] for row in rows}
        is_held = reasons.get(f"{array}_7") == "JobHeldUser"
        return is_held and len(reasons) == 8 and reasons == dict(map(str.split, listed))

    with RunningDaemon(tmp_path, SOURCE.format(kind), lab.path) as daemon:
        until(lambda: of_kind(daemon.events(), "job_state_changed", array_job_id=array, to="RUNNING"))
        lab.run("scontrol", "hold", f"{array}_7")
        until(agrees)
    lab.run("scancel", array)


def test_jobs_stay_apart_when_slurm_begins_its_ids_again(lab, tmp_path):
    def accounted():
        fields = "JobIDRaw,Submit,State,ExitCode"
        reply = lab.run(
            "env", "SLURM_TIME_FORMAT=%s", "sacct", "-DXnP", "--name=again", "-Snow-1hour", "-o", fields
        )
        return sorted(reply.split())

    def begin_again(jobs):
        lab.stop("ctld")
        lab.run("sh", "-c", "rm /run/lab/state/job_state*; slurmctld -c <&- >/dev/null 2>&1", user="root")
        expected = len(accounted()) + jobs
        for number in range(jobs):
            lab.submit(f"exit {number + jobs}", "--job-name=again")
        until(lambda: sum("FAILED" in row for row in accounted()) == expected, 60)

    def stored(daemon):
        with closing(StoreReader.open(daemon.state_dir)) as store:
            jobs = [attempt.job for attempt in store.attempts("name = 'again'")]
            rows = store.rows("SELECT count(*) FROM jobs WHERE name = 'again'")[0][0]
        return rows, sorted(f"{job.job_id}|{job.submit_time}|{job.state}|{job.exit_code}" for job in jobs)

    until(lambda: not lab.run("squeue", "-h"))
    with RunningDaemon(tmp_path, SOURCE.format("squeue"), lab.path) as daemon:
        until(lambda: daemon.total("jobtail_source_up"))
        begin_again(4)
        until(lambda: stored(daemon) == (4, accounted()), 60)
        daemon.stop()
        time.sleep(1)  # an id and a second make a job, to accounting as well
        begin_again(5)
        daemon.start()
        until(lambda: stored(daemon) == (9, accounted()), 60)
        assert not of_kind(daemon.events(), "job_requeued", name="again")
    (tmp_path / "new").mkdir()
    with RunningDaemon(tmp_path / "new", SOURCE.format("squeue") + 'history = "1h"', lab.path) as daemon:
        until(lambda: stored(daemon) == (9, accounted()), 60)
