"""The daemon against real Work Queue and TaskVine managers."""

import time

import pytest

from jobtail.words.manager_events import is_trouble
from tests.labs.work_queue import CATALOG, MANAGER_PORT, RULE, VINE_RUN, WorkQueueLab, messages
from tests.support import of_kind, samples, story, until
from tests.support.process import RunningDaemon

SOURCE = '[[source]]\nkind = "work_queue"\ninterval = "300ms"\ntimeout = "4s"\n'
DIRECT = f'{SOURCE}manager = "127.0.0.1:{MANAGER_PORT}"\n'
LOGS = '[[source]]\nkind = "file"\npath = "{}/m1/*.log"\n'
VINE_MANAGER = """
import time, ndcctools.taskvine as vine
manager = vine.Manager(port=19200, name="vine-demo")
for _ in range(3):
    manager.submit(vine.Task("true"))
while True:
    manager.wait(1)
"""
VINE_PAIRS = """
import subprocess, tempfile, ndcctools.taskvine as vine
manager = vine.Manager(port=19200)
options = f"--cores 1 --single-shot --transfer-port 19300:19399 -s {tempfile.mkdtemp(dir='.')}"
subprocess.Popen(["vine_worker", *options.split(), "127.0.0.1", "19200"])
while True:
    for _ in range(2):
        manager.submit(vine.Task("sleep 0.05"))
    while not manager.empty():
        manager.wait(1)
"""


@pytest.fixture
def lab(tmp_path):
    with WorkQueueLab(tmp_path / "lab", workers=2) as running:
        yield running


def following(lab, config):
    return RunningDaemon(lab.folder.parent, config, lab.path, lab.wrapper)


def gauge(daemon, name, **labels):
    return sum(samples(daemon.scrape(), f"jobtail_manager_{name}", **labels))


def test_a_crashed_worker_and_failed_tasks(lab):
    with following(lab, DIRECT + LOGS.format(lab.folder)) as daemon:
        until(lambda: gauge(daemon, "workers", state="connected") == 2)
        lab.do("send", "m1", "submit 1 output=never-written -- true")
        lab.do("send", "m1", "submit 1 -- true")  # a category with only failures is not listed
        lab.do("send", "m1", "submit 1 category=fit -- exit 3")
        until(lambda: of_kind(daemon.events(), "tasks_failed") and of_kind(daemon.events(), "task_exited"))
        lab.do("send", "m1", "submit 2 -- sleep 600")
        until(lambda: gauge(daemon, "tasks", state="running") == 2)
        lab.do("crash", "w1")
        until(lambda: gauge(daemon, "workers", state="connected") == 1)
        time.sleep(1)
        events = daemon.events()
    assert [event["count"] for event in of_kind(events, "workers_lost")] == [1]
    assert [event["count"] for event in of_kind(events, "tasks_failed")] == [1]
    ends = sorted(
        (e["task_id"], e["cause"], e["category"], e["owner"]) for e in of_kind(events, "task_exited")
    )
    assert ends == [(1, "output_missing", "default", "root"), (3, "exit_status", "fit", "root")]
    assert [(e["cause"], e["attempt"]) for e in of_kind(events, "task_retried")] == [("worker_lost", 1)]
    assert len({event["manager_run"] for event in events}) == 1


def test_managers_with_pairs_of_short_tasks_outlive_fast_polls(lab):
    """Within seconds, the full status query would crash each of them."""
    lab.do("crash", "w2")
    vine = '[[source]]\nkind = "taskvine"\ninterval = "100ms"\nmanager = "127.0.0.1:19200"\n'
    with lab.spawn(lab.prefix / "bin/python", "-c", VINE_PAIRS) as manager:
        try:
            with following(lab, DIRECT.replace("300ms", "100ms") + vine) as daemon:
                for _ in range(30):
                    lab.do("send", "m1", "submit 2 -- sleep 0.05")
                    time.sleep(0.15)
                until(lambda: gauge(daemon, "task_events_total", event="done", port="19123") == 60)
                until(lambda: gauge(daemon, "task_events_total", event="done", port="19200") > 10)
                assert manager.poll() is None
                assert not of_kind(daemon.events(), "manager_gone")
        finally:
            manager.kill()


def test_a_manager_that_finishes_is_no_source_down_and_one_that_is_killed_is_gone(lab):
    lab.do("manager", "m2", "doomed", MANAGER_PORT + 1, "submit 3 -- true")
    second = f'{SOURCE}name = "second"\nmanager = "127.0.0.1:{MANAGER_PORT + 1}"\n'
    with following(lab, DIRECT + second) as daemon:
        lab.do("send", "m1", "submit 4 -- true")
        until(lambda: gauge(daemon, "task_events_total", event="done") == 4)
        until(lambda: gauge(daemon, "tasks", state="waiting") == 3)
        lab.do("send", "m1", "quit")
        lab.do("crash", "m2")
        until(lambda: of_kind(daemon.events(), "manager_exited") and of_kind(daemon.events(), "manager_gone"))
        time.sleep(2)
        events = daemon.events()
    ends = {(e["kind"], e["port"], e["tasks_left"], is_trouble(e)) for e in events if "tasks_left" in e}
    assert ends == {("manager_exited", MANAGER_PORT, 0, False), ("manager_gone", MANAGER_PORT + 1, 3, True)}
    assert not of_kind(events, "source_down")


def test_a_worker_that_fails_every_task_is_named(lab):
    lab.do("crash", "w2")
    lab.do("worker", "bad", MANAGER_PORT)
    with following(lab, DIRECT + LOGS.format(lab.folder) + RULE.format(lab.folder)) as daemon:
        until(lambda: gauge(daemon, "workers", state="connected") == 2)
        lab.do("send", "m1", "submit 30 -- case $PWD in */bad/*) exit 127;; esac; sleep 0.05")
        (named,) = until(lambda: of_kind(daemon.events(), "worker_suspect"))
        until(lambda: gauge(daemon, "task_events_total", event="done") == 30)
        lab.do("send", "m1", "quit")
        (summary,) = until(lambda: messages(lab.folder, "exited with"))
        events = daemon.events()
    assert f"exited with {len(of_kind(events, 'task_exited'))} tasks failed (" in summary
    assert "install it where the workers run" in summary
    assert {event["worker"] for event in of_kind(events, "task_exited")} == {named["worker"]}
    assert (named["cause"], named["owner"]) == ("command_not_found", "root")


def test_each_run_in_a_vine_run_info_folder_is_followed(lab):
    folder = lab.folder / "vine-run-info"
    config = f'[[source]]\nname = "vine"\nkind = "file"\npath = "{folder}"\ninterval = "300ms"\n'
    with following(lab, config + RULE.format(lab.folder)) as daemon:
        for count in (1, 2):
            with lab.spawn(lab.prefix / "bin/python", VINE_RUN) as manager:
                assert manager.wait(120) == 0
            until(lambda: len(of_kind(daemon.events(), "manager_exited")) == count)  # noqa: B023
            until(lambda: len(messages(lab.folder, "exited with")) == count)  # noqa: B023
        events = daemon.events()
    summary = messages(lab.folder, "exited with")[0]
    assert "exited with 5 tasks failed and 2 tasks left" in summary
    assert "(task 2): exit 1, and an output file is missing." in summary
    assert "the traceback of a PythonTask" in summary
    runs = [event["manager_run"] for event in of_kind(events, "manager_started")]
    assert len(set(runs)) == 2
    for run in runs:
        own = [event for event in events if event["manager_run"] == run]
        assert {(e.get("category"), e["cause"]) for e in of_kind(own, "task_exited")} == {
            ("two words", "exit_status"),
            ("crash", "exit_status"),
            ("raises", "exit_status"),
            ("reads", "input_missing"),
            ("writes", "output_missing"),
            (None, "library_exit"),
        }
        assert ("long", "worker_lost") in {
            (e["category"], e.get("cause")) for e in of_kind(own, "task_retried")
        }
        assert [event["tasks_left"] for event in of_kind(own, "manager_exited")] == [2]


def test_logs_alone_show_a_manager_that_waits_and_is_killed(lab):
    source = f'[[source]]\nkind = "file"\npath = "{lab.folder}/vine-run-info"\ninterval = "300ms"\n'
    with following(lab, source + '[stall]\nno_workers = "1s"') as daemon:
        with lab.spawn(lab.prefix / "bin/python", "-c", VINE_MANAGER) as manager:
            try:
                (stall,) = until(lambda: of_kind(daemon.events(), "manager_stalled"), 60)
            finally:
                manager.kill()
        (gone,) = until(lambda: of_kind(daemon.events(), "manager_gone"))
    assert (stall["reason"], stall["owner"]) == ("no_workers", "root")
    assert (gone["tasks_left"], is_trouble(gone)) == (3, True)


def test_a_stall_for_want_of_workers_its_recovery_and_a_restart(lab):
    with following(lab, DIRECT + '[stall]\nno_workers = "2s"') as daemon:
        until(lambda: gauge(daemon, "workers", state="connected") == 2)
        for worker in ("w1", "w2"):
            lab.do("crash", worker)
        lab.do("send", "m1", "submit 2 -- sleep 600")
        until(lambda: gauge(daemon, "stalled_since_timestamp_seconds", reason="no_workers"))
        lab.do("worker", "w3", MANAGER_PORT)
        until(lambda: of_kind(daemon.events(), "manager_recovered"))
        lab.do("crash", "m1")
        lab.do("manager", "m2", "demo", MANAGER_PORT)
        until(lambda: of_kind(daemon.events(), "manager_restarted"), 60)
        told = [line for line in story(daemon.events()) if line.startswith("manager_")]
    assert told == [
        "manager_started",
        "manager_stalled no_workers",
        "manager_recovered no_workers",
        "manager_restarted",
    ]


def test_a_catalog_outage_is_only_that(lab):
    config = "".join(
        f'{SOURCE}name = "{name}"\ncatalog = "{catalog}"\n'
        for name, catalog in (("command", CATALOG), ("http", f"http://{CATALOG}"))
    )
    with following(lab, config) as daemon:
        until(lambda: daemon.total("jobtail_source_up") == 2 and gauge(daemon, "info", project="demo"), 90)
        lab.do("signal", "catalog", "KILL")
        until(lambda: len(of_kind(daemon.events(), "source_down")) == 2, 60)
        lab.do("catalog")
        until(lambda: daemon.total("jobtail_source_up") == 2, 60)
        time.sleep(2)
        kinds = [event["kind"] for event in daemon.events() if event["kind"] != "workers_joined"]
    assert kinds == ["manager_started"] + ["source_down"] * 2 + ["source_up"] * 2


def test_taskvine_through_the_catalog_and_direct(lab):
    config = "".join(
        f'[[source]]\nname = "{key}"\nkind = "taskvine"\n{key} = "{address}"\ninterval = "300ms"\n'
        for key, address in (("catalog", CATALOG), ("manager", "127.0.0.1:19200"))
    )
    with lab.spawn(lab.prefix / "bin/python", "-c", VINE_MANAGER) as manager:
        try:
            with following(lab, config) as daemon:
                until(lambda: daemon.total("jobtail_source_up") == 2, 60)
                until(lambda: gauge(daemon, "tasks", project="vine-demo", state="waiting") == 3, 60)
                time.sleep(1)
                started = of_kind(daemon.events(), "manager_started")
                assert [event["port"] for event in started] == [19200]
        finally:
            manager.kill()
