"""How a Work Queue or TaskVine manager is getting on, and why it is stuck."""

from jobtail.api import managers
from jobtail.api.managers import ManagerRow, Pace, StoredRun
from jobtail.api.view import View
from jobtail.explain.explanation import Explanation
from jobtail.explain.words import amount, listed, when
from jobtail.explain.worker_jobs import explain_no_workers
from jobtail.model.managers import FailureGroup, LogSummary, Run
from jobtail.model.times import HOUR, MINUTE, brief_duration

_GROUPS_SHOWN = 5
_NAMED = 3
_QUIET_LOGS = 10 * MINUTE
_STALLS = {
    "no_workers": "tasks wait, and no worker is connected",
    "not_dispatching": "tasks wait, but none is sent to its idle workers",
    "churning": "tasks are sent out again and again, and none finishes",
    "no_completions": "tasks are on its workers, but none has finished",
}
_STALL_ADVICE = {
    "not_dispatching": "Compare the cores, memory, disk and features that tasks ask for with a worker's.",
    "churning": "Check that workers outlive a task, and that no task brings its worker down.",
    "no_completions": "Look at a running task on its worker; `work_queue_status -T HOST PORT` lists them.",
}
_CAUSE_ADVICE = {
    "input_missing": "Check that each input exists where the manager runs, before its task is submitted.",
    "output_missing": "Check that the command writes each declared output, under the declared name.",
    "out_of_memory": "Give the tasks that ran out of memory a higher limit.",
    "out_of_disk": "Give the tasks that ran out of disk space a higher limit.",
    "time_limit": "Give the tasks that ran out of time a higher limit.",
    "command_not_found": "Send the program with the task as an input, or install it where the workers run.",
    "not_executable": "Make the program executable (chmod +x) before it is sent.",
    "library_exit": "Tune `watch-library-logfiles` to 1, and read the library's output in library-logs/.",
    "worker_lost": "If workers end at their job's time limit, give them one that outlasts a task.",
}


def explain_managers(
    view: View, name: str, now: int, cluster: str | None = None, *, asker: str | None = None
) -> list[tuple[ManagerRow, Explanation]]:
    """The newest run with this name, and any other that is still active. Empty if there is none."""
    runs = managers.find_runs(view, name, cluster)
    answers = [explain_run(view, stored, now) for stored in managers.current(runs, asker)]
    if others := len(runs) - len(answers):
        answers[-1][1].say(
            f"Not shown: {amount(others, 'other run')} of that name. `jobtail managers` lists them."
        )
    return answers


def explain_run(
    view: View, stored: StoredRun, now: int, groups_shown: int = _GROUPS_SHOWN
) -> tuple[ManagerRow, Explanation]:
    run, pace = stored.run, managers.pace(view, stored)
    told = Explanation([f"{title(run)} {_standing(stored, now)}."])
    if stored.state == "active":
        _explain_stall(view, stored, told)
    elif stored.state in ("silent", "gone", "exited") and run.unfinished and not run.end_is_unseen:
        told.advise("Read the output of the manager's own program, which alone can say why it stopped.")
    told.say(_progress(run), _pace(pace, now) if stored.state == "active" and run.unfinished else None)
    if run.log:
        _name_culprits(run.log, told)
        _explain_failures(run, told, groups_shown)
    else:
        failed = [
            f"{each.tasks_failed:,} in {each.name}" for each in run.manager.categories if each.tasks_failed
        ]
        told.say(f"Failures by category: {listed(failed, _GROUPS_SHOWN)}." if failed else None)
        told.say(
            "Tasks that exit with an error are not counted as failed: only its transaction log has them."
        )
        if run.counts.failed:
            told.advise(
                "Add the manager's transaction log as a file source, to see each failure and its cause."
            )
    return managers.row_of(stored, pace), told


def title(run: Run) -> str:
    manager = run.manager
    whose = ", ".join(filter(None, (manager.owner, manager.host and f"{manager.host}:{manager.port}")))
    return f"Manager {run.name}" + (whose and f" ({whose})")


def _standing(stored: StoredRun, now: int) -> str:
    run, state = stored.run, stored.state
    last, left = run.news_time, run.unfinished
    with_left = f" with {amount(left, 'task')} left" if left else ""
    if state == "exited" and run.end_is_unseen:
        return f"has exited. When it last answered, {when(last, now)}, it was near its end{with_left}"
    if state == "exited":
        return f"exited {when(run.ended_at or last, now)}{with_left or (' with no task left' * (left == 0))}"
    if state != "active":
        words = {
            "silent": "is silent: it has died, or its program is busy outside wait()",
            "gone": "is gone, with no sign of a clean exit",
            "replaced": "has been replaced by a later run",
            "unknown": "is no longer followed",
        }
        return f"{words[state]}. It was last heard from {when(last, now)}{with_left}"
    if stored.stalls:
        reason, since = next(iter(stored.stalls.items()))
        return f"has been stalled for {brief_duration(max(0, last - since))}: {_STALLS[reason]}"
    if run.manager.is_anonymous and now - last > _QUIET_LOGS:
        return f"has logged nothing since it wrote {when(last, now)}. It may be waiting, or have been killed"
    if run.counts.waiting and run.counts.workers == 0:
        return f"is waiting: {_STALLS['no_workers']}"
    return "is idle: no task waits or runs" if left == 0 else "is running"


def _explain_stall(view: View, stored: StoredRun, told: Explanation) -> None:
    run, figures = stored.run, stored.run.manager.figures
    if run.counts.waiting and run.counts.workers == 0:
        explain_no_workers(view, stored, told)
    if "not_dispatching" in stored.stalls and figures.get("workers_able") == 0:
        told.say("No worker is large enough for its largest task.")
    if "no_completions" in stored.stalls and (done := figures.get("tasks_done")):
        mean = figures.get("time_workers_execute_seconds", 0) / done
        told.say(f"Its finished tasks took {brief_duration(mean)} on average." if mean else None)
    told.advise(*map(_STALL_ADVICE.get, stored.stalls))


def _progress(run: Run) -> str | None:
    counts = run.counts
    if counts.done is None or counts.unfinished is None:
        return (
            f"{amount(run.log.done, 'task')} ended in the part of its log that was read." if run.log else None
        )
    total = counts.done + counts.unfinished
    share = f" ({100 * counts.done // total}%)" if total else ""
    failed = f", and {counts.failed:,} failed" if counts.failed else ""
    done = f"Tasks: {counts.done:,} of {total:,} done{share}{failed}."
    if not counts.unfinished or run.status != "active":
        return done
    workers = "" if counts.workers is None else f" Workers: {counts.workers:,}."
    return f"{done} Running: {counts.running:,}. Waiting: {counts.waiting:,}.{workers}"


def _pace(pace: Pace | None, now: int) -> str | None:
    if pace is None or not pace.tasks:
        return "No task has finished yet, so its end cannot be estimated." if pace else None
    rate, unit = (
        (pace.per_hour, "an hour") if pace.per_hour < 600 else (pace.per_hour * MINUTE / HOUR, "a minute")
    )
    figure = f"{rate:,.0f}" if rate >= 10 else f"{rate:.2g}"
    span = brief_duration(pace.seconds)
    told = f"It finished {amount(pace.tasks, 'task')} in its last {span}: {figure} {unit}."
    if pace.expected_end is None or pace.expected_end < now - MINUTE:
        return told
    left, end = brief_duration(max(1, pace.expected_end - now)), when(pace.expected_end, now)
    return f"{told} At that rate, the tasks submitted so far end in about {left}, {end}."


def _name_culprits(log: LogSummary, told: Explanation) -> None:
    loops = list(log.looping.items())[:_NAMED]
    for task_id, task in loops:
        category = f" ({task.category})" if task.category else ""
        told.say(
            f"Task {task_id}{category} has been tried {task.attempts:,} times; last time, {task.evidence}."
        )
    if loops:
        more = log.looping_count - len(loops)
        told.say(f"Other tasks that are retried over and over: {more:,}." if more else None)
        told.advise(
            "Set a limit on each task's retries, so that one that cannot succeed comes back as failed."
        )
    suspects = [(name, worker) for name, worker in log.failing_workers.items() if worker.is_suspect]
    for name, worker in suspects[:_NAMED]:
        told.say(
            f"All {sum(worker.failures.values()):,} tasks on worker {worker.address or name} failed, while "
            f"such tasks succeed elsewhere; last time, {worker.evidence}."
        )
        if not worker.has_left:
            told.advise("Stop the worker that fails every task, or block its host in the manager.")
    told.say(f"Other such workers: {len(suspects) - _NAMED:,}." if len(suspects) > _NAMED else None)


def _explain_failures(run: Run, told: Explanation, shown: int) -> None:
    groups = managers.failure_groups(run)
    told.say(*map(_failure_line, groups[:shown]))
    if len(groups) > shown > 0:
        told.say(f"`jobtail show {run.id}` lists all {len(groups):,} kinds of failure.")
    told.advise(*(_CAUSE_ADVICE.get(group.cause or "") for group in groups[:_NAMED]))


def _failure_line(group: FailureGroup) -> str:
    counts = (
        group.tasks and f"{amount(group.tasks, 'task')} failed",
        group.retried and f"{amount(group.retried, 'attempt')} had to be repeated",
    )
    example = "" if group.tasks + group.retried == 1 else "the last was "
    told = " and ".join(count for count in counts if count)
    return f"In category {group.category}, {told} ({example}task {group.task_id}): {group.evidence}."
