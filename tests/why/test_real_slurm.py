"""`why` about jobs on a real Slurm cluster. Its advice is then followed, and must work."""

import re
import shlex
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from jobtail.cli.root import main
from tests.labs.slurm import SlurmLab
from tests.support import until
from tests.support.process import RunningDaemon

SETTINGS = """Licenses=ansys:5
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
RequeueExitHold=43"""
SOURCE = """[[source]]
name = "slurm"
kind = "squeue"
interval = "1s"
accounting_interval = "2s"
licenses_interval = "2s"
node_interval = "1s"
reservations_interval = "2s"
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", SETTINGS) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def says(lab, tmp_path_factory):
    """Waits until the answer about a job has all the phrases, and gives it."""
    with RunningDaemon(tmp_path_factory.mktemp("daemon"), SOURCE, lab.path) as daemon:

        def wait(job, *phrases):
            answers = []

            def has_all():
                answers.append(
                    CliRunner().invoke(main, ["why", job, f"--state-dir={daemon.state_dir}"]).stdout
                )
                return all(phrase in answers[-1] for phrase in phrases)

            try:
                until(has_all, 60)
            finally:
                print(answers[-1])
            return answers[-1]

        yield wait


@pytest.fixture
def work_dir():
    """A folder that the lab's users can write, and that has the same path outside the lab."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o777)
        yield folder


def follow_advice(lab, answer, program):
    lab.run(*shlex.split(re.search(rf"`({program} [^`]*)`", answer)[1]))


def test_failures_with_their_logs_and_the_jobs_that_they_hold_up(lab, says, work_dir):
    here = f"--chdir={work_dir}"
    missing = lab.submit("blastn", here, "-J", "blast", "-e", "%x-%u-%4j.err")
    killed = lab.submit("exit 137", here)
    unopened = lab.submit("true", here, "-o", "/etc/not-hers")
    array = lab.submit(
        '[ $((SLURM_ARRAY_TASK_ID % 3)) != 0 ] || { echo "bad input"; exit 3; }', here, "-a1-7"
    )
    second = lab.submit("true", f"--dependency=afterok:{missing}")
    third = lab.submit("true", f"--dependency=afterok:{second}")
    says(missing, "command not found", f"blast-alice-{missing:0>4}.err:", "blastn: not found")
    says(killed, "was killed by signal 9")
    says(unopened, "could not be started", "/etc/not-hers")
    says(array, "5 completed", "2 tasks (3,6) failed with exit code 3", "--array=3,6", "| bad input")
    follow_advice(lab, says(third, f"Job {missing} failed with exit code 127", "will not start"), "scancel")
    says(second, "was cancelled by alice")
    says(third, "was cancelled by alice")


def test_ends_that_mislead_and_a_rerun_that_keeps_its_throttle(lab, says, work_dir):
    here = f"--chdir={work_dir}"
    with pytest.raises(AssertionError, match="Memory specification can not be satisfied"):
        lab.submit("true", "--mem=999G", "-J", "huge")
    helper = lab.submit("srun sleep 100 & sleep 2", here)
    rank = lab.submit("srun -K1 sh -c '[ $SLURM_PROCID = 2 ] && { sleep 2; exit 3; }; sleep 60'", here, "-n4")
    array = lab.submit("sleep 1; [ $SLURM_ARRAY_TASK_ID = 2 ]", here, "-a1-3%2")
    special = lab.submit("exit 43", here)
    says("huge", "was refused by Slurm", "at most 62.5 GB of memory")
    says(rank, "failed in a step", "task 2: Exited with exit code 3")
    says(helper, ") completed.")
    rerun = re.search(r"--array=\S+", says(array, "1 completed", "--array=1,3%2"))[0]
    again = lab.submit("true", rerun, "--hold")
    assert "ArrayTaskThrottle=2" in lab.run("scontrol", "show", "job", again)
    follow_advice(lab, says(special, "after certain exit codes"), "scontrol release")
    lab.run("scancel", again, special)


def test_a_place_in_line_goes_by_priority_and_nodes_out_of_service_are_counted(lab, says):
    lab.run("scontrol", "update", "nodename=node[02-03]", "state=drain", "reason=fan", user="root")
    busy = lab.submit("sleep 600", "-c", "26")
    last = lab.submit("true", "-c", "8", "--nice=100")
    first = lab.submit("true", "-c", "16", "-a", "1-2", user="bob")
    wide = lab.submit("true", "-N", "2")
    try:
        says(last, "It is number 3 in line in partition batch, behind 2 jobs, asking for 32 CPUs.")
        says(first, "first in line", "6 free, 26 busy and 64 out of service", "2 of the 3 nodes")
        says(wide, "cannot start until some come back")
    finally:
        lab.run("scancel", busy, last, first, wide, user="root")
        lab.run("scontrol", "update", "nodename=node[02-03]", "state=resume", user="root")


def test_a_wait_for_licences_for_a_release_and_for_maintenance(lab, says):
    lab.submit("sleep 600", "-L", "ansys:5", "-t", "10")
    licensed = lab.submit("true", "-L", "ansys:2", "-t", "10")
    held = lab.run("sbatch", "--parsable", "-H", "-t", "5", "--wrap", "true", ":", "-t", "5").strip()
    maintenance = "reservationname=maint starttime=now+847minutes duration=6:00:00 nodes=ALL flags=maint"
    lab.run("scontrol", "create", "reservation", *maintenance.split(), "users=root", user="root")
    long = lab.submit("true", "-t", "1-0")
    says(licensed, "waits for 2 ansys licences, 0 of 5 free")
    follow_advice(lab, says(held, "on hold", "2 parts"), "scontrol release")
    follow_advice(lab, says(long, "run into reservation maint", "at most 14:00:00"), "scontrol update")
    says(long, ") completed.")
    says(f"{held}+1", ") completed.")
