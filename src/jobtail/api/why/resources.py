"""Time, memory and CPUs: what a job used against what it asked for, and what to ask for next time.

Advice must be something that Slurm will accept, and that would have helped. So a figure stays within what the
partition, the QOS and the account allow, and a job is offered more time only if it was at work when its own
limit came.
"""

import re
from typing import NamedTuple

from jobtail.api.stored_jobs import COMPLETED_CLEANLY, ONE_JOB, submission_of
from jobtail.api.view import View
from jobtail.api.why.cluster import limits_on, nodes_for, partition_of, policies_of
from jobtail.api.why.explanation import Explanation
from jobtail.model.causes import other_reading
from jobtail.model.hostlist import hosts
from jobtail.model.records import Job, Partition
from jobtail.model.times import MINUTE, iso, unix_time
from jobtail.store.job_rows import StoredJob
from jobtail.words.resource_limits import figure_of, setter_of
from jobtail.words.stalls import stall_words
from jobtail.words.units import GIB, amount, listed, memory_option, percent, size, span, time_option, when

INCLUDES_CACHE = "Here that figure includes cached files, so it does not show how much the job needs."
_MARGIN = 1.25  # over the most that a similar job has needed
_NEARLY_ALL = 0.9
_WASTEFUL = 0.25
_LONG_ENOUGH_TO_JUDGE = 10 * MINUTE  # Slurm samples memory, and a short job is mostly start-up
_MOST_SIMILAR_JOBS = 500
_IDLE = 0.02  # of one CPU
_EARLY = 30  # seconds. Slurm ends a job at its limit or a little after, and never before.
_BUDGETS = ("GrpTRESMins", "GrpWall", "MaxTRESMins")
_OF_SRUN_STEP = re.compile(r"its step \d+ (?:ran out of memory|as OUT_OF_MEMORY)")
_NO_HANGS = ("over_time_limit", "stuck_completing", "requeue_loop", "suspended")


class SimilarJobs(NamedTuple):
    """The most that some completed jobs needed."""

    described: str  # such as "the 7 tasks that completed"
    seconds: int | None
    memory_bytes: int | None


def _similar_jobs(view: View, stored: StoredJob) -> SimilarJobs:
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


def say_if_too_large(view: View, explanation: Explanation, stored: StoredJob) -> bool:
    """Say which part of the request its partition cannot meet, if any. Slurm's reason does not name it."""
    job, nodes = stored.entry.job, nodes_for(view, stored)
    for needed, noun, amounts, spell in (
        (job.nodes, "nodes", [len(nodes)], str),
        (job.cpus, "CPUs", [node.cpus for node in nodes], str),
        (job.gpus, "GPUs", [node.gpus for node in nodes], str),
        (job.memory_bytes, "of memory", [node.memory_bytes for node in nodes], size),
    ):
        # A job that names no number of nodes shows 1, and Slurm may spread its CPUs and GPUs over more.
        largest = sorted((each for each in amounts if each is not None), reverse=True)
        most = sum(largest[: job.nodes] if noun == "of memory" and job.cpus == job.nodes else largest)
        if nodes and largest and needed and needed > most:
            explanation.say(f"Partition {job.partition} can give it at most {spell(most)} {noun}.")
            return True
    return False


def say_usage(view: View, explanation: Explanation, stored: StoredJob, ended: str) -> None:
    job = stored.entry.job
    ran = f"It ran on {job.node_list}" if job.node_list else "It ran"
    if job.run_time_seconds is not None:
        ran += f" for {span(job.run_time_seconds) if job.run_time_seconds else 'under a second'}"
    if job.run_time_seconds is not None and job.time_limit_seconds:
        ran += f" (its limit was {span(job.time_limit_seconds)})"
    explanation.say(ran + (f", and ended{ended}." if ended else "."))
    had, used, nodes = job.memory_bytes, job.max_rss_bytes, _node_count(job) or 1
    each = f" ({size(had / nodes)} on each of {nodes:,} nodes)" if had and nodes > 1 else ""
    if had and used:
        explanation.say(f"It used up to {size(used)} of memory, and had asked for {size(had)}{each}.")
        if not _peak_memory(view, stored):
            explanation.say(INCLUDES_CACHE)
        elif used < had and job.cause == "out_of_memory":
            explanation.say("Slurm measures memory only now and then, so the true peak can be higher.")
    elif had:
        explanation.say(f"It had asked for {size(had)} of memory{each}; how much it used is not known.")
    ratio = job.cpu_efficiency
    if ratio is not None and job.cpus and (job.run_time_seconds or 0) >= MINUTE:
        cpus = "Its CPU was" if job.cpus == 1 else f"Its {job.cpus:,} CPUs were"
        explanation.say(f"{cpus} busy {percent(ratio)} of the time.")


def advise_on_time(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job = stored.entry.job
    ran, limit = job.run_time_seconds, job.time_limit_seconds
    if ran and limit and ran < limit - _EARLY:
        _say_early_end(view, explanation, stored)
    elif hang := _sign_of_a_hang(view, stored):
        explanation.say(hang)
        explanation.advise(
            "It seems to have hung, so more time is unlikely to help. "
            "Look at the end of its log for what it was waiting for."
        )
    else:
        _advise_more_time(view, explanation, stored)


def _say_early_end(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job = stored.entry.job
    budgets = [one for one in limits_on(view, stored) if one.column in _BUDGETS]
    if budgets:
        named = listed([f"{setter_of(one)} has a budget of {figure_of(one)}" for one in budgets])
        guess = f"Slurm also ends a job in this way when a budget is used up, and {named}."
        advice = "Ask the cluster's administrators whether that budget is used up, and for a bigger one."
    else:
        guess = (
            "Slurm also ends a job in this way when its reservation ends, when its account or QOS has used "
            "up a budget, or when its srun or salloc stops answering."
        )
        advice = (
            "`scontrol show reservation` shows the reservations that are left, and "
            f"`sshare -A {job.account or 'ACCOUNT'} -o Account,GrpTRESMins,GrpTRESRaw` the account's budget "
            "and use. If neither explains it, ask the cluster's administrators."
        )
    explanation.say("That was before its own limit.", guess)
    explanation.advise(f"More time will not help. {advice}")
    explanation.guesses.append(guess)


def _sign_of_a_hang(view: View, stored: StoredJob) -> str | None:
    job = stored.entry.job
    where = (
        "job_id = ? AND +kind IN ('job_stalled', 'job_recovered') AND +cluster = ? AND +time >= ? ORDER BY id"
    )
    events = view.events_where(
        where, (job.job_id, stored.cluster, iso(job.start_time or stored.entry.incarnation))
    )
    for reason, last in {event["reason"]: event for event in events}.items():
        if last["kind"] == "job_stalled" and last.get("state") == "RUNNING" and reason not in _NO_HANGS:
            since = when(unix_time(last["since"]), view.now).removeprefix("on ")
            return f"It was stalled from {since} until its end: {stall_words(reason).meaning}."
    if job.cpu_seconds_used is None or (job.gpu_efficiency or 0) > _IDLE:
        return None
    if job.cpu_seconds_used < (job.run_time_seconds or 0) * _IDLE:
        return "It was idle nearly all the time."
    return None


def _advise_more_time(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, similar = stored.entry.job, _similar_jobs(view, stored)
    limit, longest = job.time_limit_seconds or job.run_time_seconds, similar.seconds
    if not limit:
        explanation.advise("Ask for more time with --time.")
        return
    start = f"It ran into its limit of {span(limit)}"
    most = (partition_of(view, stored) or Partition()).max_time_seconds
    setter, others = f"partition {job.partition}", "one with a higher limit from `sinfo -o '%P %l'`"
    for one in limits_on(view, stored):
        if one.column == "MaxWall" and (not most or one.most < most):
            most, setter, others = one.most, setter_of(one), "a --qos or an --account with a higher limit"
    if most and most <= limit:
        explanation.advise(
            f"{start}, the most that {setter} allows. Choose {others}, "
            "or save its progress and go on in a second job."
        )
    elif longest:
        option = time_option(max(longest * _MARGIN, limit * 1.5), most)
        explanation.advise(f"{start}; {similar.described} needed up to {span(longest)}. Try {option}.")
    else:
        how_much = f"the most that {setter} allows" if most and most < 2 * limit else "twice that"
        option = time_option(2 * limit, most)
        explanation.advise(f"{start}. How long is needed is not known; try {how_much}: {option}.")
    if longest and longest < limit / 2:
        explanation.advise(
            f"{similar.described[0].upper()}{similar.described[1:]} took far less time. "
            "If this one's input was no bigger, look for where it hung."
        )


def advise_on_memory(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, similar = stored.entry.job, _similar_jobs(view, stored)
    had, nodes, peak = job.memory_bytes, _node_count(job) or 1, _peak_memory(view, stored)
    if not had:
        explanation.advise("Ask for more memory (--mem, or --mem-per-cpu if the script uses that).")
        return
    most = 0 if policies_of(view, stored.cluster).memory_includes_cache else similar.memory_bytes or 0
    if most:
        known = f"; {similar.described} used up to {size(most)}"
    elif peak > had:
        known = f"; it had reached {size(peak)} when it was stopped"
    else:
        known = ", and how much is needed is not known"
    verb = "was" if job.cause == "out_of_memory" else "may have been"
    start = f"{size(had)} of memory {verb} too little{known}."
    largest = max((node.memory_bytes or 0 for node in nodes_for(view, stored)), default=0)
    explanation.lacks_nodes = not largest
    allowed = (partition_of(view, stored) or Partition()).max_memory_bytes
    ceiling = min(filter(None, (largest, allowed)), default=0) * nodes
    bound = (
        f"A node of partition {job.partition} gives at most {size(ceiling / nodes)}. "
        "Choose one with larger nodes from `sinfo -o '%P %m'`"
    )
    for one in limits_on(view, stored):
        total = one.most * nodes if one.column == "MaxTRESPerNode" else one.most
        if one.resource == "mem" and "Min" not in one.column and (not ceiling or total < ceiling):
            ceiling = total
            bound = (
                f"Under {setter_of(one)} it can have at most {size(total)}. Choose another --qos or --account"
            )
    if ceiling and max(had / _NEARLY_ALL, peak) >= ceiling:
        explanation.advise(f"{start} {bound}, or work on less at a time.")
    else:
        wanted = max(2 * had if most <= had else 0, max(most, peak) * _MARGIN)
        explanation.advise(f"{start} Try {_memory_request(job, wanted, ceiling)}.")
    if _OF_SRUN_STEP.search(job.evidence or "") and peak < had * _NEARLY_ALL:
        explanation.advise("If that step's srun line asks for less memory than the job, raise that first.")


def _memory_request(job: Job, total: float, ceiling: int = 0) -> str:
    """sbatch refuses a second kind of memory option, so this uses the job's own kind, or else offers two."""
    counts = {"node": _node_count(job) or 1, "cpu": job.cpus, "gpu": job.gpus}
    options = {per: memory_option(total / n, per, ceiling // n) for per, n in counts.items() if n}
    if job.memory_is_per in options:
        return options[job.memory_is_per]
    return options["node"] + (f" ({options['cpu']} if the script uses that option)" if job.cpus else "")


def may_have_lacked_memory(view: View, stored: StoredJob) -> bool:
    """Without cgroups, Slurm kills a job that passes its memory with signal 9, and records no more."""
    job = stored.entry.job
    was_killed = {"0:9", "137:0"} & {job.exit_code, job.derived_exit_code} or other_reading(job) == 137
    if not was_killed or job.cause not in ("signal", "step_failed", "exit_status"):
        return False
    return bool(job.memory_bytes and _peak_memory(view, stored) >= job.memory_bytes * _NEARLY_ALL)


def _peak_memory(view: View, stored: StoredJob) -> int:
    """The job's peak memory, or 0 if Slurm's figure includes cached files and so shows no need."""
    return (
        0 if policies_of(view, stored.cluster).memory_includes_cache else stored.entry.job.max_rss_bytes or 0
    )


def advise_on_waste(view: View, explanation: Explanation, stored: StoredJob) -> None:
    """Advise a job that completed to ask for less next time, which shortens its wait."""
    job = stored.entry.job
    ran, nodes, peak = job.run_time_seconds or 0, _node_count(job), _peak_memory(view, stored)
    if ran < _LONG_ENOUGH_TO_JUDGE:
        return
    less = []
    if job.time_limit_seconds and ran < job.time_limit_seconds * _WASTEFUL:
        less.append(time_option(ran * 1.5))
    # One node may have used all of the peak, so each must have room for it.
    if peak and nodes and job.memory_bytes and max(peak, GIB) * nodes < job.memory_bytes * _WASTEFUL:
        less.append(_memory_request(job, peak * nodes * 1.5))
    if less:
        explanation.advise(f"A job like this may start sooner if it asks for less: {' '.join(less)}.")
    ratio = job.cpu_efficiency
    if ratio is not None and ratio < _WASTEFUL and job.cpus and job.cpus > 2 and not job.gpus:
        explanation.advise(
            f"On average it kept {ratio * job.cpus:.1f} of its {job.cpus} CPUs busy. Try fewer."
        )


def _node_count(job: Job) -> int | None:
    return sum(1 for _ in hosts(job.node_list or "")) or job.nodes or (1 if job.cpus == 1 else None)
