"""Nodes, sdiag, shares, licences and reservations, from the command to the metrics page."""

import os
import threading
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from jobtail.api.why.waiting import latest_reading
from jobtail.config import load_config
from jobtail.intake.slurm import privacy
from jobtail.model.records import License, Share
from tests.support import CAPTURES, samples
from tests.support.cluster import ONLY_JOBS, Controller, node_record, sdiag_report
from tests.support.questions import view_of
from tests.support.slurm import T0

REAL = CAPTURES / "slurm/24.11.5/cluster"
QUERIES = ("nodes", "sdiag", "sshare", "licenses", "reservations")
SOURCE = 'kind = "squeue"\ncluster = "lab"\naccounting = false\n'
DENIED = "slurm_load_node error: Access/permission denied"


@pytest.fixture
def controller(scheduler):
    controller = Controller(scheduler)
    controller.answer(**{query: (REAL / f"{query}.txt").read_text() for query in QUERIES})
    return controller


def reading(source, query, kind):
    return latest_reading(view_of(source.pipeline.store), query, "lab", list[kind])


def changes(events):
    return [(event["name"], event["to"]) for event in events if event["kind"] == "node_state_changed"]


async def test_real_replies_become_metrics(controller, stepping):
    source = stepping(SOURCE)
    await source.step()
    page = source.metrics()
    assert samples(page, "jobtail_partition_gpus", partition="batch", type="a100") == [2, 2, 0]
    assert samples(page, "jobtail_job_requeues_total", partition="urgent") == [0]
    assert samples(page, "jobtail_scheduler_threads") == [1]
    assert samples(page, "jobtail_fairshare_shares_ratio") == [0.333333, 0.333333]
    assert samples(page, "jobtail_licenses", license="ansys", state="used") == [4]
    assert samples(page, "jobtail_licenses", license="ansys", state="free") == [1]
    assert samples(page, "jobtail_licenses_reserved", license="matlab") == [1]
    assert samples(page, "jobtail_reservation_nodes", reservation="maint") == [3]
    assert samples(page, "jobtail_reservation_maintenance", reservation="lab class") == [0]


async def test_each_query_has_its_own_interval(controller, stepping):
    source, asked = stepping(SOURCE + 'licenses_interval = "10m"'), []
    for _ in range(20):
        await source.step(30)
        asked += controller.asked()
    assert [asked.count(query) for query in QUERIES] == [20, 10, 2, 1, 5]


@pytest.mark.parametrize(("setting", "times"), [("", 2), ('reservations_interval = "1m"', 10)])
async def test_a_query_that_finds_nothing_rests_unless_its_interval_is_set(
    controller, stepping, setting, times
):
    controller.answer(
        licenses="No licenses configured in Slurm.\n", reservations="No reservations in the system\n"
    )
    source, asked = stepping(SOURCE + setting), []
    for _ in range(20):
        await source.step(30)
        asked += controller.asked()
    assert (asked.count("licenses"), asked.count("reservations")) == (1, times)
    controller.answer(licenses=(REAL / "licenses.txt").read_text())
    for _ in range(3):
        await source.step(30)
    assert controller.asked().count("licenses") == 2
    assert samples(source.metrics(), "jobtail_licenses", license="ansys", state="used") == [4]


async def test_queries_that_are_turned_off_are_not_asked_and_leave_nothing(controller, stepping, tmp_path):
    source = stepping(SOURCE)
    await source.step()
    controller.asked()
    (tmp_path / "config.toml").write_text(f"[[source]]\n{SOURCE}{ONLY_JOBS}")
    await source.restart(load_config(tmp_path / "config.toml").sources[0])
    assert await source.step() == []
    assert controller.asked() == []
    for family in ("nodes", "partition_", "scheduler_", "fairshare_", "licenses", "reservation_"):
        assert f"\njobtail_{family}" not in source.metrics()


@pytest.mark.parametrize(
    ("query", "reply", "error", "says"),
    [
        ("nodes", None, DENIED, "PrivateData"),
        ("nodes", None, "slurm_load_partitions error: Access/permission denied", "PrivateData"),
        ("sshare", "", None, "no accounting"),
        ("sshare", "root|||0.000000|1.000000||0\n root|root|||0.000000|0.000000|0\n", None, "no fair share"),
        ("sshare", None, "Only 'priority/multifactor' is supported.", "no fair share"),
    ],
)
async def test_what_the_site_lacks_is_turned_off_with_one_line(
    controller, stepping, query, reply, error, says
):
    controller.refuse(**{query: error}) if error else controller.answer(**{query: reply})
    source = stepping(SOURCE)
    with capture_logs() as lines:
        for _ in range(3):
            await source.step(600)
        assert controller.asked().count(query) == 1
        await source.step(3600)
    assert [(line["event"], says in line["error"]) for line in lines] == [("query_turned_off", True)]
    assert samples(source.metrics(), "jobtail_source_query_off") == [1]
    assert samples(source.metrics(), "jobtail_source_up") == [1]


async def test_a_client_that_the_far_side_lacks_is_turned_off(controller, scheduler, stepping):
    scheduler.script("sdiag", "echo \"env: 'sdiag': No such file or directory\" >&2; exit 127")
    source = stepping(SOURCE + 'command_prefix = ["env"]')
    await source.step()
    assert samples(source.metrics(), "jobtail_source_query_off", query="scheduler") == [1]


async def test_private_usage_leaves_the_users_own_share(controller, stepping):
    controller.answer(sshare="physics|alice||0.500000|0.900000|0.250000|7200\n")
    source = stepping(SOURCE)
    with capture_logs() as lines:
        await source.step()
        await source.step(600)
    assert [line["event"] for line in lines] == ["query_limited"]
    assert "jobtail_fairshare" not in source.metrics()
    assert [share.factor for share in reading(source, "shares", Share)] == [0.25]


async def test_an_old_reading_is_not_shown_while_its_query_fails(controller, stepping):
    source = stepping(SOURCE)
    await source.step()
    controller.refuse(licenses="Unable to contact slurm controller", sdiag="Socket timed out")
    controller.answer(reservations="<html>\n")
    await source.step(600)
    page = source.metrics()
    for family in ("licenses", "reservation_nodes", "scheduler_threads", "source_query_off"):
        assert samples(page, f"jobtail_{family}") == []
    assert samples(page, "jobtail_scheduler_jobs_total", action="submitted") == [2]
    assert reading(source, "licenses", License) is None
    controller.answer(licenses="No licenses configured in Slurm.\n")
    await source.step(600)
    assert reading(source, "licenses", License) == []


@pytest.mark.parametrize(("prefix", "share"), [("", 0.25), ('command_prefix = ["env"]', 0.75)])
async def test_the_own_share_is_that_of_the_user_who_reaches_slurm(
    controller, scheduler, stepping, prefix, share
):
    scheduler.script("id", '[ "$1" = -u ] && echo 987654')
    users = [("here", os.geteuid(), 1, 1000), ("there", 987654, 1, 3000)]
    controller.answer(sdiag=sdiag_report(calls=[("REQUEST_JOB_INFO", 2003, 2, 4000)], users=users))
    source = stepping(SOURCE + prefix)
    await source.step()
    assert samples(source.metrics(), "jobtail_scheduler_own_load_ratio") == [share]


async def test_a_node_whose_load_alone_has_changed_is_not_read_again(controller, stepping):
    controller.answer(nodes=node_record("n1") + node_record("n2"))
    source = stepping(SOURCE)
    assert changes(await source.step()) == [("n1", "IDLE"), ("n2", "IDLE")]
    before = dict(source.pipeline.tracker.cluster("lab").nodes.entries.live)
    controller.answer(nodes=node_record("n1", load=50) + node_record("n2", "IDLE+DRAIN", "fan", T0, load=9))
    assert changes(await source.step(30)) == [("n2", "IDLE+DRAIN")]
    assert source.pipeline.tracker.cluster("lab").nodes.entries.live["n1"] is before["n1"]
    controller.answer(nodes=node_record("n1") + node_record("n2"))
    assert changes(await source.step(30)) == [("n2", "IDLE")]
    await source.restart()
    assert await source.step(30) == []


async def test_an_unreadable_node_holds_back_no_other_and_removes_none(controller, stepping):
    controller.answer(nodes=node_record("n1") + node_record("n2"))
    source = stepping(SOURCE)
    await source.step()
    controller.answer(nodes=node_record("n1", "") + node_record("n2", "DOWN", "fan"))
    assert changes(await source.step(30)) == [("n2", "DOWN")]
    assert samples(source.metrics(), "jobtail_nodes") == [1, 1]
    assert samples(source.metrics(), "jobtail_records_rejected_total", reason="unreadable") == [1]


async def test_nodes_leave_the_gauges_only_when_slurm_says_that_they_are_gone(controller, stepping):
    source = stepping(SOURCE)
    await source.step()
    controller.answer(nodes="")
    await source.step(30)
    assert sum(samples(source.metrics(), "jobtail_nodes")) == 3
    controller.answer(nodes="No nodes in the system\n")
    assert await source.step(30) == []
    assert samples(source.metrics(), "jobtail_nodes") == []


async def test_a_hung_directory_of_users_does_not_hold_up_the_privacy_rules(
    controller, stepping, monkeypatch
):
    may_answer = threading.Event()
    monkeypatch.setattr("pwd.getpwuid", lambda uid: may_answer.wait(20) and SimpleNamespace(pw_name="olga"))
    monkeypatch.setattr(privacy, "_LOOKUP_SECONDS", 0.2)
    source = stepping(SOURCE)
    said = privacy.privacy_table(source.pipeline.tracker).live
    await source.runners["privacy"].collect_once()
    assert said["squeue"].asked_as is None
    may_answer.set()
    await source.runners["privacy"].collect_once()
    assert said["squeue"].asked_as == "olga"
