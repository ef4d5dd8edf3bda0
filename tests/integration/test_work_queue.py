"""The daemon against real Work Queue and TaskVine managers."""

import time

import pytest

from tests.labs.work_queue import CATALOG, MANAGER_PORT, WorkQueueLab
from tests.support import of_kind, samples, story, until
from tests.support.process import RunningDaemon

SOURCE = '[[source]]\nkind = "work_queue"\ninterval = "300ms"\ntimeout = "4s"\n'
DIRECT = f'{SOURCE}manager = "127.0.0.1:{MANAGER_PORT}"\n'
VINE_MANAGER = """
import time, ndcctools.taskvine as vine
manager = vine.Manager(port=19200, name="vine-demo")
for _ in range(3):
    manager.submit(vine.Task("true"))
while True:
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
    log = f'[[source]]\nkind = "file"\npath = "{lab.folder}/m1/transactions.log"\n'
    with following(lab, DIRECT + log) as daemon:
        until(lambda: gauge(daemon, "workers", state="connected") == 2)
        lab.do("send", "m1", "submit 1 output=never-written -- true")
        lab.do("send", "m1", "submit 1 -- exit 3")
        until(lambda: of_kind(daemon.events(), "tasks_failed") and of_kind(daemon.events(), "task_exited"))
        lab.do("send", "m1", "submit 2 -- sleep 600")
        until(lambda: gauge(daemon, "tasks", state="running") == 2)
        lab.do("crash", "w1")
        until(lambda: gauge(daemon, "workers", state="connected") == 1)
        time.sleep(1)
        events = daemon.events()
    assert [event["count"] for event in of_kind(events, "workers_lost")] == [1]
    assert [event["count"] for event in of_kind(events, "tasks_failed")] == [1]
    assert [event["exit_code"] for event in of_kind(events, "task_exited")] == ["3:0"]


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
                assert [event["project"] for event in of_kind(daemon.events(), "manager_started")] == [
                    "vine-demo"
                ]
        finally:
            manager.kill()
