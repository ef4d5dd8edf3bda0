"""`why` about the runs of real Snakemake and submitit, seen in the queue and from accounting alone."""

import os
import re
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from jobtail.cli.root import main
from tests.labs.slurm import SlurmLab
from tests.support import require, until
from tests.support.commands import json_lines
from tests.support.process import RunningDaemon

TOOLS = Path(os.environ.get("WORKFLOWS_PREFIX", "/opt/workflows"), "bin")
SOURCE = '[[source]]\nkind = "squeue"\ninterval = "1s"\naccounting_interval = "1s"\n'
SNAKEFILE = """
rule align:
    output: "{sample}.bam"
    log: "align-{sample}.txt"
    resources: mem_mb=500, runtime=5, slurm_partition="batch"
    shell: "python -c 'import pysam' 2> {log}"
"""
SWEEP = """
import submitit
executor = submitit.SlurmExecutor(folder="sweep/%j")
executor.update_parameters(time=2, mem=100, job_name="fit")
executor.map_array(lambda path: open(path).close(), ["/etc/hosts", "/data/none.csv"])
"""
# Snakemake takes Slurm's variables from its steps, and the lab's configuration is not in the usual place.
SRUN = '#!/bin/sh\nSLURM_CONF=/run/lab/etc/slurm.conf exec /usr/bin/srun "$@"\n'


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require(str(TOOLS / "snakemake"))
    settings = "MinJobAge=2\nSchedulerParameters=batch_sched_delay=0,sched_interval=1"
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", settings) as cluster:
        yield cluster


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        for file, text in (("Snakefile", SNAKEFILE), ("sweep.py", SWEEP), ("srun", SRUN)):
            Path(name, file).write_text(text)
            Path(name, file).chmod(0o755)
        Path(name).chmod(0o777)
        yield Path(name)


def check_answers(daemon, folder):
    def why(name):
        asked = CliRunner().invoke(main, ["why", name, "--json", f"--state-dir={daemon.state_dir}"])
        return next((said for said in json_lines(asked.stdout) if said["finding"]), None)

    run = re.search(r"SLURM run ID: (\S+)", (folder / "snakemake.txt").read_text())[1]
    snakemake, submitit = until(lambda: why(run[:8]), 30), until(lambda: why(f"{folder.name}/sweep"), 30)
    step = why(*snakemake["failed_steps"]["align"])
    assert (snakemake["finding"], snakemake["log_path"]) == ("missing_package", f"{folder}/align-a.txt")
    assert (step["comment"], step["workflow"], step["workflow_step"]) == (
        "rule_align_wildcards_a",
        run,
        "align",
    )
    assert (submitit["finding"], list(submitit["failed_steps"])) == ("missing_file", ["fit"])
    assert "pysam" in snakemake["advice"] and "/data/none.csv" in submitit["advice"]
    assert not any(re.search("sbatch|--", said["advice"]) for said in (snakemake, submitit, step))


def test_a_run_is_explained_by_its_steps_own_logs(lab, folder, tmp_path_factory):
    with RunningDaemon(tmp_path_factory.mktemp("live"), SOURCE, lab.path) as daemon:
        start = "snakemake --executor slurm --jobs 1 a.bam >snakemake.txt 2>&1 & python sweep.py"
        lab.run("bash", "-c", f"cd {folder}; PATH={folder}:{TOOLS}:$PATH; {start}")
        until(lambda: lab.run("sacct", "-nXP", "-o", "State").count("ED\n") == 3, 120)
        check_answers(daemon, folder)
    until(lambda: not lab.run("squeue", "-h", "-t", "all"), 60)
    with RunningDaemon(tmp_path_factory.mktemp("late"), SOURCE + 'history = "1h"\n', lab.path) as daemon:
        check_answers(daemon, folder)
