"""Whose logs are worth reading, and which other jobs may have written them too. No log is opened here."""

from itertools import chain, islice, zip_longest

from jobtail.api.stored_jobs import Submission, find_task, task_set
from jobtail.api.view import View
from jobtail.api.why.arrays import TaskGroup
from jobtail.api.why.explanation import Explanation
from jobtail.model.log_paths import SLACK_SECONDS, may_share_log
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.tasks import TaskSet

MOST_PARTS = 50
_COMPLETED_PARTS = 10  # their scripts may have run on after an error
_LATER_JOBS = 200


def choose_tasks(view: View, explanation: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    """Chooses the tasks whose logs are read: some of each kind of failure, spread over the array."""
    kinds: dict[tuple[str, str, str | None], list[str]] = {}
    for group in groups:
        if group.state in END_STATES and group.cause and group.node_list:
            kinds.setdefault((group.state, group.cause, group.exit_code), []).append(group.tasks)
    # A later array may have rerun some of them, and `rerun` leaves those out.
    still_failed = task_set((explanation.rerun or "").partition("%")[0])
    failed = [
        task_set(",".join(lists), still_failed if state in UNSUCCESSFUL_ENDS else None)
        for (state, *_), lists in kinds.items()
    ]
    in_turn = chain.from_iterable(zip_longest(*(_spread(tasks, MOST_PARTS) for tasks in failed)))
    numbers = list(islice((number for number in in_turn if number is not None), MOST_PARTS))
    completed = next((group.tasks for group in groups if group.state == "COMPLETED" and not group.cause), "")
    first_runs = completed.split(",", _COMPLETED_PARTS)[:_COMPLETED_PARTS]  # there may be millions
    numbers += islice(task_set(",".join(first_runs)), _COMPLETED_PARTS)
    found = (find_task(view, array, number) for number in sorted(numbers))
    explanation.parts = [task.entry.job for task in found if task and task.entry.count == 1]
    explanation.log_of = explanation.log_of if explanation.parts else None
    explanation.failed_parts = sum(map(len, failed))


def _spread(tasks: TaskSet, most: int) -> list[int]:
    return list(islice(tasks, 0, None, -(-len(tasks) // most) or 1))


def find_later_jobs(view: View, explanation: Explanation, cluster: str) -> None:
    """A log's time shows a much later writer, but cannot tell one that followed closely from an epilog."""
    jobs = [job for job in explanation.jobs_with_logs if job.start_time and may_share_log(job)]
    if not jobs:
        return
    first = min(jobs, key=lambda job: job.start_time or 0)
    until = max(job.end_time or view.now for job in jobs) + SLACK_SECONDS
    where = f"""
        user = ?1 AND present_until >= ?2 AND +incarnation <= ?3 AND cluster = ?4 AND node_list NOT NULL
        AND state != 'PENDING' AND (stdout_path = ?5 OR stderr_path = ?6 OR work_dir = ?7)
        ORDER BY stdout_path IS ?5 DESC, present_until LIMIT {_LATER_JOBS}"""
    places = first.stdout_path, first.stderr_path, first.work_dir
    found = view.jobs(where, (first.user, first.start_time, until, cluster, *places))
    explanation.later_jobs = [stored.entry.job for stored in found]
