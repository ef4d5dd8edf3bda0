"""What `why` makes of a job's logs."""

import os
import threading
from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.api.question import ask
from jobtail.api.why import WhyRequest
from jobtail.cli.root import main
from jobtail.formats.job_log.classifier import classify
from jobtail.job_logs import examining, explaining
from jobtail.model.errors import RequestError
from jobtail.model.viewer import Viewer
from jobtail.store import StoreReader
from jobtail.words.findings import finding_name
from jobtail.words.workflows import in_own_terms
from tests.support.commands import json_lines
from tests.support.questions import view_of
from tests.support.slurm import T0

NO_TORCH = """Traceback (most recent call last):
  File "a.py", line 1, in <module>
ModuleNotFoundError: No module named 'torch'
"""
NO_ROOM = "OSError: [Errno 122] Disk quota exceeded: '/home/ann/out'\n"
LAMMPS = "ERROR: Lost atoms: original 4000 current 3990 (src/thermo.cpp:494)\n"
EXITED = "srun: error: n1: task 0: Exited with exit code 1\n"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***\n"
WORK = "step done\n" * 100


@pytest.fixture
def add(records, tmp_path):
    """Adds a job with its log, which was last written at the job's end."""

    def add_job(job_id, text, state="FAILED", tasks=None, log="%j.out", file=None, **fields):
        usual = {"start_time": T0 - 120, "end_time": T0 - 60, "exit_code": f"{int(state == 'FAILED')}:0"}
        fields = usual | {"work_dir": str(tmp_path), "stdout_path": log} | fields
        path = tmp_path / (file or (log or "").replace("%j", str(job_id)).replace("%a", str(tasks)))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (fields["end_time"],) * 2)
        records.add(job_id, state, tasks, **fields)
        return path

    return add_job


def row(result):
    (only,) = json_lines(result.stdout)
    return only


def alone(*arguments):
    return CliRunner().invoke(main, ["why", "--log", *map(str, arguments)])


def test_the_decisive_line_leads_and_its_advice_replaces_the_general(add, why):
    path = add(7, "start\n" + NO_TORCH + EXITED)
    answer, quoted, *_ = why(7).stdout.splitlines()
    assert answer == "Job 7 (fit, ann) failed with exit code 1: the package torch is missing."
    assert quoted == f"  Its log says: ModuleNotFoundError: No module named 'torch' (line 4 of {path})"
    said = row(why(7, "--json"))
    assert (said["cause"], said["finding"], said["log_line_number"]) == ("exit_status", "missing_package", 4)
    assert (
        said["advice"]
        == "Load or activate the environment that has torch inside the job, or install it there."
    )
    assert row(why(7, "--json", "--lines=0"))["finding"] is None


def test_a_log_alone_needs_no_store(tmp_path):
    (tmp_path / "bad").write_text(WORK * 3000 + NO_ROOM)
    (tmp_path / "good").write_text(WORK)
    os.mkfifo(tmp_path / "pipe")
    said = row(alone(tmp_path / "bad", "--json"))
    assert (said["finding"], said["log_line_number"]) == ("disk_full", 300_001)
    assert "/home/ann/out" in said["advice"] and "only its start and its end" in said["explanation"]
    assert row(alone(tmp_path / "good", "--json"))["finding"] is None
    for name, words in (("pipe", "not a regular file"), ("gone", "does not exist")):
        refused = alone(tmp_path / name)
        assert refused.exit_code == 1 and words in refused.stderr


@pytest.mark.parametrize(
    ("errors", "output", "state", "expected"),
    [
        (EXITED, WORK + LAMMPS, "FAILED", ("program_error", "7.out")),
        ("", NO_TORCH, "FAILED", ("missing_package", "7.out")),
        (NO_TORCH, LAMMPS, "FAILED", ("missing_package", "7.err")),
        (TIME_LIMIT, LAMMPS, "TIMEOUT", ("program_error", "7.out")),
        (TIME_LIMIT, LAMMPS + WORK, "TIMEOUT", ("time_limit", "7.err")),
        ("ERROR: no cache, so building one\n", WORK, "COMPLETED", (None, "")),
    ],
)
def test_both_streams_are_read(add, why, tmp_path, errors, output, state, expected):
    (tmp_path / "7.err").write_text(errors)
    os.utime(tmp_path / "7.err", (T0, T0))
    add(7, output, state, stderr_path="7.err")
    said = row(why(7, "--json"))
    assert (said["finding"], os.path.basename(said["log_path"] or "")) == expected


def test_a_job_that_completed_after_a_fatal_error_is_told_so(add, why):
    add(7, NO_TORCH + "done\n", "COMPLETED")
    add(8, WORK + "slurmstepd: error: *** STEP 8.0 ON n1 CANCELLED AT 2026-01-01T00:00:00 ***\n", "COMPLETED")
    assert "completed, but its log shows that the package torch is missing" in why(7).stdout
    assert "set -e" in why(7).stdout
    assert "log" not in why(8).stdout


def test_more_time_is_not_advised_to_a_job_that_had_already_failed(add, why):
    add(7, NO_TORCH + TIME_LIMIT, "TIMEOUT", time_limit_seconds=60)
    add(8, WORK + TIME_LIMIT, "TIMEOUT", time_limit_seconds=60)
    assert "--time" not in why(7).stdout and "--time" in why(8).stdout


def test_the_log_settles_an_exit_status_that_accounting_cut(add, why):
    add(7, "run.sh: line 3: 99 Segmentation fault ./fit\n", exit_code="11:0", exit_may_be_cut=True)
    assert "the program crashed" in why(7).stdout and "139" in why(7).stdout


def test_a_log_that_was_written_again_is_no_evidence(add, why):
    add(7, NO_ROOM, log="same.out")
    add(8, NO_TORCH, log="same.out", start_time=T0 - 59, end_time=T0 - 58)
    os.utime(add(9, NO_TORCH, log="later.out"), (T0 + 900, T0 + 900))
    os.utime(add(10, NO_TORCH), (T0 - 9000, T0 - 9000))
    os.utime(add(11, NO_TORCH), (T0 + 900, T0 + 900))
    for job in (7, 9, 10):
        assert "no evidence" in why(job).stdout and "torch" not in why(job).stdout
    assert "torch" in why(8).stdout and "torch" in why(11).stdout


def test_the_script_names_the_log_of_a_job_that_only_accounting_saw(add, why, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --output=logs/%x-%j\n")
    add(7, NO_TORCH, log=None, file="logs/fit-7", script_path="job.sh")
    add(8, NO_ROOM, log=None, file="slurm-8.out")
    assert [row(why(job, "--json"))["finding"] for job in (7, 8)] == ["missing_package", "disk_full"]


def test_a_log_that_only_the_script_names_can_be_overwritten_too(add, why, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --output=%x.out\n")
    later = {"log": None, "script_path": "job.sh", "start_time": T0 - 59, "end_time": T0 - 58}
    add(7007, NO_ROOM, log=None, file="fit.out", script_path="job.sh")
    add(7008, NO_ROOM, file="other.out", name="other", **later)
    assert "quota" in why(7007).stdout
    add(7009, NO_TORCH, file="fit.out", **later)
    assert "no evidence" in why(7007).stdout and "torch" in why(7009).stdout


def test_the_rerun_list_has_the_throttle_that_only_the_script_names(add, why, tmp_path):
    (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH --array=1-9%4\n")
    add(7, NO_TORCH, tasks="3", log="7_%a.out", script_path="job.sh")
    assert row(why(7, "--json"))["rerun"] == "3%4" and "--array=3%4\n" in why(7).stdout


def test_a_component_has_its_leaders_log_and_a_session_has_none(add, why):
    add(8, NO_TORCH, file="7.out", het_job_id="7")
    add(9, NO_TORCH, is_interactive=True, name="shell")
    add(7, NO_TORCH, het_job_id="7")
    assert "2 parts of job 7" in why("fit").stdout
    assert "torch is missing" in why(8).stdout
    assert "srun or salloc" in why(9).stdout and "log" not in why(9).stdout


def test_an_error_in_a_log_that_jobs_share_may_be_an_earlier_jobs(add, why):
    add(7001, NO_TORCH + "done\n", "COMPLETED", log="all.out")
    assert "unless the log is appended to" in why(7001).stdout


def test_tasks_whose_logs_name_the_cause_are_not_sent_to_read_them(add, why):
    add(7, NO_TORCH, tasks="1", log="7_%a.out")
    add(7, "", tasks="2", log="7_%a.out", exit_code="255:0")
    assert "For task 2: Read" in why(7).stdout and "For task 1: Read" not in why(7).stdout


def test_a_bare_kill_is_only_a_sign_and_a_worker_that_gave_up_is_none(add, why):
    add(7, "Killed\n", exit_code="137:0")
    add(
        8, "2026/01/02 08:15:36.97 vine_worker[146]fatal: unable to find a port.\nKilled\n", exit_code="137:0"
    )
    assert "rule out a `kill -9`" in why(7).stdout
    assert finding_name(classify(["Killed"])) == "probably out of memory"
    assert row(why(8, "--json"))["finding"] == "program_error"


def test_a_file_system_that_hangs_costs_only_the_log(add, why, monkeypatch):
    add(7, NO_TORCH)
    mounted = threading.Event()
    monkeypatch.setattr(explaining, "_SECONDS", 0.1)
    monkeypatch.setattr(examining, "read_log", lambda path, *_: mounted.wait() and examining.Log(path))
    said = why(7).stdout
    mounted.set()
    assert "exit code 1" in said and "could not be read in time" in said


def test_an_arrays_failures_are_grouped_by_finding_from_a_bounded_number_of_logs(add, why):
    for task in range(1, 101):
        add(7, NO_ROOM if task > 80 else NO_TORCH, tasks=str(task), log="7_%a.out")
    said = row(why(7, "--json"))
    assert [(group["finding"], len(group["jobs"])) for group in said["findings"]] == [
        ("missing_package", 40),
        ("disk_full", 10),
    ]
    assert "logs of 50 of the 100 that failed" in said["explanation"]
    assert "has torch" in said["advice"] and "Read the end" not in said["advice"]


def test_an_array_knows_of_a_rerun_of_its_failed_tasks(records, why):
    for tasks, state in (("1-4", "COMPLETED"), ("5-8", "FAILED")):
        records.add(7, state, tasks)
    for tasks, state in (("5", "COMPLETED"), ("6", "FAILED"), ("7", "PENDING")):
        records.add(20, state, tasks, submitted=T0 - 50, **({} if state == "PENDING" else {"end_time": T0}))
    records.add(30, "COMPLETED", "1-8", submitted=T0 - 40, end_time=T0)  # other inputs, for all that is known
    records.add(40, "COMPLETED", "8", submitted=T0 - 30, end_time=T0, name="other")
    said = row(why(7, "--json"))
    assert (
        said["rerun"] == "6,8"
        and "Array 20, of the same name and folder, ran tasks 5-7" in said["explanation"]
    )


def test_a_nextflow_run_is_its_work_folder(add, why, tmp_path):
    def task(job_id, name, text, state="FAILED", **fields):
        log = f"{tmp_path}/rnaseq/work/{job_id:02x}/{'a' * 30}/.command.log"
        add(job_id, text, state, name=name, log=log, **fields)

    task(1, "nf-RNA_TRIM_(s1)", NO_ROOM)
    task(2, "nf-RNA_TRIM_(s1)", WORK, "COMPLETED", submitted=T0 - 50, end_time=T0)
    task(3, "nf-RNA_ALIGN_(s1)", NO_TORCH)
    task(4, "nf-COUNT", "", "OUT_OF_MEMORY", memory_bytes=2**30)
    said = row(why("rnaseq/work", "--json"))
    assert said["failed_steps"] == {"RNA_ALIGN": ["3"], "COUNT": ["4"]}
    assert "the package torch is missing" in said["explanation"] and "quota" not in said["explanation"]
    assert "memory '2048 MB'" in said["advice"] and "-resume" in said["advice"]
    one = row(why(4, "--json"))
    assert (one["workflow"], one["workflow_step"]) == (f"{tmp_path}/rnaseq/work", "COUNT")
    assert "--" not in said["advice"] + one["advice"]


def test_an_array_whose_rerun_completed_needs_nothing_more(add, why):
    add(7, NO_TORCH, tasks="1", log="7_%a.out")
    add(20, WORK, "COMPLETED", tasks="1", log="20_%a.out", submitted=T0 - 50, end_time=T0)
    said = row(why(7, "--json"))
    assert (said["rerun"], said["advice"]) == (None, None) and "no task is left" in said["explanation"]


def test_a_run_is_answered_for_its_owner_and_hidden_from_others(records, add, tmp_path):
    run = "fa259440-0000-4000-8000-000000000000"
    add(7, NO_TORCH, name=run, comment="rule_align_wildcards_a", log="same.out")
    records.commit()
    with closing(StoreReader.open(records.folder)) as reader:
        (subject,) = ask(view_of(reader, Viewer("ann")), WhyRequest(name=run[:8])).subjects
        assert subject.run.failed_steps == {"align": ["7"]}
        with pytest.raises(RequestError):
            ask(view_of(reader, Viewer("bob")), WhyRequest(name=run[:8]))


def test_an_arrays_advice_on_time_stands_only_for_tasks_that_needed_it(add, why):
    for array, text in ((7, NO_TORCH), (8, WORK)):
        add(
            array,
            text + TIME_LIMIT,
            "TIMEOUT",
            "1",
            f"{array}_%a.out",
            time_limit_seconds=60,
            name=str(array),
        )
        add(array, NO_ROOM, "FAILED", "2", f"{array}_%a.out", name=str(array))
    assert "--time" not in why(7).stdout and "--time" in why(8).stdout
    assert "Read the end" not in why(7).stdout + why(8).stdout


@pytest.mark.parametrize(
    ("advice", "reworded"),
    [
        ("Too little. Try --mem-per-cpu=2G.", "Too little. Try 2GB of memory for each CPU."),
        ("Try --time=1-02:30:00.", "Try runtime=1590 in the rule's resources."),
        ("The node may be at fault. To keep off it, submit with --exclude=n1.", "The node may be at fault."),
    ],
)
def test_a_workflows_advice_has_no_option_of_sbatch(advice, reworded):
    assert in_own_terms(advice, "Snakemake") == reworded


@pytest.mark.parametrize(
    ("reason", "words"),
    [
        ("Reservation r1, which this job was running under, has ended", "its reservation ended"),
        ("Job is at or exceeds QOS low's group max TRES(cpu) minutes of 3 with 15", "a limit of a QOS"),
        ("Job is at or exceeds association (acc=bio/user=(null)/part=(null)) group max", "of its account"),
    ],
)
def test_the_log_says_which_other_limit_ended_a_job(add, why, reason, words):
    add(7, f"{TIME_LIMIT}slurmstepd: error: *** REASON: {reason} ***\n", "TIMEOUT", time_limit_seconds=3600)
    said = why(7).stdout.partition("The log")[0]
    assert words in said.splitlines()[0] and reason in said
    assert "--time" not in said and "stops answering" not in said


def test_an_empty_log_is_not_to_be_read(add, why):
    add(7, "")
    assert "set -x" in why(7).stdout and "Read the end" not in why(7).stdout


def test_memory_is_advised_on_once_and_for_the_limit_that_was_passed(add, why):
    killed = "slurmstepd: error: StepId={} exceeded memory limit (209625088 > 104857600), being killed\n"
    add(7, killed.format("7.batch"), exit_code="0:9", memory_bytes=100 << 20, max_rss_bytes=200 << 20)
    add(8, killed.format("8.0"), "TIMEOUT", memory_bytes=900 << 20)
    assert "--mem=250M" in row(why(7, "--json"))["advice"] and why(7).stdout.count("\n  - ") == 1
    assert "on that srun line" in why(8).stdout and "--mem" not in why(8).stdout
