import pytest

from jobtail.model.errors import JobtailError
from jobtail.model.tasks import TaskSet


def test_failures_are_grouped_and_the_rerun_list_is_exactly_what_did_not_complete(records):
    for task in range(1, 21):
        if task in (3, 4, 17):
            records.add(9, "FAILED", str(task), exit_code="3:0", node_list="n2")
        elif task == 8:
            records.add(9, "COMPLETED", "8", derived_exit_code="1:0")
        else:
            records.add(9, "COMPLETED", str(task))
    records.add(9, "CANCELLED", "30-40:5", node_list=None)
    records.add(9, "CANCELLED", "31", node_list=None)
    records.add(9, "PENDING", "41-100000", reason="JobArrayTaskLimit")
    told = records.explain(9)
    assert list(TaskSet.parse(told.rerun)) == [3, 4, 17, 30, 31, 35, 40]
    assert told.advice[-1].endswith(f"--array={told.rerun}")
    assert [(group.cause, group.count, group.nodes) for group in told.failures] == [
        ("cancelled", 4, {}),
        ("exit_status", 3, {"n2": "3-4,17"}),
        ("step_failed", 1, {"n1": "8"}),
    ]
    assert "17 completed, 7 did not complete and 99,960 waiting" in told.lines[0]
    assert "No task completed on n2, while 17 did on other nodes." in told.lines
    assert records.explain("9_[1-10]").rerun == "3-4"
    assert records.why("9_77").startswith("Job 9_77 (fit, ann) is waiting")
    with pytest.raises(JobtailError, match="no 9_25"):
        records.explain("9_25")


def test_many_kinds_of_failure_stay_a_few_lines_and_nothing_is_lost(records):
    for task in range(1, 3000, 2):
        records.add(9, "FAILED", str(task), exit_code=f"{task % 100}:0", node_list=f"n{task % 7}")
    told = records.explain(9)
    assert len(told.lines) < 10 and max(map(len, told.lines + told.advice)) < 250
    assert len(told.failures) == 50 and len(TaskSet.parse(told.rerun)) == 1500
    assert "--json" in told.advice[-1]


def test_a_command_names_every_task_that_waits_for_the_same_reason(records):
    for tasks in ("2", "4", "5-6"):
        records.add(9, "PENDING", tasks, reason="JobHeldUser")
    assert "`scontrol release '9_[2,4-6]'`" in records.why(9)


def test_a_refused_array_is_not_to_be_submitted_again_as_it_is(records):
    records.add(9, "FAILED", "1-3", reason="BadConstraints", node_list=None, run_time_seconds=0)
    assert "refused" in records.why(9) and "--array" not in records.why(9)
