"""One test for each thing that happens to files."""

import bz2
import errno
import gzip
import lzma
import os
import shutil
import time

import pytest
from structlog.testing import capture_logs

from jobtail.intake.files import scanning
from jobtail.intake.files.compressed import zstd
from tests.support import JOB_PAGE, STATUS_PAGE, TOPOLOGY, samples, story
from tests.support.slurm import T0, J, dump

RUNS = dump(0, J(1), J(2), J(3))
FAILS = dump(1, J(1), J(2, "FAILED", "1:0", end=T0 + 30), J(3))
CANCELS = dump(2, J(1), J(3, "CANCELLED", "0:15", end=T0 + 90))
FIRST, SECOND, THIRD = (
    ["1 >RUNNING", "2 >RUNNING", "3 >RUNNING"],
    ["2 RUNNING>FAILED"],
    ["3 RUNNING>CANCELLED"],
)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "captures").mkdir()
    return tmp_path / "captures"


@pytest.fixture
def capture(folder):
    return folder / "queue.txt"


@pytest.fixture
def tailing(stepping):
    return lambda path: stepping(f'kind = "file"\npath = "{path}"')


@pytest.fixture
async def tail(tailing, capture):
    """A source that has read the first dump."""
    capture.write_text(RUNS)
    stepper = tailing(capture)
    assert story(await stepper.settle()) == FIRST
    return stepper


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


async def test_the_job_page_is_read_at_once_with_no_final_newline(tailing, capture):
    stepper = tailing(capture)
    assert await stepper.step() == []
    append(capture, JOB_PAGE.rstrip("\n"))
    assert story(await stepper.step()) == ["94200 >RUNNING", "94200 RUNNING>CANCELLED"]
    assert await stepper.settle() == []


async def test_a_half_written_exit_code_is_never_read(tail, capture):
    cut = CANCELS.index("0:15") + 3
    append(capture, FAILS + CANCELS[:cut])
    assert story(await tail.settle()) == SECOND
    append(capture, CANCELS[cut:])
    assert [event["exit_code"] for event in await tail.settle()] == ["0:15"]


async def test_a_restart_resumes(tail, capture):
    append(capture, FAILS)
    assert story(await tail.settle()) == SECOND
    await tail.restart()
    assert await tail.settle() == []
    append(capture, CANCELS)
    assert story(await tail.settle()) == THIRD
    assert sum(samples(tail.metrics(), "jobtail_job_transitions_total")) == 5


def rename(path):
    path.rename(f"{path}.1")


def copy_and_truncate(path):
    shutil.copy(path, f"{path}.1")
    os.truncate(path, 0)


def compress(path, number=1):
    path.with_name(f"{path.name}.{number}.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate, compress])
@pytest.mark.parametrize("was_down", [False, True])
async def test_rotation_loses_nothing_unread(tail, capture, rotate, was_down):
    append(capture, FAILS)
    rotate(capture)
    append(capture, CANCELS)
    if was_down:
        await tail.restart()
    assert story(await tail.settle()) == SECOND + THIRD


async def test_two_rotations_while_the_daemon_was_down(tail, capture):
    rename(capture)
    capture.write_text(FAILS)
    os.rename(f"{capture}.1", f"{capture}.2")
    rename(capture)
    capture.write_text(CANCELS)
    await tail.restart()
    assert story(await tail.settle()) == SECOND + THIRD


@pytest.mark.parametrize("rotate", [rename, compress])
async def test_a_compressed_rotation_and_a_later_one_while_the_daemon_was_down(tail, capture, rotate):
    append(capture, FAILS)
    compress(capture, 2)
    os.utime(f"{capture}.2.gz", (time.time() + 1,) * 2)
    capture.write_text(CANCELS)
    rotate(capture)
    os.utime(next(capture.parent.glob("*.1*")), (time.time() + 2,) * 2)
    capture.write_text(dump(3, J(1), J(4)))
    await tail.restart()
    assert story(await tail.settle()) == [*SECOND, *THIRD, "4 >RUNNING"]


async def test_a_damaged_compressed_rotation_holds_nothing_up(tail, capture):
    append(capture, FAILS + "".join(f"{number}\n" for number in range(50_000)))
    compress(capture)
    os.truncate(f"{capture}.1.gz", os.path.getsize(f"{capture}.1.gz") - 20)
    capture.write_text(CANCELS)
    assert story(await tail.settle())[-1:] == THIRD


@pytest.mark.parametrize(("suffix", "module"), [("xz", lzma), ("bz2", bz2), ("zst", zstd)])
async def test_the_end_of_a_rotation_is_read_whatever_compressed_it(tail, capture, suffix, module):
    append(capture, FAILS)
    capture.with_name(f"{capture.name}.1.{suffix}").write_bytes(module.compress(capture.read_bytes()))
    capture.write_text(CANCELS)
    assert story(await tail.settle()) == SECOND + THIRD


@pytest.mark.parametrize("suffix", ["lz4", "zst"])  # one has no reader, and the other is not what it says
async def test_a_rotation_that_cannot_be_unpacked_is_named_in_the_log(tail, capture, suffix):
    append(capture, FAILS)
    capture.with_name(f"{capture.name}.1.{suffix}").write_bytes(lzma.compress(capture.read_bytes()))
    capture.write_text(CANCELS)
    with capture_logs() as lines:
        assert story(await tail.settle())[-1:] == THIRD
    assert [line["path"] for line in lines if line["event"] == "file_skipped"] == [f"{capture}.1.{suffix}"]


async def test_a_rotated_file_that_the_glob_matches_is_not_read_again(tailing, folder, capture):
    capture.write_text(RUNS + FAILS)
    stepper = tailing(folder)
    await stepper.settle()
    rename(capture)
    capture.write_text(CANCELS)
    assert story(await stepper.settle()) == THIRD


async def test_a_writer_that_keeps_the_renamed_file_open(tail, capture):
    with open(capture, "a") as writer:
        rename(capture)
        assert await tail.settle() == []
        writer.write(FAILS)
    assert story(await tail.settle()) == SECOND


async def test_copy_and_truncate_in_mid_dump_makes_no_job_vanish(tail, capture):
    cut = FAILS.index("JobId=3")
    append(capture, FAILS[:cut])
    copy_and_truncate(capture)
    append(capture, FAILS[cut:] + CANCELS)
    assert story(await tail.settle()) == SECOND + THIRD


@pytest.mark.parametrize("jobs", [3, 400])
async def test_a_rewrite_in_place_at_the_same_size(tailing, capture, jobs):
    queue = [J(number) for number in range(1, jobs + 1)]
    before = dump(0, *queue)
    queue[jobs // 2] = queue[jobs // 2].but(state="TIMEOUT")
    capture.write_text(before)
    stepper = tailing(capture)
    await stepper.settle()
    with open(capture, "r+") as file:
        assert file.write(dump(0, *queue)) == len(before)
    assert story(await stepper.settle()) == [f"{jobs // 2 + 1} RUNNING>TIMEOUT"]


async def test_a_rewrite_caught_halfway_makes_no_job_vanish(tail, capture):
    capture.write_text(FAILS[: FAILS.index("JobId=3")])
    assert story(await tail.step()) == SECOND
    capture.write_text(dump(1.5, J(1), J(3)))
    assert await tail.settle() == []


async def test_an_atomic_replace(tail, folder, capture):
    for text, news in ((FAILS, SECOND), (CANCELS, THIRD), (dump(3), ["1 vanished"])):
        (folder / ".new").write_text(text)
        (folder / ".new").replace(capture)
        assert story(await tail.settle()) == news


async def test_a_swapped_symlink(tailing, folder):
    stepper = tailing(folder / "latest")
    for name, text, news in (("a", RUNS, FIRST), ("b", FAILS, SECOND), ("c", CANCELS, THIRD)):
        (folder / name).write_text(text)
        (folder / "next").symlink_to(name)
        (folder / "next").replace(folder / "latest")
        assert story(await stepper.settle()) == news


async def test_a_folder_that_is_deleted_and_made_again(tail, folder, capture):
    shutil.rmtree(folder)
    assert await tail.settle() == []
    folder.mkdir()
    capture.write_text(FAILS)
    assert story(await tail.settle()) == SECOND


async def test_lost_permission_is_a_failed_poll(tail, capture, monkeypatch):
    def refuse(path, flags):
        raise PermissionError(errno.EACCES, "Permission denied")

    append(capture, FAILS)
    with monkeypatch.context() as patch:  # no mode refuses root
        patch.setattr(scanning, "open_without_blocking", refuse)
        assert await tail.step() == []
        assert tail.error == f"cannot read {capture}: Permission denied"
        assert samples(tail.metrics(), "jobtail_source_up") == [0]
    assert story(await tail.settle()) == SECOND
    assert samples(tail.metrics(), "jobtail_source_up") == [1]


async def test_many_snapshot_files_are_read_in_order(tailing, folder):
    for number in range(1500):
        (folder / f"queue-{number}.txt").write_text(dump(number, J(1), J(2 + number // 150)))
    stepper = tailing(folder / "queue-*.txt")
    expected = [line for job in range(3, 12) for line in (f"{job} >RUNNING", f"{job - 1} vanished")]
    assert story(await stepper.settle()) == ["1 >RUNNING", "2 >RUNNING", *expected]
    await stepper.restart()
    assert await stepper.settle() == []


async def test_captures_of_different_queues_leave_each_other_alone(tailing, folder):
    stepper = tailing(folder)
    for minute in range(3):
        append(folder / "alice.txt", dump(minute, J(1), J(2)))
        append(folder / "bob.txt", dump(minute, J(3), J(4)))
        assert len(await stepper.settle()) == (0 if minute else 4)


async def test_what_is_no_capture_is_passed_over(tailing, folder, capture):
    os.mkfifo(folder / "pipe")
    (folder / "core").write_bytes(bytes(range(256)) * 100)
    (folder / "dangling").symlink_to("nowhere")
    (folder / os.fsdecode(b"notes-\xff.txt")).write_text("to do\n")
    capture.write_text(RUNS)
    stepper = tailing(folder / "*")
    assert story(await stepper.settle()) == FIRST
    assert stepper.error is None


async def test_all_three_kinds_in_one_folder(tailing, folder):
    stepper = tailing(folder)
    for name, text in (("job", JOB_PAGE), ("status", STATUS_PAGE), ("topology", TOPOLOGY)):
        (folder / name).write_text(text, "utf-8")
    kinds = [event["kind"] for event in await stepper.settle()]
    assert sorted(kinds) == ["job_state_changed", "job_state_changed", "manager_started", "profile_recorded"]
    # The undated profile counts as today's, which must not make the manager's page seem years out of date.
    assert samples(stepper.metrics(), "jobtail_manager_tasks", state="running") == [10]
