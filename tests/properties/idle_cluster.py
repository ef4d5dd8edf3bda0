"""A seeded cluster whose jobs start up, work, pause for checkpoints, hang and are requeued, at real scale.

Its series go into a real Prometheus, with gaps, beside those of another cluster that has the same job ids.
"""

import random
from dataclasses import dataclass, field

from tests.support import of_kind
from tests.support.exporters import FAMILIES, OnNode
from tests.support.measuring import Past, Rounds
from tests.support.replaying import Bench
from tests.support.slurm import T0, J

MINUTES, LIMIT, ROUND = 180, 30, 5
# For each minute: the CPUs that are busy, and the use of the GPUs.
STARTING, WORKING, ON_GPUS_ALONE, RESTING = (1.0, 0.0), (3.0, 0.8), (0.0, 0.6), (0.0001, 0.0)


@dataclass
class Attempt:
    job: J
    family: str
    nodes: list
    gpus: int  # on each node
    start: int
    minutes: list
    idle_from: dict = field(default_factory=dict)  # by the stall that is due
    gaps: set = field(default_factory=set)  # the minutes in which its first node is not scraped

    @property
    def end(self):
        return self.start + len(self.minutes)


def _attempt(pick, number, restarts, start, end, gpus, node_count):
    minutes, style = [STARTING] * pick.randrange(22), pick.choice(("steady", "gpus", "bursts"))
    while len(minutes) < end - start:
        if style == "bursts":
            minutes += [WORKING] + [RESTING] * pick.randrange(3, 9)
        else:
            work = ON_GPUS_ALONE if style == "gpus" and gpus else WORKING
            minutes += [work] * pick.randrange(16, 50) + [RESTING] * pick.randrange(22)
    del minutes[end - start :]
    place = f"n{number}r{pick.randrange(restarts + 1)}x"  # a new attempt may have its old nodes
    job = J(
        number,
        restarts=restarts,
        submit=T0 + 60 * start * restarts - 1,
        start=T0 + 60 * start,
        node=f"{place}[1-{node_count}]",
        tres=f"cpu={4 * node_count},mem=8G,node={node_count},gres/gpu={gpus * node_count}",
        array=(1000, str(number)) if number % 4 == 0 else None,
    )
    nodes = [f"{place}{at + 1}" for at in range(node_count)]
    attempt = Attempt(job, FAMILIES[number % len(FAMILIES)], nodes, gpus, start, minutes)
    if pick.random() < 0.5:
        at = pick.randrange(len(minutes))
        minutes[at:] = [pick.choice((RESTING, STARTING))] * (len(minutes) - at)
    # It is idle from the end of its last minute of work.
    for stall, is_idle in (("idle_gpus", lambda use: not use[1]), ("no_progress", RESTING.__eq__)):
        if gpus or stall == "no_progress":
            worked = [at + 1 for at, use in enumerate(minutes) if not is_idle(use)]
            attempt.idle_from[stall] = start + max(worked, default=0)
    if pick.random() < 0.4:
        at = pick.randrange(start, end)
        attempt.gaps = set(range(at, at + pick.choice((1, 4, 12, 45))))
    return attempt


def make(seed, jobs):
    pick, attempts = random.Random(seed), []
    for number in range(1, jobs + 1):
        shape, start = (pick.choice((0, 1, 2)), pick.choice((1, 1, 2))), pick.randrange(40)
        requeued_at = pick.randrange(60, 120) if pick.random() < 0.3 else MINUTES
        attempts.append(_attempt(pick, number, 0, start, requeued_at, *shape))
        if requeued_at < MINUTES:
            attempts.append(_attempt(pick, number, 1, requeued_at + 1, MINUTES, *shape))
    return attempts


def past_of(attempts):
    past = Past()
    for attempt in attempts:
        job_id, used = str(attempt.job.id), 0.0
        for minute, (cpus, gpu) in enumerate(attempt.minutes, attempt.start):
            used, time = used + 60 * cpus, T0 + 60 * minute + 59
            for node in attempt.nodes[minute in attempt.gaps :]:
                part = OnNode(job_id, node, used, (gpu, *[0.0] * attempt.gpus)[: attempt.gpus])
                past.scrape(time, attempt.family, part, cluster="default")
            if attempt.job.id % 3 == 0:  # its namesake does the opposite
                other = OnNode(job_id, f"o{job_id}", 60 * minute - used / 3, (0.0 if gpu else 1.0,))
                past.scrape(time, attempt.family, other, cluster="other")
    return past


@dataclass
class Result:
    attempts: int = 0
    due: int = 0  # stalls that had to be named
    due_after_gaps: int = 0
    latest: int = 0  # minutes past the limit, of those with no gap
    faults: list = field(default_factory=list)


async def run(folder, seed, jobs):
    attempts, bench, named = make(seed, jobs), Bench(), {}
    with past_of(attempts).served(folder) as url:
        rounds = Rounds(bench, folder, f'usage = "{url}"')
        for minute in range(0, MINUTES, ROUND):
            running = {str(one.job.id): one for one in attempts if one.start <= minute <= one.end}
            bench.poll(minute, *(one.job for one in running.values()))
            for event in of_kind(await rounds.take(), "job_stalled"):
                named.setdefault((id(running[event["job_id"]]), event["reason"]), minute)
    return _judge(attempts, named)


def _judge(attempts, named):
    result = Result(len(attempts))
    for attempt in attempts:
        for stall, since in attempt.idle_from.items():
            at, whose = named.get((id(attempt), stall)), (attempt.job.id, attempt.job.restarts, stall)
            if at is not None and at < since + LIMIT:
                result.faults.append((*whose, f"named at {at}, and last worked at {since}"))
            # Time with no data is not idle time, so the limit may run from the end of a gap.
            gaps = [minute for minute in attempt.gaps if since - 2 * ROUND <= minute <= (at or MINUTES)]
            seen_from = max([since, *(minute + 1 for minute in gaps)])
            if seen_from + LIMIT + 2 * ROUND < attempt.end:
                result.due, result.due_after_gaps = result.due + 1, result.due_after_gaps + bool(gaps)
                if at is None or at > seen_from + LIMIT + 2 * ROUND:
                    result.faults.append((*whose, f"idle from {since}, seen from {seen_from}, named at {at}"))
                elif not gaps:
                    result.latest = max(result.latest, at - since - LIMIT)
    return result
