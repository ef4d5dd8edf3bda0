import pytest

from jobtail.model.errors import JobtailError
from jobtail.model.events import SuspectEvent
from jobtail.model.policy import Origin
from jobtail.model.records import Job, Partition, Policies
from jobtail.model.stored import Suspect, suspect_space
from jobtail.model.times import iso
from jobtail.tracking.jobs.events import JobEvents
from jobtail.tracking.snapshot import Snapshot
from tests.support.slurm import T0

GIB = 2**30
SNAPSHOT = Snapshot(Origin("slurm", "hpc"), "slurm", T0 - 90)


def test_time_advice_comes_from_the_owners_earlier_completed_jobs_of_that_name(records):
    for number in range(14):
        records.add(100 + number, "COMPLETED", run_time_seconds=7080 - number, end_time=T0 - 5000)
    for number, other in enumerate([{"user": "bob"}, {"name": "x"}, {"cluster": "far"}, {"end_time": T0}]):
        records.add(200 + number, "COMPLETED", run_time_seconds=99_999, **other)
    records.add(300, "FAILED", run_time_seconds=99_999, end_time=T0 - 5000)
    records.add(1, "TIMEOUT", run_time_seconds=7200, time_limit_seconds=7200)
    assert records.explain(1).advice == [
        "It ran into its limit of 2:00:00; your 14 earlier jobs of this name needed up to 1:58:00. "
        "Try --time=3:00:00."
    ]


def test_memory_advice_is_for_each_node_and_admits_what_is_not_known(records):
    records.add(1, "OUT_OF_MEMORY", node_list="n[1-4]", memory_bytes=32 * GIB, max_rss_bytes=20 * GIB)
    said = records.why(1)
    assert "20 GB of memory, and had asked for 32 GB" in said and "true peak can be higher" in said
    assert "how much is needed is not known. Try --mem=16G." in said


def test_exit_137_is_a_signal_and_memory_is_only_a_possibility(records):
    records.add(1, "FAILED", exit_code="137:0")
    told = records.explain(1)
    assert told.lines[0] == "Job 1 (fit, ann) was killed by signal 9 (SIGKILL)."
    assert "one possible reason" in told.advice[0]
    records.add(2, "FAILED", exit_code="0:9", memory_bytes=GIB, max_rss_bytes=2 * GIB)
    assert "1 GB of memory may have been too little" in records.why(2) and "--mem=3G" in records.why(2)


def test_only_other_peoples_real_failures_on_that_node_at_that_time_count(records):
    failed = {"state": "FAILED", "exit_code": "1:0"}
    records.add(1, **failed)
    records.add(2, **failed)
    records.add(3, **failed, user="bob", node_list="n10")
    records.add(4, **failed, user="bob", end_time=T0 - 4000)
    records.add(5, **failed, user="bob", cluster="far")
    records.add(6, "TIMEOUT", user="bob")
    assert "n1 too" not in records.why(1)
    records.add(7, **failed, user="bob", node_list="n[1-3]")
    assert "One other user's job failed on n1 too" in records.why(1) and "--exclude" not in records.why(1)
    records.add(8, **failed, user="cy")
    assert "on n1 too: 2 of the 3" in records.why(1) and "--exclude" not in records.why(1)
    records.add(9, **failed, user="cy")
    assert "on n1 too: 3 of the 4" in records.why(1) and "--exclude=n1" in records.why(1)
    records.add(10, "TIMEOUT")
    assert "on n1 too" in records.why(10) and "--exclude" not in records.why(10)
    records.add(11, "COMPLETED")
    assert "on n1 too: 3 of the 4" in records.why(1) and "--exclude" not in records.why(1)


def test_a_suspect_node_is_named_to_jobs_that_failed_there_since_its_trouble_began(records):
    stamp = (0, "node_suspect", "slurm", "hpc", 1, iso(T0), iso(T0))
    evidence = SuspectEvent(*stamp, "n2", 10, 9, 3, 200, 4, 1e-9, iso(T0 - 600))
    records.work.table(suspect_space("hpc"), Suspect).put("n2", Suspect(T0 - 600, T0, T0, evidence))
    records.add(1, "FAILED", exit_code="1:0", node_list="n[1-3]")
    records.add(2, "FAILED", exit_code="1:0", node_list="n2", end_time=T0 - 700)
    records.add(3, "FAILED", exit_code="1:0", node_list="n20")
    assert "n2 is suspect: 9 of 10 jobs failed there" in records.why(1) and "--exclude=n2." in records.why(1)
    assert "suspect" not in records.why(2) + records.why(3)


def test_earlier_attempts_and_who_cancelled(records):
    earlier = [{"state": "PREEMPTED"}] * 3 + [{"state": "NODE_FAIL", "node_list": "n7"}]
    records.add(1, "CANCELLED", cancelled_by="olga", earlier=earlier)
    said = records.why(1)
    assert "was cancelled by olga" in said and "Ask olga" in said
    assert "4 earlier attempts" in said and "Attempt 4 stopped because a node failed" in said
    records.add(2, "CANCELLED", cancelled_by="0")
    records.add(3, "CANCELLED", cancelled_by="1001", canceller_may_be_owner=True)
    assert "by root" in records.why(2) and "If that was not you, ask the user with id 1001" in records.why(3)
    assert "on n7" in said and "Attempt 5" not in said


def test_a_recycled_id_means_the_newest_job(records):
    records.add(1, "TIMEOUT", submitted=T0 - 99_000)
    records.commit()
    records.add(1, "COMPLETED")
    assert "completed" in records.why(1) and "out of time" not in records.why(1)
    for unknown in (2, "1_3"):
        with pytest.raises(JobtailError):
            records.explain(unknown)


def test_an_exit_status_is_a_signal_only_if_that_signal_can_kill(records):
    records.add(1, "FAILED", exit_code="174:0")
    assert "failed with exit code 174." in records.why(1) and "signal" not in records.why(1)


def test_a_job_that_was_stalled_to_its_end_is_not_offered_more_time(records):
    for job_id, kinds in ((1, ["job_stalled"]), (2, ["job_stalled", "job_recovered"])):
        records.add(job_id, "TIMEOUT", time_limit_seconds=60)
        for kind in kinds:
            event = JobEvents("hpc", records.work)._emit(kind, Job(str(job_id), "RUNNING"), SNAPSHOT)
            event.reason, event.state, event.since = "no_io", "RUNNING", iso(T0 - 100)
    assert "It was stalled from today at 14:12" in records.why(1) and "--time" not in records.why(1)
    assert "--time=0:02:00" in records.why(2)


def test_advice_stays_within_what_the_partition_allows(records):
    partitions = {"a": Partition(3 * 3600, 12 * GIB, requeues_preempted=True), "b": Partition(7200, 8 * GIB)}
    records.work.table("policies/hpc", Policies).put("slurm", Policies(partitions))
    for job_id, partition in ((10, "a"), (20, "b")):
        asked = {"partition": partition, "memory_bytes": 8 * GIB, "time_limit_seconds": 7200}
        for number, state in enumerate(("TIMEOUT", "OUT_OF_MEMORY", "PREEMPTED")):
            records.add(job_id + number, state, run_time_seconds=7200, **asked)
    for job_id, option in enumerate(("--time=3:00:00", "--mem=12G", "--requeue")):
        assert option in records.why(10 + job_id) and option.partition("=")[0] not in records.why(20 + job_id)


def test_a_memory_figure_that_includes_cached_files_drives_no_advice(records):
    records.work.table("policies/hpc", Policies).put("slurm", Policies(memory_includes_cache=True))
    records.add(1, "FAILED", exit_code="0:9", memory_bytes=GIB, max_rss_bytes=GIB)
    records.add(2, "COMPLETED", memory_bytes=99 * GIB, max_rss_bytes=9 * GIB, run_time_seconds=999)
    records.add(3, "OUT_OF_MEMORY", memory_bytes=GIB, max_rss_bytes=GIB)
    assert "includes cached files" in records.why(1) and "--mem" not in records.why(1) + records.why(2)
    assert "--mem=2G" in records.why(3)
