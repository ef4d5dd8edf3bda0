"""A file of which nothing can be read is named for what it is."""

import pytest

from jobtail.formats.capture import CaptureReader
from jobtail.machine import capture_zones
from tests.support import CAPTURES
from tests.support.captures import content
from tests.support.commands import jobtail
from tests.support.replaying import Bench

TABLES = "slurm/24.11.5/tables"
REAL = {
    "squeue-h": "squeue's table with no header; leave out -h",
    "squeue-o-nostate": "add %T",
    "squeue-s": "job steps",
    "step": "job steps",
    "sacct-n": "with its header line",
    "sacct-nP": "with its header line",
    "sacct-nostate": "add State",
    "sinfo-s": "sinfo's summary",
    "sstat": "sstat's table",
    "sprio": "sprio's table",
    "sshare": "sshare's table",
    "sreport": "sreport",
    "partition": "a list of partitions",
}
WRITTEN = {
    "#!/bin/bash\n#SBATCH -n 4\n": "a batch script",
    "[2025-03-04T10:00:00.123] _job_complete: JobId=7 done\n": "a log of one of Slurm's daemons",
    "slurmstepd: error: *** JOB 7 ON cn01 CANCELLED AT 2025-03-04T10:00:00 ***\n": "a job's own output",
    "Tue Mar  4 10:00:00 UTC 2025\nslurm_load_jobs error: Socket timed out\n": "only Slurm's error messages",
    "loop.sh: line 2: squeue: command not found\n": "PATH",
    "Job ID  Name  User  Time Use S Queue\n": "qstat's table",
    "meta:\n  plugin:\n": "--json instead",
    '{"name": "x"}\n': "JSON, but not Slurm's",
    "<html><body><h1>502 Bad Gateway</h1></body></html>\n": "a web page",
    "JobID|State\n7.batch|FAILED\n": "no row for its job",
    "Dear diary\n": "expected the output of squeue",
}


def why_unread(data):
    reader = CaptureReader(*capture_zones(None))
    items = [*reader.feed(data), *reader.finish()]
    assert not any(hasattr(item, "record") for item in items)
    return reader.why_unread


@pytest.mark.parametrize("name", REAL)
def test_real_output_of_other_commands(name):
    assert REAL[name] in why_unread(content(f"{TABLES}/{name}.txt"))


@pytest.mark.parametrize("text", WRITTEN)
def test_other_files(text):
    assert WRITTEN[text] in why_unread(text.encode())


@pytest.mark.parametrize("command", ["parse", "replay"])
def test_the_commands_fail_and_say_it(command):
    done = jobtail(command, CAPTURES / TABLES / "sprio.txt")
    assert done.returncode == 1
    assert "it seems to be sprio's table; capture `squeue`" in done.stderr


def test_a_tailed_file_is_named_once_it_has_gone_quiet():
    bench = Bench()
    feed = bench.feed()
    feed.feed(content(f"{TABLES}/sprio.txt"))
    feed.pause(quiet=False)
    assert not bench.problems
    feed.pause(quiet=True)
    feed.pause(quiet=True)
    assert ["sprio's table" in problem.message for problem in bench.problems] == [True]
