"""Reports from the daily sums, against the same attempts added up one by one."""

import random
import time
from collections import Counter
from contextlib import closing
from datetime import date
from math import ceil

import pytest
from msgspec import structs

from jobtail.api.question import ask
from jobtail.api.report import ReportRequest
from jobtail.api.view import View
from jobtail.model.attempts import Attempt
from jobtail.model.calendar import midnight
from jobtail.model.changes import Changes, JobChanges
from jobtail.model.filter import Filter
from jobtail.model.records import Job
from jobtail.model.times import DAY, HOUR, LATEST
from jobtail.model.tracked import TrackedJob
from jobtail.model.viewer import Viewer
from jobtail.store import Store, sums

START = 1_739_000_000  # in February 2025. The clocks change on 9 March in New York, and on the 30th in Paris.
NOW = START + 100 * DAY
NEW_YORK, PARIS = "EST5EDT,M3.2.0,M11.1.0", "CET-1CEST,M3.5.0,M10.5.0/3"


@pytest.fixture
def zone(monkeypatch):
    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    move_to(PARIS)
    yield move_to
    monkeypatch.undo()
    time.tzset()


class Site:
    def __init__(self, folder):
        self.folder, self.store, self.jobs = folder, Store.open(folder), {}

    def restart(self):
        self.store.close()
        self.store = Store.open(self.folder)

    def close(self):
        self.store.close()

    def write(self, *jobs, forget=()):
        self.jobs |= {job.job_id: job for job in jobs}
        attempts = [
            [Attempt("lab", job.job_id, 1, 1, job, job.state == "COMPLETED") for job in some]
            for some in (jobs, [self.jobs.pop(job_id) for job_id in forget])
        ]
        retired = [TrackedJob(job.job_id, job, job.state, job.end_time, incarnation=1) for job in jobs]
        self.store.commit(
            Changes(NOW, [], [], [], attempts[0], [JobChanges("lab", [], retired)], attempts[1])
        )

    def delete_jobs(self):
        while self.store.prune(LATEST, 2**40):
            pass
        assert not self.store.rows("SELECT 1 FROM attempts UNION ALL SELECT 1 FROM jobs")

    def report(self, by="user", viewer=None, **wanted):
        view = View(self.store, viewer or Viewer.operator(), NOW)
        return ask(view, ReportRequest(Filter(**wanted), by=by))

    def check(self, since, before, **wanted):
        expected = Counter()
        for job in self.jobs.values():
            if job.state != "COMPLETED" or not wanted.get("failed"):
                seconds = max(0, min(job.end_time, before) - max(job.start_time, since))
                expected[job.user, "cpu_seconds"] += job.cpus * seconds
                expected[job.user, "wasted_cpu_seconds"] += job.cpus * seconds * (job.state != "COMPLETED")
                expected[job.user, "attempts"] += since <= job.end_time < before
        rows = self.report(since=since, until=before - 1, **wanted).rows
        fields = ("cpu_seconds", "wasted_cpu_seconds", "attempts")
        assert +Counter({(row["user"], field): row[field] for row in rows for field in fields}) == +expected


@pytest.fixture
def site(tmp_path, zone, monkeypatch):
    monkeypatch.setattr(sums, "_MOST_UNSUMMED", 30)
    with closing(Site(tmp_path)) as made:
        yield made


def ended(job_id, end, ran, waited=0, state="COMPLETED", user="ann", cpus=2, **fields):
    times = {"eligible_time": end - ran - waited, "start_time": end - ran, "end_time": end}
    return Job(
        str(job_id), state, user=user, cpus=cpus, run_time_seconds=ran, node_list="n1", **times, **fields
    )


def any_job(pick, job_id, end):
    ran = pick.choice((0, pick.randrange(HOUR), pick.randrange(8 * HOUR), pick.randrange(20 * DAY)))
    state, user = pick.choice(("COMPLETED", "FAILED")), pick.choice(("ann", "bob", None))
    return ended(job_id, end, ran, pick.randrange(DAY), state, user, pick.randrange(1, 9))


@pytest.mark.parametrize("seed", range(3))
def test_each_attempt_counts_once_whatever_happens_to_it(site, zone, seed):
    pick = random.Random(seed)
    for step in range(30):
        latest = START + 3 * DAY * step
        site.write(*(any_job(pick, 100 * step + n, latest + pick.randrange(3 * DAY)) for n in range(8)))
        corrected, forgotten = pick.sample(sorted(site.jobs), 2)
        late = (
            any_job(pick, job_id, pick.randrange(START, latest + 3 * DAY))
            for job_id in (corrected, 9000 + step)
        )
        site.write(*late, forget=[forgotten])
        if step % 7 == 6:
            zone(pick.choice((PARIS, NEW_YORK, "IST-5:30")))
            site.restart()
        since = pick.randrange(START - DAY, latest) // 60 * 60
        site.check(since, since + 60 * pick.randrange(1, 100_000), failed=step % 3 == 0)
    site.delete_jobs()
    site.check(0, NOW // 60 * 60)


def test_days_and_months_add_up_and_outlive_their_jobs(site):
    pick = random.Random(1)
    site.write(*(any_job(pick, n, START + pick.randrange(90 * DAY)) for n in range(20)))
    before = {by: site.report(by).rows for by in ("user", "day", "month", "cause")}
    site.delete_jobs()
    for by, rows in before.items():
        found = site.report(by)
        assert (found.rows, found.freshness.notices) == (rows, ())
        assert sum(row["cpu_seconds"] for row in rows) == sum(
            j.cpus * j.run_time_seconds for j in site.jobs.values()
        )
    site.check(midnight(date(2025, 3, 1)), midnight(date(2025, 4, 10)))
    assert "Older jobs have been deleted" in site.report("name").freshness.notices[-1]


def test_a_day_is_the_readers_own_while_attempts_are_kept_and_then_the_daemons(site, zone):
    site.write(ended(1, START + 60 * DAY, 60 * DAY, cpus=1), *(ended(n, START, 0) for n in range(2, 40)))

    def odd_days():
        days = site.report("day").rows[1:-1]
        return {row["day"]: row["cpu_seconds"] / HOUR for row in days if row["cpu_seconds"] != DAY}

    assert odd_days() == {"2025-03-30": 23}
    zone(NEW_YORK)
    assert odd_days() == {"2025-03-09": 23}
    site.delete_jobs()
    march = site.report(since=midnight(date(2025, 3, 1)), until=midnight(date(2025, 4, 1)) - 1)
    assert march.total["cpu_seconds"] == 31 * DAY - HOUR and "whole days" in march.freshness.notices[-1]
    assert odd_days() == {"2025-03-30": 23}


def test_in_a_full_store_the_oldest_days_give_way_to_jobs_and_their_months_stay(site, zone):
    pick = random.Random(1)
    site.write(*(ended(n, START + n * HOUR, pick.randrange(DAY), user=f"u{n % 50}") for n in range(2200)))
    months = site.report("month").rows
    site.delete_jobs()
    limit = site.store.size
    site.write(*(ended(n, NOW - HOUR, 0) for n in range(3000, 3100)))
    while site.store.prune(0, limit * 2 // 3):
        pass
    assert site.store.rows("SELECT count(*) FROM jobs") == [(100,)]
    assert site.report("month").rows[:3] == months[:3]
    site.write(ended(4000, START + 30 * DAY, DAY))  # a late one, in a month that has no days
    site.delete_jobs()
    site.check(midnight(date(2025, 3, 1)), midnight(date(2025, 5, 10)))
    days = site.report("day")
    assert [row["day"] for row in days.rows[:4]] == ["2025-02", "2025-03", "2025-04", "2025-05-01"]
    assert days.total == site.report().total and "whole months" in days.freshness.notices[-1]
    week = site.report(since=midnight(date(2025, 3, 3)), until=midnight(date(2025, 3, 10)) - 1)
    assert (week.since, week.until) == (midnight(date(2025, 3, 1)), midnight(date(2025, 4, 1)))
    assert week.total["cpu_seconds"] == months[1]["cpu_seconds"] + 2 * DAY
    zone(NEW_YORK)
    assert site.report("month").rows[1]["cpu_seconds"] == week.total["cpu_seconds"]


def test_the_sums_obey_what_a_viewer_may_see(site):
    site.write(
        *(ended(n, START, 10, user=user, account=user[0]) for n, user in enumerate(("ann", "bob", "cy")))
    )
    site.delete_jobs()
    for viewer, users in (
        (Viewer(), []),
        (Viewer("ann"), ["ann"]),
        (Viewer("ann", accounts=("c",)), ["ann", "cy"]),
    ):
        found = site.report(viewer=viewer)
        assert ([row["user"] for row in found.rows], found.total["cpu_seconds"]) == (users, 20 * len(users))


def test_many_waits_are_kept_to_within_a_twentieth(site):
    waits = sorted(random.Random(1).sample(range(10**5), 500))
    site.write(*(ended(n, START + n * HOUR, 1, waited) for n, waited in enumerate(waits)))
    total = site.report().total
    for percent in (50, 90, 99):
        assert total[f"wait_p{percent}_seconds"] == pytest.approx(waits[ceil(5 * percent) - 1], rel=0.05)
    assert max(len(text) for (text,) in site.store.rows("SELECT waits FROM sums WHERE waits NOT NULL")) < 1500


@pytest.mark.parametrize("others", [3, 40])
def test_a_corrected_wait_replaces_the_old_one(site, others):
    site.write(
        *(ended(n, START, 1, 5000 + n) for n in range(others)),
        *(ended(n, START, 1, user="bob") for n in range(100, 130)),
    )
    site.write(*(ended(n, START, 1, 70) for n in range(others)))
    assert site.report(users=("ann",)).total["wait_p99_seconds"] == 70


def test_what_went_unused_is_weighted_by_time(site):
    use = {"gpus": 1, "memory_bytes": 100}
    week = ended(1, START, 7 * DAY, cpu_seconds_used=7 * DAY, max_rss_bytes=10, gpu_efficiency=0.25, **use)
    minute = ended(2, START, 60, cpu_seconds_used=180, max_rss_bytes=100, gpu_efficiency=1, **use)
    site.write(week, minute, ended(3, START, DAY, **use))
    for _ in range(2):
        total = site.report().total
        unused = [total[f"unused_{name}_seconds"] for name in ("cpu", "gpu", "memory_byte")]
        assert unused == pytest.approx([7 * DAY, 0.75 * 7 * DAY, 90 * 7 * DAY])
        assert (total["memory_efficiency"], total["gpu_efficiency"]) == pytest.approx((0.1, 0.25), abs=0.001)
        site.delete_jobs()


def test_a_vanished_job_stays_in_the_sums(site):
    seen = structs.replace(ended(1, START, 2 * DAY, state="RUNNING"), end_time=None, captured_at=START)
    entry = TrackedJob("1", seen, "RUNNING", START + DAY, vanished=True)
    site.store.commit(Changes(NOW, [], [], [], [], [JobChanges("lab", [], [entry])]))
    for _ in range(2):
        total = site.report().total
        assert [total[name] for name in ("cpu_seconds", "vanished", "attempts")] == [4 * DAY, 1, 0]
        site.delete_jobs()
