import re
import shlex
import subprocess
import sys

import pytest

from jobtail.demo import script
from jobtail.model.attempts import CAUSES
from tests.support import until
from tests.support.commands import jobtail, json_lines
from tests.support.process import free_port
from tests.support.slurm import T0


@pytest.fixture(scope="module")
def offered():
    """The commands that a running demo prints, with no jobtail on its PATH."""
    command = [sys.executable, "-m", "jobtail", "demo", "--listen", f"127.0.0.1:{free_port()}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, env={"PATH": "/nowhere"}, **pipes) as demo:
        try:
            commands = []
            for line in demo.stdout:
                if "--state-dir" in line:
                    commands.append(shlex.split(line))
                if " jobs --state-dir" in line:
                    break
            yield commands
        finally:
            demo.terminate()


def causes_in(state_dir):
    return {
        row["cause"]
        for row in json_lines(jobtail("report", "--by", "cause", "--json", "--state-dir", state_dir).stdout)
    }


def output(command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_it_has_something_of_each_cause_and_the_commands_that_it_prints_work(offered):
    until(lambda: causes_in(offered[0][-1]) == {None, *CAUSES} - {"rejected"})
    job, array, manager, table = map(output, offered)
    assert job.startswith("Job 7112 (simulate, bob) ran out of time.") and "| Step 9,100 of 10,000" in job
    assert "--array=2" in array
    assert manager.startswith("Manager yolo")
    assert "assemble-genome" in table


def test_its_jobs_are_recent_and_its_manager_agrees_with_its_categories(offered, tmp_path):
    recent = ("jobs", "94200", "--since", "1h", "--json", "--state-dir", offered[0][-1])
    until(lambda: [row["state"] for row in json_lines(jobtail(*recent).stdout)] == ["CANCELLED"])
    page = script(T0, tmp_path)["work-queue"][-1]
    for key in ("tasks_waiting", "tasks_running", "tasks_failed"):
        assert len(set(re.findall(rf'{key}(?: \| |":)(\d+)', page))) == 1, key
