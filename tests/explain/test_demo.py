import shlex
import subprocess
import sys

import pytest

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


def output(command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_commands_that_it_prints_work_as_they_stand(offered):
    job, array, manager, table = map(output, offered)
    assert job.startswith("Job 7112 (simulate, bob)")
    assert "--array=2" in array
    assert manager.startswith("Manager yolo")
    assert "assemble-genome" in table
