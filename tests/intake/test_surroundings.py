"""What goes on around a source: a clock that jumps, another machine's variables, files that go stale."""

import os
import time

import pytest

from tests.support import samples, story
from tests.support.slurm import J, dump

HOUR = 3600


@pytest.mark.parametrize(("has_jumped", "told"), [(True, []), (False, ["1 stalled suspended"])])
async def test_a_jump_of_the_clock_is_no_time_spent_stalled(
    stepping, scheduler, monkeypatch, has_jumped, told
):
    now, real_time = int(time.time()), time.time
    scheduler.hold(J(1, "SUSPENDED", submit=now - 60, start=now - 30))
    source = stepping('kind = "squeue"\nnodes = false\naccounting = false', suspended=HOUR)
    await source.step()
    source.pipeline.clock = lambda: real_time() + 2 * HOUR
    if has_jumped:  # otherwise the monotonic clock has kept up with it
        monkeypatch.setattr(time, "time", source.pipeline.clock)
    assert story(await source.step()) == told


async def test_the_far_sides_variables_do_not_change_the_answer(stepping, scheduler, tmp_path):
    far = "SQUEUE_FORMAT=%i SQUEUE_PARTITION=gpu SACCT_FORMAT=jobid SLURM_CLUSTERS=other SLURM_CONF=/far.conf"
    scheduler.script("ssh", f'shift; exec env -i PATH="$PATH" {far} sh -c "$*"')
    scheduler.script("squeue", f"env >{tmp_path}/seen")
    await stepping('kind = "squeue"\ncommand_prefix = "ssh login1"').step()
    assert set(far.split()) & set((tmp_path / "seen").read_text().split()) == {"SLURM_CONF=/far.conf"}


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "capture"


@pytest.fixture
def tail(stepping, capture):
    return stepping(f'kind = "file"\npath = "{capture}"')


async def test_an_old_capture_shows_the_time_of_its_last_write(tail, capture):
    capture.write_text(dump(0, J(1)))
    written = int(time.time()) - 4 * HOUR
    os.utime(capture, (written, written))
    await tail.settle()
    assert samples(tail.metrics(), "jobtail_source_last_data_timestamp_seconds") == [written]


async def test_a_deleted_capture_is_down_until_it_is_back(tail, capture):
    capture.write_text(dump(0, J(1)))
    await tail.settle()
    capture.unlink()
    assert [event["kind"] for _ in range(5) for event in await tail.step(10)] == ["source_down"]
    assert tail.error.startswith("no file matches")
    capture.write_text(dump(1, J(1)))
    assert story(await tail.settle()) == ["source_up"]


async def test_a_capture_of_which_nothing_can_be_read_is_down(tail, capture):
    capture.write_text("Dear colleague,\nthe queue is long today.\n")
    assert [event["kind"] for _ in range(5) for event in await tail.step(10)] == ["source_down"]
    assert "jobtail parse" in tail.error
