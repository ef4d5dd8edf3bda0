"""sdiag's figures as metrics."""

from tests.support import samples
from tests.support.cluster import sdiag_report
from tests.support.replaying import Bench
from tests.support.slurm import T0


def report(minute, since, submitted, backfilled, calls):
    load = (calls, calls * 1000)
    return sdiag_report(
        T0 + 60 * minute, since, submitted, backfilled, [("PING", 1008, *load)], [("ann", 7, *load)]
    )


def totals(bench):
    names = ("jobs_total", "backfilled_jobs_total", "calls_total", "user_calls_total")
    return [sum(samples(bench.metrics(), f"jobtail_scheduler_{name}")) for name in names]


def test_gauges_are_in_seconds():
    bench = Bench()
    bench.replay(sdiag_report())
    page = bench.metrics()
    assert samples(page, "jobtail_scheduler_cycle_seconds", statistic="last") == [2.5, 0.0015]
    assert samples(page, "jobtail_scheduler_cycle_seconds", statistic="mean") == []
    assert samples(page, "jobtail_scheduler_accounting_queue_size") == [7]


def test_counters_go_on_through_midnight_and_restarts_of_either_side():
    bench = Bench()
    bench.replay(report(0, T0 - 600, 10, 4, 100), report(1, T0 - 600, 15, 5, 110))
    assert totals(bench) == [15, 5, 110, 110]
    bench.replay(report(2, T0 + 90, 20, 6, 120))  # midnight resets the jobs alone, which have since passed 15
    assert totals(bench) == [35, 6, 120, 120]
    bench.restart()
    bench.replay(report(3, T0 + 90, 21, 6, 125))
    assert totals(bench) == [36, 6, 125, 125]
    bench.replay(report(4, T0 + 200, 2, 7, 8))  # the controller has restarted
    assert totals(bench) == [38, 13, 133, 133]


def test_a_new_controller_that_gains_its_time_of_reset_is_not_counted_twice():
    bench = Bench()
    bench.replay(report(0, 0, 10, 0, 5), report(1, T0, 12, 0, 9))
    assert totals(bench) == [12, 0, 9, 9]


def test_reports_that_are_read_again_count_once():
    bench, reports = Bench(), report(0, T0 - 600, 10, 4, 100) + report(1, T0 - 600, 15, 5, 110)
    bench.replay(reports)
    bench.replay(reports)
    bench.replay(reports, source="a copy")
    assert totals(bench) == [15, 5, 110, 110]


def test_only_the_users_who_lately_load_it_most_have_series():
    bench, calls = Bench(), [("PING", 1008, 1, 1)]
    users = [(f"u{uid}", uid, 1, 1000 * uid) for uid in range(1, 201)]
    bench.replay(sdiag_report(calls=calls, users=users))
    assert len(samples(bench.metrics(), "jobtail_scheduler_user_calls_total")) == 20
    assert 'user="u1"' not in bench.metrics()
    bench.replay(sdiag_report(T0 + 36_000, calls=calls, users=[("u1", 1, 2, 6000), *users[1:]]))
    assert samples(bench.metrics(), "jobtail_scheduler_user_calls_total", user="u1") == [2]
    assert "user=" not in bench.metrics(by_user=False)
