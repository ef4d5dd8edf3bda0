"""One workload on real Slurm, printed in many layouts. Each must agree with an uncut print of it."""

import pytest

from tests.support import CAPTURES, of_kind, story
from tests.support.captures import content, fields, read
from tests.support.replaying import replay

VERSIONS = ("22.05.8", "24.11.5")
UNREADABLE = ("squeue-h", "squeue-s", "squeue-o-nostate", "sacct-n", "sacct-nP", "sacct-nostate", "sinfo-s")
# A "|" and two newlines in one row, and a number that touches a list of numbers.
LEFT_OUT = (("squeue-o-all.txt", "9"), ("squeue-Format-right.txt", "14"))
MOVING = ("5", "23", "24")  # an array's tasks, which started and ended between the prints


def layouts(pattern, *but):
    paths = sorted(CAPTURES.glob(f"slurm/*/tables/{pattern}"))
    names = [
        path
        for path in paths
        if "loop" not in path.name and path.name.split(".")[0] not in (*UNREADABLE, *but)
    ]
    return [pytest.param(path, id=f"{path.parts[-3]}-{path.name}") for path in names]


def table(version, name):
    return content(f"slurm/{version}/tables/{name}")


def truth(path, name, count):
    """The rows of a print with "~" after each field. Only a name can hold a newline."""
    text = content(path.with_name(name)).decode().replace("two\n", "two\0")
    return [line.replace("\0", "\n").split("~")[:count] for line in text.strip().split("\n")[1:]]


def own_id(record):
    return f"{record['array_job_id']}_{record['array_tasks']}" if record["array_job_id"] else record["job_id"]


def assert_agree(record, expected, lines_are_lost=False):
    """A value may be unknown, but never wrong, and never only the beginning of the right one."""
    for key, value in expected.items():
        if not (lines_are_lost and "\n" in str(value)):
            assert record[key] in (value, None), (record["job_id"], key)


@pytest.mark.parametrize("path", layouts("squeue*", "squeue-start"))
def test_squeue(path):
    records, problems = read(content(path), "UTC")
    found = {own_id(record): record for record in records} | {record["job_id"]: record for record in records}
    name_is_at_an_edge = any(word in path.name for word in ("right", "relative", "name-first"))
    checked = 0
    for job_id, spelt, name, user, state, partition, reason, nodes, cpus in truth(
        path, "truth-squeue.txt", 9
    ):
        record = found.get(spelt) or found.get(job_id) or found.get(f"{job_id}_1")  # -r has a row a task
        if job_id in MOVING or (record is None and state not in ("PENDING", "RUNNING")):
            continue
        expected = {"name": name, "user": user, "state": state, "partition": partition, "cpus": int(cpus)}
        if record is None:
            assert (path.name, job_id) in LEFT_OUT
            assert len(problems) == 1
        else:
            assert_agree(record, expected | {"node_list": nodes}, name_is_at_an_edge)
            assert reason.startswith(record["reason"] or "")
            checked += 1
    assert checked >= 9


@pytest.mark.parametrize("path", layouts("sacct*"))
def test_sacct(path):
    records, problems = read(content(path), "UTC")
    rows = [row for row in truth(path, "truth-sacct.txt", 12) if "." not in row[0]]
    ids = {row[0] for row in rows} | {row[1] for row in rows}
    assert {own_id(record) for record in records if record["array_job_id"] != "5"} <= ids
    checked = 0
    for job_id, spelt, name, user, state, code, submitted, _, _, _, cpus, nodes in rows:
        state = state.split()[0]
        found = [r for r in records if (own_id(r) == spelt or r["job_id"] == job_id) and r["state"] == state]
        if found and job_id not in MOVING:
            expected = {"name": name, "user": user, "exit_code": code, "submit_time": f"{submitted}Z"}
            if not (path.name.startswith("sacct.json") and state == "COMPLETED"):
                expected |= {"cpus": int(cpus) or 1, "node_list": nodes}
            assert_agree(found[0], expected)
            checked += 1
    # Only -D shows the requeued attempt, and a row that is left out has its message.
    assert checked >= 17 - len(problems)
    assert not problems or "ALL" in path.name


@pytest.mark.parametrize("path", layouts("sinfo*", "sinfo-R", "sinfo-Rl") + layouts("node*"))
def test_nodes(path):
    records, problems = read(content(path), "UTC")
    nodes = {record["name"]: record for record in records}
    assert not problems
    assert sorted(fields(records, "name", "state")) == [
        ("node01", "MIXED"),
        ("node02", "IDLE+DRAIN"),
        ("node03", "MIXED"),
    ]
    assert nodes["node02"]["reason"] in (None, "fan 3 is slow, see ticket 4411", "fan 3 is slow, see t…")
    for key, value in (("cpus", 32), ("gpus", 4), ("gpus_allocated", 2), ("memory_bytes", 64000 << 20)):
        assert nodes["node03"][key] in (None, value)


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["sacct-wide.txt", "sacct.json", "sacct-ALL-P.txt"])
def test_accounting_gives_ends_attempts_and_steps(version, name):
    events = replay(table(version, name), timezone="UTC")
    ends = {event["job_id"]: event for event in of_kind(events, "job_state_changed")}
    assert [(e["job_id"], e["attempt_state"]) for e in of_kind(events, "job_requeued")] == [("6", "REQUEUED")]
    assert ends["6"]["to"] == "RUNNING"
    assert (ends["18"]["cause"], ends["18"]["signal"]) == ("signal", "SIGSEGV")
    assert ends["3"]["cause"] == "step_failed"
    # sacct-wide.txt has a uid after "CANCELLED by", and not the owner's uid.
    assert ends["13"]["cause"] == ("cancelled" if name == "sacct-wide.txt" else "cancelled_by_owner")
    # 22.05's JSON has lost every exit status.
    assert ends["2"]["exit_code"] == (None if (version, name) == ("22.05.8", "sacct.json") else "3:0")


def life(events, job):
    return [line.partition(" ")[2] for line in story(events) if line.startswith(f"{job} ")]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_loop_of_squeue_knows_no_ends(version):
    events = replay(table(version, "squeue-loop.txt"))
    for job in ("1", "2", "13", "5_2"):
        assert life(events, job)[-1] == "vanished"
    assert {event["to"] for event in of_kind(events, "job_state_changed")} == {"PENDING", "RUNNING"}
    assert "vanished" not in life(events, "4") + life(events, "9") + life(events, "6")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["squeue-long-loop.txt", "squeue-sacct-loop.txt", "sacct-loop.txt"])
def test_a_loop_that_shows_ends_tells_each_once(version, name):
    events = replay(table(version, name))
    for job, end in (
        ("1", "COMPLETED"),
        ("2", "FAILED"),
        ("13", "CANCELLED"),
        ("5_2", "FAILED"),
        ("5_3", "COMPLETED"),
    ):
        told = life(events, job)
        assert [line for line in told if not line.endswith((">PENDING", ">RUNNING"))] == [told[-1]]
        assert told[-1].endswith(f">{end}")
    assert life(events, "4")[-1].endswith(">RUNNING")
    assert life(events, "6")[-1] in ("PENDING>RUNNING", "requeued")
    assert len(of_kind(events, "job_requeued")) == ("sacct" in name)


@pytest.mark.parametrize("version", VERSIONS)
def test_waiting_tasks_that_lost_their_list_end_once(version):
    events = replay(table(version, "squeue-long-loop.txt"))
    assert [line for line in story(events) if line.startswith("17")] == [
        "17_1-5 >PENDING",
        "17_1-5 PENDING>CANCELLED",
    ]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_comment_of_two_lines_is_no_forgery(version):
    records, problems = read(table(version, "scontrol.txt"))
    assert not problems
    assert ("9", "two\nlines", "/home/bob/slurm-9.out") in fields(records, "job_id", "name", "stdout_path")


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["scontrol-relative.txt", "scontrol-own-time.txt", "squeue-relative.txt"])
def test_times_with_no_certain_date_are_unknown_with_one_note(version, name):
    records, problems = read(table(version, name))
    assert {record["submit_time"] for record in records} == {None}
    assert ["SLURM_TIME_FORMAT" in problem.message for problem in problems] == [True]
