import shlex
import subprocess
import sys

import pytest

from jobtail.model.attempts import CAUSES
from tests.support import until
from tests.support.commands import jobtail, json_lines
from tests.support.process import free_port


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
