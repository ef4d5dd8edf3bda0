"""The pages and the events API on a store with two clusters, a recycled id and a large array."""

import gzip
import json
import sqlite3
from contextlib import closing

import pytest

from tests.store.busy_day import RELEASED, settings
from tests.support import story, until
from tests.support.process import RunningDaemon
from tests.support.slurm import J, dump
from tests.support.web_server import WebServer

TASKS = 2500  # more events than one page holds


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("state", "north", "south"):
        (folder / name).mkdir()
    (folder / "state/jobtail.db").write_bytes(
        gzip.decompress((RELEASED / "version-1-busy.db.gz").read_bytes())
    )
    tasks = (J(5000 + task, array=(5000, str(task))) for task in range(1, TASKS + 1))
    (folder / "south/array.txt").write_text(dump(5, J(1, name="southern"), J(3, "PENDING"), *tasks))
    with (
        WebServer() as webhook,
        RunningDaemon(folder, settings(webhook.url, 1), environment={"TZ": "EST5"}) as daemon,
    ):
        until(lambda: api(daemon, f"job=5000_{TASKS}")["events"])
        yield daemon


def api(site, query):
    return json.loads(site.get(f"/api/v1/events?{query}")[1])


@pytest.mark.parametrize("task", [1, TASKS])
def test_any_task_of_a_large_array_is_found(site, task):
    assert site.get(f"/job/5000_{task}")[0] == 200
    reply = api(site, f"job=5000_{task}&limit=2")
    assert (story(reply["events"]), reply["more"]) == ([f"5000_{task} >RUNNING"], False)


def test_a_page_that_leaves_events_out_leads_to_them(site):
    page = site.get("/job/5000")[1]
    assert "job 5000_1<" not in page
    older = page.partition('only the newest events. <a href="')[2].partition("#")[0].replace("&amp;", "&")
    assert (f"job 5000_{TASKS - 19}<" in page, f"job 5000_{TASKS - 20}<" in page) == (True, False)
    assert f"job 5000_{TASKS - 20}<" in site.get(older)[1]


def test_the_api_says_which_events_are_of_which_job(site):
    reply = api(site, "job=1")
    names = {event["id"]: event["name"] for event in reply["events"]}
    assert sorted((job["cluster"], [names[id] for id in job["event_ids"]]) for job in reply["jobs"]) == [
        ("north", ["second"]),
        ("north", ["work", "work"]),
        ("south", ["southern"]),
    ]
    assert [event["name"] for event in api(site, "job=1&cluster=south")["events"]] == ["southern"]


def test_the_jobs_of_one_id_get_a_timeline_each(site):
    page = site.get("/job/1")[1]
    assert "3 different jobs have had this id" in page
    assert page.count('aria-label="1: PENDING, then RUNNING"') == 2
    assert page.count('aria-label="1: RUNNING, then FAILED"') == 1
    assert "southern" not in site.get("/job/1?cluster=north")[1]
    assert site.get("/job/3?cluster=north")[0] == 404


def test_a_time_with_no_zone_is_in_the_daemons_zone(site):
    assert story(api(site, "since=2026-09-24+09:13:50&until=2026-09-24+09:13:50")["events"]) == ["1 >RUNNING"]


def test_the_jobs_api_takes_filters_and_refuses_others(site):
    jobs = json.loads(site.get("/api/v1/jobs?job=9&failed=true")[1])["jobs"]
    assert [(job["user"], job["cause"]) for job in jobs] == [("carol", "exit_status")]
    assert site.get("/api/v1/jobs?usr=carol")[0] == 400


def test_the_nodes_api_takes_filters_and_refuses_others(site):
    nodes = json.loads(site.get("/api/v1/nodes?cluster=south")[1])["nodes"]
    assert [(node["name"], node["reason"]) for node in nodes] == [("n1", "fan")]
    assert site.get("/api/v1/nodes?usr=carol")[0] == 400


def test_a_store_that_cannot_be_read_is_a_503_that_is_logged_once(site):
    with closing(sqlite3.connect(site.state_dir / "jobtail.db")) as connection, connection:
        connection.execute("UPDATE events SET body = x'ff' WHERE job_id = '1500'")
    assert [site.get("/job/1500")[0] for _ in range(3)] == [503] * 3
    until(lambda: "store_unreadable" in site.log())
    (line,) = [line for line in site.log().splitlines() if "store_unreadable" in line]
    assert "a row of events cannot be read" in line
