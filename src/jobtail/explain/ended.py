"""Why a job ended, and what its attempts before that came to."""

from jobtail.api import why
from jobtail.explain import causes, chains, resources
from jobtail.explain.asking import Asking
from jobtail.explain.explanation import Explanation
from jobtail.explain.nodes import say_node_trouble
from jobtail.explain.words import amount, span, title, when
from jobtail.model.records import Job
from jobtail.store.job_rows import StoredJob

_ATTEMPTS_SHOWN = 3
_IN_THE_ANSWER = ("it exited with", "it was killed by")  # evidence that the first line has already given


def explain_end(asking: Asking, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    told = Explanation([f"{title(job)} {causes.own_outcome(job)}."])
    told.say(causes.meaning(job))
    if job.evidence and not job.evidence.startswith(_IN_THE_ANSWER):
        told.say(f"Evidence: {job.evidence}.")
    ended = f" {when(job.end_time, asking.now)}" if job.end_time else ""
    if job.cause == "launch_failed":
        told.say(job.node_list and f"Slurm tried to start it on {job.node_list}{ended}.")
    elif job.node_list or job.run_time_seconds:
        resources.say_usage(told, job, ended)
    else:
        told.say(f"It left the queue{ended} without having started." if job.run_time_seconds == 0 else None)
    if job.cause == "dependency_failed":
        chains.say_chain(asking, told, stored)
    elif job.cause and (job.node_list or job.run_time_seconds):
        told.log_of = job
    say_earlier_attempts(asking, told, stored, has_ended=True)
    advise_on_end(asking, told, stored)
    say_node_trouble(asking, told, stored.cluster, job)
    return told


def advise_on_end(asking: Asking, told: Explanation, stored: StoredJob) -> None:
    job = stored.entry.job
    if job.cause == "time_limit":
        resources.advise_on_time(told, job, *_like_jobs(asking, stored))
    elif job.cause == "out_of_memory" or resources.may_have_lacked_memory(job):
        resources.advise_on_memory(told, job, *_like_jobs(asking, stored))
    elif job.cause is None and job.state == "COMPLETED":
        resources.advise_on_waste(told, job)
    else:
        told.advise(causes.plain_advice(job))


def _like_jobs(asking: Asking, stored: StoredJob) -> tuple[why.Needs, str]:
    job = stored.entry.job
    if job.array and (needs := why.task_needs(asking.view, why.submission_of(stored))).jobs:
        return needs, f"the {amount(needs.jobs, 'task')} that completed"
    needs = why.earlier_needs(asking.view, stored)
    return needs, f"{asking.whose(job.user)} {amount(needs.jobs, 'earlier job')} of this name"


def say_earlier_attempts(asking: Asking, told: Explanation, stored: StoredJob, has_ended: bool) -> None:
    job = stored.entry.job
    attempts = why.attempts_of(asking.view, stored)
    if has_ended and attempts and attempts[-1][1].state == job.state:
        attempts.pop()  # this end itself
    if job.is_cron:  # each run is an attempt, so only the last is news
        told.say(*(f"Its last run {_story(run, asking.now)}." for _, run in attempts[-1:]))
        return
    shown = attempts[-_ATTEMPTS_SHOWN:]
    if (count := max(len(attempts), job.restarts or 0)) > len(shown):
        rest = f"`jobtail show {stored.entry.public_id}` has its history"
        rest = rest if attempts else "jobtail has no record of how that went"
        told.say(f"It had {amount(count, 'earlier attempt')}; {rest}.")
    told.say(*(f"Attempt {number} {_story(attempt, asking.now)}." for number, attempt in shown))


def _story(attempt: Job, now: int) -> str:
    details = [
        attempt.end_time and when(attempt.end_time, now),
        attempt.run_time_seconds and f"after {span(attempt.run_time_seconds)}",
        attempt.node_list and f"on {attempt.node_list}",
    ]
    known = ", ".join(detail for detail in details if detail)
    return causes.own_outcome(attempt) + (f" ({known})" if known else "")
