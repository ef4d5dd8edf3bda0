"""The documented line, in a real bash."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.slurm import T0, J, dump


def offered(line):
    (setup,) = re.findall(r"`(eval .*bash_source.*?)`", (ROOT / "docs/commands.md").read_text("utf-8"))
    script = f"""{setup}
        read -ra COMP_WORDS <<<"$0"; COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _jobtail_completion jobtail; echo "${{COMPREPLY[*]}}"
    """
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(["bash", "-c", script, line], env=os.environ | {"PATH": path}, capture_output=True)
    assert done.stderr == b""
    return done.stdout.decode().strip()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("jobtail rep", "replay report"),
        ("jobtail jobs --fa", "--failed"),
        ("jobtail jobs --state FAILED,ti", "FAILED,TIMEOUT"),
        ("jobtail events --cause out", "out_of_memory"),
        ("jobtail report --by a", "account"),
        ("jobtail wait 1", ""),  # there is no store
    ],
)
def test_commands_options_and_values(line, words):
    assert offered(line) == words


def test_job_ids_come_from_the_store(bench, tmp_path):
    bench.replay(dump((time.time() - T0) // 60, J(120), J(131), J(212), J(13, "PENDING", array=(13, "1-5"))))
    assert offered(f"jobtail show --state-dir {tmp_path} 1") == "131 120 13"
