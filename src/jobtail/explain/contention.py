"""What a waiting job competes for besides nodes: licences, reservations and its account's fair share.

Slurm's reason names none of them, so they are matched here from what the cluster says of each.
"""

import re
from collections.abc import Iterable

from jobtail.explain.explanation import Explanation
from jobtail.explain.words import amount, command_id, percent, slurm_time, when
from jobtail.model.records import Job, License, Reservation, Share
from jobtail.model.times import HOUR, MINUTE

_WANTED_LICENSE = re.compile(r"([^,;|:*]+)(?:[:*](\d{1,9}))?", re.ASCII)
_TIME_TO_ACT = 2 * MINUTE  # the room before a reservation shrinks while its owner reads and types


def say_licenses(told: Explanation, job: Job, licenses: Iterable[License]) -> None:
    known = {pool.name: pool for pool in licenses}
    for name, digits in _WANTED_LICENSE.findall(job.licenses or ""):
        count, pool = int(digits or 1), known.get(name)
        wanted = amount(count, f"{name} licence")
        if pool is None:
            told.say(f"It asks for {wanted}; how many are free is not known.")
            continue
        verb = "waits for" if count > pool.free - (pool.reserved or 0) else "asks for"
        reserved = f", but {pool.reserved:,} set aside for a reservation" if pool.reserved else ""
        told.say(f"It {verb} {wanted}, {pool.free:,} of {pool.total:,} free{reserved}.")
        if count > pool.total:
            told.advice[:] = [
                f"Waiting will not help: ask for at most {amount(pool.total, f'{name} licence')}."
            ]


def say_reservation(told: Explanation, job: Job, reservations: Iterable[Reservation], now: int) -> None:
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
        told.say(f"Reservation {name} is under way, and ends {when(end, now)}.")
        told.advice[:] = ["Nothing is wrong with the job. It can start when the reservation ends."]
        return
    told.say(
        f"It would run into reservation {name}, which starts {when(start, now)} and ends {when(end, now)}."
    )
    step = 15 * MINUTE if start - now > 2 * HOUR else MINUTE
    room = (start - now - _TIME_TO_ACT) // step * step
    if room > 0:
        told.advice[:] = [
            f"To fit in before it, ask for at most {slurm_time(room)}, if that is enough: "
            f"`scontrol update JobId={command_id(job)} TimeLimit={slurm_time(room)}`. "
            "Otherwise it starts afterwards."
        ]


def say_fair_share(told: Explanation, job: Job, shares: Iterable[Share]) -> None:
    own = [share for share in shares if share.account == job.account]
    account = next((share for share in own if share.user is None), None)
    factors = {s.partition: s.factor for s in own if s.user and s.user == job.user}
    factor = factors.get(job.partition, factors.get(None))
    if factor is not None:
        told.say(f"Its owner's fair-share score is {factor:.2f}, from 0 (last in line) to 1 (first in line).")
    if account and account.shares_ratio and account.usage_ratio is not None:
        told.say(
            f"Account {job.account} has had {percent(account.usage_ratio)} of the recent use, "
            f"and its fair share is {percent(account.shares_ratio)}."
        )
        if account.usage_ratio > account.shares_ratio:
            told.advise(
                "Use above the fair share can lower a job's priority. It counts for less as time passes."
            )
