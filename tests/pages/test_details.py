"""The pages of one job, array, manager or profile."""

import re

import pytest

from jobtail.web.pages.charts import task_map
from tests.pages.busy_cluster import EARLY_FAILURES, HUGE_FAILURES, LONG_PROJECT, THROTTLED_FAILURES
from tests.pages.reading import Reading


def failed_cells(page):
    return re.findall(r'<a class="bad" tabindex="-1" href="([^"]*)"', page.html)


def test_a_job_leads_with_why(site):
    page = Reading(site, "/job/202")
    parts = (
        "ran out of memory",
        "Try --mem=16G",
        "Attempts",
        "Used against requested",
        "Timeline",
        "Details",
    )
    places = [page.text.index(words) for words in parts]
    assert places == sorted(places)
    assert [row[:3] for row in page.rows()] == [["1", "REQUEUED", "node01"], ["2", "OUT_OF_MEMORY", "n007"]]
    assert "12% 7m30s of 1h00m" in page.text
    assert "202: PENDING, then RUNNING, then PENDING, then RUNNING, then OUT_OF_MEMORY" in page.html


@pytest.mark.parametrize(
    ("job", "failures"),
    [
        *((job, THROTTLED_FAILURES) for job in ("1", "1_[1-100]", "1_%5B1-100%2520%5D", "1_[1-100%20]")),
        ("1000", EARLY_FAILURES),
        ("20000", HUGE_FAILURES),
    ],
)
def test_an_array_shows_all_its_failures(site, job, failures):
    page = Reading(site, f"/job/{job}")
    throttle = "%20" if failures is THROTTLED_FAILURES else ""
    assert f">--array={','.join(map(str, failures)).replace('1,2', '1-2')}{throttle}</pre>" in page.html
    assert f"{len(failures)} failed" in page.text
    assert "…" not in page.text


def test_an_arrays_failures_are_grouped_by_cause_and_node(site):
    page = Reading(site, "/job/1")
    assert page.rows("failures") == [
        ["exited with an error (1:0)", "3", "3, 17, 42", "n000: 3,42 n002: 17"],
        ["command not found (127:0)", "1", "88", "n001: 88"],
    ]
    assert [cell.partition("?")[0] for cell in failed_cells(page)] == [
        f"/job/1_{n}" for n in THROTTLED_FAILURES
    ]


def test_the_map_of_100_000_tasks_leads_to_each_failure(site):
    page = Reading(site, "/job/20000")
    assert len(page.html) < 200_000
    closer = [Reading(site, cell.replace("&amp;", "&")) for cell in failed_cells(page)]
    assert [failed_cells(part)[0].partition("?")[0] for part in closer] == [
        f"/job/20000_{n}" for n in HUGE_FAILURES
    ]


@pytest.mark.parametrize("completed", ["1-999", "1-1000", "1-4000000", "5-3999999:7", "1-1500,3000000"])
def test_a_map_counts_each_task_once(completed):
    cells = task_map({"COMPLETED": completed, "FAILED": "0"}).cells
    spans = (re.split("[-:]", piece) for piece in completed.split(","))
    size = sum(
        len(range(int(s[0]), int(s[min(1, len(s) - 1)]) + 1, int(s[2]) if s[2:] else 1)) for s in spans
    )
    assert len(cells) <= 1000
    assert sum(sum(cell.counts.values()) for cell in cells) == size + 1
    assert next(iter(cells[0].counts)) == "FAILED"


def test_a_task_is_shown_by_itself(site):
    page = Reading(site, "/job/1_3")
    assert [row[1:3] for row in page.rows("events")] == [
        ["job 1_[1-100]", "PENDING"],
        ["job 1_3", "PENDING → FAILED 1:0"],
    ]
    assert page.html.count("<svg") == 1
    assert "4 failed" in page.follow("The whole array").text


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("/job/1_500", "has the tasks 1-100"),
        ("/job/999999", "No job 999999 is known"),
        ("/job/abc", "is not a job id"),
        ("/manager/none", "No manager none is known"),
        ("/profile/none", "No profile none is known"),
    ],
)
def test_what_is_not_there_is_explained(site, address, words):
    page = Reading(site, address)
    assert (page.status, words in page.text) == (404, True)


def test_a_manager_has_its_whole_name_its_owner_and_its_course(site):
    page = Reading(site, "/managers?search=longer").follow(LONG_PROJECT)
    assert f"Manager {LONG_PROJECT} (alice, login1:9000) is running" in page.text
    assert "waiting: at most 14, last 10. running: at most 4, last 4." in page.html
    assert "workers: at most 4, last 4." in page.html


def test_a_profile_names_its_job_and_the_evidence(site):
    page = Reading(site, "/profiles").follow("<executable> --groups 1024 --procs 2,1,1")
    assert re.search(r"203 kripke user1.* the one job .* and worked in its folder", page.words("job"))
    assert [row[2] for row in page.rows()] == ["22.05", "21.84"]
