"""Live Slurm sources, on clients that misbehave."""

import time
from pathlib import Path

import pytest

from jobtail.collectors.slurm import queue
from tests.support import samples, story
from tests.support.slurm import J

NOW = int(time.time())
ONE, TWO = (J(number, submit=NOW - 60, start=NOW - 30) for number in (1, 2))


@pytest.fixture(params=["scontrol", "squeue"])
def kind(request):
    return request.param


@pytest.fixture
def polling(stepping, scheduler):
    return lambda kind, keys="": stepping(f'kind = "{kind}"\nnodes = false\n{keys}')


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


async def test_missing_jobs_are_asked_of_sacct_together(polling, scheduler, kind):
    scheduler.hold(ONE, TWO)
    source = polling(kind)
    await source.step()
    scheduler.calls()
    scheduler.hold(accounts=[ONE.but(state="CANCELLED by 0", end=NOW - 5)])
    cancelled, vanished = await source.step()
    assert story([cancelled, vanished]) == ["1 RUNNING>CANCELLED", "2 vanished"]
    assert (cancelled["cancelled_by"], cancelled["via"]) == ("root", "sacct")
    assert [call.split()[-1] for call in scheduler.calls() if call.startswith("sacct")] == ["--jobs=1,2"]


async def test_a_job_that_came_and_went_while_the_daemon_was_down(polling, scheduler):
    source = polling("squeue")
    await source.step()
    scheduler.hold(accounts=[ONE.but(state="FAILED", end=int(time.time()))])
    time.sleep(1)  # a job that ends in the second of a poll is left to the next
    for news in (["1 >FAILED"], []):
        await source.restart()
        assert story(await source.step()) == news


async def test_without_accounting_a_job_vanishes(polling, scheduler):
    scheduler.script("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    scheduler.hold(ONE)
    source = polling("squeue")
    await source.step()
    scheduler.hold()
    assert story(await source.step()) == ["1 vanished"]
    assert samples(source.metrics(), "jobtail_source_up") == [1]


async def test_a_refusal_from_sstat_is_no_stall(stepping, scheduler, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "alice")
    scheduler.hold(ONE, TWO)
    scheduler.script(
        "sstat", "echo 'sstat: error: Invalid user id' >&2; echo '2.batch|cpu=00:00:05,fs/disk=9|'"
    )
    source = stepping('kind = "squeue"\nnodes = false\n', no_progress=0)
    assert story([*await source.step(), *await source.step(1)])[2:] == ["2 stalled no_progress"]


async def test_output_that_stops_growing(stepping, scheduler, tmp_path, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "alice")
    output = tmp_path / "1.out"
    output.write_text("step 1\n")
    scheduler.hold(ONE)
    (scheduler.folder / "scontrol").rename(scheduler.folder / "real")
    scheduler.script("scontrol", f'real "$@" | sed "s|StdOut=.*|StdOut={tmp_path}/%j.out|"')
    source = stepping('kind = "scontrol"\nnodes = false\n', no_output=0)
    assert story([*await source.step(), *await source.step(1)]) == ["1 >RUNNING", "1 stalled no_output"]
    output.write_text("step 1\nstep 2\n")
    assert story(await source.step(1)) == ["1 recovered no_output"]
