"""A job that has not ended: why it waits, how far it has run, or that it has gone from sight."""

import re

from jobtail.api import resources
from jobtail.explain import chains, contention
from jobtail.explain.asking import Asking
from jobtail.explain.ended import say_earlier_attempts
from jobtail.explain.explanation import Explanation
from jobtail.explain.reasons import reason_word, waiting_meaning
from jobtail.explain.stalls import WHEN_SUSPENDED, say_stall
from jobtail.explain.words import amount, command_id, label, listed, size, span, title, when
from jobtail.model.records import Job
from jobtail.model.states import WAITING_STATES
from jobtail.store.job_rows import StoredJob

_HOLD = re.compile("held|JobHold", re.IGNORECASE)
_DOING = {
    "RUNNING": "is running",
    "CONFIGURING": "is waiting for its nodes to start up",
    "COMPLETING": "has stopped running, and Slurm is clearing up after it",
    "STAGE_OUT": "has stopped running, and its files are being copied out",
    "SUSPENDED": "is paused (suspended)",
    "STOPPED": "is paused by a stop signal",
}


def explain_queued(asking: Asking, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    if not stored.in_queue:
        return _explain_lost(asking, stored)
    if stored.state in WAITING_STATES:
        told = Explanation([f"{title(job)} is waiting, because {waiting_meaning(job).because}."])
        say_wait(asking, told, stored)
    else:
        told = Explanation([f"{title(job)} {_DOING.get(stored.state, f'is in the state {stored.state}')}."])
        _say_progress(told, job, stored.state, asking.now)
    if stored.stall and stored.stalled_since and stored.stall != "dependency_never_satisfied":
        say_stall(told, job, stored.stall, stored.stalled_since, asking.now)
        told.log_of = job if job.node_list or job.restarts else None
    say_earlier_attempts(asking, told, stored, has_ended=False)
    return told


def say_wait(asking: Asking, told: Explanation, stored: StoredJob) -> None:
    job, now = stored.entry.job, asking.now
    reason = reason_word(job.reason)
    if reason != "None":
        told.say(f'Evidence: Slurm gives the reason "{job.reason}".')
    told.advise(waiting_meaning(job).advice)
    if reason.startswith("Dependency"):
        chains.say_chain(asking, told, stored)
        return
    _say_contention(asking, told, stored.cluster, job)
    asks = [
        job.cpus and amount(job.cpus, "CPU"),
        job.gpus and amount(job.gpus, "GPU"),
        job.memory_bytes and f"{size(job.memory_bytes)} of memory",
        job.time_limit_seconds and f"{span(job.time_limit_seconds)} of time",
    ]
    if job.submit_time:
        wants = listed([ask for ask in asks if ask])
        told.say(f"It joined the queue {when(job.submit_time, now)}{wants and f', and asks for {wants}'}.")
    if _HOLD.search(job.reason or ""):  # a requeued job keeps a start time, although nothing will start it
        return
    if reason == "BeginTime" and (earliest := job.eligible_time or job.start_time):
        told.say(f"The earliest that it may start is {when(earliest, now)}.")
    elif job.start_time and job.start_time >= now:
        told.say(f"Slurm expects to start it {when(job.start_time, now)}. That is an estimate, and can move.")
    else:
        told.say("Slurm has given no estimate of when it will start.")


def _say_contention(asking: Asking, told: Explanation, cluster: str, job: Job) -> None:
    reason, store = reason_word(job.reason), asking.view
    if job.licenses and reason in (
        "Licenses",
        "Resources",
        "Priority",
    ):  # Slurm gives only the first obstacle
        contention.say_licenses(told, job, resources.licenses(store, cluster) or ())
    if reason in ("ReqNodeNotAvail", "Resources", "Priority"):
        contention.say_reservation(told, job, resources.reservations(store, cluster) or (), asking.now)
    if reason in ("Priority", "QOSUsageThreshold"):
        contention.say_fair_share(told, job, resources.shares(store, cluster) or ())


def _say_progress(told: Explanation, job: Job, state: str, now: int) -> None:
    if job.start_time:
        told.say(
            f"It started {when(job.start_time, now)}" + (f", on {job.node_list}." if job.node_list else ".")
        )
    if state == "SUSPENDED":
        told.advise(WHEN_SUSPENDED)
    if job.usage and job.usage.max_rss_bytes and job.memory_bytes:
        used = size(job.usage.max_rss_bytes)
        told.say(f"It has used up to {used} of memory so far, and asked for {size(job.memory_bytes)}.")
    if state != "RUNNING" or not job.start_time or not job.time_limit_seconds:
        return
    end = job.end_time or job.start_time + job.time_limit_seconds  # Slurm's allows for pauses
    verb = "is" if end >= now else "was"
    told.say(f"Its time limit of {span(job.time_limit_seconds)} {verb} up {when(end, now)}.")
    if 0 < end - now < job.time_limit_seconds / 10:
        told.advise(
            f"It has {span(end - now)} left. If it needs longer, ask an administrator now for "
            f"`scontrol update JobId={command_id(job)} TimeLimit+={max(1, job.time_limit_seconds // 120)}`."
        )


def _explain_lost(asking: Asking, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    what = "left the queue" if stored.state == "VANISHED" else "is no longer followed by jobtail"
    told = Explanation([f"{title(job)} {what}, and how it ended is not known."])
    told.say(f"It was {job.state} when it was last seen, {when(stored.present_until, asking.now)}.")
    say_earlier_attempts(asking, told, stored, has_ended=False)
    told.advise(f"If the cluster keeps accounts, `sacct -j {label(job).partition('_[')[0]}` may know.")
    told.log_of = job if job.node_list else None
    return told
