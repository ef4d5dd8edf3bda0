"""Why a job waits: Slurm's reason, and what the job competes for.

The reason does not name the jobs, nodes, licences, reservation or fair share in the way, so they are matched
here from what the cluster says of each.
"""

import re
from collections.abc import Iterable
from operator import attrgetter

from jobtail.api.stored_jobs import IS_STALLED
from jobtail.api.view import View
from jobtail.api.why.cluster import latest_reading, limits_on, nodes_for, partition_of, policies_of
from jobtail.api.why.dependencies import say_chain
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.resources import asks_for, say_if_too_large
from jobtail.api.why.running import unseen_since
from jobtail.model.node_states import UNAVAILABLE_STATES, summary_state
from jobtail.model.records import Job, License, Node, Reservation, Share
from jobtail.model.times import HOUR, MINUTE
from jobtail.store.job_rows import StoredJob
from jobtail.words.labels import command_id, job_title
from jobtail.words.reasons import Reason, reason_word, waiting_reason
from jobtail.words.units import amount, listed, percent, size, slurm_time, when

_HOLD = re.compile("held|JobHold|special.exit|deleted|invalid$", re.IGNORECASE)
FOR_NODES = re.compile("Priority|Resources|ReqNodeNotAvail|Node|(?:Bad)?Constraints|Partition(?:Node|Config)")
_PARTITIONS_SHOWN = 3
_WANTED_LICENSE = re.compile(r"([^,;|:*]+)(?:[:*](\d{1,9}))?", re.ASCII)
_TIME_TO_ACT = 2 * MINUTE  # the room before a reservation shrinks while its owner reads and types


def reason_of(view: View, stored: StoredJob) -> Reason:
    return waiting_reason(stored.entry.job, partition_of(view, stored), limits_on(view, stored))


def explain_wait(view: View, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    because = reason_of(view, stored).because
    explanation = Explanation([f"{job_title(job)} is waiting, because {because}."])
    say_wait(view, explanation, stored)
    if job.state == "SPECIAL_EXIT":
        explanation.log_of = job
    return explanation


def say_wait(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, now = stored.entry.job, view.now
    reason = reason_word(job.reason)
    if reason != "None":
        explanation.say(f'Evidence: Slurm gives the reason "{job.reason}".')
    explanation.advise(reason_of(view, stored).advice)
    if reason.startswith("Dependency"):
        say_chain(view, explanation, stored)
        return
    _say_contention(view, explanation, stored)
    if job.submit_time:
        wants = asks_for(job)
        explanation.say(
            f"It joined the queue {when(job.submit_time, now)}{wants and f', and asks for {wants}'}."
        )
    if _HOLD.search(job.reason or ""):  # a requeued job keeps a start time, although nothing will start it
        return
    if reason == "BeginTime" and (earliest := job.eligible_time or job.start_time):
        explanation.say(f"The earliest that it may start is {when(earliest, now)}.")
    elif job.start_time and job.start_time >= now:
        explanation.say(
            f"Slurm expects to start it {when(job.start_time, now)}. That is an estimate, and can move."
        )
    else:
        explanation.say("Slurm has given no estimate of when it will start.")


def _say_contention(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, cluster, reason = stored.entry.job, stored.cluster, reason_word(stored.entry.job.reason)
    if reason in ("Priority", "Resources"):
        _say_place(view, explanation, stored)
    is_impossible = reason in ("BadConstraints", "PartitionConfig")
    if is_impossible or reason == "PartitionNodeLimit":
        is_impossible |= say_if_too_large(view, explanation, stored)
    if FOR_NODES.match(reason) and not is_impossible:
        say_capacity(explanation, job, nodes_for(view, stored))
    if job.gpus and reason in ("Priority", "Resources"):
        _say_idle_gpus(view, explanation, stored)
    # Slurm gives only the first obstacle, so licences may be short behind another reason.
    if job.licenses and reason in ("Licenses", "Resources", "Priority"):
        say_licenses(explanation, job, latest_reading(view, "licenses", cluster, list[License]) or ())
    if reason in ("ReqNodeNotAvail", "Resources", "Priority"):
        reservations = latest_reading(view, "reservations", cluster, list[Reservation])
        say_reservation(explanation, job, reservations or (), view.now)
    if reason in ("Priority", "QOSUsageThreshold"):
        say_fair_share(explanation, job, latest_reading(view, "shares", cluster, list[Share]) or ())


def _say_place(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, hides_jobs = stored.entry.job, policies_of(view, stored.cluster).hides_jobs
    for partition in job.partitions[:_PARTITIONS_SHOWN]:
        ahead = view.jobs_ahead(stored, partition)
        asks = listed([amount(n, unit) for n, unit in ((ahead.cpus, "CPU"), (ahead.gpus, "GPU")) if n])
        own = f" ({ahead.own:,} of them {job.user}'s)" if ahead.own and ahead.jobs > 1 else ""
        which = f"{amount(ahead.jobs, 'job')}{own}"
        asking = f", asking for {asks}" if asks else ""
        place = f"number {ahead.jobs + 1:,} in line in partition {partition}, behind {which}{asking}"
        if hides_jobs and ahead.own == ahead.jobs:
            explanation.say(f"It is behind {amount(ahead.own, 'job')} of its owner's." if ahead.own else None)
            explanation.say(
                f"jobtail sees no other user's job ahead of it in partition {partition}; Slurm may hide them."
            )
        elif ahead.jobs and ahead.is_by_priority:
            explanation.say(f"It is {place}.")
        elif ahead.jobs:
            explanation.say(f"By time of submission it is {place}. Slurm goes by priority, which can differ.")
        elif reason_word(job.reason) == "Priority":
            explanation.say(
                f"jobtail sees no job ahead of it in partition {partition}. "
                "Those ahead may be jobs that it does not follow, or in a partition that has the same nodes."
            )
        elif ahead.is_by_priority:
            explanation.say(f"It is first in line in partition {partition}.")


def _say_idle_gpus(view: View, explanation: Explanation, stored: StoredJob) -> None:
    """Count the GPUs that stalled jobs hold idle, among the jobs that the viewer may see."""
    job = stored.entry.job
    where = f"{IS_STALLED} AND +cluster = ? AND +gpus > 0 AND +state = 'RUNNING'"
    idle = [
        other.entry.job
        for other in view.jobs(where, (stored.cluster,))
        if other.entry.job.partition in job.partitions
        and other.entry.idle_stalls
        and not unseen_since(view, other)
    ]
    if not idle:
        return
    gpus = amount(sum(other.gpus or 0 for other in idle), "GPU")
    verb = "holds" if len(idle) == 1 else "hold"
    explanation.say(f"{amount(len(idle), 'stalled job')} there {verb} {gpus} idle.")
    if own := [command_id(other) for other in idle if other.user == job.user]:
        explanation.advise(
            f"Your own idle jobs hold GPUs that it may need: `jobtail why {' '.join(own[:5])}`."
        )


def say_capacity(explanation: Explanation, job: Job, nodes: list[Node]) -> None:
    """How much of what the job needs is free, busy or out of service. A node that sleeps counts as free."""
    out = [node for node in nodes if summary_state(node.state) in UNAVAILABLE_STATES]
    reserved = [node for node in nodes if summary_state(node.state) == "RESERVED"]
    where = f"partition{'s' * (',' in (job.partition or ''))} {job.partition}"
    seems_to_fit = bool(nodes) and reason_word(job.reason) == "Resources"
    explanation.lacks_nodes = not nodes
    is_short = bool(out) and (job.nodes or 1) > len(nodes) - len(out)
    for noun, needed, field, spell in (
        ("CPUs", job.cpus, "cpus{}", "{:,}".format),
        ("GPUs", job.gpus, "gpus{}", "{:,}".format),
        ("of memory", job.memory_bytes, "memory{}_bytes", lambda count: size(count) if count else "none"),
    ):
        total_of, busy_of = attrgetter(field.format("")), attrgetter(field.format("_allocated"))
        total = sum(total_of(node) or 0 for node in nodes)
        if not (needed and total) or any(total_of(node) and busy_of(node) is None for node in nodes):
            continue
        busy = sum(busy_of(node) or 0 for node in nodes)
        lost, kept = (sum((total_of(n) or 0) - (busy_of(n) or 0) for n in some) for some in (out, reserved))
        shares = [f"{spell(total - busy - lost - kept)} free", f"{spell(busy)} busy"]
        shares += [f"{spell(n)} {how}" for n, how in ((kept, "reserved"), (lost, "out of service")) if n]
        explanation.say(f"Of the {spell(total)} {noun} in {where}: {listed(shares)}.")
        is_short |= total - sum(total_of(node) or 0 for node in out) < needed <= total
        seems_to_fit &= needed <= total - busy - lost - kept
    if seems_to_fit and not is_short:
        idle = sum(node.cpus_allocated == 0 for node in nodes if node not in out + reserved)
        explanation.say(
            "That is enough in sum, but it may need particular nodes, or more room on each. "
            f"Nodes with no job on them: {idle:,} of {len(nodes):,}."
        )
    if out:
        names = listed([f"{node.name} ({summary_state(node.state)})" for node in out])
        verb = "is" if len(out) == 1 else "are"
        explanation.say(f"{len(out):,} of the {len(nodes):,} nodes there {verb} out of service: {names}.")
    if is_short:
        explanation.replace_advice(
            "The nodes in service are too few for it, so it cannot start until some come back. "
            "`jobtail nodes --unavailable` says why they are out. Ask for less, or choose another partition."
        )


def say_licenses(explanation: Explanation, job: Job, licenses: Iterable[License]) -> None:
    known = {pool.name: pool for pool in licenses}
    for name, digits in _WANTED_LICENSE.findall(job.licenses or ""):
        count, pool = int(digits or 1), known.get(name)
        wanted = amount(count, f"{name} licence")
        if pool is None:
            explanation.say(f"It asks for {wanted}; how many are free is not known.")
            continue
        verb = "waits for" if count > pool.free - (pool.reserved or 0) else "asks for"
        reserved = f", but {pool.reserved:,} set aside for a reservation" if pool.reserved else ""
        explanation.say(f"It {verb} {wanted}, {pool.free:,} of {pool.total:,} free{reserved}.")
        if count > pool.total:
            explanation.replace_advice(
                f"Waiting will not help: ask for at most {amount(pool.total, f'{name} licence')}."
            )


def say_reservation(
    explanation: Explanation, job: Job, reservations: Iterable[Reservation], now: int
) -> None:
    """Name the reservation that keeps the job from its nodes.

    That is one that ends just when Slurm expects the job to start, or a maintenance reservation if Slurm says
    that the job waits for maintenance.
    """
    waits_for_maintenance = "maintenance" in (job.reason or "")
    in_the_way = [
        (one.end_time != job.start_time, one.start_time, one.end_time, one.name)
        for one in reservations
        if one.node_list and one.start_time and one.end_time and now < one.end_time
        if not job.time_limit_seconds or one.start_time < now + job.time_limit_seconds
        if one.end_time == job.start_time or (waits_for_maintenance and "MAINT" in one.flags)
    ]
    if not in_the_way:
        return
    _, start, end, name = min(in_the_way)  # prefer one that ends as the job starts, then the earliest
    if start <= now:
        explanation.say(f"Reservation {name} is under way, and ends {when(end, now)}.")
        explanation.replace_advice("It can start when the reservation ends.")
        return
    explanation.say(
        f"It would run into reservation {name}, which starts {when(start, now)} and ends {when(end, now)}."
    )
    step = 15 * MINUTE if start - now > 2 * HOUR else MINUTE
    room = (start - now - _TIME_TO_ACT) // step * step
    if room > 0:
        explanation.replace_advice(
            f"To fit in before it, ask for at most {slurm_time(room)}, if that is enough: "
            f"`scontrol update JobId={command_id(job)} TimeLimit={slurm_time(room)}`. "
            "Otherwise it starts afterwards."
        )


def say_fair_share(explanation: Explanation, job: Job, shares: Iterable[Share]) -> None:
    own = [share for share in shares if share.account == job.account]
    account = next((share for share in own if share.user is None), None)
    factors = {s.partition: s.factor for s in own if s.user and s.user == job.user}
    factor = factors.get(job.partition, factors.get(None))
    if factor is not None:
        explanation.say(
            f"Its owner's fair-share score is {factor:.2f}, from 0 (last in line) to 1 (first in line)."
        )
    if account and account.shares_ratio and account.usage_ratio is not None:
        explanation.say(
            f"Account {job.account} has had {percent(account.usage_ratio)} of the recent use, "
            f"and its fair share is {percent(account.shares_ratio)}."
        )
        if account.usage_ratio > account.shares_ratio:
            explanation.advise(
                "Use above the fair share can lower a job's priority. It counts for less as time passes."
            )
