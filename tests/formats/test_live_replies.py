import pytest

from jobtail.formats.items import ForgedError
from jobtail.formats.slurm.live_queue import SqueueReader
from jobtail.formats.slurm.live_scontrol import ScontrolReader
from jobtail.formats.slurm.values import exit_code
from jobtail.machine import machine_zone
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


def _read_row(job, edit=("", "")):
    reader = SqueueReader("9f3c", lambda prints: range(len(prints)), T0, frozenset())
    (sighting,) = reader.feed(job.row(reader.environment["SQUEUE_FORMAT2"], T0).replace(*edit).encode())
    return sighting.record


def test_a_name_and_a_comment_may_hold_the_separators():
    job = _read_row(J(2, name="a@%b@+c", comment="d@%e@+f"))
    assert (job.name, job.comment) == ("a@%b@+c", "d@%e@+f")


def test_squeue_spells_tasks_and_components_in_one_column():
    waiting = J(2, "PENDING", array=("2", "1,14,19%2"))
    whole, cut = _read_row(waiting), _read_row(waiting, ("19%2]", "1"))
    assert (whole.array.tasks, whole.array.cut, whole.array_throttle) == ("1,14,19", False, 2)
    assert (cut.array.tasks, cut.array.cut) == ("1,14", True)
    assert _read_row(J(8), ("8@%8@%", "8@%7+1@%")).het_job_id == "7"


@pytest.mark.parametrize("version", ["22.05.8", "26.05.3"])
def test_real_forgeries_do_not_pass_for_marked_records(version):
    reply = content(f"slurm/{version}/freetext/forged-time-nonce.txt").replace(b"~9f3c", b"@9f3c")
    reader = ScontrolReader("9f3c1a7e5b2d", lambda prints: range(len(prints)), machine_zone(), T0)
    with pytest.raises(ForgedError):
        [*reader.feed(reply), *reader.finish()]


@pytest.mark.parametrize(
    ("printed", "code", "signal"),
    [("768", "3:0", None), ("15", "0:15", "SIGTERM"), ("139", "0:11", "SIGSEGV"), ("253", "0:125", None)],
)
def test_wait_statuses(printed, code, signal):
    assert (exit_code(printed), signal_name(code)) == (code, signal)


def test_a_time_too_large_to_store_is_unknown():
    bench = Bench()
    assert story(bench.poll(0, J(1, submit=10**20, start=10**20))) == ["1 >RUNNING"]
    bench.restart()
    assert bench.poll(1, J(1, submit=10**20, start=10**20)) == []
