"""What the store knows around one job: its attempts, its like, its neighbours and its array.

Each look-up follows an index, so none grows with the size of the store.
"""

from typing import NamedTuple

from jobtail.api.job_parts import Submission, task_set
from jobtail.api.view import NodeFailures, View
from jobtail.model.events.nodes import SuspectEvent
from jobtail.model.hostlist import hosts
from jobtail.model.records import Job
from jobtail.model.stored import Suspect, suspect_space
from jobtail.model.tasks import TaskSet
from jobtail.model.times import MINUTE
from jobtail.store.job_rows import StoredJob

MOST_LIKE_JOBS = 500
NEIGHBOUR_WINDOW = 15 * MINUTE
_ONE_JOB = "public_id = ? AND cluster = ? AND incarnation = ?"
_CLEAN = "state = 'COMPLETED' AND +cause IS NULL"


class Needs(NamedTuple):
    """The most that some jobs needed, all of which completed."""

    jobs: int
    seconds: int | None
    memory_bytes: int | None


class TaskGroup(NamedTuple):
    """The tasks of an array that stand alike."""

    state: str
    in_queue: bool
    cause: str | None
    exit_code: str | None
    reason: str | None  # only while they wait
    stall: str | None
    node_list: str | None
    size: int
    tasks: str  # in no order
    key: str  # of one of them: the lowest, unless they completed


def submission_of(stored: StoredJob) -> Submission:
    return Submission(stored.entry.public_id, stored.cluster, stored.entry.incarnation)


def part(view: View, submission: Submission, key: str | None = None) -> StoredJob:
    """The row with that key, or else any."""
    if key is None:
        return view.jobs(f"{_ONE_JOB} LIMIT 1", submission)[0]
    return view.jobs(f"{_ONE_JOB} AND key = ?", (*submission, key))[0]


def part_that_matters(view: View, submission: Submission) -> StoredJob:
    """The job; or of an array a task that failed, else one that runs, else one that waits."""
    order = "state = 'COMPLETED', in_queue AND cause IS NULL, state = 'PENDING'"
    ((key,),) = view.rows(f"SELECT key FROM jobs WHERE {_ONE_JOB} ORDER BY {order} LIMIT 1", submission)
    return part(view, submission, key)


def task(view: View, array: Submission, number: int) -> StoredJob | None:
    # A task with a row of its own is nearly always under its own key, which spares a walk through the array.
    found = view.jobs(f"{_ONE_JOB} AND key = ?", (*array, f"{array.public_id}_{number}"))
    where = (
        f"{_ONE_JOB} AND (tasks = ? OR (task_count > 1 AND has_task(tasks, ?))) ORDER BY task_count LIMIT 1"
    )
    return next(iter(found or view.jobs(where, (*array, str(number), number))), None)


def task_groups(view: View, array: Submission, wanted: TaskSet | None = None) -> list[TaskGroup]:
    """The tasks that completed cleanly are one group, whatever their nodes. It saves sorting most rows."""
    query = f"""
        SELECT state, in_queue, cause, exit_code, CASE state WHEN 'PENDING' THEN reason END, stall, node_list,
            sum(task_count), group_concat(nullif(tasks, '')), key, min(CAST(tasks AS INTEGER)) AS lowest
        FROM jobs WHERE {_ONE_JOB} AND NOT ({_CLEAN}) GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY lowest"""
    groups = [TaskGroup(*row[:-1]) for row in view.rows(query, array)]
    query = f"SELECT sum(task_count), group_concat(tasks), key FROM jobs WHERE {_ONE_JOB} AND {_CLEAN}"
    ((size, tasks, key),) = view.rows(query, array)
    if size:
        groups.append(TaskGroup("COMPLETED", False, None, None, None, None, None, size, tasks, key))
    if wanted is None:
        return groups
    narrowed = ((group, tasks_of([group]) & wanted) for group in groups)
    return [
        group._replace(size=len(tasks), tasks=str(tasks), key=found.entry.key)
        for group, tasks in narrowed
        if tasks and (found := task(view, array, next(iter(tasks))))
    ]


def tasks_of(groups: list[TaskGroup]) -> TaskSet:
    return task_set(",".join(group.tasks for group in groups if group.tasks))


def attempts_of(view: View, stored: StoredJob) -> list[tuple[int, Job]]:
    """Those that have ended, each with its number, the oldest first."""
    where = f"{_ONE_JOB} AND key = ? ORDER BY number"
    return [(a.number, a.job) for a in view.attempts(where, (*submission_of(stored), stored.entry.key))]


def earlier_needs(view: View, stored: StoredJob) -> Needs:
    """Of the owner's last jobs with the same name."""
    job = stored.entry.job
    query = f"""
        SELECT count(*), max(run_time_seconds), max(max_rss_bytes) FROM (
            SELECT * FROM (
                SELECT cluster, succeeded, cause, run_time_seconds, max_rss_bytes FROM attempts
                WHERE user = ? AND name = ? AND ended_at <= ? ORDER BY ended_at DESC LIMIT {MOST_LIKE_JOBS}
            ) WHERE cluster = ? AND succeeded AND cause IS NULL
        )"""
    return Needs(*view.rows(query, (job.user, job.name, stored.present_until, stored.cluster))[0])


def task_needs(view: View, array: Submission) -> Needs:
    query = f"""
        SELECT count(*), max(run_time_seconds), max(max_rss_bytes) FROM jobs
        WHERE {_ONE_JOB} AND {_CLEAN}"""
    return Needs(*view.rows(query, array)[0])


def has_completed_on(view: View, array: Submission, node_list: str) -> bool:
    query = f"SELECT 1 FROM jobs WHERE {_ONE_JOB} AND state = 'COMPLETED' AND node_list = ? LIMIT 1"
    return bool(view.rows(query, (*array, node_list)))


def neighbours(view: View, cluster: str, job: Job) -> NodeFailures | None:
    """The node of an ended attempt on which most jobs of others failed around its end, if any did."""
    if not job.node_list or job.end_time is None or job.user is None:
        return None
    since, until = job.end_time - NEIGHBOUR_WINDOW, job.end_time + NEIGHBOUR_WINDOW
    return view.node_failures(cluster, set(hosts(job.node_list)), job.user, since, until)


def suspicion(view: View, cluster: str, job: Job) -> SuspectEvent | None:
    """Why one of an ended attempt's nodes is suspect, if it is so now and was failing jobs by then."""
    nodes = set(hosts(job.node_list or ""))
    for node, suspect in view.space(suspect_space(cluster), Suspect).items():
        if node in nodes and suspect.cleared_at is None and suspect.first_failure <= (job.end_time or 0):
            return suspect.evidence
    return None


def namesake_ahead(view: View, stored: StoredJob) -> StoredJob | None:
    """What a singleton waits for: the owner's oldest job in the queue with the same name."""
    job = stored.entry.job
    where = (
        "user = ? AND present_until = ? AND name = ? AND +cluster = ? AND +public_id < ? "
        "AND state IN ('PENDING', 'RUNNING', 'SUSPENDED') ORDER BY public_id LIMIT 1"
    )
    values = (job.user, stored.present_until, job.name, stored.cluster, int(stored.entry.public_id))
    return next(iter(view.jobs(where, values)), None)
