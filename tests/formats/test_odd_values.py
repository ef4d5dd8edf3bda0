"""Values and layouts that real reports hold, and that are easy to misread."""

import json

import pytest

from tests.support import story
from tests.support.captures import content, fields, read
from tests.support.replaying import Bench
from tests.support.slurm import J, dump

SACCT = "JobID|JobName|User|State|ExitCode|Elapsed\n11|fit|ann|COMPLETED|0:0|00:10:00\n"


@pytest.mark.parametrize("unset", ["16?", "0?", "16?n"])
def test_a_size_with_a_question_mark_is_unknown(unset):
    table = (
        f"JobID|State|NCPUS|ReqMem|MaxRSS\n1|FAILED|2|{unset}|16?\n1.batch|FAILED|2||5M\n2|FAILED|1|16M|\n"
    )
    records, problems = read(table)
    assert fields(records, "memory_bytes", "max_rss_bytes") == [(None, 5 << 20), (16 << 20, None)]
    assert not problems


def test_odd_marks_among_a_jobs_resources():
    table = "JobID|State|AllocTRES|AllocGRES\n1|FAILED|cpu=4,mem=16?,node=1|7696487:2\n"
    assert fields(read(table)[0], "cpus", "memory_bytes", "gpus") == [(4, None, 2)]


def test_gpus_for_each_socket():
    text = "JobId=1 JobName=a\n JobState=PENDING\n NumNodes=3\n Socks/Node=2\n TresPerSocket=gres/gpu:2\n\n"
    assert fields(read(text)[0], "gpus") == [(12,)]


def queue_json(**job):
    return json.dumps({"jobs": [{"job_id": 1, "job_state": ["PENDING"], **job}]}, indent=2)


@pytest.mark.parametrize(
    ("asked", "gpus"),
    [
        ({"tres_per_task": "cpu=1,gres/gpu=2", "tasks": {"set": True, "number": 3}}, 6),
        ({"tres_per_task": "gres:gpu:a100:2", "tasks": 1}, 2),
        ({"tres_per_task": "cpu=4", "tasks": 3}, 0),
        ({"tres_per_task": "gres/gpu:1", "node_count": 2, "tasks_per_node": 3}, 6),
        ({"tres_per_task": "gres/gpu:1", "node_count": 2, "tasks_per_node": 65534}, 2),
        ({"tres_per_socket": "gres/gpu:2", "node_count": 3, "sockets_per_node": 2}, 12),
    ],
)
def test_gpus_for_each_task_in_json(asked, gpus):
    assert fields(read(queue_json(**asked))[0], "gpus") == [(gpus,)]


def test_json_whose_times_and_numbers_a_script_has_rewritten():
    records, _ = read(queue_json(submit_time="2025-03-04T09:00:00.000", cpus="4", restart_cnt=2.0), "UTC")
    assert fields(records, "submit_time", "cpus", "restarts") == [("2025-03-04T09:00:00Z", 4, 2)]


def test_stars_in_json_are_the_users():
    assert fields(read(queue_json(name="a= **b** c"))[0], "name") == [("a= **b** c",)]


def test_sdiag_as_json():
    statistics = {
        "req_time": {"set": True, "number": 1741080000},
        "server_thread_count": 3,
        "schedule_cycle_last": 140,
        "rpcs_by_user": [{"user": "ann", "user_id": 2001, "count": 9, "total_time": 800}],
    }
    (found,), problems = read(json.dumps({"statistics": statistics, "meta": {}}))
    assert fields([found], "captured_at", "threads", "main_last_cycle_microseconds") == [
        ("2025-03-04T09:20:00Z", 3, 140)
    ]
    assert (len(found["users"]), problems) == (1, [])


def test_a_column_with_no_width_shifts_those_after_it():
    table = (
        "   JOBID PRIORITY     USER ST       TIME  TIME_LEFT\n"
        "      21 4294901700      ann  R      20:35      39:25\n"
        "      22 7      ben  R    1:02:03      57:57\n"
    )
    assert fields(read(table)[0], "user", "run_time_seconds") == [("ann", 1235), ("ben", 3723)]


@pytest.mark.parametrize("form", ["field/sacct-table-a.txt", "field/sacct-parsable-a.txt"])
def test_a_header_of_sacct_in_capitals(form):
    text = content(form).decode()
    header = next(line for line in text.splitlines() if "JobID" in line)
    assert read(text.replace(header, header.upper())) == read(text)


@pytest.mark.parametrize("case", [str.upper, str.lower, str.title, lambda header: header])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("JobID|State|Start|End|Elapsed", "7|CANCELLED by 5|2025-03-04T09:00:00|2025-03-04T09:01:00|01:00"),
        ("JobID|State|Submit|Timelimit", "7|CANCELLED by 5|2025-03-04T09:00:00|01:00:00"),
        ("JOBID|NAME|STATE|TIME|NODES|NODELIST(REASON)", "7|fit|RUNNING|1:00|1|n1"),
        ("JOBID PARTITION NAME USER ST TIME NODES", "7 cpu fit ann R 1:00 1"),
    ],
)
def test_a_header_is_known_by_its_titles_in_any_case(header, row, case):
    records, problems = read(f"{case(header)}\n{row}\n", "UTC")
    assert (len(records), problems) == (1, [])
    assert records == read(f"{header}\n{row}\n", "UTC")[0]


@pytest.mark.parametrize(("used", "asked"), [("1.5 GB", "8.0 GB"), ("1.50 GiB", "8GB"), ("1536 MB", "8 GiB")])
def test_the_sizes_of_a_sites_own_seff(used, asked):
    report = (
        "Job ID: 5\nCluster: east\nState: COMPLETED (exit code 0)\nCores: 4\n"
        f"Memory Utilized: {used}\nMemory Efficiency: 18.75% of {asked} (2.00 GB/core)\n"
    )
    assert fields(read(report)[0], "max_rss_bytes", "memory_bytes") == [(3 << 29, 8 << 30)]


def test_a_report_that_only_resembles_seff_says_what_it_lacks():
    report = "Job ID: 5\nCluster: east\nUser/Group: ann/lab\nState: COMPLETED\nCores: 4\nCPU Time: 1h\n\n"
    (problem,) = read(report)[1]
    assert "resembles seff's, but has no readable CPU Utilized" in problem.message
    assert not read(content("field/seff-a.txt"))[1]


@pytest.mark.parametrize("cut_at", [0, 29, 30, 100])
def test_lines_that_end_in_cr_alone(cut_at):
    text = dump(0, J(1), J(2))
    assert read(text.replace("\n", "\r"), cut_at=cut_at) == read(text)


def test_specialised_cores_are_not_idle():
    bench = Bench()
    bench.replay("NodeName=n1 Arch=x86_64\n   CPUAlloc=10 CPUEfctv=14 CPUTot=16\n   State=MIXED\n\n")
    idle = [line for line in bench.metrics().splitlines() if "cpus" in line and '"idle"' in line]
    assert {line.rpartition(" ")[2] for line in idle} == {"4"}


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_tailed_table_whose_last_row_is_cut_gives_the_others_and_says_so_once(end):
    bench = Bench()
    feed = bench.feed()
    feed.feed(f"{SACCT}12|plot|ann|COMPL{end}".encode())
    feed.pause(quiet=True)
    bench.pipeline.commit()
    assert story(bench.events) == ["11 >COMPLETED"]
    assert ["12|plot" in problem.message for problem in bench.problems] == [True]
