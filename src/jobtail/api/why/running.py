"""How far a job has run and what it uses, that it is stalled, or that it has gone with no known end."""

from jobtail.api.view import View
from jobtail.api.why.cluster import policies_of
from jobtail.api.why.ended import say_earlier_attempts
from jobtail.api.why.explanation import Explanation, Running
from jobtail.api.why.resources import INCLUDES_CACHE
from jobtail.model.job_use import CurrentUse, JobUse, idle_evidence
from jobtail.model.records import Job
from jobtail.model.states import VANISHED
from jobtail.model.tracked import IDLE_STALLS
from jobtail.store.job_rows import StoredJob
from jobtail.words.labels import command_id, job_label, job_title
from jobtail.words.stalls import WHEN_SUSPENDED, stall_words
from jobtail.words.units import amount, hours, roughly, size, span, when
from jobtail.words.use import NO_PROMETHEUS

_DOING = {
    "RUNNING": "is running",
    "CONFIGURING": "is waiting for its nodes to start up",
    "COMPLETING": "has stopped running, and Slurm is clearing up after it",
    "STAGE_OUT": "has stopped running, and its files are being copied out",
    "SUSPENDED": "is paused (suspended)",
    "STOPPED": "is paused by a stop signal",
}


def explain_running(view: View, stored: StoredJob) -> Explanation:
    job, doing = stored.entry.job, _DOING.get(stored.state, f"is in the state {stored.state}")
    explanation = Explanation([f"{job_title(job)} {doing}."])
    _say_progress(explanation, job, stored.state, view.now)
    includes_cache = policies_of(view, stored.cluster).memory_includes_cache
    if job.usage and job.usage.max_rss_bytes and job.memory_bytes:
        used = size(job.usage.max_rss_bytes)
        explanation.say(f"It has used up to {used} of memory so far, and asked for {size(job.memory_bytes)}.")
        explanation.say(INCLUDES_CACHE if includes_cache else None)
    if stored.state == "RUNNING" and job.reason != "Prolog":
        use = view.job_use(stored)
        history = list(use.points()) if use else []
        explanation.running = Running(job, *_current_use(view, stored, use), includes_cache, history)
        explanation.log_of = None if job.is_interactive else job
    return explanation


def _current_use(view: View, stored: StoredJob, use: JobUse | None) -> tuple[CurrentUse, str]:
    """The figures that are still fresh, and the reason to give for any that are missing."""
    age = max(0, view.now - use.measured_at) if use else 0
    is_of_prometheus = use is not None and use.cpu_seconds is None
    if use and is_of_prometheus and use.is_stale(view.now):
        why_unknown = f"the last figures from Prometheus are {roughly(age)} old"
    elif is_of_prometheus:
        why_unknown = "Prometheus has no figures that cover the whole job"
    elif any("usage" in source.queries for source in view.sources(stored.cluster).values()):
        why_unknown = "Prometheus has given no figures for it"
    else:
        why_unknown = NO_PROMETHEUS
    if use is None or use.is_stale(view.now):
        return CurrentUse(), why_unknown
    current = CurrentUse(use.cpus, cpu_seconds=use.cpu_seconds, memory_bytes=use.memory_bytes, gpus=use.gpus)
    if use.gpus:
        current.gpu = sum(gpu.use for gpu in use.gpus) / len(use.gpus)
    if current != CurrentUse():
        current.sources.append(f"{'Prometheus' if is_of_prometheus else 'sstat'} {roughly(age)} ago")
    return current, why_unknown


def unseen_since(view: View, stored: StoredJob) -> int | None:
    """When Prometheus last saw the job idle, if it has been silent since. The stall stays in force."""
    idle = stored.entry.idle_stalls
    if not idle or any(timer.witness != "usage" for timer in idle):
        return None
    use, seen_at = view.job_use(stored), max(timer.seen_at for timer in idle)
    return seen_at if use and use.is_stale(view.now, seen_at) else None


def _say_progress(explanation: Explanation, job: Job, state: str, now: int) -> None:
    if job.start_time:
        explanation.say(
            f"It started {when(job.start_time, now)}" + (f", on {job.node_list}." if job.node_list else ".")
        )
    if state == "SUSPENDED":
        explanation.advise(WHEN_SUSPENDED)
    if state != "RUNNING" or not job.start_time or not job.time_limit_seconds:
        return
    end = job.end_time or job.start_time + job.time_limit_seconds  # Slurm's own end time allows for pauses
    verb = "is" if end >= now else "was"
    explanation.say(f"Its time limit of {span(job.time_limit_seconds)} {verb} up {when(end, now)}.")
    if 0 < end - now < job.time_limit_seconds / 10:
        explanation.advise(
            f"It has {span(end - now)} left. If it needs longer, ask an administrator now for "
            f"`scontrol update JobId={command_id(job)} TimeLimit+={max(1, job.time_limit_seconds // 120)}`."
        )


def say_stall(view: View, explanation: Explanation, stored: StoredJob, subject: str = "It") -> None:
    job, reason, idle = stored.entry.job, stored.stall or "", stored.entry.idle_stalls
    start = when(stored.stalled_since or view.now, view.now).removeprefix("on ")
    # Of two such stalls, the one about its GPUs has the more useful advice.
    stall = stall_words(idle[0].reason if idle and reason in IDLE_STALLS else reason, job.is_interactive)
    explanation.say(f"{subject} has been stalled since {start}: {stall.meaning}.")
    if evidence := [idle_evidence(job, timer, timer.seen_at or view.now) for timer in idle]:
        explanation.say(f"The evidence: {'; '.join(filter(None, evidence))}.")
        if seen_at := unseen_since(view, stored):
            explanation.say(
                f"That was last seen {roughly(view.now - seen_at)} ago. It may have recovered since."
            )
        if job.gpus:
            held = hours(job.gpus * ((seen_at or view.now) - idle[0].since))
            until = "until then" if seen_at else "all that time"
            explanation.say(f"It has held {amount(job.gpus, 'GPU')} {until}, which is {held} GPU-hours.")
    if advice := stall.advice and stall.advice.format(id=command_id(job)):
        explanation.advise(advice)
        if idle:
            explanation.guesses.append(advice)


def explain_unknown_end(view: View, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    what = "left the queue" if stored.state == VANISHED else "is no longer followed by jobtail"
    explanation = Explanation([f"{job_title(job)} {what}, and how it ended is not known."])
    explanation.say(f"It was {job.state} when it was last seen, {when(stored.present_until, view.now)}.")
    say_earlier_attempts(view, explanation, stored, has_ended=False)
    explanation.advise(
        f"If the cluster keeps accounts, `sacct -j {job_label(job).partition('_[')[0]}` may know."
    )
    explanation.log_of = job if job.node_list else None
    return explanation
