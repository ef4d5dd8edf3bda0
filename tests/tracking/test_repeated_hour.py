"""When summer time ends, a capture's local times can mean two instants. Later dumps must not move them."""

import time
from datetime import datetime
from itertools import combinations
from zoneinfo import ZoneInfo

import pytest

from tests.support import of_kind
from tests.support.replaying import Bench
from tests.support.slurm import J

CHANGE = 1_793_512_800  # 06:00 UTC on 1 November 2026
MOMENTS = [CHANGE + seconds for seconds in (-5000, -3100, -1900, -500, 400, 1700, 4500)]


def local(moment, layout="%FT%T"):
    return datetime.fromtimestamp(moment, ZoneInfo("America/New_York")).strftime(layout)


def as_at(now, job):
    if now >= job.end:
        return job
    return job.but(state="RUNNING" if now >= job.start else "PENDING", code="0:0", end=None)


def sacct(now, jobs):
    def row(job):
        times = (local(at) if at else "Unknown" for at in (job.submit, job.started, job.end))
        return "|".join((str(job.id), job.user, job.state, job.code, *times)) + "\n"

    return "JobID|User|State|ExitCode|Submit|Start|End\n" + "".join(map(row, jobs))


def scontrol(now, jobs):
    return "".join(job.text(now, local) for job in jobs)


def replayed(form, attempts, date="%a %b %e %T %Z %Y\n"):
    bench, dumps = Bench(), []
    for now in range(CHANGE - 4800, CHANGE + 9000, 600):
        jobs = [as_at(now, job) for job in attempts if job.submit <= now]
        dumps.append(local(now, date) + form(now, jobs))
    bench.replay("".join(dumps))
    ends = [event for event in of_kind(bench.events, "job_state_changed") if event["to"] == "FAILED"]
    stored = [attempt.job for attempt in bench.attempts()]
    return len(ends), [(job.submit_time, job.start_time, job.end_time) for job in stored]


@pytest.mark.parametrize("form", [sacct, scontrol])
def test_each_job_ends_once_and_keeps_its_times(form):
    times = list(combinations(MOMENTS, 3))
    jobs = [J(n, "FAILED", "1:0", submit=a, start=b, end=c) for n, (a, b, c) in enumerate(times, 1)]
    assert replayed(form, jobs) == (len(times), times)


def test_so_does_a_job_in_the_machines_own_zone(monkeypatch):
    job = J(1, "FAILED", "1:0", submit=CHANGE - 3100, start=CHANGE - 1900, end=CHANGE - 500)
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    assert replayed(sacct, [job], "%F %T\n") == (1, [(job.submit, job.start, job.end)])


def test_so_does_each_attempt():
    first = J(1, "REQUEUED", submit=CHANGE - 3100, start=CHANGE - 2500, end=CHANGE - 1900)
    last = J(1, "FAILED", "1:0", submit=first.end, start=CHANGE - 1300, end=CHANGE - 500)
    assert replayed(sacct, [first, last]) == (1, [(job.submit, job.start, job.end) for job in (first, last)])
