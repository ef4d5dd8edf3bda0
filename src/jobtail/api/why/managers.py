"""How a Work Queue or TaskVine manager is getting on, and why it is stuck."""

from collections import defaultdict

from jobtail.api import managers
from jobtail.api.managers import ManagerRow, Pace, StoredRun
from jobtail.api.notices import QUIET_SECONDS, last_heard
from jobtail.api.view import View
from jobtail.api.why.explanation import Explanation
from jobtail.model.managers import FailureGroup, LogSummary, Run
from jobtail.model.states import END_STATES
from jobtail.model.times import HOUR, MINUTE, brief_duration
from jobtail.store.job_rows import StoredJob
from jobtail.words.causes import TASK_ADVICE, outcome
from jobtail.words.labels import job_label
from jobtail.words.reasons import waiting_reason
from jobtail.words.stalls import stall_words
from jobtail.words.units import amount, listed, percent, when

_GROUPS_SHOWN = 5
_NAMED = 3
_QUIET_LOGS = 10 * MINUTE
_WORKER_GROUPS_SHOWN = 4
_WORKER_ORDER = ("waiting", "running", "failed", "ended")


def explain_managers(view: View, name: str, cluster: str | None) -> list[tuple[ManagerRow, Explanation]]:
    """The newest run with this name, and any other that is still active. Empty if there is none."""
    runs = managers.find_runs(view, name, cluster)
    answers = [explain_manager_run(view, stored) for stored in managers.current(runs, view.viewer.user)]
    if others := len(runs) - len(answers):
        _, last = answers[-1]
        last.say(f"Not shown: {amount(others, 'other run')} of that name. `jobtail managers` lists them.")
    return answers


def explain_manager_run(
    view: View, stored: StoredRun, groups_shown: int = _GROUPS_SHOWN
) -> tuple[ManagerRow, Explanation]:
    run, pace, now = stored.run, managers.pace(view, stored), view.now
    # Judged as of the last commit, because a daemon that is down has a notice of its own.
    is_unheard = not run.manager.is_anonymous and view.written_at() - last_heard(run) > QUIET_SECONDS
    explanation = Explanation([f"{_title(run)} {_status(stored, now, is_unheard)}."])
    if stored.state == "active":
        _say_stall(view, stored, explanation)
    elif stored.state in ("silent", "gone", "exited") and run.unfinished and not run.end_is_unseen:
        explanation.advise(
            "Read the output of the manager's own program, which alone can say why it stopped."
        )
    is_under_way = stored.state == "active" and bool(run.unfinished) and not is_unheard
    explanation.say(_progress(run, is_under_way), _pace(pace, now) if is_under_way else None)
    if run.log:
        _say_loops_and_bad_workers(run.log, explanation)
        _say_failures(run, explanation, groups_shown)
    else:
        failed = [
            f"{each.tasks_failed:,} in {each.name}" for each in run.manager.categories if each.tasks_failed
        ]
        explanation.say(f"Failures by category: {listed(failed, _GROUPS_SHOWN)}." if failed else None)
        explanation.say(
            "Tasks that exit with an error are not counted as failed: only its transaction log has them."
        )
        if run.counts.failed:
            explanation.advise(
                "Add the manager's transaction log as a file source, to see each failure and its cause."
            )
    return managers.manager_row(stored, pace), explanation


def _title(run: Run) -> str:
    manager = run.manager
    whose = ", ".join(filter(None, (manager.owner, manager.host and f"{manager.host}:{manager.port}")))
    return f"Manager {run.name}" + (whose and f" ({whose})")


def _status(stored: StoredRun, now: int, is_unheard: bool) -> str:
    run, state = stored.run, stored.state
    last, left = run.news_time, run.unfinished
    with_left = f" with {amount(left, 'task')} left" if left else ""
    if state == "exited" and run.end_is_unseen:
        return f"has exited. When it last answered, {when(last, now)}, it was near its end{with_left}"
    if state == "exited":
        return f"exited {when(run.ended_at or last, now)}{' with no task left' if left == 0 else with_left}"
    if state != "active":
        words = {
            "silent": "is silent: it has died, or its program is busy outside wait()",
            "gone": "is gone, with no sign of a clean exit",
            "replaced": "has been replaced by a later run",
            "unknown": "is no longer followed",
        }
        return f"{words[state]}. It was last heard from {when(last, now)}{with_left}"
    stalled = None
    if stored.stalls:
        reason, since = next(iter(stored.stalls.items()))
        stalled = f"been stalled for {brief_duration(max(0, last - since))}: {stall_words(reason).meaning}"
    if is_unheard:
        unheard = f"was last heard from {when(last, now)}{with_left}, and how it stands now is not known"
        return f"{unheard}. By then it had {stalled}" if stalled else unheard
    if stalled:
        return f"has {stalled}"
    if run.manager.is_anonymous and now - last > _QUIET_LOGS:
        return f"has logged nothing since it wrote {when(last, now)}. It may be waiting, or have been killed"
    if run.counts.waiting and run.counts.workers == 0:
        return f"is waiting: {stall_words('no_workers').meaning}"
    return "is idle: no task waits or runs" if left == 0 else "is running"


def _say_stall(view: View, stored: StoredRun, explanation: Explanation) -> None:
    run, figures = stored.run, stored.run.manager.figures
    if run.counts.waiting and run.counts.workers == 0:
        _say_why_no_workers(view, stored, explanation)
    if "not_dispatching" in stored.stalls and figures.get("workers_able") == 0:
        explanation.say("No worker is large enough for its largest task.")
    if "no_completions" in stored.stalls and (done := figures.get("tasks_done")):
        mean = figures.get("time_workers_execute_seconds", 0) / done
        explanation.say(f"Its finished tasks took {brief_duration(mean)} on average." if mean else None)
    explanation.advise(*(stall_words(reason).advice for reason in stored.stalls))


def _progress(run: Run, is_under_way: bool) -> str | None:
    counts = run.counts
    if counts.done is None or counts.unfinished is None:
        return (
            f"{amount(run.log.done, 'task')} ended in the part of its log that was read." if run.log else None
        )
    total = counts.done + counts.unfinished
    most = 0.99 if counts.unfinished else 1  # so that it is not rounded up to 100% before the end
    share = f" ({percent(min(counts.done / total, most))})" if total else ""
    failed = f", and {counts.failed:,} failed" if counts.failed else ""
    done = f"Tasks: {counts.done:,} of {total:,} done{share}{failed}."
    if not is_under_way:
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
    rate_line = f"It finished {amount(pace.tasks, 'task')} in its last {span}: {figure} {unit}."
    if pace.expected_end is None or pace.expected_end < now - MINUTE:
        return rate_line
    left, end = brief_duration(max(1, pace.expected_end - now)), when(pace.expected_end, now)
    return f"{rate_line} At that rate, the tasks submitted so far end in about {left}, {end}."


def _say_loops_and_bad_workers(log: LogSummary, explanation: Explanation) -> None:
    loops = list(log.looping.items())[:_NAMED]
    for task_id, task in loops:
        category = f" ({task.category})" if task.category else ""
        explanation.say(
            f"Task {task_id}{category} has been tried {task.attempts:,} times; last time, {task.evidence}."
        )
    if loops:
        more = log.looping_count - len(loops)
        explanation.say(f"Other tasks that are retried over and over: {more:,}." if more else None)
        explanation.advise(
            "Set a limit on each task's retries, so that one that cannot succeed comes back as failed."
        )
    suspects = [(name, worker) for name, worker in log.failing_workers.items() if worker.is_suspect]
    for name, worker in suspects[:_NAMED]:
        explanation.say(
            f"All {sum(worker.failures.values()):,} tasks on worker {worker.address or name} failed, while "
            f"such tasks succeed elsewhere; last time, {worker.evidence}."
        )
        if not worker.has_left:
            explanation.advise("Stop the worker that fails every task, or block its host in the manager.")
    explanation.say(f"Other such workers: {len(suspects) - _NAMED:,}." if len(suspects) > _NAMED else None)


def _say_failures(run: Run, explanation: Explanation, shown: int) -> None:
    groups = managers.failure_groups(run)
    explanation.say(*map(_failure_line, groups[:shown]))
    if len(groups) > shown > 0:
        explanation.say(f"`jobtail show {run.id}` lists all {len(groups):,} kinds of failure.")
    explanation.advise(*(TASK_ADVICE.get(group.cause or "") for group in groups[:_NAMED]))


def _failure_line(group: FailureGroup) -> str:
    counts = (
        group.tasks and f"{amount(group.tasks, 'task')} failed",
        group.retried and f"{amount(group.retried, 'attempt')} had to be repeated",
    )
    failures = " and ".join(count for count in counts if count)
    if group.tasks + group.retried == 1:
        return f"In category {group.category}, {failures} (task {group.task_id}): {group.evidence}."
    # The others have the same cause, but may have had other exit codes.
    return f"In category {group.category}, {failures}. The last was task {group.task_id}: {group.evidence}."


def _say_why_no_workers(view: View, stored: StoredRun, explanation: Explanation) -> None:
    """Slurm does not record which manager a job serves, so this goes by the jobs' names, and says so."""
    owner = stored.run.manager.owner
    for factory in managers.factories_of(view, stored):
        if (submitted := factory.workers.get("submitted")) is not None:
            explanation.say(f"Its factory on {factory.host} has submitted {amount(submitted, 'worker')}.")
    jobs = managers.worker_jobs(view, stored)
    groups: dict[tuple[str, str | None], list[StoredJob]] = defaultdict(list)
    for job in jobs:
        if status := _worker_job_status(job):
            groups[status].append(job)
    if not groups:
        if owner is None:
            explanation.say("Its owner is not known, so its workers' jobs cannot be looked up in Slurm.")
        else:
            explanation.say(f"jobtail knows of no Slurm job of {owner} that is named like a worker.")
        explanation.advise("Start workers for it, or check that its factory runs and names this project.")
        return
    newest = f" (the newest {len(jobs):,})" if len(jobs) == managers.MOST_WORKER_JOBS else ""
    explanation.say(f"Going by their names, these Slurm jobs of {owner} are its workers{newest}:")
    ordered = sorted(groups, key=lambda key: (_WORKER_ORDER.index(key[0]), -len(groups[key])))
    for key in ordered[:_WORKER_GROUPS_SHOWN]:
        _say_worker_jobs(
            key[0], sorted(groups[key], key=lambda job: int(job.entry.public_id)), stored, explanation
        )
    if rest := sum(len(groups[key]) for key in ordered[_WORKER_GROUPS_SHOWN:]):
        explanation.say(f"`jobtail jobs --user {owner}` lists the other {rest:,}.")


def _worker_job_status(stored: StoredJob) -> tuple[str, str | None] | None:
    """None for a job that has left the queue with no known end."""
    job = stored.entry.job
    if job.state in ("COMPLETED", "CANCELLED"):
        return "ended", job.state
    if job.state in END_STATES:
        return "failed", f"{job.state} {job.cause} {job.exit_code}"
    if stored.entry.vanished:
        return None
    return ("waiting", job.reason) if job.state == "PENDING" else ("running", None)


def _say_worker_jobs(
    status: str, group: list[StoredJob], stored: StoredRun, explanation: Explanation
) -> None:
    job, manager = group[-1].entry.job, stored.run.manager
    is_one = len(group) == 1 and group[0].entry.count == 1
    where = "" if group[-1].cluster == stored.cluster else f" on {group[-1].cluster}"
    jobs = f"Job{'s' * (not is_one)} {listed([job_label(each.entry.job) for each in group], 6)}{where}"
    if status == "waiting":
        reason = waiting_reason(job)
        example = "" if is_one else f". Job {job_label(job)}, for one, waits"
        explanation.say(f"{jobs} wait{'s' * is_one} ({job.reason}){example} because {reason.because}.")
        explanation.advise(reason.advice)
    elif status == "running":
        explanation.say(f"{jobs} run{'s' * is_one}, but no worker has connected.")
        explanation.advise(
            f"Check that compute nodes can reach {manager.host}:{manager.port}, and read a worker's log."
        )
    elif status == "failed":
        explanation.say(f"{jobs} {outcome(job, of_tasks=not is_one)}.")
        explanation.advise(f"`jobtail why {job_label(job)}` says more about that worker's end.")
    else:
        explanation.say(f"{jobs} ended as {job.state}.")
        explanation.advise(
            "A worker ends after 15 minutes without work. Submit more, or let a factory keep them up."
        )
