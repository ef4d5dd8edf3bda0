"""The front page and the lists, on a few thousand jobs."""

import csv
import io
import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import pytest

from jobtail.model.times import unix_time
from jobtail.words.units import hours
from tests.pages.busy_cluster import LONG_PROJECT, MANAGERS, MARKUP, NODES, STALLED
from tests.pages.reading import Reading


def api_ids(site, query):
    return [job["job_id"] for job in json.loads(site.get(f"/api/v1/jobs?limit=10000&{query}")[1])["jobs"]]


@pytest.mark.parametrize(
    "query",
    [
        "user=carol&state=PD&sort=-job_id",
        "failed=true&sort=-end_time",
        "node=n[001-002]&user=dave,bob&sort=name",
        "job=1&tasks=true&sort=job_id",
    ],
)
def test_the_pages_of_jobs_and_their_download_are_the_apis_rows(site, query):
    page, expected = Reading(site, f"/jobs?{query}"), api_ids(site, query)
    assert len(expected) > 15
    assert [row[0] for row in page.all_rows("jobs")] == expected
    download = site.get(page.link("Download CSV"))[1]
    assert [row["job_id"] for row in csv.DictReader(io.StringIO(download))] == expected


@pytest.mark.parametrize(
    ("search", "names"), [("rUN_49", {"Run_49"}), ("<IMG", {MARKUP}), ("Run_4*", set()), ("[", set())]
)
def test_a_search_finds_part_of_a_name_in_either_case(site, search, names):
    assert {row[1] for row in Reading(site, f"/jobs?search={search}").rows("jobs")} == names


def test_a_waiting_job_shows_its_reason_and_expected_start(site):
    ((_, _, state, *_),) = Reading(site, "/jobs?job=201").rows("jobs")
    assert re.fullmatch(r"PENDING Resources · expected to start .*\d\d:\d\d", state)


def test_a_filter_applies_to_all_of_the_front_page(site):
    page = Reading(site, "/?user=bob")
    assert "100 running 130 pending 30 stalled" in page.words("queue")
    assert "Ended in the last 24 hours 280 completed 20 did not complete" in page.words("ended")
    for section in ("stalls", "failures", "timelines", "managers", "events"):
        assert all("bob" in " ".join(row) for row in page.rows(section)) and page.rows(section), section
    assert "alice" not in page.text
    assert all(row[3] == "bob" for row in page.follow("100 running").rows("jobs"))
    assert Reading(site, "/?state=RUNNING").words("queue").startswith("In the queue 401 running 0 stalled")


def test_a_bad_filter_is_named_and_the_others_stay(site):
    page = Reading(site, "/?user=erin&since=lately")
    assert (page.status, "'lately' is not a time" in page.text, 'value="lately"' in page.html) == (
        400,
        True,
        True,
    )
    assert {row[3].split(",")[0] for row in page.rows("events")} == {"erin"}
    assert site.get("/jobs.csv?user=erin&since=lately")[0] == 400


def test_an_unknown_filter_is_never_passed_over_in_silence(site):
    front, jobs = Reading(site, "/?usr=bob"), Reading(site, "/jobs?usr=bob")
    assert (front.status, "no filter called usr" in front.text) == (200, True)
    assert (jobs.status, "did you mean 'user'?" in jobs.text) == (400, True)
    assert "did you mean 'default'?" in Reading(site, "/jobs?cluster=defalt").text


@pytest.mark.parametrize(
    "path", ["/", "/jobs", "/stalls", "/nodes", "/report", "/managers", "/events", "/job/1"]
)
@pytest.mark.parametrize(
    "query", ["page=0", "page=999999999999999", "before=999999999999999", "user=%ff%00", "after=x"]
)
def test_odd_parameters_never_break_a_page(site, path, query):
    assert site.get(f"{path}?{query}")[0] in (200, 400, 404)


def test_paging_keeps_every_kind_and_leads_both_ways(site):
    first = Reading(site, "/?kind=job_stalled&kind=job_requeued")
    rows = first.all_rows("events", "Older events")
    assert sorted(row[2].split(":")[0] for row in rows) == ["requeued"] + ["stalled"] * (len(STALLED) + 1)
    second = first.follow("Older events")
    assert second.follow("Older events").follow("Newer events").rows("events") == second.rows("events")
    assert second.follow("Newer events").rows("events") == first.rows("events")
    assert first.link("Newer events") is None


def test_events_are_in_the_order_of_their_times(site):
    page = Reading(site, "/events?user=erin,user1&user=bob&until=1m")
    times = re.findall(
        r'<td class="tight faint"><time datetime="([^"]*)"', page.html + page.follow("Older events").html
    )
    assert len(times) == 100
    assert times == sorted(times, reverse=True)
    assert unix_time(times[0]) <= time.time() - 60


def test_links_hold_a_moment_in_place_of_an_age(site):
    asked_at = time.time()
    (since,) = parse_qs(urlsplit(Reading(site, "/jobs?since=2h").link("Next")).query)["since"]
    assert asked_at - 7201 <= unix_time(since) <= time.time() - 7200


@pytest.mark.parametrize("path", ["/", "/events", "/jobs", "/report"])
def test_every_page_reads_a_time_with_no_zone_as_local(site, path):
    page = site.get(f"{path}?since=2025-03-11T12:00&until=2025-03-11")[1]
    assert "since=2025-03-11T17:00:00Z" in page
    assert "until=2025-03-12T04:59:59Z" in page


def test_every_stall_and_manager_can_be_reached(site):
    front = Reading(site, "/")
    stalls = front.follow(f"All {len(STALLED) + 1} stalls").all_rows("stalls")
    assert sorted(int(row[0].split()[0]) for row in stalls) == [200, *STALLED]
    managers = front.follow(f"All {MANAGERS} managers").all_rows("managers")
    assert len({row[0] for row in managers}) == MANAGERS
    assert [LONG_PROJECT, "active", "alice"] in [row[:3] for row in managers]
    assert len(Reading(site, "/managers?user=bob&search=PROJECT-1").rows("managers")) == 5


def test_nodes_in_trouble_come_first(site):
    page = Reading(site, "/nodes")
    assert page.rows("nodes")[0][0] == "n119"
    assert page.rows("nodes")[0][1].startswith(f"IDLE+DRAIN {MARKUP}")
    assert len(page.all_rows("nodes")) == site.get("/nodes.csv")[1].count("\n") - 1 == NODES + 1
    assert [row[0] for row in page.follow("1 unavailable").rows("nodes")] == ["n119"]


def test_the_report_has_the_commands_sums(site):
    page = Reading(site, "/report?by=cause&user=alice&failed=true&sort=-attempts")
    assert [(row[0], row[-5]) for row in page.rows("report")] == [
        ("out of time", "20"),
        ("exited with an error", "9"),
        ("command not found", "1"),
    ]
    sums = list(csv.DictReader(io.StringIO(site.get(page.link("Download CSV"))[1])))
    assert {row["cause"]: row["attempts"] for row in sums}["time_limit"] == "20"
    assert len(page.follow("out of time").rows("jobs")) == 20


def test_the_reports_trend_has_the_apis_figures(site):
    since = f"since={int(time.time()) - 5 * 86400}&until={int(time.time()) - 60}"
    days = json.loads(site.get(f"/api/v1/report?by=day&{since}")[1])
    busy = [row for row in days["rows"] if row["cpu_seconds"]]
    assert sum(row["cpu_seconds"] for row in busy) == days["total"]["cpu_seconds"] > 0
    page = site.get(f"/report?{since}")[1]
    assert all(f"<title>{row['day']}: {hours(row['cpu_seconds'])} allocated" in page for row in busy)
    assert site.get("/api/v1/report?by=colour")[0] == 400
