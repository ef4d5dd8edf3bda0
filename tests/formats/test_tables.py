"""What a captured table may and may not say."""

import json

import pytest

from tests.support import of_kind, samples, story
from tests.support.captures import content, fields, read
from tests.support.replaying import Bench, replay

HEADER = "             JOBID PARTITION     NAME     USER ST       TIME  NODES NODELIST(REASON)\n"
SACCT = "JobID|User|State|ExitCode\n"


def date(minute):
    return f"Tue Mar  4 10:{minute:02}:00 UTC 2025\n"


def row(job_id, state="R", name="fit", user="ann"):
    place = {"PD": "(Priority)", "CA": ""}.get(state, "cn01")
    return f"{job_id!s:>18.18}     batch {name:>8.8} {user:>8.8} {state:>2}       0:30      1 {place}\n"


def queue(minute, *rows):
    return date(minute) + HEADER + "".join(each if "\n" in str(each) else row(each) for each in rows)


def test_a_value_that_fills_its_column_is_unknown():
    rows = (
        row(1, name="assemble_genome", user="christopher"),
        row(2, name="fit the model"),
        row(3, name="a b"),
    )
    assert fields(read(queue(0, *rows))[0], "name", "user") == [(None, None), (None, "ann"), ("a b", "ann")]


def test_a_cut_task_list_is_the_same_array():
    waiting = row("14_[1,3,5,7,11,13,17,19]", "PD")
    later = row("14_[3,5,7,11,13,17,19]", "PD"), row("14_1")
    events = replay(queue(0, waiting) + queue(1, *later) + queue(2, *later) + date(3))
    assert "14_1 PENDING>RUNNING" in story(events)
    assert not of_kind(events, "job_vanished")


def test_a_header_alone_is_an_empty_queue():
    assert story(replay(queue(0, 1) + queue(1) + date(2))) == ["1 >RUNNING", "1 vanished"]


def test_tables_with_no_dates_follow_each_other():
    tables = HEADER + row(1) + row(2, "PD") + HEADER + row(2) + HEADER
    assert story(replay(tables)) == ["1 >RUNNING", "2 >PENDING", "2 PENDING>RUNNING", "1 vanished"]


@pytest.mark.parametrize(
    "instead",
    [
        "slurm_load_jobs error: Unable to contact slurm controller (connect failure)\n",
        "squeue: error: Invalid user: x\n" + HEADER,
        "bash: squeue: command not found\n",
        "",
        HEADER + row(2)[:40] + "\n",
        "$ squeue -t PD\n" + HEADER,
        "$ squeue -u ben\n" + HEADER + row(2),
        SACCT + "2|ann|RUNNING|0:0\n",
        json.dumps({"jobs": [], "meta": {"command": ["sacct", "--json"]}}) + "\n",
    ],
)
def test_what_is_not_the_whole_queue_makes_no_job_vanish(instead):
    assert story(replay(queue(0, 1, 2) + date(1) + instead + queue(2, 1, 2) + date(3))) == [
        "1 >RUNNING",
        "2 >RUNNING",
    ]


def test_the_rows_of_another_table_are_not_squeues():
    sprio = "          JOBID PARTITION   PRIORITY\n                 2     batch       1000\n"
    bench = Bench()
    assert story(bench.replay(queue(0, 1, 2) + sprio + queue(1, 2) + sprio + date(2)))[-1] == "1 vanished"
    assert not bench.problems


def test_accounting_gives_the_end_of_a_job_that_left_the_table():
    text = (
        queue(0, 1, 2) + queue(1, 2) + SACCT + "1|ann|FAILED|3:0\n2|ann|RUNNING|0:0\n" + queue(2, 2) + date(3)
    )
    assert story(replay(text)) == ["1 >RUNNING", "2 >RUNNING", "1 RUNNING>FAILED"]


def test_a_preempted_attempt_is_no_end_while_the_queue_lists_the_job():
    text = queue(0, 1) + queue(1, row(1, "PD")) + SACCT + "1|ann|PREEMPTED|0:0\n" + queue(2, 1) + date(3)
    assert story(replay(text)) == ["1 >RUNNING", "1 RUNNING>PENDING", "1 PENDING>RUNNING"]


def test_others_jobs_in_accounting_do_not_vanish_from_ones_own_queue():
    text = queue(0, 1) + SACCT + "9|ben|RUNNING|0:0\n" + queue(1, 1) + queue(2, 1)
    assert story(replay(text)) == ["1 >RUNNING", "9 >RUNNING"]


@pytest.mark.parametrize("last", ["COMPLETED", "NODE_FAIL"])
def test_attempts_far_apart_are_one_job_and_are_told_once(last):
    rows = f"{SACCT}1|ann|NODE_FAIL|0:0\n2|ann|COMPLETED|0:0\n1|ann|PREEMPTED|0:0\n1|ann|{last}|0:0\n"
    events = replay(date(0) + rows + date(1) + rows)
    assert [event["cause"] for event in of_kind(events, "job_requeued")] == ["node_failure", "preempted"]
    assert [event["to"] for event in of_kind(events, "job_state_changed", job_id="1")] == [last]


def test_a_long_table_is_handed_on_before_its_end_and_keeps_a_retried_job(monkeypatch):
    monkeypatch.setattr("jobtail.formats.capture.forms.accounting._JOBS_BUFFERED", 10)
    bench = Bench()
    feed = bench.feed()
    feed.feed(
        (SACCT + "1|ann|PREEMPTED|0:0\n" + "".join(f"{n}|ann|COMPLETED|0:0\n" for n in range(2, 40))).encode()
    )
    assert feed.records > 20
    feed.feed(b"1|ann|FAILED|1:0\n")
    feed.finish(ends_snapshot=False)
    bench.pipeline.commit()
    assert [line for line in story(bench.events) if line.startswith("1 ")] == ["1 requeued", "1 >FAILED"]


def test_a_recycled_id_in_one_table_is_two_jobs():
    rows = "1|ann|FAILED|1:0|2025-01-01T00:00:00\n1|ben|COMPLETED|0:0|2025-03-01T00:00:00\n"
    assert story(replay("JobID|User|State|ExitCode|Submit\n" + rows)) == ["1 >FAILED", "1 >COMPLETED"]


def test_steps_give_the_cause_and_the_usage():
    text = (
        "JobID|State|ExitCode|MaxRSS|NTasks|TotalCPU|ReqMem|NCPUS\n7|FAILED|1:0|||01:30.500|2Gc|4\n"
        "7.batch|FAILED|1:0|1024K|1|00:00.500||4\n7.0|OUT_OF_MEMORY|0:125|2G|4|01:30.000||4\n"
    )
    assert fields(read(text)[0], "max_rss_bytes", "cpu_seconds_used", "memory_bytes") == [
        (8 << 30, 90.5, 8 << 30)
    ]
    assert [event["cause"] for event in replay(text)] == ["out_of_memory"]


def test_a_row_that_can_be_read_in_two_ways_is_left_out_with_a_message():
    records, problems = read("JobID|JobName|State|Comment\n1|a|FAILED|COMPLETED|b\n2|a|b|FAILED|\n")
    assert fields(records, "job_id", "name", "state") == [("2", "a|b", "FAILED")]
    assert [(problem.line, "more than one way" in problem.message) for problem in problems] == [(2, True)]


def test_a_cut_id_is_left_out_with_advice():
    records, problems = read(content("field/sacct-cut-id-a.txt"))
    assert fields(records, "job_id") == [("45000100_998",), ("45000200",)]
    assert [(problem.line, "JobID%30" in problem.message) for problem in problems] == [(5, True)]


def test_equal_ids_of_two_clusters_are_two_jobs_also_after_a_restart():
    def both(minute, *on_birch):
        return f"{date(minute)}CLUSTER: maple\n{HEADER}{row(1)}\nCLUSTER: birch\n{HEADER}{''.join(on_birch)}"

    bench = Bench()
    events = bench.replay(both(0, row(1, "PD")) + both(1) + date(2))
    assert list(zip(fields(events, "cluster"), story(events), strict=True)) == [
        (("maple",), "1 >RUNNING"),
        (("birch",), "1 >PENDING"),
        (("birch",), "1 vanished"),
    ]
    bench.restart()
    assert sum(samples(bench.metrics(), "jobtail_jobs", cluster="maple", state="RUNNING")) == 1


@pytest.mark.parametrize(("second", "clusters"), [("maple", ["default"] * 2), ("birch", ["maple", "birch"])])
def test_a_cluster_column_splits_only_a_table_of_several(second, clusters):
    events = replay(f"JobID|Cluster|State\n1|maple|FAILED\n2|{second}|COMPLETED\n")
    assert [event["cluster"] for event in events] == clusters


@pytest.mark.parametrize("number", [2**32 - 2, 2**32 - 1, 2**64 - 2])
@pytest.mark.parametrize(
    "header",
    [
        "JobID|State|AllocCPUS|ElapsedRaw|TimelimitRaw|End|ReqMem|Restarts",
        "JOBID|STATE|CPUS|NODES|END_TIME|EXIT_CODE|RESTART_COUNT",
    ],
)
def test_no_value_is_unknown_in_a_table(header, number):
    (job,), _ = read(f"{header}\n1|FAILED{f'|{number}' * (header.count('|') - 1)}\n")
    assert {key for key, value in job.items() if value} == {"type", "job_id", "state"}


@pytest.mark.parametrize(
    "lost",
    [
        row(5, "CA"),
        row("5_4294967294", "CA"),
        SACCT + "5|ann|CANCELLED by 0|0:0\n",
        '{"jobs":[{"job_id":5,"state":{"current":["CANCELLED"]},'
        '"array":{"job_id":5,"task_id":4294967294}}]}\n',
    ],
)
def test_a_record_that_lost_its_task_list_ends_the_waiting_tasks(lost):
    events = replay(queue(0, row("5_[3-9%2]", "PD"), 8) + queue(1, 8) + lost + queue(2, 8) + date(3))
    assert story(events) == ["5_3-9 >PENDING", "8 >RUNNING", "5_3-9 PENDING>CANCELLED"]


def test_sinfo_by_state_and_by_reason_are_one_node():
    tables = "PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
    tables += "batch*       up   infinite      2  down* cn[05-06]\n"
    tables += content("field/sinfo-reasons-a.txt").decode()
    first, again = replay(date(0) + tables), replay(date(0) + tables + date(1) + tables)
    assert fields(of_kind(first, "node_state_changed", name="cn05"), "to") == [("DOWN+NOT_RESPONDING",)]
    assert again == first


SEFF = content("field/seff-a.txt").decode()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("", "", {"cpu_seconds_used": 7200, "max_rss_bytes": 4 << 30}),
        (
            "Cluster",
            "Array Job ID: 9000_7\nCluster",
            {"job_id": "9101", "array_job_id": "9000", "array_tasks": "7"},
        ),
        ("FAILED (exit code 2)", "FAILED (exit code 0)", {"state": "FAILED", "exit_code": None}),
        ("FAILED (exit code 2)", "COMPLETED (exit code 0)", {"exit_code": "0:0"}),
        ("FAILED (exit code 2)", "RUNNING", {"state": "RUNNING", "cpu_seconds_used": None}),
        ("of 08:00:00", "of 08:30:00", {"cpus": 17}),
        ("4.00 GB (estimated maximum)", "0.00 MB", {"max_rss_bytes": None}),
    ],
)
def test_seff(old, new, expected):
    (job,), problems = read(f"Job ID: 9101\nstep 1 done\n{SEFF.replace(old, new)}more output\n")
    assert {key: job[key] for key in expected} == expected
    assert not problems


def test_seff_ends_a_job_that_a_table_listed():
    assert story(replay(queue(0, 9101) + date(1) + SEFF)) == ["9101 >RUNNING", "9101 RUNNING>FAILED"]


def test_sdiag_among_other_output():
    report = content("slurm/24.11.5/cluster/sdiag.txt")
    records, problems = read(queue(0, 1).encode() + report + queue(1, 1).encode())
    assert fields(records, "type") == [("job",), ("scheduler",), ("job",)]
    assert records[1]["threads"] > 0
    assert not problems


def test_a_table_that_a_spreadsheet_saved_with_quotes():
    header, row = "JobID,JobName,State,AllocTRES\n", '7,"fit, again",FAILED,"cpu=8,gres/gpu=2,node=1"\n'
    records, problems = read(date(0) + header + row)
    assert fields(records, "name", "cpus", "gpus") == [("fit, again", 8, 2)]
    assert not problems
