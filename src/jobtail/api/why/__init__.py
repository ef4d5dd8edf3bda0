"""`why`: why a job ended, waits or is stalled, or how a manager is getting on, in a newcomer's words.

This module finds what was named, and passes it to the module for its state: `ended`, `waiting`, `running`,
`arrays`, `workflows` or `managers`. Each builds an Explanation from the View and the tables in words/. An
explanation states only what the scheduler reported. A mere sign comes with its figures and the word "may".

No log is read here, because the daemon may answer for anyone. `Explanation.log_of` says whose log is worth
reading, and whoever asked reads it with their own permissions (jobtail/job_logs/).
"""

from msgspec import Struct, structs

from jobtail.api.job_rows import JobRow, row_of
from jobtail.api.managers import ManagerRow, all_runs
from jobtail.api.notices import Reach, Topic, retention_notices
from jobtail.api.question import Answer, Request
from jobtail.api.stored_jobs import NamedJob, find_newest, find_part, find_task, no_such_job
from jobtail.api.view import View
from jobtail.api.why.arrays import explain_array, task_groups
from jobtail.api.why.choice import newest_named, own_jobs
from jobtail.api.why.cluster import may_lack_tasks
from jobtail.api.why.ended import explain_end, say_earlier_attempts
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.logs import choose_tasks, find_later_jobs
from jobtail.api.why.managers import explain_managers
from jobtail.api.why.running import explain_running, explain_unknown_end, say_stall
from jobtail.api.why.waiting import explain_wait
from jobtail.api.why.workflows import WorkflowRow, explain_workflow_run, find_workflow_run, say_step
from jobtail.model.errors import RequestError
from jobtail.model.filter import JobId, read_job_id
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import END_STATES, UNSUCCESSFUL_ENDS, WAITING_STATES
from jobtail.model.text import clip, printable, suggest
from jobtail.model.workflows import step_of
from jobtail.store.job_rows import StoredJob
from jobtail.words.use import NO_PROMETHEUS

_COMPONENTS_SHOWN = 3


class Subject(Struct):
    """A job, a manager's run or a workflow's run that was asked about."""

    explanation: Explanation
    job: JobRow | None = None  # only if the request asks for rows
    manager: ManagerRow | None = None
    run: WorkflowRow | None = None


class Why(Answer):
    subjects: list[Subject]  # empty only if nothing was named
    choice: str | None = None  # if nothing was named, a sentence on how these were chosen


class WhyRequest(Request[Why], frozen=True, kw_only=True):
    """Of `wanted`, only the cluster counts."""

    works_without_daemon = True

    name: str | None = None  # a job's id or name, or a manager's project. None for the asker's own jobs
    # A large array's row takes time to make. With rows, each component of a heterogeneous job is a subject.
    with_rows: bool = False

    def topics(self) -> tuple[Topic, ...]:
        return ("jobs",) if self.name is None or self.name[:1].isdecimal() else ("jobs", "managers")

    def reach(self, view: View, found: Why) -> Reach:
        return {} if found.subjects else {"jobs": 0}


def answer(view: View, request: WhyRequest) -> Why:
    """Try the name as a job's id, then as a project, then as a job's name. All three can be digits."""
    name, cluster, with_rows = request.name, request.wanted.cluster, request.with_rows
    if name is None:
        own, choice = own_jobs(view, cluster)
        return Why([subject for named in own for subject in _jobs(view, [named], with_rows)], choice)

    def by_name() -> list[Subject]:
        return _managers(view, name, cluster) or _named(view, name, cluster, with_rows)

    try:
        job = read_job_id(name)
    except ValueError as error:
        if subjects := by_name():
            return Why(subjects)
        unknown = RequestError(
            f"{error}. No job of that name is known{_suggest_project(view, name, cluster)}"
        )
        unknown.notices = tuple(retention_notices(view, cluster, {"jobs": 0}))
        raise unknown from None
    if subjects := _jobs(view, find_newest(view, job, cluster), with_rows) or by_name():
        return Why(subjects)
    raise no_such_job(view, job, cluster)


def _named(view: View, name: str, cluster: str | None, with_rows: bool) -> list[Subject]:
    """The newest job of that name, or a workflow's run. Snakemake names all its jobs after their run."""
    found = newest_named(view, name, cluster)
    one = find_part(view, found[0].submission) if found else find_workflow_run(view, name, cluster)
    if one and (step := step_of(one.entry.job)) and (step.run == name or not found):
        row, explanation = explain_workflow_run(view, one, step)
        return [Subject(explanation, run=row)]
    if one and (leader := one.entry.job.het_job_id):  # its components share the name
        found = find_newest(view, JobId(leader), one.cluster) or found
    return _jobs(view, found, with_rows)


def _jobs(view: View, found: list[NamedJob], with_rows: bool) -> list[Subject]:
    """One job, or the components of one."""
    explained = [(named, explanation) for named in found if (explanation := explain_job(view, named))]
    if len(explained) > 1 and not with_rows:
        components = [explanation for _, explanation in explained]
        return [Subject(_join_components(found[0].submission.public_id, components))]
    return [
        Subject(explanation, row_of(view, named) if with_rows else None) for named, explanation in explained
    ]


def _managers(view: View, name: str, cluster: str | None) -> list[Subject]:
    return [Subject(explanation, manager=row) for row, explanation in explain_managers(view, name, cluster)]


def _suggest_project(view: View, typed: str, cluster: str | None) -> str:
    names = list(dict.fromkeys(printable(stored.run.name) for stored in all_runs(view, cluster)))
    return f". Nor is it a manager's project; {clip(suggest(typed, names), 200)}" if names else ""


def explain_job(view: View, named: NamedJob) -> Explanation | None:
    """A job, an array or some of its tasks. None if it has no such tasks."""
    stored = find_part(view, named.submission)
    if explanation := _explain_named(view, named, stored):
        find_later_jobs(view, explanation, stored.cluster)
        job = stored.entry.job
        has_failed = bool(explanation.rerun) or (not job.array and stored.state in UNSUCCESSFUL_ENDS)
        say_step(explanation, job, has_failed)
    return explanation


def _explain_named(view: View, named: NamedJob, stored: StoredJob) -> Explanation | None:
    submission, tasks = named
    array = stored.entry.job.array
    if array is None:
        return None if tasks else _explain_one(view, stored)
    if tasks is None or len(tasks) > 1:
        if not (groups := task_groups(view, submission, tasks)):
            return None
        explanation = explain_array(view, submission, groups)
        if may_lack_tasks(view, submission):
            explanation.say("Any tasks that left the queue before jobtail first saw the array are not known.")
        choose_tasks(view, explanation, submission, groups)
        return explanation
    (number,) = tasks
    if (task := find_task(view, submission, number)) is None:
        return None
    # Its row may stand for a whole range of tasks.
    task.entry.job = structs.replace(task.entry.job, array=ArrayPart(array.job_id, str(number)))
    return _explain_one(view, task)


def _explain_one(view: View, stored: StoredJob) -> Explanation:
    if stored.state in END_STATES:
        explanation = explain_end(view, stored)
        if stored.state == "COMPLETED" and stored.entry.job.node_list:
            explanation.log_of = stored.entry.job  # its script may have run on after an error
        return explanation
    if not stored.in_queue:
        return explain_unknown_end(view, stored)
    job = stored.entry.job
    explanation = (explain_wait if stored.state in WAITING_STATES else explain_running)(view, stored)
    if stored.stall and stored.stalled_since and stored.stall != "dependency_never_satisfied":
        later: list[str] = []
        if explanation.running:  # the stall is the answer, so it goes first
            headline, *later = explanation.lines
            explanation.lines = [f"{headline.removesuffix('.')}, but it is stalled."]
        say_stall(view, explanation, stored)
        explanation.say(*later)
        explanation.log_of = job if (job.node_list or job.restarts) and not job.is_interactive else None
    if (running := explanation.running) and (running.use.sources or running.why_unknown != NO_PROMETHEUS):
        explanation.say_use()
    say_earlier_attempts(view, explanation, stored, has_ended=False)
    return explanation


def _join_components(leader: str, components: list[Explanation]) -> Explanation:
    """A heterogeneous job: the component that most needs attention in full, and a line for the others."""
    explanation = max(components, key=lambda each: (_went_wrong(each.log_of), bool(each.advice)))
    others = [each.lines[0] for each in components if each is not explanation]
    explanation.say(f"It is one of the {len(components)} parts of job {leader}, which run side by side.")
    explanation.say(*others[:_COMPONENTS_SHOWN])
    if len(others) > _COMPONENTS_SHOWN:
        explanation.say(f"`jobtail jobs {leader}` lists them all.")
    return explanation


def _went_wrong(job: Job | None) -> bool:
    return job is not None and (job.state != "COMPLETED" or job.cause is not None)
