"""Why a job ended, and how its earlier attempts went.

Signs that its node was at fault are given as signs, with their figures, and never as the cause.
"""

from jobtail.api.stored_jobs import attempts_of
from jobtail.api.view import NodeFailures, View
from jobtail.api.why.cluster import partition_of
from jobtail.api.why.dependencies import say_chain
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.resources import (
    advise_on_memory,
    advise_on_time,
    advise_on_waste,
    asks_for,
    may_have_lacked_memory,
    say_if_too_large,
    say_usage,
)
from jobtail.model.causes import AFTER_LACK_OF_MEMORY
from jobtail.model.events import SuspectEvent
from jobtail.model.hostlist import hosts
from jobtail.model.records import Job
from jobtail.model.states import CHOSEN_ENDS, NOT_NODE_FAILURES, REJECTED
from jobtail.model.stored import Suspect, suspect_space
from jobtail.model.times import MINUTE
from jobtail.store.job_rows import StoredJob
from jobtail.words import causes
from jobtail.words.labels import job_title
from jobtail.words.units import amount, span, when

_ATTEMPTS_SHOWN = 3
_IN_THE_ANSWER = ("it exited with", "it was killed by")  # evidence that the first line has already given
_NODE_WINDOW = 15 * MINUTE  # on each side of its end
_NEARLY_ALL = 0.75


def explain_end(view: View, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    explanation = Explanation([f"{job_title(job)} {causes.outcome(job)}."])
    meaning = causes.meaning(job)
    if readings := causes.readings(job):
        meaning, explanation.readings = readings
    explanation.say(meaning)
    if job.evidence and not job.evidence.startswith(_IN_THE_ANSWER):
        explanation.say(f"Evidence: {job.evidence}.")
    ended = f" {when(job.end_time, view.now)}" if job.end_time else ""
    if job.cause == "launch_failed":
        explanation.say(job.node_list and f"Slurm tried to start it on {job.node_list}{ended}.")
    elif job.cause == REJECTED:
        explanation.say(f"It was submitted{ended}, and asked for {asks_for(job) or 'resources not known'}.")
    elif job.has_run:
        say_usage(view, explanation, stored, ended)
    elif job.run_time_seconds == 0:
        explanation.say(f"It left the queue{ended} without having started.")
    if job.cause == "dependency_failed":
        say_chain(view, explanation, stored)
    elif job.is_interactive:
        explanation.say("It was started with srun or salloc, so its output went where that command sent it.")
    elif job.cause and job.has_run:
        explanation.log_of = job
    say_earlier_attempts(view, explanation, stored, has_ended=True)
    certain = len(explanation.advice)
    advise_on_end(view, explanation, stored)
    if job.is_interactive:
        explanation.advice = [line.replace("its log", "its output") for line in explanation.advice]
    if may_have_lacked_memory(view, stored):
        explanation.has_memory_advice, certain = True, len(explanation.advice)
    explanation.guesses += filter(None, (meaning, *explanation.advice[certain:]))
    say_node_trouble(view, explanation, stored.cluster, job)
    return explanation


def advise_on_end(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job = stored.entry.job
    if job.cause == "time_limit" and job.state == "TIMEOUT":
        advise_on_time(view, explanation, stored)
    elif job.cause == "out_of_memory" or may_have_lacked_memory(view, stored):
        advise_on_memory(view, explanation, stored)
    elif job.cause is None and job.state == "COMPLETED":
        advise_on_waste(view, explanation, stored)
    elif job.cause == REJECTED and say_if_too_large(view, explanation, stored):
        explanation.advise("Ask for less, or choose another partition from `sinfo -o '%P %D %c %m %G'`.")
    else:
        explanation.advise(causes.advice(job))
    if job.state == "CANCELLED" and AFTER_LACK_OF_MEMORY in (job.evidence or ""):
        advise_on_memory(view, explanation, stored)
    if (
        job.cause == "preempted"
        and (partition := partition_of(view, stored))
        and partition.requeues_preempted
    ):
        explanation.advise("With --requeue, Slurm submits a preempted job again by itself in this partition.")


def say_earlier_attempts(view: View, explanation: Explanation, stored: StoredJob, has_ended: bool) -> None:
    job = stored.entry.job
    attempts = attempts_of(view, stored)
    if has_ended and attempts and attempts[-1][1].state == job.state:
        attempts.pop()  # this end itself
    if job.is_cron:  # each run is an attempt, and only the last matters
        explanation.say(*(f"Its last run {_describe_attempt(run, view.now)}." for _, run in attempts[-1:]))
        return
    shown = attempts[-_ATTEMPTS_SHOWN:]
    if (count := max(len(attempts), job.restarts or 0)) > len(shown):
        rest = f"`jobtail show {stored.entry.public_id}` has its history"
        rest = rest if attempts else "jobtail has no record of how that went"
        explanation.say(f"It had {amount(count, 'earlier attempt')}; {rest}.")
    explanation.say(
        *(f"Attempt {number} {_describe_attempt(attempt, view.now)}." for number, attempt in shown)
    )


def _describe_attempt(attempt: Job, now: int) -> str:
    details = [
        attempt.end_time and when(attempt.end_time, now),
        attempt.run_time_seconds and f"after {span(attempt.run_time_seconds)}",
        attempt.node_list and f"on {attempt.node_list}",
    ]
    known = ", ".join(detail for detail in details if detail)
    return causes.outcome(attempt) + (f" ({known})" if known else "")


def say_node_trouble(view: View, explanation: Explanation, cluster: str, job: Job) -> None:
    if job.cause in CHOSEN_ENDS or (job.cause is None and job.state == "COMPLETED") or not job.node_list:
        return
    nodes = set(hosts(job.node_list))
    for node, suspect in view.space(suspect_space(cluster), Suspect).items():
        if node in nodes and suspect.cleared_at is None and suspect.first_failure <= (job.end_time or 0):
            _say_suspect_node(explanation, suspect.evidence)
            return
    if job.end_time and job.user:
        period = (job.end_time - _NODE_WINDOW, job.end_time + _NODE_WINDOW)
        if others := view.node_failures(cluster, nodes, job.user, *period):
            _say_failures_of_others(explanation, job, others)


def _say_suspect_node(explanation: Explanation, suspect: SuspectEvent) -> None:
    explanation.say(
        f"Node {suspect.name} is suspect: {suspect.failures:,} of {suspect.attempts:,} jobs failed there "
        f"({amount(suspect.users, 'user')}), against {suspect.failures_elsewhere:,} of "
        f"{suspect.attempts_elsewhere:,} of the same users' jobs on other nodes."
    )
    advise_against(explanation, suspect.name)


def _say_failures_of_others(explanation: Explanation, job: Job, others: NodeFailures) -> None:
    is_most = others.failed > (others.ended + others.own_completed) / 2
    if not is_most and (job.cause in NOT_NODE_FAILURES or job.exit_code == causes.NO_OUTPUT_FILE):
        return  # its end has a reason of its own, and some jobs fail on every busy node
    around = f"within {_NODE_WINDOW // MINUTE} minutes of this one"
    if others.failed == 1:
        explanation.say(f"One other user's job failed on {others.node} too, {around}. That may be chance.")
        return
    share = "all" if others.failed == others.ended else f"{others.failed:,} of the"
    explanation.say(
        f"Other people's jobs failed on {others.node} too: {share} {others.ended:,} that ended there "
        f"{around} ({amount(others.failed_users, 'user')})." + ("" if is_most else " That may be chance.")
    )
    nearly_all = others.failed >= (others.ended + others.own_completed) * _NEARLY_ALL
    if nearly_all and others.failed_users > 1 and job.cause not in NOT_NODE_FAILURES:
        advise_against(explanation, others.node)


def advise_against(explanation: Explanation, node: str) -> None:
    explanation.advise(f"The node may be at fault. To keep off it, submit with --exclude={node}.")
