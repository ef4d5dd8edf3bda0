import time

import pytest

from tests.support import of_kind, story
from tests.support.cluster import ONLY_JOBS
from tests.support.slurm import J

NOW = int(time.time())
ONE, TWO = (J(number, submit=NOW - 60, start=NOW - 30) for number in (1, 2))


@pytest.fixture
def measuring(stepping, scheduler, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "alice")
    return lambda kind="squeue", **limits: stepping(
        f'kind = "{kind}"\n{ONLY_JOBS}accounting = false', **limits
    )


async def test_a_refusal_from_sstat_is_no_stall(measuring, scheduler):
    scheduler.hold(ONE, TWO)
    scheduler.script(
        "sstat", "echo 'sstat: error: Invalid user id' >&2; echo '2.batch|cpu=00:00:05,fs/disk=9|'"
    )
    source = measuring(no_progress=0)
    assert story([*await source.step(), *await source.step(300)])[2:] == ["2 stalled no_progress"]


@pytest.mark.parametrize(("user", "asked"), [("slurm", "1,2"), ("alice", "1")])
async def test_only_slurm_user_asks_for_other_users_jobs(
    measuring, scheduler, monkeypatch, tmp_path, user, asked
):
    monkeypatch.setattr("getpass.getuser", lambda: user)
    monkeypatch.setattr("os.geteuid", lambda: 65534)
    scheduler.set(config="SlurmUser               = slurm(64030)\n")
    scheduler.hold(ONE, TWO.but(user="bob"))
    scheduler.script("sstat", f'for word; do :; done; echo "${{word#--jobs=}}" >{tmp_path}/asked')
    source = measuring()
    await source.step()
    await source.step(300)
    assert (tmp_path / "asked").read_text().strip() == asked


async def test_output_that_stops_growing(measuring, scheduler, tmp_path):
    output = tmp_path / "1.out"
    output.write_text("step 1\n")
    scheduler.hold(ONE)
    (scheduler.folder / "scontrol").rename(scheduler.folder / "real")
    scheduler.script("scontrol", f'real "$@" | sed "s|StdOut=.*|StdOut={tmp_path}/%j.out|"')
    source = measuring("scontrol", no_output=0)
    assert story([*await source.step(), *await source.step(300)]) == ["1 >RUNNING", "1 stalled no_output"]
    output.write_text("step 1\nstep 2\n")
    assert story(await source.step(300)) == ["1 recovered no_output"]


async def test_sstat_measures_every_job_within_half_of_slurms_default_rate_limit(
    measuring, scheduler, tmp_path
):
    scheduler.hold(*(ONE.but(id=number) for number in range(1, 61)))
    scheduler.script("sstat", f'for word; do :; done; echo "${{word#--jobs=}}" >>{tmp_path}/asked')
    source = measuring()
    await source.step()
    pauses = [await source.runners["sstat"].collect_once() for _ in range(11)]
    calls = [line.split(",") for line in (tmp_path / "asked").read_text().split()]
    assert sorted(int(job_id) for call in calls for job_id in call) == list(range(1, 61))
    requests = [3 * len(call) for call in calls]
    assert max(requests) <= 30 / 2
    assert all(made / pause <= 2 / 2 for made, pause in zip(requests[1:], pauses, strict=True))


async def test_memory_that_counts_cached_files_is_never_near_its_limit(measuring, scheduler):
    scheduler.hold(ONE)
    scheduler.script("sstat", "echo '1.batch|mem=8G|'")
    (scheduler.folder / "scontrol").rename(scheduler.folder / "real")
    config = "JobAcctGatherType = jobacct_gather/cgroup\nSLURM_VERSION = 24.11.5"
    scheduler.script("scontrol", f'real "$@"; [ "$2" != config ] || echo "{config}"')
    source = measuring()
    assert not of_kind([*await source.step(), *await source.step(300)], "job_near_limit")


async def test_memory_near_its_limit_is_told_once_for_an_attempt(measuring, scheduler):
    scheduler.hold(ONE, TWO)
    scheduler.script("sstat", "printf '1.batch|mem=1G|\\n1.0|mem=6.5G|\\n2.batch|mem=7G|\\n'")
    source = measuring()
    (near,) = of_kind([*await source.step(), *await source.step(300)], "job_near_limit")
    assert (near["job_id"], near["reason"], near["max_rss_bytes"]) == ("1", "memory", 7.5 * 2**30)
    await source.restart()
    assert await source.step() == []
    scheduler.hold(ONE.but(restarts=1, submit=NOW - 9, start=NOW - 5), TWO)
    assert story(await source.step(300)) == ["1 requeued", "1 near_limit"]
