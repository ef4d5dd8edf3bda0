"""What a job is called: the same in explanations, events, tables and messages."""

from jobtail.model.events import StoredEvent
from jobtail.model.filter import spell_job_id
from jobtail.model.records import Job
from jobtail.model.states import END_STATES, WAITING_STATES
from jobtail.model.text import clip
from jobtail.model.workflows import step_of

_TASK_COLUMNS, _NAME_COLUMNS = 24, 60


def label_of(job_id: str, tasks: str | None = None, leader: str | None = None, whole: bool = False) -> str:
    """An id as squeue spells it. Unless `whole`, a long list of tasks ends in an ellipsis."""
    return spell_job_id(job_id, tasks if whole or not tasks else clip(tasks, _TASK_COLUMNS), leader)


def job_label(job: Job, whole: bool = False) -> str:
    if job.array:
        return label_of(job.array.job_id, job.array.tasks, whole=whole)
    return label_of(job.job_id, leader=job.het_job_id)


def event_label(event: StoredEvent, whole: bool = False) -> str:
    if "array_job_id" in event:
        return label_of(event["array_job_id"], event["array_tasks"], whole=whole)
    return label_of(event["job_id"], leader=event.get("het_job_id"))


def name_and_owner(job: Job) -> str:
    """The job's name and owner in brackets, to follow its label. It is empty if neither is known."""
    name = step.name if (step := step_of(job)) else job.name
    known = ", ".join(filter(None, (name and clip(name, _NAME_COLUMNS), job.user)))
    return known and f" ({known})"


def job_title(job: Job) -> str:
    return f"Job {job_label(job)}{name_and_owner(job)}"


def progress_word(state: str, in_queue: bool) -> str:
    """What a task or a job is counted under, in the summary of an array or a workflow's run."""
    if state in END_STATES:
        return "completed" if state == "COMPLETED" else "did not complete"
    if not in_queue:
        return "left the queue with no known end"
    return "waiting" if state in WAITING_STATES else "running"


def command_id(job: Job) -> str:
    """The id to give to scancel or scontrol, quoted for a shell."""
    # The components of a heterogeneous job wait, and are held and cancelled, as one.
    whole = job.het_job_id or job_label(job, whole=True)
    return f"'{whole}'" if "[" in whole else whole
