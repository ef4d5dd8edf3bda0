"""Time, memory and CPUs: what a job used against what it asked for, and what to ask for next time."""

from typing import NamedTuple

from jobtail.api.stored_jobs import COMPLETED_CLEANLY, ONE_JOB, submission_of
from jobtail.api.view import View
from jobtail.api.why.explanation import Explanation
from jobtail.model.hostlist import hosts
from jobtail.model.records import Job
from jobtail.model.times import MINUTE
from jobtail.store.job_rows import StoredJob
from jobtail.words.units import GIB, amount, listed, memory_option, percent, size, span, time_option

_MARGIN = 1.25  # over the most that a similar job has needed
_NEARLY_ALL = 0.9
_WASTEFUL = 0.25
_LONG_ENOUGH_TO_JUDGE = 10 * MINUTE  # Slurm samples memory, and a short job is mostly start-up
_MOST_SIMILAR_JOBS = 500


class SimilarJobs(NamedTuple):
    """The most that some completed jobs needed."""

    described: str  # such as "the 7 tasks that completed"
    seconds: int | None
    memory_bytes: int | None


def similar_jobs(view: View, stored: StoredJob) -> SimilarJobs:
    """The other tasks of its array, or else the owner's last jobs with the same name."""
    job, peaks = stored.entry.job, "SELECT count(*), max(run_time_seconds), max(max_rss_bytes)"
    if job.array:
        query = f"{peaks} FROM jobs WHERE {ONE_JOB} AND {COMPLETED_CLEANLY}"
        ((count, seconds, memory),) = view.rows(query, submission_of(stored))
        if count:
            return SimilarJobs(f"the {amount(count, 'task')} that completed", seconds, memory)
    query = f"""
        {peaks} FROM (
            SELECT cluster, succeeded, cause, run_time_seconds, max_rss_bytes FROM attempts
            WHERE user = ? AND name = ? AND ended_at <= ? ORDER BY ended_at DESC LIMIT {_MOST_SIMILAR_JOBS}
        ) WHERE cluster = ? AND succeeded AND cause IS NULL"""
    ((count, seconds, memory),) = view.rows(query, (job.user, job.name, stored.present_until, stored.cluster))
    whose = "your" if job.user == view.viewer.user else f"{job.user}'s"
    return SimilarJobs(f"{whose} {amount(count, 'earlier job')} of this name", seconds, memory)


def asks_for(job: Job) -> str:
    asks = [
        job.nodes and job.nodes > 1 and amount(job.nodes, "node"),
        job.cpus and amount(job.cpus, "CPU"),
        job.gpus and amount(job.gpus, "GPU"),
        job.memory_bytes and f"{size(job.memory_bytes)} of memory",
        job.time_limit_seconds and f"{span(job.time_limit_seconds)} of time",
    ]
    return listed([ask for ask in asks if ask])


def say_usage(explanation: Explanation, job: Job, ended: str) -> None:
    ran = f"It ran on {job.node_list}" if job.node_list else "It ran"
    if job.run_time_seconds is not None:
        ran += f" for {span(job.run_time_seconds) if job.run_time_seconds else 'under a second'}"
    if job.run_time_seconds is not None and job.time_limit_seconds:
        ran += f" (its limit was {span(job.time_limit_seconds)})"
    explanation.say(ran + (f", and ended{ended}." if ended else "."))
    had, used = job.memory_bytes, job.max_rss_bytes
    if had and used:
        explanation.say(f"It used up to {size(used)} of memory, and had asked for {size(had)}.")
    elif had:
        explanation.say(f"It had asked for {size(had)} of memory; how much it used is not known.")
    if had and used and used < had and job.cause == "out_of_memory":
        explanation.say("Slurm measures memory only now and then, so the true peak can be higher.")
    ratio = _cpu_ratio(job)
    if ratio is not None and job.cpus and (job.run_time_seconds or 0) >= MINUTE:
        cpus = "Its CPU was" if job.cpus == 1 else f"Its {job.cpus:,} CPUs were"
        explanation.say(f"{cpus} busy {percent(ratio)} of the time.")


def advise_on_time(explanation: Explanation, job: Job, similar: SimilarJobs) -> None:
    limit = job.time_limit_seconds or job.run_time_seconds
    if not limit:
        explanation.advise("Ask for more time with --time.")
        return
    longest = similar.seconds
    start = f"It ran into its limit of {span(limit)}"
    if not longest:
        explanation.advise(
            f"{start}. How long is needed is not known; try twice that: {time_option(2 * limit)}."
        )
        return
    option = time_option(max(longest * _MARGIN, limit * 1.5))
    explanation.advise(f"{start}; {similar.described} needed up to {span(longest)}. Try {option}.")
    if longest < limit / 2:
        explanation.advise(
            "They were far quicker. If this one's input was no bigger, look for where it hung."
        )


def advise_on_memory(explanation: Explanation, job: Job, similar: SimilarJobs) -> None:
    had = job.memory_bytes
    if not had:
        explanation.advise("Ask for more memory with --mem.")
        return
    most = similar.memory_bytes or 0
    wanted = max(2 * had if most <= had else 0, max(most, job.max_rss_bytes or 0) * _MARGIN)
    option = memory_option(wanted / _node_count(job))
    if most:
        known = f"; {similar.described} used up to {size(most)}"
    elif job.max_rss_bytes and job.max_rss_bytes > had:
        known = f"; it had reached {size(job.max_rss_bytes)} when it was stopped"
    else:
        known = ", and how much is needed is not known"
    verb = "was" if job.cause == "out_of_memory" else "may have been"
    explanation.advise(f"{size(had)} of memory {verb} too little{known}. Try {option}.")


def may_have_lacked_memory(job: Job) -> bool:
    """Without cgroups, Slurm kills a job that passes its memory with signal 9, and records no more."""
    code = {"signal": job.exit_code, "step_failed": job.derived_exit_code}.get(job.cause or "")
    if code not in ("0:9", "137:0"):
        return False
    return bool(job.memory_bytes and (job.max_rss_bytes or 0) >= job.memory_bytes * _NEARLY_ALL)


def advise_on_waste(explanation: Explanation, job: Job) -> None:
    """For a job that completed: asking for less shortens the next wait."""
    ran = job.run_time_seconds or 0
    if ran < _LONG_ENOUGH_TO_JUDGE:
        return
    less = []
    if job.time_limit_seconds and ran < job.time_limit_seconds * _WASTEFUL:
        less.append(time_option(ran * 1.5))
    if job.max_rss_bytes and job.memory_bytes and max(job.max_rss_bytes, GIB) < job.memory_bytes * _WASTEFUL:
        less.append(memory_option(job.max_rss_bytes * 1.5))  # not divided: one node may have used it all
    if less:
        explanation.advise(f"A job like this may start sooner if it asks for less: {' '.join(less)}.")
    ratio = _cpu_ratio(job)
    if ratio is not None and ratio < _WASTEFUL and job.cpus and job.cpus > 2 and not job.gpus:
        explanation.advise(
            f"On average it kept {ratio * job.cpus:.1f} of its {job.cpus} CPUs busy. Try fewer."
        )


def _cpu_ratio(job: Job) -> float | None:
    if job.cpu_seconds_used is None or not job.cpus or not job.run_time_seconds:
        return None
    return job.cpu_seconds_used / (job.cpus * job.run_time_seconds)


def _node_count(job: Job) -> int:
    return sum(1 for _ in hosts(job.node_list or "")) or 1
