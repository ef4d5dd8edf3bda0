"""The collectors that ask sacct, on a stand-in that obeys its window. The clock starts in the past."""

import threading
import time
from types import SimpleNamespace

import pytest
from msgspec import structs

from jobtail.api.jobs import JobsRequest
from jobtail.api.question import ask
from jobtail.api.wait import JobStatus, WaitRequest
from jobtail.api.why import WhyRequest
from jobtail.intake.slurm import sacct
from jobtail.model.errors import JobtailError
from jobtail.model.filter import Filter, JobId
from jobtail.model.times import DAY, HOUR, MINUTE
from tests.support import samples, story
from tests.support.cluster import ONLY_JOBS
from tests.support.questions import status_of, view_of
from tests.support.slurm import J

START = int(time.time()) - 3 * DAY
RUNNING = J(1, submit=START - 60, start=START - 30)


def ended(job_id, at, state="FAILED", **fields):
    """A job that ran for ten seconds, until `at` seconds after START."""
    return J(
        job_id,
        state,
        **{"code": "1:0", "submit": START + at - 11, "start": START + at - 10, "end": START + at} | fields,
    )


@pytest.fixture
def following(stepping, scheduler):
    def make(keys=""):
        source = stepping(f'kind = "squeue"\n{ONLY_JOBS}accounting_interval = "1m"\n{keys}', no_progress=None)
        source.at = START

        async def poll(at):
            passed, source.at = START + at - source.at, START + at
            source.pipeline.clock = lambda: source.at
            return await source.step(passed)

        source.poll = poll
        return source

    return make


def sacct_calls(scheduler):
    return [call.split() for call in scheduler.calls() if call.startswith("sacct")]


def window_lengths(scheduler):
    windows = [call[-2:] for call in sacct_calls(scheduler) if call[-1].startswith("--endtime")]
    return [int(since.rpartition("-")[2]) - int(until.rpartition("-")[2]) for since, until in windows]


async def catch_up(source, name="sacct"):
    """Run one collector for as long as it asks to be run again soon."""
    for _ in range(100):
        if await source.runners[name].collect_once() > 30:
            return await source.step()
    pytest.fail("it never caught up")


async def test_missing_jobs_are_asked_of_sacct_together(following, scheduler):
    scheduler.hold(RUNNING, RUNNING.but(id=2))
    source = following()
    await source.poll(0)
    scheduler.calls()
    scheduler.hold(accounts=[RUNNING.but(state="CANCELLED by 0", end=START + 5)])
    cancelled, vanished = await source.poll(30)
    assert story([cancelled, vanished]) == ["1 RUNNING>CANCELLED", "2 vanished"]
    assert (cancelled["cancelled_by"], cancelled["cause"], cancelled["via"]) == (
        "root",
        "cancelled_by_other",
        "sacct",
    )
    assert [call[-1] for call in sacct_calls(scheduler)] == ["--jobs=1,2"]


async def test_the_ends_of_one_poll_cost_one_query_and_no_more_later(following, scheduler):
    source = following()
    await source.poll(0)
    steps = [("batch", "FAILED", "1:0", "00:20.000", 2**30)]
    jobs = [ended(number, 20, steps=steps) for number in range(1, 301)]
    scheduler.hold(*jobs, accounts=jobs)
    scheduler.calls()
    assert {event["cause"] for event in await source.poll(30)} == {"exit_status"}
    assert len(sacct_calls(scheduler)) == 1
    assert {attempt.job.cpu_seconds_used for attempt in source.pipeline.store.attempts("1")} == {20}
    assert await source.poll(60) == []
    assert [call[-1].partition("=")[0] for call in sacct_calls(scheduler)] == ["--endtime"]


@pytest.mark.parametrize(
    ("release", "told"),
    [
        ("22.05.8", [("127:0", "exit_status"), ("127:0", "exit_status"), ("11:0", "exit_status")]),
        ("24.11.5", [("255:0", "exit_status"), ("127:0", "command_not_found"), ("139:0", "signal")]),
    ],
)
async def test_an_exit_status_is_whole_where_sacct_can_give_it(following, scheduler, release, told):
    scheduler.set(release=release)
    source = following()
    await source.poll(0)
    scheduler.hold(accounts=[ended(n, 10 + n, code=f"{code}:0") for n, code in enumerate((255, 127, 139), 1)])
    assert [(event["exit_code"], event["cause"]) for event in await source.poll(90)] == told
    assert sum("--json" in call for call in sacct_calls(scheduler)) == (release != "22.05.8")


async def test_only_what_ended_since_the_first_poll_is_news_and_only_once(following, scheduler):
    scheduler.hold(accounts=[ended(1, -HOUR), ended(2, 10), ended(3, 5 * HOUR)])
    source = following()
    assert await source.poll(0) == []
    for at, news in ((HOUR, ["2 >FAILED"]), (2 * HOUR, []), (6 * HOUR, ["3 >FAILED"])):
        await source.restart()
        assert story(await source.poll(at)) == news


async def test_the_watermark_follows_accounting_across_a_restart(following, scheduler):
    scheduler.hold(accounts=[ended(1, 2 * HOUR)])
    source = following()
    await source.poll(0)
    await source.poll(2 * HOUR + 10)
    await source.restart()
    scheduler.calls()
    await source.poll(2 * HOUR + MINUTE)
    assert window_lengths(scheduler) == [pytest.approx(3 * MINUTE, abs=3)]


async def test_ends_that_reach_accounting_an_hour_late_are_told(following, scheduler):
    source, late = following(), [ended(2, 10 * MINUTE), ended(3, 20 * MINUTE)]
    scheduler.hold(accounts=[ended(1, 30)])
    told = [event for at in range(0, HOUR + 1, 15 * MINUTE) for event in await source.poll(at)]
    scheduler.hold(accounts=[ended(1, 30), *late])
    assert story([*told, *await source.poll(HOUR + MINUTE)]) == ["1 >FAILED", "2 >FAILED", "3 >FAILED"]


async def test_where_no_job_ends_the_window_stays_bounded(following, scheduler):
    source = following()
    for hour in range(0, 25, 4):
        await source.poll(hour * HOUR)
        await catch_up(source)
    scheduler.calls()
    await source.poll(24 * HOUR + MINUTE)
    assert sum(window_lengths(scheduler)) < 7 * HOUR


async def test_the_hour_that_repeats_when_summer_time_ends(following, scheduler):
    scheduler.hold(accounts=[ended(1, 30)])
    source = following('environment = { TZ = "repeated hour" }')
    await source.poll(0)
    assert story(await source.poll(MINUTE)) == ["1 >FAILED"]


async def test_catching_up_where_the_site_limits_the_window(following, scheduler):
    scheduler.set(widest_window=HOUR)
    scheduler.hold(accounts=[ended(number, number * 40 * MINUTE) for number in range(1, 5)])
    source = following()
    await source.poll(0)
    await source.restart()
    told = await source.poll(3 * HOUR)
    assert samples(source.metrics(), "jobtail_source_accounting_behind_seconds") == [2.25 * HOUR]
    (row,) = status_of(source.pipeline.store).sources
    assert row.note == "accounting is 2h15m behind, so some ends have yet to be told"
    assert story([*told, *await catch_up(source)]) == [f"{number} >FAILED" for number in range(1, 5)]
    assert samples(source.metrics(), "jobtail_source_accounting_behind_seconds") == [0]
    assert status_of(source.pipeline.store).sources[0].note is None


async def test_catching_up_where_replies_pass_the_size_limit(following, scheduler, monkeypatch):
    monkeypatch.setattr(sacct, "REPLY_BYTES", 2000)
    step = ("0", "COMPLETED", "0:0", "00:01.000", 1000)
    jobs = [ended(number, number * 60, steps=[step] * (50 if number == 3 else 1)) for number in range(1, 9)]
    scheduler.hold(accounts=jobs)
    source = following()
    await source.poll(0)
    told = [*await source.poll(10 * MINUTE), *await catch_up(source)]
    assert story(told) == [f"{number} >FAILED" for number in range(1, 9)]


async def test_a_window_that_times_out_is_made_shorter(following, scheduler):
    source = following('timeout = "2s"')
    await source.poll(0)
    scheduler.script("sacct", "sleep 60")
    await source.poll(4 * HOUR)
    assert samples(source.metrics(), "jobtail_source_accounting_behind_seconds") == [4 * HOUR]
    scheduler.script("sacct", f'echo sacct "$@" >{scheduler.folder}/calls')
    await source.runners["sacct"].collect_once()
    assert window_lengths(scheduler) == [pytest.approx(HOUR, abs=3)]


async def test_a_database_that_is_always_slow_keeps_its_long_windows(following, scheduler):
    source = following('timeout = "4s"')
    scheduler.script("sacct", f'sleep 1.1; echo sacct "$@" >{scheduler.folder}/calls')
    await source.poll(0)
    await source.poll(4 * HOUR)
    assert window_lengths(scheduler) == [pytest.approx(4 * HOUR, abs=3)]


async def test_an_unreadable_row_holds_back_no_other_end(following, scheduler):
    jobs = [RUNNING.but(id=number) for number in (1, 2, 3)]
    scheduler.hold(*jobs)
    source = following()
    await source.poll(0)
    states = ("FAILED", "?", "COMPLETED")
    scheduler.hold(
        accounts=[job.but(state=state, end=START + 9) for job, state in zip(jobs, states, strict=True)]
    )
    assert story(await source.poll(30)) == ["1 RUNNING>FAILED", "3 RUNNING>COMPLETED", "2 vanished"]
    assert samples(source.metrics(), "jobtail_records_rejected_total", reason="unreadable") == [1]


async def test_without_accounting_a_job_vanishes(following, scheduler):
    scheduler.script("sacct", "echo 'Slurm accounting storage is disabled' >&2; exit 1")
    scheduler.hold(RUNNING)
    source = following()
    await source.poll(0)
    scheduler.hold()
    assert story(await source.poll(30)) == ["1 vanished"]
    assert samples(source.metrics(), "jobtail_source_up") == [1]


async def test_every_attempt_of_a_job_that_no_poll_saw(following, scheduler):
    source = following()
    await source.poll(0)
    tries = [
        ended(1, 100, "NODE_FAIL", code="0:0"),
        ended(1, 7 * HOUR, "PREEMPTED", code="0:0"),
        ended(1, 8 * HOUR),
    ]
    scheduler.hold(accounts=tries)
    told = [*await source.poll(9 * HOUR), *await catch_up(source)]
    assert [(event["kind"], event["cause"]) for event in told] == [
        ("job_requeued", "node_failure"),
        ("job_requeued", "preempted"),
        ("job_state_changed", "exit_status"),
    ]


async def test_a_cancelled_range_does_not_swallow_a_task_that_ended_in_a_later_window(following, scheduler):
    source = following()
    await source.poll(0)
    waiting = ended(10, 100, "CANCELLED by 2001", code="0:0", array=(10, "[1-4]"), node="")
    scheduler.hold(accounts=[waiting, ended(11, 8 * HOUR, array=(10, "1"), submit=waiting.submit)])
    told = [*await source.poll(9 * HOUR), *await catch_up(source)]
    assert story(told) == ["10_1 >FAILED", "10_2-4 >CANCELLED"]


async def test_a_name_that_is_looked_up_too_late_changes_no_job(following, scheduler, monkeypatch):
    may_answer = threading.Event()
    monkeypatch.setattr(
        "pwd.getpwuid", lambda uid: (uid != 2003 or may_answer.wait()) and SimpleNamespace(pw_name="olga")
    )
    monkeypatch.setattr(sacct, "_NAME_LOOKUP_SECONDS", 0.05)
    scheduler.hold(RUNNING)
    source = following()
    await source.poll(0)
    cancelled = RUNNING.but(state="CANCELLED", end=START + 5)
    scheduler.hold(cancelled, accounts=[cancelled.but(state="CANCELLED by 2003")])
    replies, parse = [], sacct.parse_sacct
    monkeypatch.setattr(sacct, "parse_sacct", lambda *given: replies.append(parse(*given)) or replies[-1])
    (event,) = await source.poll(30)
    may_answer.set()
    await source.runners["queue"].collector._sacct._directory.run(int)
    assert event["cancelled_by"] == replies[0].jobs["1"][0].job.cancelled_by == "2003"


async def test_history_fills_the_tables_and_tells_and_counts_nothing(following, scheduler):
    scheduler.set(widest_window=DAY)
    past = [
        ended(1, -3 * DAY),
        ended(2, -DAY, "PREEMPTED"),
        ended(2, -DAY + HOUR),
        ended(3, -60, "COMPLETED"),
    ]
    scheduler.hold(accounts=past)
    source = following('history = "2d"')
    assert [*await source.poll(0), *await catch_up(source, "history")] == []
    stored = source.pipeline.store.attempts("1 ORDER BY key, number")
    assert [(one.key, one.job.state) for one in stored] == [
        ("2", "PREEMPTED"),
        ("2", "FAILED"),
        ("3", "COMPLETED"),
    ]
    assert [job.state for job in source.pipeline.store.jobs("1 ORDER BY key")] == ["FAILED", "COMPLETED"]
    lines = [line for line in source.metrics().splitlines() if line.startswith("jobtail_job_")]
    assert [line for line in lines if not line.endswith(" 0")] == []
    await source.restart()
    scheduler.calls()
    assert await source.poll(30) == []
    assert window_lengths(scheduler) == [pytest.approx(30, abs=3)]


@pytest.mark.parametrize("keys", ["", "accounting = false"])
async def test_an_array_that_was_under_way_at_the_first_poll_is_judged_by_all(following, scheduler, keys):
    last = RUNNING.but(id=10, array=(10, "2"), submit=START - HOUR, name='a"b')
    failed = ended(11, -600, array=(10, "1"), submit=last.submit, name="a`b")  # as slurmdbd spells it
    scheduler.hold(last, accounts=[failed, last])
    source = following(keys)
    assert story([*await source.poll(0), *await catch_up(source, "history")]) == ["10_2 >RUNNING"]
    last = last.but(state="COMPLETED", end=START + 20)
    scheduler.hold(last, accounts=[failed, last])
    await source.poll(30)
    view, wanted = view_of(source.pipeline.store, now=START + 30), Filter(jobs=(JobId("10"),))
    assert ask(view, JobsRequest(wanted)).rows[0].name == 'a"b'
    lines = ask(view, WhyRequest(name="10")).subjects[0].explanation.lines
    if keys:
        assert "are not known" in lines[1]
        with pytest.raises(JobtailError, match="how those ended is not known"):
            ask(view, WaitRequest(wanted))
    else:
        assert lines[0] == 'Array 10 (a"b, alice), 2 tasks: 1 completed and 1 did not complete.'
        assert ask(view, WaitRequest(wanted)).jobs[0].statuses == {"10": JobStatus.UNSUCCESSFUL}


async def test_history_that_is_no_longer_asked_for_no_longer_fails(following, scheduler):
    scheduler.script("sacct", "exit 1")
    source = following('history = "2d"')
    await source.poll(0)
    assert samples(source.metrics(), "jobtail_source_query_up", query="history") == [0]
    await source.restart(structs.replace(source.runners["history"].collector.settings, history=0))
    await source.poll(30)
    assert samples(source.metrics(), "jobtail_source_query_up", query="history") == []


async def test_a_period_that_starts_before_the_record_says_so(following, scheduler):
    scheduler.hold(RUNNING)
    source = following()
    await source.poll(0)
    view = view_of(source.pipeline.store, now=START)
    for since, is_told in ((START - DAY, True), (START, False)):
        notices = ask(view, JobsRequest(Filter(since=since))).freshness.notices
        assert any("The record begins" in notice for notice in notices) == is_told


async def test_a_requeue_has_its_cause_at_the_first_poll_after_accounting_is_back(following, scheduler):
    scheduler.hold(RUNNING)
    source = following()
    await source.poll(0)
    scheduler.script("sacct", "exit 1")
    await source.poll(MINUTE)
    scheduler.mend()
    again = RUNNING.but(restarts=1, submit=START + 70, start=START + 80)
    scheduler.hold(again, accounts=[RUNNING.but(state="PREEMPTED", end=START + 70)])
    assert [event["cause"] for event in await source.poll(90)] == ["preempted"]


async def test_a_start_that_reaches_accounting_after_the_end_mends_the_run_time(following, scheduler):
    source, job = following(), ended(1, 30)
    await source.poll(0)
    scheduler.hold(job, accounts=[job.but(start=None)])
    await source.poll(31)
    scheduler.hold(accounts=[job])
    assert await source.poll(2 * MINUTE) == []
    assert [attempt.job.run_time_seconds for attempt in source.pipeline.store.attempts("1")] == [10]
    assert samples(source.metrics(), "jobtail_job_cpu_seconds_total", state="FAILED") == [40]


async def test_the_cause_does_not_depend_on_how_many_jobs_end_at_once(following, scheduler):
    jobs = [RUNNING.but(id=number, user="root") for number in range(1, 1201)]
    scheduler.hold(*jobs)
    source = following()
    await source.poll(0)
    cancelled = [job.but(state="CANCELLED", end=START + 5) for job in jobs]
    scheduler.hold(*cancelled, accounts=[job.but(state="CANCELLED by 0") for job in cancelled])
    assert [event["cause"] for event in await source.poll(30)] == ["cancelled_by_owner"] * 1200
