"""A seeded cluster whose attempts go straight to the suspect tracker, a poll at a time.

It has what could make a healthy node look bad: users whose jobs often fail, batches with a broken script
that are packed onto a few nodes, jobs on several nodes, site-wide outages, and crashes that take all of a
node's jobs at once. One node can be broken from a chosen time.
"""

import heapq
import random
from dataclasses import dataclass
from itertools import accumulate, count

from jobtail.model.attempts import Attempt
from jobtail.model.policy import Origin
from jobtail.model.records import Job
from jobtail.model.times import DAY, HOUR, MINUTE
from jobtail.store import Store
from jobtail.tracking.snapshot import Snapshot
from jobtail.tracking.suspects import SuspectTracker
from jobtail.tracking.unit_of_work import UnitOfWork
from tests.support.slurm import T0

POLL_SECONDS = 30
BATCH_SIZES = (1,) * 14 + (2, 3, 5, 10, 20, 50)
ORIGIN = Origin("simulation")


@dataclass(frozen=True)
class Site:
    nodes: int
    users: int
    attempts_per_node_day: int
    is_clumped: bool = False  # a batch's tasks share nodes, and some jobs span several
    broken_scripts: float = 0.03  # of batches
    outages_per_day: float = 0.5


class Simulation:
    def __init__(self, site, seed):
        self.site, self.now, self._random = site, T0, random.Random(seed)
        self._work = UnitOfWork(Store.scratch(), T0)
        self._tracker = SuspectTracker("default", self._work)
        self._nodes = [f"n{number}" for number in range(site.nodes)]
        # Most users' jobs fail now and then, and one user in ten loses about a third.
        self._risks = [
            self._random.betavariate(*((3, 6) if user % 10 == 9 else (1, 24))) for user in range(site.users)
        ]
        self._activity = list(accumulate(1 / (rank + 5) for rank in range(site.users)))
        self._ends, self._ids, self._outage_until = [], count(1), 0
        self._next_batch = float(T0)
        self.broken_node = None
        self.attempts = self.failures = self.outages = 0
        self.failures_on_broken = []  # when each ended

    def break_node(self):
        """From now on it fails 95% of the jobs that start on it."""
        self.broken_node = self._random.choice(self._nodes)

    def poll(self):
        """Gives the events of one poll."""
        site, pick = self.site, self._random
        self.now += POLL_SECONDS
        if pick.random() < site.outages_per_day * POLL_SECONDS / DAY:
            self._outage_until, self.outages = self.now + pick.randrange(2 * MINUTE, HOUR), self.outages + 1
        if pick.random() < site.nodes * POLL_SECONDS / (300 * DAY):
            self._crash(pick.choice(self._nodes))
        batches_a_second = site.nodes * site.attempts_per_node_day / DAY * len(BATCH_SIZES) / sum(BATCH_SIZES)
        while self._next_batch < self.now:
            self._submit(int(self._next_batch))
            self._next_batch += pick.expovariate(batches_a_second)
        self._work.now = self.now
        snapshot = Snapshot(ORIGIN, ORIGIN.name, self.now)
        while self._ends and self._ends[0][0] <= self.now:
            self._end(*heapq.heappop(self._ends)[2:], snapshot)
        self._tracker.judge()
        return self._work.drain().events

    def _submit(self, at):
        pick, site = self._random, self.site
        [user] = pick.choices(range(site.users), cum_weights=self._activity)
        risk = 1 if pick.random() < site.broken_scripts else self._risks[user]
        name, length = f"script{pick.randrange(5)}", pick.lognormvariate(7.5, 1)
        width = pick.choice((1,) * 17 + (2, 4, 8)) if site.is_clumped else 1
        together = pick.choice((1, 1, 2, 4, 8)) if site.is_clumped else 1
        for task in range(pick.choice(BATCH_SIZES)):
            if task % together == 0:
                first = pick.randrange(0, site.nodes - width + 1, width)
                nodes = self._nodes[first : first + width]
            start, seconds = at + task, length * pick.uniform(0.7, 1.3)
            is_hit = self.broken_node in nodes and pick.random() < 0.95
            if is_hit or pick.random() < risk:
                state, seconds = (
                    "FAILED",
                    pick.uniform(1, 60) if is_hit or risk == 1 else seconds * pick.random(),
                )
            elif start < self._outage_until and pick.random() < 0.9:
                state, seconds = "FAILED", pick.uniform(1, 60)
            else:
                state = pick.choices(("COMPLETED", "CANCELLED", "TIMEOUT"), (92, 5, 3))[0]
            self._plan(user, name, at, nodes, state, start + int(seconds) + 1)

    def _crash(self, node):
        for user in self._random.sample(range(self.site.users), min(8, self.site.users)):
            self._plan(user, "long", self.now - HOUR, [node], "NODE_FAIL", self.now)

    def _plan(self, user, name, submitted, nodes, state, end):
        number = next(self._ids)
        job = Job(
            job_id=str(number),
            state=state,
            name=name,
            user=f"user{user}",
            submit_time=submitted,
            end_time=end,
            node_list=",".join(nodes),
        )
        heapq.heappush(self._ends, (end, number, job, nodes))

    def _end(self, job, nodes, snapshot):
        if job.state == "COMPLETED" and job.end_time < self._outage_until and self._random.random() < 0.9:
            job.state = "FAILED"  # it could not write its results
        self.attempts += 1
        self.failures += job.state == "FAILED"
        if job.state == "FAILED" and self.broken_node in nodes:
            self.failures_on_broken.append(job.end_time)
        attempt = Attempt("default", job.job_id, job.submit_time, 1, job, job.state == "COMPLETED")
        self._tracker.attempt_ended(attempt, snapshot)

    def run(self, seconds):
        """Gives the accusations in that time."""
        events = (event for _ in range(seconds // POLL_SECONDS) for event in self.poll())
        return [event for event in events if event.kind == "node_suspect"]


def failures_until_named(site, seed, most=60):
    """After half a day of history, a node breaks. None if it is still not named at `most` failures."""
    simulation = Simulation(site, seed)
    simulation.run(12 * HOUR)
    simulation.break_node()
    while len(simulation.failures_on_broken) < most:
        if any(event.name == simulation.broken_node for event in simulation.run(POLL_SECONDS)):
            return len(simulation.failures_on_broken)
    return None
