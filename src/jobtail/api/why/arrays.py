"""An array: its tasks' states, its failures by kind and node, and the list that runs them again."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec import structs

from jobtail.api.job_rows import shared_name
from jobtail.api.stored_jobs import (
    COMPLETED_CLEANLY,
    ONE_JOB,
    Submission,
    find_part,
    find_task,
    task_lists,
    task_set,
)
from jobtail.api.view import View
from jobtail.api.why.ended import advise_against, advise_on_end, say_node_trouble
from jobtail.api.why.explanation import Explanation, TaskFailures, end_of
from jobtail.api.why.running import say_stall
from jobtail.api.why.waiting import reason_of, say_wait
from jobtail.model.records import ArrayPart, Job
from jobtail.model.states import (
    REJECTED,
    UNSUCCESSFUL_ENDS,
    VANISHED,
    is_failure_on_node,
)
from jobtail.model.tasks import TaskSet
from jobtail.model.text import clip
from jobtail.words.causes import outcome
from jobtail.words.labels import command_id, job_label, name_and_owner, progress_word
from jobtail.words.units import amount, listed

_GROUPS_SHOWN = 6
_GROUPS_ADVISED = 3
_TASKS_SHOWN, _TASKS_ADVISED = 60, 24  # characters
_LONGEST_RERUN = 4_000
_ENOUGH_TO_DOUBT_A_NODE = 3
_MOST_RERUNS = 20


class TaskGroup(NamedTuple):
    """The tasks of an array that are in the same state, for the same cause or reason."""

    state: str
    in_queue: bool
    cause: str | None
    exit_code: str | None
    reason: str | None  # only while they wait
    stall: str | None
    node_list: str | None
    size: int
    tasks: str  # in no order
    key: str  # of one of its stored parts: the lowest, unless they completed


def task_groups(view: View, array: Submission, wanted: TaskSet | None = None) -> list[TaskGroup]:
    """Tasks that completed cleanly are one group whatever their nodes, so that most rows need no sort."""
    query = f"""
        SELECT state, in_queue, cause, exit_code, CASE state WHEN 'PENDING' THEN reason END, stall, node_list,
            sum(task_count), group_concat(nullif(tasks, '')), key, min(CAST(tasks AS INTEGER)) AS lowest
        FROM jobs WHERE {ONE_JOB} AND NOT ({COMPLETED_CLEANLY})
        GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY lowest"""
    groups = [TaskGroup(*row[:-1]) for row in view.rows(query, array)]
    query = (
        f"SELECT sum(task_count), group_concat(tasks), key FROM jobs WHERE {ONE_JOB} AND {COMPLETED_CLEANLY}"
    )
    ((size, tasks, key),) = view.rows(query, array)
    if size:
        groups.append(TaskGroup("COMPLETED", False, None, None, None, None, None, size, tasks, key))
    if wanted is None:
        return groups
    narrowed = ((group, _tasks_of([group]) & wanted) for group in groups)
    return [
        group._replace(size=len(tasks), tasks=str(tasks), key=found.entry.key)
        for group, tasks in narrowed
        if tasks and (found := find_task(view, array, next(iter(tasks))))
    ]


def _tasks_of(groups: list[TaskGroup]) -> TaskSet:
    return task_set(",".join(group.tasks for group in groups if group.tasks))


def _status(group: TaskGroup) -> str:
    return progress_word(group.state, group.in_queue)


def explain_array(view: View, array: Submission, groups: list[TaskGroup]) -> Explanation:
    job = find_part(view, array, groups[0].key).entry.job
    if re.search("[`?]", job.name or ""):  # it may be accounting's spelling
        job.name = shared_name(view, array.where()) or job.name
    counts: Counter[str] = Counter()
    for group in groups:
        counts[_status(group)] += group.size
    summary = listed([f"{count:,} {status}" for status, count in sorted(counts.items()) if count], 5)
    explanation = Explanation(
        [f"Array {array.public_id}{name_and_owner(job)}, {amount(counts.total(), 'task')}: {summary}."]
    )
    _say_failures(view, explanation, array, groups)
    failed = _tasks_of([one for one in groups if one.state in UNSUCCESSFUL_ENDS and one.cause != REJECTED])
    rerun = str(_say_reruns(view, explanation, array, job, failed))
    _say_waiting(view, explanation, array, groups)
    _say_stalls(view, explanation, array, groups)
    if running := _tasks_of([group for group in groups if group.state == "RUNNING" and group.in_queue]):
        explanation.say(f"`jobtail why {array.public_id}_{next(iter(running))}` says how one task is doing.")
    if rerun:
        explanation.rerun = rerun = rerun + _throttle(view, array, job)
        if len(rerun) > _LONGEST_RERUN:
            rerun = f"$(jobtail why {array.public_id} --json | jq -r .rerun)"
        explanation.advise(
            f"To run again only what did not complete, submit the same script with --array={rerun}"
        )
    return explanation


def _throttle(view: View, array: Submission, job: Job) -> str:
    """The array's limit on tasks at once, such as "%4". A new --array replaces the script's, so it needs it.

    squeue gives that limit only for the tasks that wait, and the last of those keeps the array's id.
    """
    last = view.jobs(f"{ONE_JOB} AND job_id = ? LIMIT 1", (*array, array.public_id))
    limits = [part.array_throttle for part in (*(stored.entry.job for stored in last), job)]
    return next((f"%{limit}" for limit in limits if limit), "")


def _say_failures(view: View, explanation: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    alike = defaultdict(list)
    for group in groups:
        if group.state in UNSUCCESSFUL_ENDS or (group.state == "COMPLETED" and group.cause):
            alike[group.cause, group.state, group.exit_code].append(group)
    kinds = sorted(alike.values(), key=lambda kind: -_size(kind))
    explanation.failures = [_failure_group(kind) for kind in kinds]
    for rank, (kind, failure) in enumerate(zip(kinds[:_GROUPS_SHOWN], explanation.failures, strict=False)):
        example = find_part(view, array, kind[0].key)
        job = example.entry.job
        which = (
            f"{failure.count:,} tasks ({_shortened(failure.tasks)})"
            if failure.count > 1
            else f"Task {failure.tasks}"
        )
        explanation.say(f"{which} {outcome(job, of_tasks=failure.count > 1)}{_where(kind)}.")
        if rank < _GROUPS_ADVISED:
            own = Explanation([])
            advise_on_end(view, own, example)
            explanation.lacks_nodes |= own.lacks_nodes
            explanation.say(*(f"Task {job.array.tasks}: {line}" for line in own.lines if job.array))
            before = len(explanation.advice)
            _advise_for(
                explanation, failure.tasks, own.advice, is_alone=len(kinds) == 1 and not _any_waits(groups)
            )
            explanation.guesses_by_end.setdefault(end_of(job), []).extend(explanation.advice[before:])
        if explanation.log_of is None and job.node_list:
            explanation.log_of = job
    if rest := explanation.failures[_GROUPS_SHOWN:]:
        count = amount(sum(failure.count for failure in rest), "more task")
        explanation.say(f"{count} failed in {amount(len(rest), 'other way')}; --json lists them all.")
    _say_common_node(view, explanation, array, groups)
    if explanation.log_of:
        say_node_trouble(view, explanation, array.cluster, explanation.log_of)
        explanation.advise(f"`jobtail why {job_label(explanation.log_of)}` explains one task.")


def _any_waits(groups: list[TaskGroup]) -> bool:
    return any(_status(group) == "waiting" for group in groups)


def _advise_for(explanation: Explanation, tasks: str, advice: list[str], is_alone: bool) -> None:
    """The advice names its tasks, unless they are the only ones that need any."""
    if is_alone:
        explanation.advise(*advice)
    elif advice:
        which = "For task" if tasks.isdecimal() else "For tasks"
        explanation.advise(f"{which} {_shortened(tasks, _TASKS_ADVISED)}: {' '.join(advice)}")


def _size(groups: list[TaskGroup]) -> int:
    return sum(group.size for group in groups)


def _by_node(groups: list[TaskGroup]) -> list[tuple[str, list[TaskGroup]]]:
    found = defaultdict(list)
    for group in groups:
        if group.node_list:
            found[group.node_list].append(group)
    return sorted(found.items(), key=lambda pair: -_size(pair[1]))


def _failure_group(kind: list[TaskGroup]) -> TaskFailures:
    first, nodes = kind[0], {node: str(_tasks_of(groups)) for node, groups in _by_node(kind)}
    return TaskFailures(first.cause, first.state, first.exit_code, _size(kind), str(_tasks_of(kind)), nodes)


def _where(kind: list[TaskGroup]) -> str:
    nodes = _by_node(kind)
    if len(nodes) == 1 and _size(nodes[0][1]) == _size(kind):
        return f", on {nodes[0][0]}"
    return f" ({listed([f'{_size(groups):,} on {node}' for node, groups in nodes])})" if nodes else ""


def _shortened(tasks: str, room: int = _TASKS_SHOWN) -> str:
    return tasks if len(tasks) <= room else tasks[:room].rpartition(",")[0] + ",…"


def _say_common_node(
    view: View, explanation: Explanation, array: Submission, groups: list[TaskGroup]
) -> None:
    failed = _by_node([g for g in groups if is_failure_on_node(g.state, g.cause)])
    if len(failed) != 1 or _size(failed[0][1]) < _ENOUGH_TO_DOUBT_A_NODE:
        return
    node = failed[0][0]
    completed = _size([group for group in groups if group.state == "COMPLETED"])
    query = f"SELECT 1 FROM jobs WHERE {ONE_JOB} AND state = 'COMPLETED' AND node_list = ? LIMIT 1"
    if completed >= _ENOUGH_TO_DOUBT_A_NODE and not view.rows(query, (*array, node)):
        explanation.say(f"No task completed on {node}, while {completed:,} did on other nodes.")
        advise_against(explanation, node)


def _say_waiting(view: View, explanation: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    by_reason = defaultdict(list)
    for group in groups:
        if _status(group) == "waiting":
            by_reason[group.reason].append(group)
    for rank, kind in enumerate(sorted(by_reason.values(), key=lambda kind: -_size(kind))):
        example, tasks = find_part(view, array, kind[0].key), str(_tasks_of(kind))
        because = reason_of(view, example).because
        if _size(kind) == 1:
            explanation.say(f"Task {tasks} is waiting, because {because}.")
        else:
            explanation.say(f"Tasks {_shortened(tasks)} are waiting. The next one waits because {because}.")
        if rank == 0:
            own = Explanation([])
            say_wait(view, own, example)
            explanation.lacks_nodes |= own.lacks_nodes
            explanation.say(*own.lines)
            is_alone = len(by_reason) == 1 and not explanation.failures
            # Slurm may keep a record for each of them, and a command must name them all.
            job = example.entry.job
            one = re.compile(rf"(?<!\w){re.escape(command_id(job))}(?!\w)")
            every = command_id(structs.replace(job, array=ArrayPart(array.public_id, tasks)))
            every = every if len(every) <= _LONGEST_RERUN else command_id(job)
            _advise_for(explanation, tasks, [one.sub(every, line) for line in own.advice], is_alone)


def _say_stalls(view: View, explanation: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    by_stall = defaultdict(list)
    for group in groups:
        if group.stall and group.stall != "dependency_never_satisfied":
            by_stall[group.stall].append(group)
    for kind in by_stall.values():
        example = find_part(view, array, kind[0].key)
        job, others = example.entry.job, _size(kind) - example.entry.count
        subject = f"Job {job_label(job)}" + (f", like {amount(others, 'other')}," if others > 0 else "")
        say_stall(view, explanation, example, subject)


def _say_reruns(
    view: View, explanation: Explanation, array: Submission, job: Job, failed: TaskSet
) -> TaskSet:
    """Name the later arrays that ran failed tasks again, and return the tasks that still need a rerun.

    Slurm does not link them. One counts if it has the same owner, name and folder, and only failed tasks.
    """
    if not failed:
        return failed
    query = f"""
        SELECT DISTINCT public_id, incarnation FROM jobs
        WHERE user = ?1 AND present_until >= ?2 AND (+incarnation, +public_id) > (?2, ?3) AND cluster = ?4
            AND name = ?5 AND work_dir IS ?6 AND array_id NOT NULL
        ORDER BY 2, 1 LIMIT {_MOST_RERUNS}"""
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
            f"{clip(str(tasks), _TASKS_SHOWN)} again: {counts}."
        )
        for state, own in by_state.items():
            left = left if state in UNSUCCESSFUL_ENDS or state == VANISHED else left - own
    if not left:
        explanation.say("So no task is left to run again.")
        explanation.advice.clear()
    return left
