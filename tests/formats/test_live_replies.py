import pytest

from jobtail.formats.items import ForgedError
from jobtail.formats.slurm.accounting import parse_sacct, parse_sstat
from jobtail.formats.slurm.live_queue import ScontrolReader
from jobtail.formats.slurm.values import exit_code
from jobtail.machine import machine_zone
from jobtail.model.errors import SourceError
from jobtail.model.states import signal_name
from tests.formats.test_known_captures import content
from tests.support import story
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

VICTIM = J(1, "FAILED", "1:0", end=T0).text(T0, str)
FORGERIES = {
    "record in a comment": J(2, comment=f"x\n\n{VICTIM}"),
    "record in a name": J(2, name=f"x\n{VICTIM}"),
    "another's id in a name": J(2, name="x\nJobId=1 JobName=work"),
    "own lines in a name": J(2, name="x\n" + VICTIM.partition("\n")[2]),
    "own lines in an account": J(2, account="x QOS=normal\n" + VICTIM.split("\n", 3)[3]),
}


@pytest.mark.parametrize("forger", FORGERIES.values(), ids=FORGERIES)
def test_scontrol_gives_up_on_a_forged_reply_before_any_job_changes(forger):
    bench = Bench()
    bench.poll(0, J(1), kind="scontrol")
    with pytest.raises(ForgedError):
        bench.poll(1, J(1, "SUSPENDED"), forger, kind="scontrol")
    assert story(bench.poll(2, J(1), kind="scontrol")) == []


@pytest.mark.parametrize("forger", [*FORGERIES.values(), J(2, name="a@%b@+c", account="d@%e")])
def test_squeue_reads_a_forger_as_one_job(forger):
    events = Bench().poll(0, J(1), forger.but(user="eve"), J(3), chunk=7)
    assert story(events) == ["1 >RUNNING", "2 >RUNNING", "3 >RUNNING"]
    assert events[1]["user"] == "eve"


@pytest.mark.parametrize("version", ["22.05.8", "26.05.3"])
def test_real_forgeries_do_not_pass_for_marked_records(version):
    reply = content(f"slurm/{version}/freetext/forged-time-nonce.txt").replace(b"~9f3c", b"@9f3c")
    reader = ScontrolReader("9f3c1a7e5b2d", lambda prints: range(len(prints)), machine_zone(), T0, False)
    with pytest.raises(ForgedError):
        [*reader.feed(reply), *reader.finish()]


def test_a_name_cannot_add_a_row_to_sacct():
    forged_row = J(9, "FAILED", end=T0).account_row("@guess")
    jobs = parse_sacct(J(2, "COMPLETED", end=T0, name=f"x\n{forged_row}").account_row("@s").encode(), "s")
    assert [(job.job_id, job.state) for job in jobs] == [("2", "COMPLETED")]


def test_sacct_counts_attempts_but_not_an_earlier_job_with_the_id():
    last_year = J(7, "NODE_FAIL", submit=T0 - 10**7, end=T0 - 10**7 + 9)
    rows = [last_year, J(7, "PREEMPTED", end=T0), J(7, "CANCELLED by 2001", submit=T0, end=T0 + 9)]
    (job,) = parse_sacct("".join(row.account_row("@s") for row in rows).encode(), "s")
    assert (job.state, job.restarts, job.cancelled_by) == ("CANCELLED", 1, "alice")


def test_sstat_sums_steps_and_leaves_out_the_unmeasured():
    reply = (
        b"88.batch|cpu=00:01:03,energy=0,fs/disk=100,mem=1K|energy=0,fs/disk=10\n"
        b"88.0|cpu=1-00:00:00,fs/disk=1K|fs/disk=1\n89.batch||\n"
    )
    assert parse_sstat(reply) == {"88": (86463, 1135)}


@pytest.mark.parametrize(
    ("printed", "code", "signal"),
    [("768", "3:0", None), ("15", "0:15", "SIGTERM"), ("139", "0:11", "SIGSEGV"), ("253", "0:125", None)],
)
def test_wait_statuses(printed, code, signal):
    assert (exit_code(printed), signal_name(code)) == (code, signal)


def test_rows_without_the_secret_are_a_failure_and_not_an_empty_answer():
    with pytest.raises(SourceError, match="SLURM_TIME_FORMAT"):
        parse_sacct(J(1, "FAILED").account_row("@0123").encode(), "0123456789abcdef")


def test_a_time_too_large_to_store_is_unknown():
    bench = Bench()
    assert story(bench.poll(0, J(1, submit=10**20, start=10**20))) == ["1 >RUNNING"]
    bench.restart()
    assert bench.poll(1, J(1, submit=10**20, start=10**20)) == []
