"""A file source that is pointed at TaskVine's folders."""

import getpass
import subprocess
import time

import pytest

from tests.support import of_kind, story
from tests.support.manager_logs import TransactionLog, performance_log
from tests.support.slurm import T0, J, dump


def begin_run(root, name, log):
    logs = root / name / "vine-logs"
    logs.mkdir(parents=True)
    (logs / "debug").write_text(dump(0, J(1)))  # it would give an event if it were read
    (logs / "performance").write_text(performance_log(started=log.microseconds // 10**6))
    (logs / "transactions").write_text(log.take())
    (root / "most-recent").unlink(missing_ok=True)
    (root / "most-recent").symlink_to(root / name)
    return logs / "transactions"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


@pytest.mark.parametrize("below", ["", "run1", "run1/vine-logs", "most-recent"])
async def test_each_level_of_the_folder_gives_the_run(stepping, tmp_path, below):
    begin_run(tmp_path / "info", "run1", TransactionLog().run(1, code=42))
    stepper = stepping(f'kind = "file"\npath = "{tmp_path / "info" / below}"')
    assert story(await stepper.settle()) == ["manager_started", "task_exited"]


async def test_a_new_run_is_followed_beside_one_that_goes_on(stepping, tmp_path):
    root, first, second = tmp_path / "info", TransactionLog(), TransactionLog(T0 + 60, pid=78)
    first_file = begin_run(root, "2026-03-02T100000", first.submit(1, 2, category="old").send(1))
    stepper = stepping(f'kind = "file"\npath = "{root}"')
    events = await stepper.settle()
    half_written = first.at(2).finish(1, code=127).take()
    append(first_file, half_written[:-3])
    events += await stepper.settle()
    second_file = begin_run(root, "2026-03-02T100100", second)
    events += await stepper.settle()
    append(first_file, half_written[-3:] + first.end().take())
    append(second_file, second.run(1, code=42, category="new").take())
    events += await stepper.settle()
    assert len(of_kind(events, "manager_started")) == 2
    failures = {(e["manager_pid"], e["category"], e["exit_code"]) for e in of_kind(events, "task_exited")}
    assert failures == {(77, "old", "127:0"), (78, "new", "42:0")}
    assert [(e["manager_pid"], e["tasks_left"]) for e in of_kind(events, "manager_exited")] == [(77, 1)]


@pytest.fixture
def writer(tmp_path):
    """A process that has a run's transaction log open, and the log so far."""
    path = begin_run(tmp_path / "info", "run1", TransactionLog())
    with path.open("w") as file, subprocess.Popen(["sleep", "600"], stdout=file) as process:
        log = TransactionLog(time.time(), process.pid)
        append(path, log.submit(1, 2).take())
        (path.parent / "performance").unlink()
        yield process, log, path
        process.kill()


async def test_a_manager_that_logs_nothing_stalls_and_recovers(stepping, tmp_path, writer):
    _, log, path = writer
    stepper = stepping(f'kind = "file"\npath = "{tmp_path / "info"}"', no_workers=60)
    assert story(await stepper.settle()) == ["manager_started"]
    stepper.pipeline.clock = lambda: time.time() + 61
    (stall,) = await stepper.settle()
    assert (stall["reason"], stall["owner"], stall["tasks_waiting"]) == ("no_workers", getpass.getuser(), 2)
    append(path, log.connect("w1").send(1).take())
    assert story(await stepper.settle()) == ["manager_recovered no_workers"]


@pytest.mark.parametrize(("is_clean", "end"), [(False, "manager_gone"), (True, "manager_exited")])
async def test_a_process_that_ends_is_told_once_also_after_a_restart(
    stepping, tmp_path, writer, is_clean, end
):
    process, log, path = writer
    stepper = stepping(f'kind = "file"\npath = "{tmp_path / "info"}"')
    await stepper.settle()
    await stepper.restart()
    append(path, log.end().take() * is_clean)
    process.kill()
    process.wait()
    events = await stepper.settle() + await stepper.settle()
    assert [(event["kind"], event["tasks_left"]) for event in events] == [(end, 2)]


async def test_a_log_of_another_machine_says_nothing_of_this_ones_processes(stepping, tmp_path):
    with subprocess.Popen(["sleep", "600"]) as namesake:
        begin_run(tmp_path / "info", "run1", TransactionLog(pid=namesake.pid).submit(1))
        stepper = stepping(f'kind = "file"\npath = "{tmp_path / "info"}"')
        events = await stepper.settle()
        namesake.kill()
    assert story(events + await stepper.settle()) == ["manager_started"]
