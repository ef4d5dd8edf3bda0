from hypothesis import given
from hypothesis import strategies as st

from tests.properties.model_cluster import accounted, clusters, expected, observed, poll_minutes, queue
from tests.support import samples
from tests.support.replaying import Bench, accounts
from tests.support.slurm import dump

SHORT_LIMITS = {"pending_too_long": 240, "suspended": 120, "stuck_completing": 60, "over_time_limit": 60}


@given(
    clusters(),
    poll_minutes,
    st.sampled_from(["squeue", "scontrol"]),
    st.booleans(),
    st.sets(st.integers(0, 45)),
)
def test_live_polls_give_the_models_events(cluster, minutes, kind, has_accounting, restarts):
    bench = Bench(**SHORT_LIMITS)
    for minute in minutes:
        if minute in restarts:
            bench.restart()
        jobs = queue(cluster, minute)
        rows = accounts(*accounted(cluster, minute)) if has_accounting else None
        bench.poll(minute, *jobs, kind=kind, accounts=rows, chunk=997)
        listed = sum(life.record(minute) is not None for life in cluster) + 2
        assert sum(samples(bench.metrics(), "jobtail_jobs")) == listed
    assert observed(bench.events) == expected(cluster, minutes, has_accounting)


@given(clusters(), poll_minutes, st.integers(0, 6), st.sets(st.integers(0, 45)))
def test_every_attempt_has_its_row_and_one_count_however_late_accounting_is(cluster, minutes, lag, restarts):
    bench = Bench()
    for minute in (-1, *minutes, 200, 210):
        if minute in restarts:
            bench.restart()
        bench.poll(minute, *queue(cluster, minute), accounts=accounts(*accounted(cluster, minute - lag)))
    rows = {
        (life.name, number): (row.state, row.code, row.end - row.start)
        for life in cluster
        for number, row in enumerate(life.attempts(200), 1)
    }
    stored = {(one.key, one.number): one.job for one in bench.attempts()}
    assert {key: (job.state, job.exit_code, job.run_time_seconds) for key, job in stored.items()} == rows
    assert sum(samples(bench.metrics(), "jobtail_job_attempt_ends_total")) == len(rows)
    assert sum(samples(bench.metrics(), "jobtail_job_cpu_seconds_total")) == 4 * sum(
        row[2] for row in rows.values()
    )


@given(clusters(), poll_minutes, st.booleans())
def test_a_capture_gives_the_models_events_and_none_when_read_again(cluster, minutes, file_each):
    dumps = [dump(minute, *queue(cluster, minute)) for minute in minutes]
    files = [*(dumps if file_each else ["".join(dumps)]), "\n"]
    bench = Bench(**SHORT_LIMITS)
    assert observed(bench.replay(*files)) == expected(cluster, minutes, False)
    assert bench.replay(*files, source="a copy") == []


@given(clusters(), poll_minutes, st.integers(0, 3))
def test_a_second_source_that_lags_adds_nothing(cluster, minutes, lag):
    alone, both = Bench(), Bench()
    feed = both.feed()
    for index, minute in enumerate(minutes):
        for bench in (alone, both):
            bench.poll(minute, *queue(cluster, minute), accounts=accounts(*accounted(cluster, minute)))
        if index >= lag:
            feed.feed(dump(minutes[index - lag], *queue(cluster, minutes[index - lag])).encode())
            both.pipeline.commit()
    assert observed(both.events) == observed(alone.events)


@given(clusters(), poll_minutes)
def test_every_fast_way_gives_the_tolerant_ways_events(cluster, minutes):
    def told(bench):
        return [{**event, "source": None} for event in bench.events]

    text = "".join(dump(minute, *queue(cluster, minute)) for minute in minutes)
    tolerant, fast = Bench(**SHORT_LIMITS), Bench(**SHORT_LIMITS)
    tolerant.replay(text, "\n", fast=False)
    fast.replay(text, "\n")
    assert told(fast) == told(tolerant)
    assert fast.metrics() == tolerant.metrics()
    for kind in ("squeue", "scontrol"):
        live = Bench(**SHORT_LIMITS)
        for minute in minutes:
            live.poll(minute, *queue(cluster, minute), kind=kind)
        assert told(live) == told(tolerant)
