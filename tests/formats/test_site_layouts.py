"""Layouts that sites and users choose, beyond Slurm's defaults."""

import pytest

from jobtail.formats.slurm.values import gres_gpus
from tests.support import story
from tests.support.captures import content, fields, read
from tests.support.replaying import replay
from tests.support.slurm import J

SEFF = content("field/seff-a.txt").decode()


def records(text, *names):
    found, problems = read(text, "UTC")
    assert not problems
    return fields(found, *names)


@pytest.mark.parametrize(
    "table",
    [
        "JOBID ST     USER NODELIST (REASON) \n    1  R      ann cn01 (None) \n"
        "    2 PD      ben  (Priority) \n",
        "JOBID ST USER NODELIST(REASON)\n1 R ann cn01(None)\n2 PD ben (Priority)\n",
        '"JOBID","ST","USER","NODELIST","REASON"\n"1","R","ann","cn01","None"\n"2","PD","ben","","Priority"\n',
        "JOBID [ST] USER@NODELIST: REASON\n1 [R] ann@cn01: None\n2 [PD] ben@: Priority\n",
    ],
)
def test_a_format_with_text_of_its_own(table):
    assert records(table, "job_id", "state", "user", "node_list", "reason") == [
        ("1", "RUNNING", "ann", "cn01", "None"),
        ("2", "PENDING", "ben", None, "Priority"),
    ]


def test_a_value_between_literals_may_be_cut():
    table = "JOBID [ST] USER    @PARTITION\n1 [R] christop@a\n2 [R] ann     @a\n"
    assert records(table, "user") == [(None,), ("ann",)]


def test_a_cut_list_of_nodes_or_reason_is_unknown():
    table = "JOBID ST NODELIST(REASON)     USER\n1     R  cn[001-004,007,009,0 ann\n"
    table += "2     R  node-001,gpu-node-00 ann\n3     PD (RaisedSignal:9(Kil) ann\n"
    assert records(table, "node_list", "reason") == [(None, None)] * 3


def test_a_cut_time_is_unknown():
    table = "JOBID ST      SUBMIT_TIME TIME_LIM USER\n"
    for number, limit in enumerate(("14-12:30", "1-00:00:", "12:00:00"), 1):
        table += f"    {number}  R 2025-03-04T09:50 {limit} ann\n"
    assert records(table, "submit_time", "time_limit_seconds") == [(None, None), (None, None), (None, 43200)]


@pytest.mark.parametrize("name", ["gpu-node1", "gpu-node01", "compute-0001", "compute-node-01"])
def test_sinfo_by_node_is_as_wide_as_its_longest_name(name):
    table = f"{'NODELIST':{len(name)}}  NODES PARTITION STATE \n{name}      1    batch* idle  \n"
    assert records(table, "name", "state") == [(name, "IDLE")]


@pytest.mark.parametrize("line", ["squeue -u ann", "echo job 5 done", "scontrol show job $SLURM_JOB_ID"])
def test_a_script_in_sacct_does_not_end_the_table(line):
    table = f"JobID|State|SubmitLine\n1|FAILED|sbatch --wrap a\n{line}\n2|COMPLETED|sbatch b\n"
    assert records(table, "job_id") == [("1",), ("2",)]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Cluster: maple\nUser/Group: ann/lab\n", ""),
        ("Cluster", "Job Name: fit\nCluster"),
        ("Nodes", "Use of uninitialized value $x in division at /usr/bin/seff line 1.\nNodes"),
    ],
)
def test_seff_with_lines_added_or_taken_out(old, new):
    assert records(SEFF.replace(old, new), "job_id", "state", "cpus") == [("9101", "FAILED", 16)]


@pytest.mark.parametrize("width", [*range(72, 140, 3), 200, 237])
def test_a_one_line_record_folded_in_mid_word(width):
    text = J(7, "COMPLETED").text()
    line = " ".join(text.split())
    folded = "".join(f"{line[start : start + width]}\n" for start in range(0, len(line), width))
    assert read(folded * 2) == read(text * 2)


@pytest.mark.parametrize(
    "paste",
    [
        lambda text: text.replace("ExitCode=2:0", "**ExitCode=2:0**").replace("=FAILED", "=**FAILED**"),
        lambda text: "**" + text[: text.index("\n", text.index("StdOut="))] + "**\n",
        lambda text: text.replace("\n", "\n> "),
    ],
)
def test_a_record_that_is_marked_in_part(paste):
    text = J(7, "FAILED", "2:0").text()
    assert read(paste(text)) == read(text)


@pytest.mark.parametrize(
    "margin",
    [
        "[ 12{}0.123456] login1 sh[41]: ",
        "2025-03-04 10:0{}:00 | ",
        "2025-03-04 10:0{}:00,123 - INFO - ",
        "Mar 04 10:0{}:00 ",
    ],
)
@pytest.mark.parametrize("date", ["", "Tue Mar  4 10:0{}:00 UTC 2025\n"])
def test_a_logged_loop(margin, date):
    dumps = (f"{date}JOBID ST\n{rows}" for rows in ("1 PD\n2 R\n", "1 R\n", "1 R\n"))
    text = "".join(
        (margin + line).format(minute, minute)
        for minute, dump in enumerate(dumps)
        for line in dump.splitlines(keepends=True)
    )
    assert story(replay(text)) == ["1 >PENDING", "2 >RUNNING", "1 PENDING>RUNNING", "2 vanished"]


@pytest.mark.parametrize(
    ("spelt", "time"),
    [
        ("20250304095000", "2025-03-04T09:50:00Z"),
        ("2025-03-04 09:50:00 UTC", "2025-03-04T09:50:00Z"),
        ("250304", None),
    ],
)
def test_a_time_of_digits_or_with_a_zone_is_read_or_noted(spelt, time):
    found, problems = read(f"JobID|State|Submit\n1|FAILED|{spelt}\n", "Asia/Tokyo" if " " in spelt else "UTC")
    assert (found[0]["submit_time"], len(problems)) == (time, time is None)


@pytest.mark.parametrize(
    ("text", "count"),
    [("gpu(IDX:0-2)", 3), ("gpu:a100(IDX:0,2-3)", 3), ("gpu:2(IDX:0-1)", 2), ("gpu:1g.5gb(IDX:N/A)", 0)],
)
def test_gpus_that_are_listed_and_not_counted(text, count):
    assert gres_gpus(text) == count


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"jobs": [], "meta": {"command": ["sacct"]}, "errors": [{"error": "down"}]}\n', "errors in place"),
        ("1559548811001234 3301 TASK 2 DONE SUCCESS 1", "no line end"),
    ],
)
def test_what_gives_no_record_says_why(text, words):
    found, (problem,) = read(text)
    assert not found
    assert words in problem.message
