import re
from contextlib import closing

from jobtail.api.question import ask
from jobtail.api.report import ReportRequest
from jobtail.api.why import WhyRequest
from jobtail.model.policy import StallLimits
from jobtail.model.records import Node, Policies
from jobtail.model.stored import TrackedNode, node_space
from jobtail.model.tracked import StallTimer
from jobtail.model.viewer import Viewer
from jobtail.store import StoreReader
from tests.support.questions import view_of
from tests.support.slurm import T0


def waits(records, job_id, dependency):
    reason = "DependencyNeverSatisfied" if "(failed)" in dependency else "Dependency"
    records.add(job_id, "PENDING", reason=reason, dependency=dependency)


def test_the_expected_start_is_an_estimate_and_an_old_one_is_not_shown(records):
    records.add(1, "PENDING", reason="Resources", start_time=T0 + 86400)
    records.add(2, "PENDING", reason="Resources", start_time=T0 - 600)
    assert "on Tuesday 22 September at 14:14. That is an estimate" in records.why(1)
    assert "no estimate" in records.why(2)
    records.add(3, "PENDING", reason="job_requeued_in_held_state", start_time=T0 + 120)
    assert "estimate" not in records.why(3)


def test_a_chain_is_followed_to_its_worst_root(records):
    records.add(1, "FAILED", exit_code="127:0")
    records.add(2, "RUNNING")
    waits(records, 3, "afterok:1(failed)")
    waits(records, 4, "afterany:2(unfulfilled),afterok:3(unfulfilled)")
    waits(records, 5, "afterany:2(unfulfilled)?afterok:3(unfulfilled)")
    said = records.why(4)
    assert "Job 3 needs job 1 (fit) to succeed.\nJob 1 failed with exit code 127" in said
    assert "will not start by itself" in said and "`scancel 4 3`" in said
    assert "will not start" not in records.why(5) and "any one is enough" in records.why(5)


def test_a_long_chain_a_loop_and_an_unknown_root_all_end(records):
    records.add(1, "PENDING", reason="JobHeldUser")
    for job_id in range(2, 1200):
        waits(records, job_id, f"afterok:{job_id - 1}(unfulfilled)")
    told = records.explain(1199)
    assert len(told.lines) < 10 and "Job 1 is waiting, because its owner" in told.lines[-1]
    waits(records, 2001, "afterok:2002(unfulfilled)")
    waits(records, 2002, "afterok:2001(unfulfilled)")
    waits(records, 2003, "afterok:9999(unfulfilled)")
    assert "needs job 2002" in records.why(2001)
    assert "no record" in records.why(2003)


def test_a_dependency_on_an_array_names_the_task_that_failed_and_a_singleton_its_namesake(records):
    records.add(1, "COMPLETED", "1")
    records.add(1, "TIMEOUT", "2")
    records.add(4, "RUNNING")
    waits(records, 5, "afterok:1_*(failed)")
    waits(records, 6, "singleton(unfulfilled)")
    assert "Job 1_2 ran out of time" in records.why(5)
    assert "Job 4 is running" in records.why(6)


def test_every_stall_of_a_job_has_words_of_its_own(records):
    of_managers = {"no_workers", "not_dispatching", "churning", "no_completions", "manager_silent"}
    unsaid = {"near_limit", "dependency_never_satisfied"}
    for job_id, reason in enumerate(set(StallLimits.__struct_fields__) - of_managers - unsaid, 1):
        records.add(job_id, "RUNNING", timers=(StallTimer(reason, T0 - 3600, True),))
        line = records.explain(job_id).lines[1]
        assert line.startswith("It has been stalled since today at 13:14: ")
        assert not line.endswith(f": {reason.replace('_', ' ')}.")


def test_free_cpus_that_are_of_no_use_to_the_job_are_not_left_unexplained(records):
    records.add(1, "PENDING", partition="cpu", cpus=2, reason="Resources")
    records.add(2, "PENDING", partition="cpu", cpus=16, reason="Resources")
    for name, busy in (("n1", 1), ("n2", 0)):
        node = Node(name, "MIXED", cpus=8, cpus_allocated=busy, partitions=("cpu",))
        records.work.table(node_space("hpc"), TrackedNode).put(name, TrackedNode(node, T0, "slurm"))
    assert "Nodes with no job on them: 1 of 2" in records.why(1) and "enough" not in records.why(2)


def test_what_private_data_hides_is_not_passed_off_as_the_whole(records):
    for job_id in (1, 2):
        records.add(job_id, "PENDING", partition="cpu", reason="Priority")
    records.work.table("policies/hpc", Policies).put("slurm", Policies(hides_jobs=True))
    assert "behind 1 job of its owner's.\njobtail sees no other user's job" in records.why(2)
    with closing(StoreReader.open(records.folder)) as reader:
        report = ask(view_of(reader, Viewer("ann")), ReportRequest())
    assert "Only your own jobs are shown." in report.freshness.notices


def test_what_is_ahead_is_counted_for_a_viewer_who_sees_no_other_job_and_no_node(records):
    asks = {"partition": "gpu", "cpus": 4, "gpus": 1, "reason": "Priority"}
    records.add(1, "PENDING", "1-3", **asks, user="bob", name="secret")
    records.add(2, "PENDING", **asks | {"reason": "JobHeldUser"}, user="bob")
    records.add(3, "PENDING", **asks | {"partition": "cpu"}, user="bob")
    records.add(4, "PENDING", **asks | {"partition": "cpu,gpu"})
    records.add(5, "PENDING", **asks)
    node = Node("n9", "DOWN", cpus=8, cpus_allocated=0, partitions=("gpu",))
    records.work.table(node_space("hpc"), TrackedNode).put("n9", TrackedNode(node, T0, "slurm"))
    assert "0 free, 0 busy and 8 out of service" in records.why(5)
    with closing(StoreReader.open(records.folder)) as reader:
        (subject,) = ask(view_of(reader, Viewer("ann")), WhyRequest(name="5")).subjects
    said = " ".join(subject.explanation.lines)
    assert "number 5 in line in partition gpu, behind 4 jobs (1 of them ann's), asking for 16 CPUs" in said
    assert not re.search("bob|secret|n9|out of service", said)
