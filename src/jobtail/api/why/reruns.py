"""Later arrays that ran an array's failed tasks again.

Slurm does not link them. One counts if it has the same owner, name and folder, and only failed tasks.
"""

from jobtail.api.stored_jobs import Submission, task_lists, task_set
from jobtail.api.view import View
from jobtail.api.why.explanation import Explanation
from jobtail.model.records import Job
from jobtail.model.states import UNSUCCESSFUL_ENDS, VANISHED
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip
from jobtail.words.units import listed

_MOST_ARRAYS = 20
_TASK_COLUMNS = 60


def say_reruns(view: View, explanation: Explanation, array: Submission, job: Job, failed: TaskSet) -> TaskSet:
    """Gives the failed tasks that no later array has completed, or still has in the queue."""
    if not failed:
        return failed
    query = f"""
        SELECT DISTINCT public_id, incarnation FROM jobs
        WHERE user = ?1 AND present_until >= ?2 AND (+incarnation, +public_id) > (?2, ?3) AND cluster = ?4
            AND name = ?5 AND work_dir IS ?6 AND array_id NOT NULL
        ORDER BY 2, 1 LIMIT {_MOST_ARRAYS}"""
    values = job.user, array.incarnation, int(array.public_id), array.cluster, job.name, job.work_dir
    left = failed
    for later_id, incarnation in view.rows(query, values):
        later = Submission(str(later_id), array.cluster, incarnation)
        by_state = {state: task_set(tasks) for state, tasks in task_lists(view, later.where())[later].items()}
        tasks = task_set(",".join(str(own) for own in by_state.values() if own))
        if not tasks or tasks - failed:
            continue
        counts = listed([f"{len(own):,} {state}" for state, own in sorted(by_state.items())])
        explanation.say(
            f"Array {later_id}, of the same name and folder, ran {'tasks' if len(tasks) > 1 else 'task'} "
            f"{clip(str(tasks), _TASK_COLUMNS)} again: {counts}."
        )
        for state, own in by_state.items():
            left = left if state in UNSUCCESSFUL_ENDS or state == VANISHED else left - own
    if not left:
        explanation.say("So no task is left to run again.")
        explanation.advice.clear()
    return left
