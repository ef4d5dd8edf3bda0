"""The counters by owner, against `jobtail report`."""

import re
from collections import Counter

import pytest

from jobtail.api.question import ask
from jobtail.api.report import ReportRequest
from jobtail.model.limits import SERIES_PER_METRIC
from tests.support import samples
from tests.support.questions import view_of
from tests.support.replaying import Bench, accounts
from tests.support.slurm import T0, J

STEPS = (("batch", "COMPLETED", "0:0", "01:00", 2**31),)
DONE = J(1, "COMPLETED", end=T0 + 30, steps=STEPS)
BROKEN = J(2, "FAILED", "1:0", end=T0 + 10, user="bob", tres="cpu=4,mem=8G,node=1,gres/gpu=2", steps=STEPS)
LOST = J(3, "NODE_FAIL", end=T0 + 20, user="bob", account="biology")
AGAIN = LOST.but(state="PENDING", end=None, restarts=1, submit=T0 + 20)


@pytest.mark.parametrize("accounting_is_late", [False, True])
def test_they_agree_with_the_report(accounting_is_late):
    bench, rows = Bench(), accounts(DONE, BROKEN, LOST, AGAIN)
    bench.poll(0, *(job.but(state="RUNNING", end=None) for job in (DONE, BROKEN, LOST)), accounts=accounts())
    bench.poll(1, DONE, BROKEN, AGAIN, accounts=accounts() if accounting_is_late else rows)
    bench.restart()
    bench.poll(2, DONE, BROKEN, AGAIN, accounts=rows)
    page = bench.metrics()

    def total(name, **labels):
        return sum(samples(page, f"jobtail_usage_{name}_total", user=row["user"], **labels))

    by_user = ask(view_of(bench.store), ReportRequest()).rows
    assert {row["user"]: row["attempts"] for row in by_user} == {"alice": 1, "bob": 2}
    for row in by_user:
        assert total("attempts") == row["attempts"]
        assert total("attempts", outcome="unsuccessful") == row["unsuccessful"]
        for seconds in ("cpu_seconds", "gpu_seconds"):
            assert total(seconds) == row[seconds]
            assert total(seconds, outcome="unsuccessful") == row[f"wasted_{seconds}"]
        efficiency = total("used_cpu_seconds") / total("measured_cpu_seconds")
        assert efficiency == pytest.approx(row["cpu_efficiency"], abs=0.001)
        assert total("peak_memory_bytes") / total("measured_memory_bytes") == 0.25
        idle_memory = total("measured_memory_byte_seconds") - total("used_memory_byte_seconds")
        assert idle_memory == row["unused_memory_byte_seconds"] > 0


def test_totals_stay_true_past_the_cap_and_idle_owners_make_room():
    bench, jobs = Bench(), SERIES_PER_METRIC + 100
    bench.poll(1, *(DONE.but(id=number, user=f"u{number}") for number in range(1, jobs + 1)))
    counted = samples(bench.metrics(), "jobtail_usage_attempts_total", partition="batch")
    assert (len(counted), sum(counted)) == (4001, jobs)
    bench.now += 32 * 86400
    bench.pipeline.tick()
    bench.pipeline.tracker.expire()
    bench.poll(32 * 1440 + 2, DONE.but(id=9999, end=int(bench.now)))
    assert samples(bench.metrics(), "jobtail_usage_attempts_total") == [1]
    assert samples(bench.metrics(), "jobtail_usage_attempts_total", user="alice") == [1]


def test_totals_by_account_and_partition_are_exact_however_many_users_there_are():
    bench, places = Bench(), [(f"a{number % 1100}", f"p{number // 1100 % 5}") for number in range(11_000)]
    jobs = [
        DONE.but(id=number, user=f"u{number}", account=account, partition=partition)
        for number, (account, partition) in enumerate(places, 1)
    ]
    bench.poll(1, *jobs)
    counted = Counter()
    series = r'jobtail_usage_attempts_total\{.*account="(.*?)",partition="(.*?)".*\} (.*)'
    for account, partition, attempts in re.findall(series, bench.metrics()):
        counted[account, partition] += float(attempts)
    assert counted == Counter(places)


@pytest.mark.parametrize("setting", ["by_user", "by_account"])
def test_they_can_be_turned_off(setting):
    bench = Bench()
    bench.poll(1, DONE)
    assert "jobtail_usage_" in bench.metrics()
    assert "jobtail_usage_" not in bench.metrics(**{setting: False})
