"""Whichever moments the polls see, and however far accounting is behind, each attempt ends once."""

import random

from tests.support import of_kind, samples
from tests.support.replaying import Bench, accounts
from tests.support.slurm import T0, J

STEP = 60


def life(draw):
    """The job's record in the queue, and its rows in accounting, after each step."""
    ends = draw.choices(["REQUEUED", "NODE_FAIL", "PREEMPTED"], k=draw.randint(1, 4))
    ends.append(draw.choice(["COMPLETED", "CANCELLED", "TIMEOUT"]))
    moments, past = [], []
    for restarts, end in enumerate(ends):
        submit = T0 + STEP * (len(moments) + 1) - 10
        running = J(1, restarts=restarts, submit=submit, start=submit + STEP, node=f"node{restarts:02}")
        moments += [(job, [*past, job]) for job in (running.but(state="PENDING"), running)]
        is_last = restarts == len(ends) - 1
        ended = running.but(state=end, end=submit + 2 * STEP - draw.randint(0, 1))
        past = [*past, ended]
        if draw.random() < 0.5:  # a requeue raises the count at once, and resets the rest after the cleanup
            moments.append((ended.but(state="COMPLETING", restarts=restarts + (not is_last)), past))
    return [*moments, (past[-1], past), (None, past), (None, past)]


def test_each_attempt_has_its_own_row_event_and_count():
    for seed in range(150):
        draw, bench = random.Random(seed), Bench()
        moments, accounted = life(draw), 0
        hidden_from = draw.randint(1, 3 * len(moments))  # as when it is moved to a hidden partition
        bench.poll(0, accounts=accounts())
        for step, (job, _) in enumerate(moments, 1):
            if draw.random() < 0.4:
                accounted = draw.randint(accounted, step)
                rows = moments[accounted - 1][1] if accounted else ()
                bench.poll(step, *[job] * bool(job and step < hidden_from), accounts=accounts(*rows))
            if draw.random() < 0.1:
                bench.restart()
        _, rows = moments[-1]
        for step in (len(moments) + 1, len(moments) + 2):
            bench.poll(step, accounts=accounts(*rows))
        stored = [(attempt.job.state, attempt.job.node_list) for attempt in bench.attempts()]
        assert stored == [(row.state, row.node) for row in rows], seed
        assert sum(event["count"] for event in of_kind(bench.events, "job_requeued")) == len(rows) - 1, seed
        assert sum(samples(bench.metrics(), "jobtail_job_attempt_ends_total")) == len(rows), seed
