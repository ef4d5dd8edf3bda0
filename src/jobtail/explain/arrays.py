"""An array: how its tasks stand, its failures by kind and node, and the list that runs them again."""

from collections import Counter, defaultdict

from jobtail.api import why
from jobtail.api.job_parts import Submission
from jobtail.api.why import TaskGroup
from jobtail.explain import causes
from jobtail.explain.asking import Asking
from jobtail.explain.ended import advise_on_end
from jobtail.explain.explanation import Explanation, FailureGroup
from jobtail.explain.nodes import advise_against, say_node_trouble
from jobtail.explain.queued import say_wait
from jobtail.explain.reasons import waiting_meaning
from jobtail.explain.stalls import say_stall
from jobtail.explain.words import amount, label, listed, owned
from jobtail.model.states import END_STATES, NOT_NODE_FAILURES, UNSUCCESSFUL_ENDS, WAITING_STATES

_GROUPS_SHOWN = 6
_GROUPS_ADVISED = 3
_TASKS_SHOWN, _TASKS_ADVISED = 60, 24  # characters
_LONGEST_RERUN = 4_000
_ENOUGH_TO_DOUBT_A_NODE = 3


def _standing(group: TaskGroup) -> str:
    if group.state in END_STATES:
        return "completed" if group.state == "COMPLETED" else "did not complete"
    if not group.in_queue:
        return "left the queue with no known end"
    return "waiting" if group.state in WAITING_STATES else "running"


def explain_array(asking: Asking, array: Submission, groups: list[TaskGroup]) -> Explanation:
    job = why.part(asking.view, array, groups[0].key).entry.job
    counts: Counter[str] = Counter()
    for group in groups:
        counts[_standing(group)] += group.size
    summary = listed([f"{count:,} {standing}" for standing, count in sorted(counts.items()) if count], 5)
    told = Explanation([f"Array {array.public_id}{owned(job)}, {amount(counts.total(), 'task')}: {summary}."])
    _say_failures(asking, told, array, groups)
    _say_queued(asking, told, array, groups)
    if rerun := str(why.tasks_of([group for group in groups if group.state in UNSUCCESSFUL_ENDS])):
        told.rerun = rerun
        if len(rerun) > _LONGEST_RERUN:
            rerun = f"$(jobtail why {array.public_id} --json | jq -r .rerun)"
        told.advise(f"To run again only what did not complete, submit the same script with --array={rerun}")
    return told


def _say_failures(asking: Asking, told: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    alike = defaultdict(list)
    for group in groups:
        if group.state in UNSUCCESSFUL_ENDS or (group.state == "COMPLETED" and group.cause):
            alike[group.cause, group.state, group.exit_code].append(group)
    kinds = sorted(alike.values(), key=lambda kind: -_size(kind))
    told.failures = [_failure_group(kind) for kind in kinds]
    for rank, (kind, failure) in enumerate(zip(kinds[:_GROUPS_SHOWN], told.failures, strict=False)):
        example = why.part(asking.view, array, kind[0].key)
        job = example.entry.job
        which = (
            f"{failure.count:,} tasks ({_some(failure.tasks)})"
            if failure.count > 1
            else f"Task {failure.tasks}"
        )
        told.say(f"{which} {causes.outcome(job)}{_where(kind)}.")
        if rank < _GROUPS_ADVISED:
            own = Explanation([])
            advise_on_end(asking, own, example)
            _advise_for(told, failure.tasks, own.advice, is_alone=len(kinds) == 1 and not _any_waits(groups))
        if told.log_of is None and job.node_list:
            told.log_of = job
    if rest := told.failures[_GROUPS_SHOWN:]:
        count = amount(sum(failure.count for failure in rest), "more task")
        told.say(f"{count} failed in {amount(len(rest), 'other way')}; --json lists them all.")
    _say_common_node(asking, told, array, groups)
    if told.log_of:
        say_node_trouble(asking, told, array.cluster, told.log_of)
        told.advise(f"`jobtail why {label(told.log_of)}` explains one task.")


def _any_waits(groups: list[TaskGroup]) -> bool:
    return any(_standing(group) == "waiting" for group in groups)


def _advise_for(told: Explanation, tasks: str, advice: list[str], is_alone: bool) -> None:
    """Advice says which tasks it is for, unless no others are in question."""
    if is_alone:
        told.advise(*advice)
    elif advice:
        which = "For task" if tasks.isdecimal() else "For tasks"
        told.advise(f"{which} {_some(tasks, _TASKS_ADVISED)}: {' '.join(advice)}")


def _size(groups: list[TaskGroup]) -> int:
    return sum(group.size for group in groups)


def _by_node(groups: list[TaskGroup]) -> list[tuple[str, list[TaskGroup]]]:
    found = defaultdict(list)
    for group in groups:
        if group.node_list:
            found[group.node_list].append(group)
    return sorted(found.items(), key=lambda pair: -_size(pair[1]))


def _failure_group(kind: list[TaskGroup]) -> FailureGroup:
    first, nodes = kind[0], {node: str(why.tasks_of(groups)) for node, groups in _by_node(kind)}
    return FailureGroup(
        first.cause, first.state, first.exit_code, _size(kind), str(why.tasks_of(kind)), nodes
    )


def _where(kind: list[TaskGroup]) -> str:
    nodes = _by_node(kind)
    if len(nodes) == 1 and _size(nodes[0][1]) == _size(kind):
        return f", on {nodes[0][0]}"
    return f" ({listed([f'{_size(groups):,} on {node}' for node, groups in nodes])})" if nodes else ""


def _some(tasks: str, room: int = _TASKS_SHOWN) -> str:
    return tasks if len(tasks) <= room else tasks[:room].rpartition(",")[0] + ",…"


def _say_common_node(asking: Asking, told: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    failed = _by_node(
        [g for g in groups if g.state in UNSUCCESSFUL_ENDS and g.cause not in NOT_NODE_FAILURES]
    )
    if len(failed) != 1 or _size(failed[0][1]) < _ENOUGH_TO_DOUBT_A_NODE:
        return
    node = failed[0][0]
    completed = _size([group for group in groups if group.state == "COMPLETED"])
    if completed >= _ENOUGH_TO_DOUBT_A_NODE and not why.has_completed_on(asking.view, array, node):
        told.say(f"No task completed on {node}, while {completed:,} did on other nodes.")
        advise_against(told, node)


def _say_queued(asking: Asking, told: Explanation, array: Submission, groups: list[TaskGroup]) -> None:
    waiting, stalled = defaultdict(list), defaultdict(list)
    for group in groups:
        if _standing(group) == "waiting":
            waiting[group.reason].append(group)
        if group.stall and group.stall != "dependency_never_satisfied":
            stalled[group.stall].append(group)
    for rank, kind in enumerate(sorted(waiting.values(), key=lambda kind: -_size(kind))):
        example = why.part(asking.view, array, kind[0].key)
        because = waiting_meaning(example.entry.job).because
        tasks_of_kind = str(why.tasks_of(kind))
        tasks = _some(tasks_of_kind)
        told.say(f"Task {tasks} is waiting, because {because}." if _size(kind) == 1 else
                 f"Tasks {tasks} are waiting. The next one waits because {because}.")  # fmt: skip
        if rank == 0:
            own = Explanation([])
            say_wait(asking, own, example)
            told.say(*own.lines)
            _advise_for(told, tasks_of_kind, own.advice, is_alone=len(waiting) == 1 and not told.failures)
    for stall, kind in stalled.items():
        example = why.part(asking.view, array, kind[0].key)
        others = f", like {amount(_size(kind) - example.entry.count, 'other')}," * (
            _size(kind) > example.entry.count
        )
        subject = f"Job {label(example.entry.job)}{others}"
        say_stall(told, example.entry.job, stall, example.stalled_since or asking.now, asking.now, subject)
