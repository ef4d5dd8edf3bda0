import html

import pytest

from tests.support import JOB_PAGE, story
from tests.support.captures import content, read
from tests.support.replaying import replay
from tests.support.slurm import T0, J, dump, node


def one(text):
    (record,), problems = read(text)
    assert not problems
    return record


def one_line(text):
    return " ".join(text.split()) + "\n"


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "  \n"),
        lambda text: text.replace("\n", "\n\n"),
        lambda text: text.replace("   ", "\t"),
        lambda text: text.replace("   ", "\xa0\xa0 "),
        lambda text: text.replace("\n   ", "\n"),
        lambda text: "".join(f"    {line}\n" for line in text.split("\n")),
        lambda text: f"<html><body><pre>{html.escape(text)}</pre></body></html>",
        lambda text: "<div>" + html.escape(text).replace("\n", "<br>\n").replace("  ", "&nbsp; ") + "</div>",
        lambda text: "<p>" + html.escape(text).replace("\n", "<br/>") + "</p>",
        lambda text: f"```\n{text}\n```\n",
        lambda text: f"Last login: yesterday\n[me@login1 ~]$ cat page\n{text}\n[me@login1 ~]$ ",
    ],
)
def test_a_page_reads_the_same_however_it_was_saved(save):
    assert read(save(JOB_PAGE)) == read(JOB_PAGE)


@pytest.mark.parametrize(
    "name", ["a b  c", "x JobState=FAILED", "k=v UserId=eve(1)", "<b>bold</b>", "日本語", "a\nb"]
)
def test_a_name_is_only_a_name(name):
    record = one(J(1, name=name).text())
    assert (record["name"], record["state"], record["user"]) == (name, "RUNNING", "alice")


@pytest.mark.parametrize("shape", [str, one_line])
def test_a_comment_changes_no_other_field(shape):
    job = J(1, comment="JobState=FAILED Partition=debug ExitCode=1:0")
    assert one(shape(job.text())) == one(J(1).text()) | {"comment": job.comment}


def test_the_sluid_is_no_part_of_the_name():
    assert one(J(1, name="trainSLUID=sQ4HR2VVK0FH00").text())["name"] == "train"


@pytest.mark.parametrize(
    ("tres", "last_lines", "gpus"),
    [
        ("cpu=4,mem=8G,gres/gpu=2,gres/gpu:a100=2", "", 2),
        ("cpu=4,mem=8G,gres/gpu:a100=2,gres/gpu:1g.10gb=1,gres/gpumem=80G", "", 3),
        ("cpu=4,mem=8G", "TresPerNode=gres/gpu:a100:2", 2),
        ("cpu=4,mem=8G", "TresPerNode=gpu:2080ti", 1),
        ("cpu=4,mem=8G", "TresPerJob=gres:gpu:6", 6),
        ("cpu=4,mem=8G", "CpusPerTres=gres:gpu:8", 0),
    ],
)
@pytest.mark.parametrize("shape", [str, one_line])
def test_gpus(tres, last_lines, gpus, shape):
    assert one(shape(J(1, tres=tres).text().replace("Power=", f"Power=\n   {last_lines}")))["gpus"] == gpus


def test_an_old_record_with_other_keys():
    record = one(
        "JobId=9 Name=old run UserId=1234(1234) GroupId=g(1) Priority=1 JobState=PENDING "
        "Reason=launch failed "
        "requeued held Dependency=(null) TimeLimit=Partition_Limit NumNodes=2-2 NumCPUs=8 MinMemoryNode=2G "
        "Gres=gpu:2 Shared=OK Contiguous=0\n"
    )
    assert (record["name"], record["user"], record["reason"]) == (
        "old run",
        "1234",
        "launch failed requeued held",
    )
    assert (record["gpus"], record["memory_bytes"], record["time_limit_seconds"]) == (4, 4 << 30, None)


def test_what_an_excerpt_lacks_is_unknown():
    record = one("JobId=5 JobName=x\n   JobState=CANCELLED Reason=None Dependency=(null)")
    assert [record[key] for key in ("exit_code", "cpus", "gpus", "user")] == [None] * 4


def test_the_usage_block():
    record = read(JOB_PAGE)[0][0]
    assert (record["max_vm_bytes"], record["cpu_frequency_hertz"]) == (None, 3_270_000_000)


@pytest.mark.parametrize(
    "bad",
    [
        "JobId=2 JobName=broken\n",
        J(2).text().replace("RUNNING", "???"),
        J(2).text()[:400] + "\n",
        J(2).text().partition("   WorkDir")[0].replace("RUNNING", "?"),
        J(2, array=(2, "1-99999999")).text(),
        J(2).text().replace("JobId=2", "JobId=two"),
    ],
)
def test_a_bad_record_is_placed_and_costs_no_other(bad):
    records, (problem,) = read(dump(0, J(1)) + bad + J(3).text())
    assert [record["job_id"] for record in records] == ["1", "3"]
    assert problem.line == dump(0, J(1)).count("\n") + 1


def test_a_bad_record_does_not_cost_that_job_its_next_one():
    text = J(1).text() + J(1).text()[:300] + "\n" + J(1, "FAILED", end=T0).text()
    assert story(replay(text)) == ["1 >RUNNING", "1 RUNNING>FAILED"]


def test_a_file_cut_in_an_exit_code_gives_no_end():
    cut = JOB_PAGE[: JOB_PAGE.index("ExitCode=0:15") + len("ExitCode=0:1")]
    assert story(replay(cut)) == ["94200 >RUNNING"]
    assert "cut short" in read(cut)[1][0].message


@pytest.mark.parametrize("version", ["22.05.8", "26.05.3"])
@pytest.mark.parametrize("name", ["plain", "o", "forged-plain", "forged-o"])
def test_real_forgeries_are_flagged_and_touch_no_other_job(version, name):
    text = content(f"slurm/{version}/freetext/{name}.txt")
    events = replay(text)
    assert "forged" in {problem.fault for problem in read(text)[1]}
    assert {event["from"] for event in events} == {None}
    assert all(49 <= int(event["job_id"]) < 80 and event["time"] < "2027" for event in events)
    assert [event["job_id"] for event in events if event["to"] == "FAILED"] == ["68"] * ("forged" in name)


def test_a_date_line_in_a_name_empties_no_queue():
    forger = J(2, name="x\nFri Dec 25 00:00:00 UTC 2037\nNo jobs in the system")
    jobs = (J(1, limit="1-00:00:00"), forger, J(3, limit="1-00:00:00"), J(4))
    assert story(replay(dump(0, *jobs[::2], J(4)) + dump(1, *jobs) + dump(2, *jobs) + dump(3, *jobs))) == [
        "1 >RUNNING",
        "3 >RUNNING",
        "4 >RUNNING",
    ]


@pytest.mark.parametrize("version", ["22.05.8", "26.05.3"])
def test_json_agrees_with_text(version):
    texts = {record["job_id"]: record for record in read(content(f"slurm/{version}/formats/job--all.txt"))[0]}
    records, problems = read(content(f"slurm/{version}/formats/squeue.json.gz"))
    same = [record for record in records if record["state"] == texts[record["job_id"]]["state"]]
    keys = (
        "state",
        "name",
        "user",
        "exit_code",
        "cpus",
        "gpus",
        "memory_bytes",
        "submit_time",
        "array_tasks",
    )
    assert same and not problems
    assert [[r[key] for key in keys] for r in same] == [
        [texts[r["job_id"]][key] for key in keys] for r in same
    ]


@pytest.mark.parametrize(
    "outage",
    [
        '{"errors": [{"error": "down"}], "jobs": []}',
        '{"jobs": [], "last_update": {"set": true, "number": 0}}',
    ],
)
def test_the_empty_json_of_a_stopped_controller_is_no_empty_queue(outage):
    assert story(replay(f"{dump(0, J(1), J(2))}{outage}\n{outage}\n")) == ["1 >RUNNING", "2 >RUNNING"]


def test_nodes():
    (record,), _ = read(node("gpu1", "IDLE+DRAIN", "bad DIMM = slot 3"))
    assert (record["type"], record["state"], record["reason"]) == ("node", "IDLE+DRAIN", "bad DIMM = slot 3")
    assert (record["cpus"], record["gpus"], record["gpus_allocated"]) == (32, 4, 1)
    multi_line, one_line_each = (
        read(content(f"slurm/22.05.8/formats/{name}.txt"))[0] for name in ("node", "node-o")
    )
    assert multi_line == one_line_each != []
