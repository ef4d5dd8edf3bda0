"""Counts and their lists, on a small cluster where jobs are requeued, fail and end between pages.

The pages are made in this process, so that any viewer can ask at any moment.
"""

import html
import json
import re
import time
from contextlib import closing
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from jobtail.api.cache import Cache
from jobtail.api.job_order import SORT_KEYS
from jobtail.model.viewer import Viewer
from jobtail.store import Store
from jobtail.web.page_process import PageRequest
from jobtail.web.pages import content, page
from jobtail.web.pages.process import respond
from tests.pages.reading import Reading, text_of
from tests.support.questions import OPERATOR
from tests.support.replaying import Bench, accounts
from tests.support.slurm import T0, J, date_line, node
from tests.tracking.test_suspects import Day

PREEMPTED = J(1, "PREEMPTED", user="bob", node="node02", end=T0 + 20)
ON_FAILED_NODE = [J(number, "NODE_FAIL", node="node03", end=T0 + 30) for number in (2, 3, 4)]
TASKS = [
    J(11, "COMPLETED", array=(10, "1"), node="node02", start=T0 - 20, end=T0 + 10),
    J(12, "FAILED", "1:0", array=(10, "2"), start=T0 - 30, end=T0 + 40),
    J(13, "COMPLETED", array=(10, "3"), node="node02", start=T0 - 10, end=T0 + 45),
]
THROTTLED = [
    *(J(20 + task, array=(20, str(task))) for task in (1, 2)),
    J(23, "FAILED", "1:0", array=(20, "3"), node="node03", end=T0 + 5),
    J(20, "PENDING", reason="JobArrayTaskLimit", array=(20, "4-21%2")),
]
OTHERS = [
    J(30, "COMPLETED", user="bob", end=T0 + 9, node="node[01-02]"),
    J(31, "FAILED", "2:0", end=T0 + 8),
    J(
        32,
        "PENDING",
        reason="DependencyNeverSatisfied",
        dependency="afterok:31(failed)",
        submit=T0 - 2 * 86400,
    ),
    J(33, "COMPLETING", user="bob"),
    J(34, submit=T0 - 90_000, start=T0 - 80_000, limit="01:00:00"),
    J(35, "SUSPENDED"),
    J(40, "CANCELLED", array=(40, "1-7"), node="", user="bob", end=T0 + 7),
]
NODES = node("node01", "MIXED") + node("node02", "IDLE") + node("node04", "IDLE+DRAIN", "bad fan")


class Site:
    def __init__(self, folder, viewer=OPERATOR):
        self.folder, self.viewer = folder, viewer

    def get(self, address):
        parts = urlsplit(address)
        name, _, subject = parts.path[1:].replace("api/v1/", "api_").partition("/")
        request = PageRequest(
            name or "overview", self.viewer, parts.path, parse_qsl(parts.query, True), unquote(subject)
        )
        reply = respond(request, self.folder, Cache(self.folder))
        assert not reply.fault, reply.fault
        return reply.status, reply.body.decode()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 3600)
    with closing(Store.open(tmp_path)) as store:
        yield Bench(store, suspended=0)


@pytest.fixture
def site(bench, tmp_path):
    """The daemon first sees job 4 after its requeue."""
    earlier = [PREEMPTED, *ON_FAILED_NODE]
    bench.poll(0, *(job.but(state="RUNNING", end=None) for job in earlier[:-1]), accounts=accounts())
    again = [
        job.but(state="RUNNING", restarts=1, submit=job.end, start=T0 + 50, end=None, node="node01")
        for job in earlier
    ]
    ended = [job for job in (*TASKS, *THROTTLED, *OTHERS) if job.end]
    for minute in (1, 2):
        bench.poll(minute, *again, *TASKS, *THROTTLED, *OTHERS, accounts=accounts(*earlier, *again, *ended))
    bench.replay(date_line(T0) + NODES + date_line(T0 + 100) + node("node03", "DOWN", "no power"))
    return Site(tmp_path)


def counts_in(reading):
    """Each link whose words begin or end with a count. Ids, tasks and periods are no counts."""
    main = reading.html.partition('id="content"')[2]
    for attributes, inside in re.findall(r"(?s)<a ([^>]*)>(.*?)</a>", main):
        target, words = html.unescape(re.search(r'href="([^"]*)"', attributes)[1]), text_of(inside)
        count = re.search(r"^(?:All )?([\d,]+)\b(?! (?:hours|days|months))|\s([\d,]+)$", words)
        if count and not re.match("/(job|node|manager|profile)/", target):
            yield target, int((count[1] or count[2]).replace(",", "")), words


@pytest.mark.parametrize("viewer", [OPERATOR, Viewer("alice", sees_nodes=True)], ids=["operator", "user"])
def test_every_count_opens_as_many_rows_as_it_says(site, viewer, monkeypatch):
    monkeypatch.setattr(content, "_NODE_ROWS", 2)
    site.viewer = viewer
    filters = (
        "user=",
        "user=alice",
        "failed=true",
        "node=node02",
        "state=FAILED",
        "cause=node_failure",
        "until=3590s",
    )
    addresses = [f"{path}?{query}" for path in ("/", "/jobs", "/stalls", "/report") for query in filters]
    addresses += [
        "/nodes",
        "/nodes?user=bob",
        "/nodes?state=idle",
        "/nodes?at=3590s",
        "/jobs?at=3590s",
        "/jobs?attempts=true",
    ]
    addresses += ["/node/node01", "/node/node03", "/job/10", "/job/20", "/job/20_[2-6]", "/report?by=cause"]
    found = {count: address for address in addresses for count in counts_in(Reading(site, address))}
    for (target, count, words), address in found.items():
        listed = Reading(site, target)
        rows = listed.all_rows(urlsplit(target).path[1:])
        assert (listed.status, len(rows)) == (200, count), f"'{words}' on {address}"
        assert re.search(rf"<h2>(<span>)?\s*{count} ", listed.html), f"the total of {target}"
    assert {"a node failed 3", "18 pending", "1 idle", "2 completed"} <= {words for _, _, words in found}


def states(site, query):
    return [(row[0], row[2].split()[0]) for row in Reading(site, f"/jobs?{query}").rows("jobs")]


def test_requeued_attempts_have_their_causes_and_are_among_the_latest_failures(site):
    assert (
        states(site, "cause=preempted") == states(site, "cause=preempted&node=node02") == [("1", "RUNNING")]
    )
    assert states(site, "cause=preempted&node=node01") == []
    assert states(site, "cause=preempted&attempts=true") == [("1", "PREEMPTED")]
    failures = [row[1] for row in Reading(site, "/?user=").rows("failures")]
    assert failures == ["exited with an error", *["a node failed"] * 3, "preempted"]


def test_an_array_says_why_its_tasks_wait_and_keeps_its_state_under_a_filter(site):
    assert "18 pending (JobArrayTaskLimit)" in Reading(site, "/jobs?job=20").words("jobs")
    assert states(site, "job=10,20&failed=true") == [("20", "RUNNING"), ("10", "FAILED")]
    assert states(site, "job=10&node=node02") == [("10", "FAILED")]


def test_tasks_and_arrays_are_sorted_by_what_their_rows_show(site):
    assert [job for job, _ in states(site, "job=10&tasks=true&sort=-run_time_seconds")] == [
        "10_2",
        "10_3",
        "10_1",
    ]
    for query in ("job=10&tasks=true", "tasks=true&user=alice", "user=alice", "node=node02"):
        shown = [state for _, state in states(site, f"{query}&sort=state")]
        assert shown == sorted(shown) and len(set(shown)) > 1, query


@pytest.mark.parametrize("unfolded", ["", "&tasks=true"])
def test_no_row_repeats_or_is_lost_while_jobs_come_and_end(bench, tmp_path, monkeypatch, unfolded):
    for module in (content, page):
        monkeypatch.setattr(module, "ROWS_PER_PAGE", 5)
    jobs = [J(100 + at, start=T0 - at, name=f"n{at % 3}") for at in range(14)]
    jobs += [J(201 + at, start=T0 - 3 * at, array=(200, str(at))) for at in range(8)]
    bench.poll(0, *jobs)
    site, sorts = Site(tmp_path), [f"{sign}{key}" for key in SORT_KEYS for sign in ("", "-")]
    pages = {sort: [Reading(site, f"/jobs?sort={sort}{unfolded}")] for sort in sorts}
    at_first = {row[0] for row in pages["job_id"][0].all_rows("jobs")}
    assert f"1 to 5 of {len(at_first)}" in pages["job_id"][0].text
    for minute in range(1, 8):
        for at in range(minute - 1, 22, 4) if minute < 5 else ():
            outcome = {"state": "FAILED", "code": "1:0"} if at % 2 else {"state": "TIMEOUT"}
            jobs[at] = jobs[at].but(end=T0 + 60 * minute - 60, **outcome)
        jobs.append(J(300 + minute, submit=T0 + minute, start=T0 + minute))
        bench.poll(minute, *jobs)
        for read in pages.values():
            read += [read[-1].follow("Next")] if read[-1].link("Next") else []
    for sort, read in pages.items():
        shown = [row[0] for one in read for row in one.rows("jobs")]
        assert len(shown) == len(set(shown)) and at_first <= set(shown), sort


def test_a_job_first_seen_late_has_its_whole_timeline(site):
    job = Reading(site, "/job/4")
    assert [row[1].split()[0] for row in job.rows()] == ["NODE_FAIL", "RUNNING"]
    assert "pending 30s running 1m00s node fail pending 20s running 1m10s" in job.text


def test_an_array_started_when_its_first_task_did(bench, tmp_path):
    cancelled = J(6, "CANCELLED", array=(5, "3"), node="", start=T0 - 50, end=T0 - 50)
    first = J(7, array=(5, "1"), start=T0 - 40)
    bench.poll(0, cancelled, first)
    bench.poll(
        1, cancelled, first.but(restarts=1, submit=T0 + 5, start=T0 + 30), J(5, array=(5, "2"), start=T0 + 9)
    )
    assert (
        json.loads(Site(tmp_path).get("/api/v1/jobs")[1])["jobs"][0]["start_time"] == "2026-09-21T14:13:20Z"
    )


def test_a_job_with_two_stalls_is_under_both(site, bench):
    bench.replay(date_line(T0 + 130) + node("node01", "MIXED+NOT_RESPONDING"))
    bench.poll(3, *OTHERS)
    for reason in ("over_time_limit", "node_not_responding"):
        assert Reading(site, f"/stalls?job=34&reason={reason}").rows("stalls")[0][0].startswith("34 ")
    assert "is stalled" not in Reading(site, "/?failed=true").text + Reading(site, "/stalls?failed=true").text


def test_a_jobs_page_links_the_jobs_that_it_names_and_gives_its_log(site):
    job = Reading(site, "/job/32")
    assert "exit code 2" in job.follow("31").text
    assert "Log/home/alice/31.out" in job.follow("31").text
    assert Reading(site, "/job/10").link("10_2") == "/job/10_2"


def test_the_name_box_takes_an_id_on_the_page_and_in_the_api(site):
    def found(text):
        return [job["job_id"] for job in json.loads(site.get(f"/api/v1/jobs?search={text}")[1])["jobs"]]

    assert states(site, "search=10_2") == [("10_2", "FAILED")]
    assert (found("31"), found("999"), found("ORK") == found("")) == (["31"], [], True)


def test_the_parts_of_a_heterogeneous_job_are_listed_as_squeue_lists_them(bench, tmp_path):
    parts = (
        J(13 + at).text().replace(" JobName", f" HetJobId=13 HetJobOffset={at} JobName") for at in (0, 1)
    )
    bench.replay(date_line(T0) + "".join(parts))
    assert [job for job, _ in states(Site(tmp_path), "sort=job_id")] == ["13+0", "13+1"]
    assert "Job 13+1 (work, alice) is running" in Reading(Site(tmp_path), "/jobs").follow("13+1").text


def test_a_nodes_page_has_its_states_its_jobs_and_its_evidence(site, bench):
    bench.replay(date_line(T0 + 200) + node("node03", "IDLE"))
    found = Reading(site, "/nodes").follow("node03")
    assert [row[1:] for row in found.rows("states")] == [
        ["IDLE", ""],
        ["DOWN when first seen", "no power (root)"],
    ]
    assert len(found.follow("Only out of service").rows("states")) == 1
    assert [row[0] for row in found.rows("attempts")] == ["4", "3", "2", "20_3"]
    assert "20_1" in Reading(site, "/node/node01").words("jobs")
    assert site.get("/node/node09")[0] == 404


def test_a_suspect_nodes_page_shows_a_user_the_counts_and_no_one_elses_jobs(bench, tmp_path):
    bench.replay("".join(Day().usual().ends_on("bad").dumps))
    whole, own = (
        Reading(Site(tmp_path, viewer), "/node/bad") for viewer in (OPERATOR, Viewer("zoe", sees_nodes=True))
    )
    assert all("5 of 5 attempts by 4 users failed on it" in one.words("node") for one in (whole, own))
    assert (whole.link("41"), "/job/" in own.html) == ("/job/41", False)
