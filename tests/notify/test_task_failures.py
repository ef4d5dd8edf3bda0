from jobtail.notify.summary import _TaskSummary


def test_a_fold_takes_the_project_that_only_later_events_have():
    early = {"kind": "task_exited", "source": "logs", "manager_pid": 7, "task_id": 1, "count": 1}
    failures = _TaskSummary(early)
    for event in (early, early | {"task_id": 2, "project": "tiles", "owner": "ann"}):
        failures.add(event)
    assert failures.heading() == "manager tiles: 2 tasks failed (ann)"
