"""Live Slurm sources, on clients that misbehave."""

import time
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from jobtail.intake.slurm import queue
from tests.support import samples, story
from tests.support.cluster import ONLY_JOBS
from tests.support.slurm import J

NOW = int(time.time())
ONE, TWO = (J(number, submit=NOW - 60, start=NOW - 30) for number in (1, 2))


@pytest.fixture(params=["scontrol", "squeue"])
def kind(request):
    return request.param


@pytest.fixture
def polling(stepping, scheduler):
    return lambda kind, keys="": stepping(f'kind = "{kind}"\n{ONLY_JOBS}{keys}')


def is_gone(pid_file):
    """An orphan may linger as a zombie where init does not reap."""
    stat = Path(f"/proc/{pid_file.read_text().strip()}/stat")
    return not stat.exists() or ") Z" in stat.read_text()


async def test_a_steady_poll_is_one_command(polling, scheduler, kind):
    scheduler.hold(ONE, TWO)
    source = polling(kind)
    assert story(await source.step()) == ["1 >RUNNING", "2 >RUNNING"]
    scheduler.calls()
    assert await source.step() == []
    assert [call.split()[0] for call in scheduler.calls()] == [kind]


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("echo 'Unable to contact slurm controller' >&2; exit 1", "exited 1: Unable to contact"),
        ("echo 'slurm_load_jobs error: timed out' >&2", "exited 0, but said"),
        ('{real} "$@" | head -c 200; kill -9 $$', "died of signal 9"),
        ('{real} "$@" | head -c -20', "cut short"),
        ("echo 'Your password has expired'", ""),
        ("yes", "over"),
        ("yes >&2", "over"),
    ],
)
async def test_a_failed_poll_changes_no_job(polling, scheduler, kind, script, error, monkeypatch):
    monkeypatch.setattr(queue, "QUEUE_REPLY_BYTES", 2**21)
    scheduler.hold(ONE, TWO)
    source = polling(kind)
    await source.step()
    (scheduler.folder / kind).rename(scheduler.folder / "real")
    scheduler.script(kind, script.format(real="real"))
    scheduler.hold(ONE.but(state="FAILED", end=NOW), TWO)
    told = [event["kind"] for _ in range(4) for event in await source.step()]
    assert told == ["source_down"]
    assert error in source.error
    assert samples(source.metrics(), "jobtail_source_up") == [0]
    scheduler.mend()
    assert story(await source.step()) == ["1 RUNNING>FAILED", "source_up"]


async def test_a_warning_is_no_failure(polling, scheduler, kind):
    scheduler.hold(ONE)
    (scheduler.folder / kind).rename(scheduler.folder / "real")
    scheduler.script(kind, 'echo "warning: a key is deprecated" >&2; real "$@"')
    assert story(await polling(kind).step()) == ["1 >RUNNING"]


async def test_a_timeout_kills_the_command_and_its_children(polling, scheduler, tmp_path):
    scheduler.script("squeue", f"echo $$ >{tmp_path}/own; sleep 600 & echo $! >{tmp_path}/child; wait")
    source = polling("squeue", 'timeout = "500ms"')
    await source.step()
    assert source.error == "squeue gave no answer in 0.5 s"
    assert not Path(f"/proc/{(tmp_path / 'own').read_text().strip()}").exists()
    assert is_gone(tmp_path / "child")


async def test_a_missing_command_is_named(polling, scheduler, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    source = polling("squeue")
    await source.step()
    assert source.error.startswith("cannot run squeue")


async def test_the_environment_is_clean(polling, scheduler, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_USERS", "nobody")
    scheduler.script("squeue", f"env >{tmp_path}/seen")
    await polling("squeue", 'environment = { SLURM_CONF = "/other.conf" }').step()
    seen = (tmp_path / "seen").read_text()
    assert "SQUEUE_USERS" not in seen
    assert "SLURM_CONF=/other.conf" in seen


async def test_a_prefix_that_goes_through_a_remote_shell(polling, scheduler, kind):
    scheduler.hold(ONE, TWO)
    scheduler.script("ssh", 'shift; exec env -i PATH="$PATH" sh -c "$*"')
    source = polling(kind, 'command_prefix = "ssh login1"')
    assert story(await source.step()) == ["1 >RUNNING", "2 >RUNNING"]
    scheduler.hold(ONE, accounts=[TWO.but(state="FAILED", end=NOW - 5)])
    assert story(await source.step()) == ["2 RUNNING>FAILED"]


async def test_failures_back_off_but_stay_under_min_job_age(polling, scheduler):
    scheduler.script("squeue", "exit 1")
    source, pauses = polling("squeue"), []
    for _ in range(5):
        await source.step()
        pauses.append(source.pause)
    assert pauses == [30, 60, 120, 120, 120]


async def test_a_forged_record_sends_the_next_polls_to_squeue(polling, scheduler):
    forger = TWO.but(user="bob", comment="x\n\n" + ONE.but(state="FAILED", end=NOW).text(NOW, str))
    scheduler.hold(ONE, forger)
    source = polling("scontrol")
    assert story(await source.step()) == ["1 >RUNNING", "2 >RUNNING"]
    assert samples(source.metrics(), "jobtail_records_rejected_total", reason="forged") == [1]
    scheduler.calls()
    assert await source.step() == []
    assert [call.split()[0] for call in scheduler.calls()] == ["squeue"]


async def test_a_sibling_that_drops_out_of_a_federations_list_loses_no_job(polling, scheduler, kind):
    scheduler.hold(ONE, TWO.but(cluster="sibling"))
    source = polling(kind)
    assert story(await source.step()) == ["1 >RUNNING"]
    scheduler.hold(ONE)
    assert await source.step() == []


async def test_slurm_clusters_steers_sacct_too_and_keeps_sstat_out(polling, scheduler, kind, tmp_path):
    theirs = ONE.but(cluster="other")
    scheduler.script("sstat", f"touch {tmp_path}/measured")
    scheduler.hold(theirs, TWO)
    source = polling(kind, 'environment = { SLURM_CLUSTERS = "other" }')
    assert story(await source.step()) == ["1 >RUNNING"]
    scheduler.hold(accounts=[theirs.but(state="COMPLETED", end=NOW), ONE.but(state="FAILED", end=NOW)])
    assert story(await source.step()) == ["1 RUNNING>COMPLETED"]
    assert not (tmp_path / "measured").exists()


async def test_one_source_may_not_span_clusters(polling, scheduler):
    scheduler.hold(ONE)
    source = polling("squeue", 'environment = { SLURM_CLUSTERS = "lab,other" }')
    assert await source.step() == []
    assert source.error.endswith("give each its own source")


async def test_a_removed_account_in_users_is_named_and_stops_nothing(polling, scheduler, kind):
    scheduler.set(unknown_users=["gone"])
    scheduler.hold(ONE, TWO.but(user="bob"), TWO.but(id=3, user="gone"))
    source = polling(kind, 'users = ["alice", "gone"]')
    with capture_logs() as logs:
        assert story(await source.step()) == ["1 >RUNNING", "3 >RUNNING"]
    assert {line["user"] for line in logs if line["event"] == "unknown_user"} == {"gone"}
    assert samples(source.metrics(), "jobtail_source_query_up", query="sacct") == [1]


async def test_users_with_no_known_name_is_an_error_that_names_it(polling, scheduler):
    scheduler.set(unknown_users=["alcie"])
    source = polling("squeue", 'users = ["alcie"]')
    await source.step()
    assert source.error == "Slurm knows no user alcie; correct `users`"
