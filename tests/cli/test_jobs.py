"""`jobs`, and the API that gives the same rows."""

import csv
import io
import re
import time

import pytest

from jobtail.api.job_order import SORT_KEYS
from jobtail.api.job_selection import count_states, select_jobs
from jobtail.intake.files.capture import CaptureFeed
from jobtail.machine import capture_zones
from jobtail.model.filter import read_filter
from jobtail.model.policy import Origin
from jobtail.web.pages.data import jobs_json
from tests.support.commands import json_lines
from tests.support.questions import json_route, view_of
from tests.support.slurm import T0, J, dump

DAY = 86400
OLD = J(1, "FAILED", "2:0", submit=T0 - 3 * DAY, start=T0 - 3 * DAY, end=T0 - 2 * DAY)
QUEUE = (
    J(2, name="train-a", node="node[01-02]"),
    J(3, "PENDING", reason="DependencyNeverSatisfied", user="bob", account="biology", partition="gpu,batch"),
    J(4, "COMPLETED", name="train-b", end=T0 - 10, node="node03"),
    J(5, "TIMEOUT", "0:15", user="bob", partition="gpu", end=T0 - 20, node="node02", name="=1+1"),
    J(11, "COMPLETED", array=(10, "1"), end=T0 - 5),
    J(12, "FAILED", "3:0", array=(10, "2"), end=T0 - 4),
    J(13, array=(10, "3"), node="node03"),
    J(10, "PENDING", reason="Resources", array=(10, "4-9")),
)
FIELDS = (
    "cluster job_id name user account partition qos state reason exit_code cause stall submit_time "
    "start_time end_time expected_start_time node_list cpus gpus memory_bytes time_limit_seconds "
    "run_time_seconds attempts cpu_seconds_used max_rss_bytes cpu_efficiency memory_efficiency"
)


@pytest.fixture(autouse=True)
def _a_minute_later(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: T0 + 60)


@pytest.fixture
def queue(bench):
    bench.replay(dump(-2 * DAY / 60, OLD) + dump(-0.05, *QUEUE) + dump(0, *QUEUE))
    return bench


@pytest.fixture
def rows(ask):
    return lambda *arguments: json_lines(ask("jobs", "--json", *arguments).stdout)


def ids(rows):
    return " ".join(row["job_id"] for row in rows)


@pytest.mark.parametrize(
    ("options", "listed"),
    [
        ("", "2 3 4 5 10"),
        ("1", "1"),
        ("5 2,1", "1 2 5"),
        ("--since 3d", "1 2 3 4 5 10"),
        ("--until 1d", "1"),
        ("--user bob", "3 5"),
        ("--user bob,alice --account biology", "3"),
        ("--partition gpu", "3 5"),
        ("--node node02", "2 5"),
        ("--node node03 --tasks", "4 10_3"),
        ("--name train-*", "2 4"),
        ("--state timeout,R", "2 5 10"),
        ("--failed", "5 10"),
        ("--failed --tasks", "5 10_2"),
        ("--stalled", "3"),
        ("--sort -user --limit 2", "5 3"),
        ("10_5", "10_5"),
        ("10_2 10_7", "10_2 10_7"),
        ("12", "10_2"),
        ("10_[3-5] --tasks", "10_3 10_4 10_5"),
    ],
)
def test_filters(queue, rows, options, listed):
    assert ids(rows(*options.split())) == listed


def test_a_row_has_the_promised_fields_and_no_forecast_as_a_fact(queue, rows):
    running, waiting, ended = rows(2, 3, 5)
    assert set(FIELDS.split()) <= running.keys()
    assert (running["exit_code"], running["end_time"], running["reason"]) == (None, None, None)
    assert (waiting["stall"], waiting["node_list"]) == ("dependency_never_satisfied", None)
    assert (ended["exit_code"], ended["end_time"], ended["attempts"]) == ("0:15", "2026-09-21T14:13:40Z", 1)


def test_an_array_is_one_row_that_lists_all_its_tasks(queue, rows):
    every = {"RUNNING": "3", "PENDING": "4-9", "FAILED": "2", "COMPLETED": "1"}
    assert [(row["state"], row["task_states"]) for row in rows(10)] == [("RUNNING", every)]
    (failed,) = rows(10, "--failed")
    assert (failed["state"], failed["exit_code"], failed["task_states"]) == ("RUNNING", None, every)
    assert rows("10_[2,5-6]")[0]["task_states"] == {"PENDING": "5-6", "FAILED": "2"}


def test_what_an_arrays_tasks_disagree_on_is_unknown(bench, rows):
    first = J(21, "FAILED", "1:0", array=(20, "1"), end=T0 - 9, limit="01:00:00")
    second = first.but(id=22, array=(20, "2"), code="2:0", end=T0 - 3, limit="02:00:00")
    bench.replay(dump(0, first, second, first.but(id=20, array=(20, "3"), state="COMPLETED", code="0:0")))
    (row,) = rows(20)
    assert (row["exit_code"], row["time_limit_seconds"], row["cpus"]) == (None, None, 4)
    assert (row["end_time"], row["run_time_seconds"]) == ("2026-09-21T14:13:57Z", 27)


@pytest.mark.parametrize("kind", ["squeue", "scontrol", "capture"])
def test_a_run_time_counts_up_to_the_last_poll_though_the_record_is_unchanged(bench, rows, kind):
    jobs = (J(1), J(2, "COMPLETED", start=T0 - 60, end=T0), J(4, array=(3, "1")))
    if kind == "capture":
        bench.replay(dump(0, *jobs) + dump(5, *jobs))
    else:
        bench.poll(0, *jobs, kind=kind)
        bench.poll(5, *jobs, kind=kind)
    longest_first = rows("--sort", "-run_time_seconds")
    assert [(row["job_id"], row["run_time_seconds"]) for row in longest_first] == [
        ("3", 330),
        ("1", 330),
        ("2", 60),
    ]


def test_a_huge_array_shows_exactly_its_four_failures(bench, rows, ask):
    bad = (7, 4242, 65000, 99999)
    good = J(50, "COMPLETED", array=(50, "1-6,8-4241,4243-64999,65001-99998,100000"), end=T0)
    bench.replay(dump(0, good, *(J(50 + n, "FAILED", "1:0", array=(50, str(n)), end=T0) for n in bad)))
    assert ids(rows("--failed", "--tasks")) == "50_7 50_4242 50_65000 50_99999"
    assert rows(50)[0]["task_counts"] == {"FAILED": 4, "COMPLETED": 99_996}
    assert re.search(r"failed \[7,4242,65000,99999\], .*99,996 completed", ask("jobs").stdout)


def test_terminals_show_local_time_and_json_utc(queue, rows, ask, monkeypatch):
    monkeypatch.setenv("TZ", "JST-9")
    time.tzset()
    assert "Sep 21 23:13" in ask("jobs", 4).stdout
    assert rows(4)[0]["end_time"] == "2026-09-21T14:13:50Z"


def test_csv_has_the_same_rows_and_no_formula(queue, rows, ask):
    table = list(csv.DictReader(io.StringIO(ask("jobs", "--csv").stdout)))
    assert (ids(table), list(table[0])) == (ids(rows()), list(rows()[0]))
    assert (table[3]["name"], table[0]["end_time"]) == ("'=1+1", "")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["404"], "such as 10"),
        (["10_12"], "write one like 10_1"),
        (["2_1"], "is not an array"),
        (["job7"], "like 1234, 1234_7"),
        ([""], "the job is empty"),
        (["--state", "FAILD"], "did you mean 'FAILED'"),
        (["--cause", "oom"], "out_of_memory"),
        (["--since", "last week"], "such as 2h"),
        (["--since", "1d", "--until", "2d"], "older one first"),
        (["--cluster", "defualt"], "did you mean 'default'"),
        (["--sort", "usr"], "did you mean 'user'"),
        (["--json", "--csv"], "not both"),
    ],
)
def test_a_mistake_gets_a_right_example(queue, ask, arguments, words):
    result = ask("jobs", *arguments)
    assert (words in result.stderr, bool(result.exit_code), result.stdout) == (True, True, "")


def test_with_the_daemon_down_it_says_how_old_the_data_is(queue, ask):
    assert "not running" not in ask("jobs").output
    queue.store.close()
    assert "what it knew 1m00s ago" in ask("jobs").stderr
    for_programs = ask("jobs", "--json")
    assert ("not running" in for_programs.stderr, len(json_lines(for_programs.stdout))) == (True, 5)


@pytest.mark.parametrize("tasks", ["true", "false"])
@pytest.mark.parametrize("sort", [*SORT_KEYS, "-end_time"])
def test_the_apis_pages_add_up_to_the_commands_rows(queue, rows, sort, tasks):
    paged, offset = [], 0
    while offset is not None:
        query = {"sort": sort, "tasks": tasks, "limit": "2", "offset": str(offset)}
        reply = json_route(jobs_json, queue.store, query.items())
        paged, offset = paged + reply["jobs"], reply["next_offset"]
        assert reply["more"] == (offset is not None)
    assert paged == rows("--sort", sort, *["--tasks"] * (tasks == "true"))


@pytest.mark.parametrize("pair", [("usr", "ann"), ("limit", "0"), ("failed", "maybe"), ("offset", "-1")])
def test_the_api_refuses_what_it_cannot_read(queue, pair):
    with pytest.raises(ValueError, match=pair[0]):
        json_route(jobs_json, queue.store, [pair])


@pytest.mark.parametrize("pairs", [[], [("failed", "true")], [("tasks", "true")], [("state", "R")]])
def test_a_page_of_the_newest_jobs_is_a_slice_of_them_all(queue, pairs):
    def listed(**paging):
        return json_route(jobs_json, queue.store, [*pairs, ("sort", "-job_id"), *paging.items()])["jobs"]

    assert [listed(limit="1", offset=str(at))[0] for at in range(len(listed()))] == listed()


def test_states_are_counted_by_task(queue):
    def counts(*pairs):
        view = view_of(queue.store)
        return count_states(view, select_jobs(view, read_filter(pairs, T0)))

    assert counts(("user", "alice")) == {"PENDING": 6, "COMPLETED": 2, "RUNNING": 2, "FAILED": 1}
    assert counts(("job", "10_[2,5-6],2")) == {"PENDING": 2, "FAILED": 1, "RUNNING": 1}


def test_equal_ids_on_two_clusters_are_two_jobs(bench, rows, ask):
    for cluster, job in (("east", J(7, "FAILED", "1:0", end=T0)), ("west", J(7, "COMPLETED", end=T0))):
        feed = CaptureFeed(bench.pipeline, Origin(cluster, cluster), "capture.txt", "", capture_zones(None))
        feed.feed(dump(0, job).encode())
        feed.finish(ends_snapshot=True)
    bench.pipeline.commit()
    assert [(row["cluster"], row["state"]) for row in rows(7)] == [("east", "FAILED"), ("west", "COMPLETED")]
    assert ask("show", 7).stdout.count("job 7") == 2
    assert "choose one, as in --cluster east" in ask("wait", 7).stderr
    assert [ask("wait", 7, "--cluster", cluster).exit_code for cluster in ("east", "west")] == [1, 0]
