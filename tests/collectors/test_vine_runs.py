"""A file source that is pointed at TaskVine's folders."""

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
