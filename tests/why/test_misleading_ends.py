"""Ends whose record, read simply, names the wrong cause. The first table is a real Slurm 22.05's."""

from contextlib import closing

import pytest
from click.testing import CliRunner

from jobtail.cli.root import main
from jobtail.model.filter import Filter
from jobtail.notify.backlog import RuleFilter
from jobtail.store import Store
from tests.support import CAPTURES
from tests.support.commands import json_lines
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

REAL = CAPTURES / "slurm/22.05.8/ends/sacct.txt"
# The lab has no cgroups, so these follow Slurm's source.
MADE_UP = """\
JobID|JobName|User|State|ExitCode|Elapsed|Timelimit|NCPUS|NNodes|NodeList|NTasks|ReqMem|MaxRSS
101|hung|ann|TIMEOUT|0:0|01:00:05|01:00:00|8|1|n1||8G|
101.batch|batch||CANCELLED|0:15|01:00:05||8|1|n1|1||1M
101.0|mpi||OUT_OF_MEMORY|0:125|01:00:05||8|1|n1|8||1G
102|given-up|ann|CANCELLED by 0|0:0|00:30:00|01:00:00|8|1|n1||1Gc|
102.0|mpi||OUT_OF_MEMORY|0:125|00:30:00||8|1|n1|8||1G
103|wide|ann|COMPLETED|0:0|00:50:00|01:00:00|80|4|n[1-4]||320G|
103.batch|batch||COMPLETED|0:0|00:50:00||20|1|n1|1||70G
104|roomy|ann|COMPLETED|0:0|00:50:00|01:00:00|80|4|n[1-4]||80Gn|
104.batch|batch||COMPLETED|0:0|00:50:00||20|1|n1|1||10G
105|git|ann|FAILED|0:0|00:00:02|01:00:00|1|1|n1||1G|
105.batch|batch||FAILED|0:0|00:00:02||1|1|n1|1||1M
106|refused|ann|FAILED|1:0|00:00:00|01:00:00|1|1|None assigned||1G|
107|early|ann|COMPLETED|0:0|00:01:00|01:00:00|4|1|n1||1G|
107.0|mpi||CANCELLED|0:9|00:00:02||4|1|n1|4||1M
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ends")
    with closing(Store.open(folder)) as store:
        Bench(store).replay(REAL.read_text(), MADE_UP, timezone="UTC")

    def run(*arguments):
        done = CliRunner().invoke(main, [*map(str, arguments), "--json", f"--state-dir={folder}"])
        assert done.exit_code == 0, done.output
        return json_lines(done.stdout)

    return run


@pytest.mark.parametrize(
    ("job", "cause", "said", "unsaid"),
    [
        (1, "rejected", "was refused by Slurm", "SIGHUP"),
        (2, "rejected", "asked for 3 CPUs", "Read the end"),
        (4, "exit_status", "127 (command not found) or with 255", "spelling"),
        (5, "exit_status", "126 or 254", "chmod"),
        (6, "exit_status", "139 (killed by signal 11, SIGSEGV)", "debugger"),
        (7, "exit_status", "46 or 174", "signal"),
        (8, "exit_status", "exit code 1.", "129"),
        (10, None, "completed", "step"),
        (11, "step_failed", "first task that failed", "`kill`"),
        (12, None, "in the background, or a task of it failed", "`kill`"),
        (14, "time_limit", "that srun line", "--time"),
        (15, "time_limit", "idle nearly all the time", "--time"),
        (17, "time_limit", "before its own limit", "--time"),
        (21, "time_limit", "--time=0:02:00", "hung"),
        (101, "out_of_memory", "--mem=16G (--mem-per-cpu=2G if", "--time"),
        (102, "cancelled_by_other", "Try --mem-per-cpu=2G.", "--mem="),
        (103, None, "80 GB on each of 4 nodes", "--mem"),
        (104, None, "asks for less: --mem=15G.", "--time"),
        (107, "step_failed", "its step 0", "background"),
        (105, "exit_status", "exit code 128", "Nothing that"),
    ],
)
def test_the_answer_claims_only_what_the_record_shows(ask, job, cause, said, unsaid):
    (row,) = ask("why", job)
    words = f"{row['explanation']} {row['advice']}"
    assert row["cause"] == cause and said in words and unsaid not in words


def test_a_refused_submission_is_no_failure(ask):
    def ids(*arguments):
        return {row["job_id"] for row in ask(*arguments)}

    assert (
        ids("jobs", "--since=2000-01-01", "--cause=rejected")
        == {"1", "2", "106"}
        == ids("events", "--cause=rejected")
    )
    for failed in (ids("jobs", "--failed", "--since=2000-01-01"), ids("events", "--failed")):
        assert "4" in failed and failed.isdisjoint({"1", "2"})
    causes = {row["cause"] for row in ask("report", "--by=cause", "--since=2000-01-01")}
    assert "exit_status" in causes and "rejected" not in causes


def test_a_refusal_in_the_queue_moves_no_metric_and_is_sent_only_on_request():
    bench = Bench()
    bench.poll(0)
    (event,) = bench.poll(1, J(1, "FAILED", "0:1", reason="BadConstraints", node="", start=T0, end=T0))
    assert (event["cause"], event["signal"]) == ("rejected", None) and not bench.attempts()
    failed = [line for line in bench.metrics().splitlines() if "FAILED" in line and line[0] != "#"]
    assert all(line.endswith(" 0") for line in failed)
    assert not RuleFilter(Filter(states=("FAILED",)), False, 1e9, False).wants(event, T0, "all")
    assert RuleFilter(Filter(causes=("rejected",)), False, 1e9, False).wants(event, T0)
