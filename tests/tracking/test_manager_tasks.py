"""Tasks and workers, from a manager's transaction log."""

import pytest

from jobtail.words import manager_events as manager_wording
from tests.support import CAPTURES, of_kind, samples
from tests.support.manager_logs import TransactionLog
from tests.support.replaying import Bench, replay

LOGS = CAPTURES / "work-queue/logs"


@pytest.fixture
def log():
    return TransactionLog().connect("w1", "w2")


def task_events(log):
    return [event for event in replay(log.take()) if "task_id" in event]


@pytest.mark.parametrize(
    ("result", "code", "limits", "cause", "evidence"),
    [
        ("SUCCESS", 11, "", "exit_status", "exit 11, or signal 11 (SIGSEGV)"),
        ("SUCCESS", 42, "", "exit_status", "exit 42"),
        ("SUCCESS", 17, "", "exit_status", "exit 17"),  # SIGCHLD ends no process
        ("SUCCESS", 137, "", "signal", "exit 137, which is how a shell reports signal 9 (SIGKILL)"),
        ("SUCCESS", 127, "", "command_not_found", "exit 127, command not found"),
        ("SIGNAL", 9, "", "signal", "killed by signal 9 (SIGKILL)"),
        ("SIGNAL", "", "", "signal", "killed by a signal"),
        ("INPUT_MISS", -1, "", "input_missing", "an input file is missing"),
        ("OUTPUT_MISSING", 0, "", "output_missing", "an output file is missing"),
        ("OUTPUT_MISS", 42, "", "exit_status", "exit 42, and an output file is missing"),
        ("SUCCESS", 1, "", "exit_status", "exit 1"),
        ("MAX_WALL_TIME", 9, "", "time_limit", "it ran past its time limit"),
        (
            "RESOURCE_EXHAUSTION",
            143,
            '"memory":[50,"MB"]',
            "out_of_memory",
            "it ran out of memory (limit: memory 50 MB)",
        ),
        (
            "RESOURCE_EXHAUSTION",
            143,
            '"disk":900',
            "out_of_disk",
            "it ran out of disk space (limit: disk 900)",
        ),
        (
            "RESOURCE_EXHAUSTION",
            143,
            '"cores":[1,"cores"]',
            "resource_exhausted",
            "it went over a limit (limit: cores 1 cores)",
        ),
        ("SOMETHING_NEW", 0, "", None, "its result was SOMETHING_NEW"),
    ],
)
def test_a_failed_task_has_its_cause(log, result, code, limits, cause, evidence):
    (event,) = task_events(log.run(7, result, code, limits, category="two words"))
    assert (event.get("cause"), event["evidence"]) == (cause, evidence)
    assert [event[key] for key in ("task_id", "category", "worker", "attempt")] == [7, "two words", "w1", 1]


def test_a_success_and_a_cancellation_are_no_failures(log):
    log.run(1).submit(2, 3).finish(2, "CANCELLED", -1).write("TASK 3 CANCELED").end()
    *_, last = events = replay(log.take())
    assert (len(events), last["kind"], last["tasks_left"]) == (2, "manager_exited", 0)
    assert not manager_wording.is_trouble(last)


def test_a_task_s_end_names_its_id_category_and_manager(log):
    (event,) = task_events(log.run(7, "SIGNAL", 9))
    words = [say(event) for say in (manager_wording.subject, manager_wording.change, manager_wording.detail)]
    assert words == [
        "task 7",
        "failed: killed by signal 9 (SIGKILL)",
        "category fit, manager captures (pid 77), on 192.0.2.1:4000",
    ]


@pytest.mark.parametrize(
    ("reason", "causes"), [("FAILURE", ["worker_lost"]), ("", ["worker_lost"]), ("EXPLICIT", [])]
)
def test_a_task_whose_worker_leaves(log, reason, causes):
    log.submit(1).send(1).write(f"WORKER w1 DISCONNECTION {reason}").submit(1).send(1, "w2").finish(1)
    assert [event["cause"] for event in task_events(log)] == causes


def test_a_task_that_is_retried_for_ever_is_named_once(log):
    log.submit(1)
    for _ in range(50):
        log.send(1).fetch(1, "FORSAKEN", -1).submit(1)
    events = task_events(log.finish(1, "MAX_RETRIES", -1))
    assert [event["kind"] for event in events] == ["task_retried"] * 4 + ["task_looping", "task_exited"]
    assert [event["attempt"] for event in events] == [1, 2, 3, 4, 5, 50]
    assert events[-1]["evidence"] == "it used up its retries; last time, the worker gave it up"
    assert list(map(manager_wording.is_trouble, events)) == [False] * 4 + [True, False]


def test_a_library_that_exits_is_a_failure_unless_its_worker_has_left(log):
    log.submit(1).send(2).write("LIBRARY 2 SENT w1").send(1).fetch(2, "LIBRARY_EXIT", -1).submit(1)
    log.write("TASK 2 DONE LIBRARY_EXIT  -1 ").send(3, "w2").write("LIBRARY 3 SENT w2")
    log.write("WORKER w2 DISCONNECTION IDLE_OUT").finish(3, "LIBRARY_EXIT", -1)
    told = [(event["kind"], event["task_id"], event["cause"]) for event in task_events(log)]
    assert told == [("task_retried", 1, "library_exit"), ("task_exited", 2, "library_exit")]


def test_a_worker_that_fails_everything_is_named_once_others_have_succeeded(log):
    for task in range(20):
        log.run(task, code=1, worker="w2")
    bench = Bench()
    assert not of_kind(bench.replay(log.take()), "worker_suspect")
    bench = Bench()
    log = TransactionLog().connect("w1", "w2")
    for task in range(40):
        log.run(task, code=int(task < 20), worker="w2" if task < 20 else "w1")
    (named,) = of_kind(bench.replay(log.take()), "worker_suspect")
    assert (named["worker"], named["worker_address"], named["failures"]) == ("w2", "192.0.2.2:4000", 20)


def test_a_worker_is_not_blamed_for_tasks_that_fail_anywhere_or_ran_only_there(log):
    for task in range(0, 90, 3):
        log.run(task).run(task + 1, code=1, category="broken")
        log.run(task + 2, code=1, worker="w2", category="broken" if task % 2 else "gpu")
    assert not of_kind(replay(log.take()), "worker_suspect")


def test_an_exit_with_tasks_left_is_trouble(log):
    *_, last = replay(log.run(1).submit(2, 3, 4).send(2).end().take())
    assert (manager_wording.change(last), manager_wording.is_trouble(last)) == (
        "exited with 3 tasks left",
        True,
    )


def test_an_exit_after_failed_tasks_is_trouble(log):
    *_, last = replay(log.run(1).run(2, code=1).end().take())
    assert manager_wording.change(last) == "exited with 1 task failed"
    assert manager_wording.is_trouble(last)


def test_a_library_s_start_is_no_task_s_end(log):
    """As TaskVine 7.5 and 7.6 log it."""
    log.submit(3).send(3).write("LIBRARY 3 SENT w1", "TASK 3 DONE UNKNOWN  -1 ", "LIBRARY 3 STARTED w1")
    _, last = replay(log.run(1).end().take())
    assert manager_wording.change(last) == "exited"


def test_a_log_read_twice_or_across_restarts_tells_the_same():
    text = next(LOGS.glob("*/*/*/transactions")).read_text()
    once = replay(text)
    assert [event.get("cause") for event in of_kind(once, "task_exited")][-1] == "library_exit"
    assert replay(text, text) == once
    bench, bookmark = Bench(), None
    for line in text.splitlines(keepends=True):
        feed = bench.feed()
        feed.reader.context.log_context = bookmark
        feed.feed(line.encode())
        bookmark = feed.reader.context.log_context
        bench.pipeline.commit()
        bench.restart()
    assert bench.events == once


def test_a_log_without_its_start_claims_no_count_of_tasks_left(log):
    log.take()
    events = replay(log.write("TASK 5 DONE SUCCESS  42 ").end().take())
    assert [(event["kind"], event.get("tasks_left")) for event in events] == [
        ("task_exited", None),
        ("manager_exited", None),
    ]


def test_two_runs_in_one_log_keep_their_tasks_apart(log):
    again = TransactionLog(started=log.microseconds / 1e6 + 60)
    text = log.submit(1, 2, category="old").take() + again.run(1, code=42, category="new").end().take()
    events = replay(text)
    assert [(event.get("category"), event.get("tasks_left")) for event in events[2:]] == [
        ("new", None),
        (None, 0),
    ]
    assert events[0]["manager_run"] != events[1]["manager_run"] == events[2]["manager_run"]


def test_a_real_work_queue_log_and_its_counters():
    bench = Bench()
    events = bench.replay((LOGS / "lost-worker/transactions.log").read_text())
    assert sorted(event["cause"] for event in events[1:]) == ["exit_status", "output_missing", "worker_lost"]
    assert samples(
        bench.metrics(), "jobtail_task_failures_total", cause="worker_lost", outcome="retried"
    ) == [1]
