"""The log of Slurm's `jobcomp/filetxt` plugin."""

import pytest

from tests.support import story
from tests.support.captures import fields, read
from tests.support.replaying import Bench, replay


def record(job_id=7, state="FAILED", name="fit", folder="/home/ann", hour=9, more="", exit_code="3:0"):
    return (
        f"JobId={job_id} UserId=ann(2001) GroupId=lab(2000) Name={name} JobState={state} Partition=gpu "
        f"TimeLimit=90 StartTime=2025-03-04T{hour:02}:00:00 EndTime=2025-03-04T{hour:02}:10:00 NodeList=g1 "
        f"NodeCnt=1 ProcCnt=4 WorkDir={folder} ReservationName= Tres=cpu=4,mem=8G,node=1,gres/gpu=2 "
        f"Account=lab QOS=normal WcKey= Cluster=unknown SubmitTime=2025-03-04T{hour - 1:02}:59:00 "
        f"EligibleTime=2025-03-04T{hour - 1:02}:59:00{more} DerivedExitCode=0:0 ExitCode={exit_code} \n"
    )


def test_a_record_has_its_exit_code_and_resources():
    records, problems = read(record(), "UTC")
    names = ("user", "state", "exit_code", "cpus", "gpus", "memory_bytes", "time_limit_seconds")
    assert fields(records, *names) == [("ann", "FAILED", "3:0", 4, 2, 8 << 30, 5400)]
    assert fields(records, "run_time_seconds", "end_time") == [(600, "2025-03-04T09:10:00Z")]
    assert not problems


def test_an_old_release_ends_the_line_at_the_folder():
    old = record().partition(" ReservationName")[0] + "\n"
    records, _ = read(old + old.replace("JobId=7", "JobId=8"))
    assert fields(records, "job_id", "work_dir", "exit_code") == [(n, "/home/ann", None) for n in "78"]


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [("gpu:k80:2", 6), ("PER_NODE:gpu:2,tmp:5G", 6), ("PER_JOB:gpu:4,PER_NODE:tmp:5G", 4), ("", None)],
)
def test_the_gpus_of_old_releases(gres, gpus):
    line = record().replace("Tres=cpu=4,mem=8G,node=1,gres/gpu=2", f"Gres={gres}")
    assert fields(read(line.replace("NodeCnt=1", "NodeCnt=3"))[0], "gpus", "nodes") == [(gpus, 3)]


def test_a_task_belongs_to_its_array():
    records, _ = read(record(more=" ArrayJobId=5 ArrayTaskId=2"))
    assert fields(records, "array_job_id", "array_tasks") == [("5", "2")]


@pytest.mark.parametrize("text", ["two words", "a\nb", "x ExitCode=0:0 Account=other"])
@pytest.mark.parametrize(("place", "field"), [("name", "name"), ("folder", "work_dir")])
def test_a_users_text_changes_no_other_field(text, place, field):
    records, _ = read(record(**{place: f"/{text}"}) + record(8))
    assert fields(records, "job_id", "exit_code", "account") == [(n, "3:0", "lab") for n in "78"]
    assert records[0][field] == f"/{text}"


@pytest.mark.parametrize("bad", [record(name="x JobState=COMPLETED"), record()[:-30] + "\n"])
def test_a_forged_or_cut_record_is_left_out_with_a_message(bad):
    records, problems = read(bad + record(8))
    assert (fields(records, "job_id"), len(problems)) == ([("8",)], 1)


def test_a_requeue_is_an_attempt_and_no_job_vanishes():
    bench = Bench()
    events = bench.replay(record(state="PENDING"), record(8), record(state="COMPLETED", hour=10))
    assert "job_vanished" not in {event["kind"] for event in events}
    ends = [(attempt.key, attempt.job.state) for attempt in bench.attempts()]
    assert ends == [("7", "REQUEUED"), ("7", "COMPLETED"), ("8", "FAILED")]


def test_a_tailed_record_waits_for_its_whole_exit_code():
    bench, text = Bench(), record(exit_code="0:15").encode()
    feed = bench.feed()
    for piece in (text[:-3], text[-3:]):
        feed.feed(piece)
        feed.pause(quiet=True)
    bench.pipeline.commit()
    assert story(bench.events) == story(replay(text))
    assert [event["exit_code"] for event in bench.events] == ["0:15"]
