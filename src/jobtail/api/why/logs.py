"""Whose logs are worth reading, and which of them another job has written too. No log is opened here."""

from itertools import chain, islice, zip_longest

from jobtail.api.stored_jobs import Submission, find_task, task_set
from jobtail.api.view import View
from jobtail.api.why.arrays import TaskGroup
from jobtail.api.why.explanation import Explanation
from jobtail.model.log_paths import is_named_for, log_paths
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS
from jobtail.model.tasks import TaskSet
from jobtail.words.labels import job_label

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


def mark_overwritten(view: View, explanation: Explanation, cluster: str) -> None:
    """Notes the jobs whose log a later job also wrote. The file's time cannot show it: epilogs write too."""
    others: dict[tuple[str | None, str | None], list[Job]] = {}
    jobs = explanation.parts or ([explanation.log_of] if explanation.log_of else [])
    for job in sorted(jobs, key=lambda job: job.start_time or 0):
        shared = {path for path in log_paths(job) if not is_named_for(path, job)}
        if not (shared and job.start_time):
            continue
        if (patterns := (job.stdout_path, job.stderr_path)) not in others:
            where = f"""
                user = ? AND present_until >= ? AND cluster = ? AND node_list NOT NULL AND state != 'PENDING'
                AND (stdout_path = ? OR stderr_path = ?) ORDER BY present_until LIMIT {_LATER_JOBS}"""
            found = view.jobs(where, (job.user, job.start_time, cluster, *patterns))
            others[patterns] = [stored.entry.job for stored in found]
        if any(_wrote_later(other, job) and shared & {*log_paths(other)} for other in others[patterns]):
            explanation.overwritten.append(job_label(job))


def _wrote_later(other: Job, job: Job) -> bool:
    if other.job_id == job.job_id or (job.het_job_id and other.het_job_id == job.het_job_id):
        return False
    if other.state not in END_STATES:
        return True
    # Times are whole seconds, so of two jobs within one second, the higher id counts as the later.
    return (other.end_time or 0, int(other.job_id)) > (job.start_time or 0, int(job.job_id))
