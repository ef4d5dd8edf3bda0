"""Why a job waits: Slurm's reason, and what the job competes for.

The reason does not name the licences, the reservation or the fair share in the way, so they are matched here
from what the cluster says of each.
"""

import re
from collections.abc import Iterable
from typing import TypeVar

from jobtail.api.view import View
from jobtail.api.why.dependencies import say_chain
from jobtail.api.why.explanation import Explanation
from jobtail.api.why.resources import asks_for
from jobtail.model.records import Job, License, Reservation, Share
from jobtail.model.times import HOUR, MINUTE
from jobtail.store.job_rows import StoredJob
from jobtail.words.labels import command_id, job_title
from jobtail.words.reasons import reason_word, waiting_reason
from jobtail.words.units import amount, percent, slurm_time, when

_HOLD = re.compile("held|JobHold", re.IGNORECASE)
_WANTED_LICENSE = re.compile(r"([^,;|:*]+)(?:[:*](\d{1,9}))?", re.ASCII)
_TIME_TO_ACT = 2 * MINUTE  # the room before a reservation shrinks while its owner reads and types

T = TypeVar("T")


def explain_wait(view: View, stored: StoredJob) -> Explanation:
    job = stored.entry.job
    explanation = Explanation([f"{job_title(job)} is waiting, because {waiting_reason(job).because}."])
    say_wait(view, explanation, stored)
    return explanation


def say_wait(view: View, explanation: Explanation, stored: StoredJob) -> None:
    job, now = stored.entry.job, view.now
    reason = reason_word(job.reason)
    if reason != "None":
        explanation.say(f'Evidence: Slurm gives the reason "{job.reason}".')
    explanation.advise(waiting_reason(job).advice)
    if reason.startswith("Dependency"):
        say_chain(view, explanation, stored)
        return
    _say_contention(view, explanation, stored.cluster, job)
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


def _say_contention(view: View, explanation: Explanation, cluster: str, job: Job) -> None:
    reason = reason_word(job.reason)
    # Slurm gives only the first obstacle, so licences may be short behind another reason.
    if job.licenses and reason in ("Licenses", "Resources", "Priority"):
        say_licenses(explanation, job, latest_reading(view, "licenses", cluster, list[License]) or ())
    if reason in ("ReqNodeNotAvail", "Resources", "Priority"):
        reservations = latest_reading(view, "reservations", cluster, list[Reservation])
        say_reservation(explanation, job, reservations or (), view.now)
    if reason in ("Priority", "QOSUsageThreshold"):
        say_fair_share(explanation, job, latest_reading(view, "shares", cluster, list[Share]) or ())


def latest_reading(view: View, query: str, cluster: str, kind: type[T]) -> T | None:
    """None if there is none, or if the query has failed since: an old reading is no evidence."""
    sources = view.sources()
    for source, reading in view.space(f"{query}/{cluster}", kind).items():
        if source in sources and sources[source].queries.get(query, True):
            return reading
    return None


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
    """For a job that waits for nodes.

    A reservation is named if the job is expected to start as it ends, or if it is maintenance and Slurm
    says that the job waits for maintenance.
    """
    waits_for_maintenance = "maintenance" in (job.reason or "")
    fitting = [
        (
            reservation.end_time != job.start_time,
            reservation.start_time,
            reservation.end_time,
            reservation.name,
        )
        for reservation in reservations
        if reservation.node_list and reservation.start_time and reservation.end_time
        if now < reservation.end_time
        if not job.time_limit_seconds or reservation.start_time < now + job.time_limit_seconds
        if reservation.end_time == job.start_time or (waits_for_maintenance and "MAINT" in reservation.flags)
    ]
    if not fitting:
        return
    _, start, end, name = min(fitting)
    if start <= now:
        explanation.say(f"Reservation {name} is under way, and ends {when(end, now)}.")
        explanation.replace_advice("Nothing is wrong with the job. It can start when the reservation ends.")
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
