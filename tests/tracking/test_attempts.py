"""Each attempt that ends has one row, one event and one count."""

import re

import pytest

from tests.support import of_kind, samples, story
from tests.support.replaying import Bench, accounts, replay
from tests.support.slurm import T0, J, date_line, dump, utc

FIRST = J(1)
SECOND = J(1, restarts=1, submit=T0 + 20, start=T0 + 25, node="node02")
WAITS_AGAIN = J(1, "PENDING", reason="BeginTime", restarts=1, submit=T0 + 20)
NODE_FAILED = FIRST.but(state="NODE_FAIL", end=T0 + 20)


def begun(*jobs, **limits):
    bench = Bench(**limits)
    bench.poll(0, *jobs, accounts=accounts())
    return bench


def rows(bench, *fields):
    return [tuple(getattr(attempt.job, field) for field in fields) for attempt in bench.attempts()]


def counted(bench, metric, label):
    """The series that have moved, by one label."""
    lines = [line for line in bench.metrics().splitlines() if line.startswith(f"jobtail_job_{metric}_total")]
    moved = [line for line in lines if not line.endswith(" 0")]
    return {line.partition(f'{label}="')[2].partition('"')[0]: int(line.split()[-1]) for line in moved}


def test_a_requeue_describes_the_attempt_that_ended():
    bench = begun(FIRST)
    requeue, _ = bench.poll(1, WAITS_AGAIN, accounts=accounts(NODE_FAILED))
    told = [requeue[field] for field in ("cause", "attempt_state", "node_list", "run_time_seconds")]
    assert told == ["node_failure", "NODE_FAIL", "node01", 50]
    assert counted(bench, "attempt_ends", "cause") == {"node_failure": 1}
    assert counted(bench, "cpu_seconds", "state") == {"REQUEUED": 200}


def test_several_requeues_between_two_polls_each_have_their_cause():
    bench, third = begun(FIRST), J(1, restarts=2, submit=T0 + 40, start=T0 + 45)
    events = bench.poll(
        1, third, accounts=accounts(NODE_FAILED, SECOND.but(state="PREEMPTED", end=T0 + 40), third)
    )
    assert [(event["cause"], event["node_list"], event["count"]) for event in events] == [
        ("node_failure", "node01", 1),
        ("preempted", "node02", 1),
    ]


def test_a_cause_that_comes_late_updates_the_row_and_repeats_no_event():
    bench = begun(FIRST)
    requeue, _ = bench.poll(1, WAITS_AGAIN, accounts=accounts())
    assert "cause" not in requeue
    bench.restart()
    assert bench.poll(2, WAITS_AGAIN, accounts=accounts(NODE_FAILED)) == []
    assert rows(bench, "state", "cause") == [("NODE_FAIL", "node_failure")]
    assert counted(bench, "attempt_ends", "cause") == {"node_failure": 1}


def test_an_attempt_that_accounting_has_no_row_for_keeps_its_place():
    bench, last = begun(FIRST), J(1, "FAILED", "1:0", restarts=2, submit=T0 + 40, start=T0 + 45, end=T0 + 50)
    bench.poll(0.5, WAITS_AGAIN, accounts=accounts(NODE_FAILED))
    bench.poll(1, last, accounts=accounts(NODE_FAILED, last))
    assert rows(bench, "state") == [("NODE_FAIL",), ("REQUEUED",), ("FAILED",)]
    assert counted(bench, "attempt_ends", "cause") == {"node_failure": 1, "(unknown)": 1, "exit_status": 1}


def test_without_accounting_a_requeue_has_what_the_queue_showed():
    bench = Bench()
    bench.replay(dump(0, FIRST) + dump(1, WAITS_AGAIN))
    assert rows(bench, "state", "cause", "node_list", "run_time_seconds") == [
        ("REQUEUED", None, "node01", 50)
    ]
    assert counted(bench, "cpu_seconds", "state") == {"REQUEUED": 200}


@pytest.mark.parametrize("kind", ["squeue", "scontrol"])
@pytest.mark.parametrize("has_accounting", [True, False])
def test_a_scrontab_job_is_no_loop_and_its_good_runs_are_no_waste(kind, has_accounting):
    bench, ended, events = Bench(), [], []
    job = J(1, "PENDING", reason="BeginTime", is_cron=True, submit=T0 - 50, eligible=T0 + 60)
    for minute, code in enumerate(["0:0", "0:0", "3:0", "0:0", "0:0"], 1):
        events += bench.poll(
            minute - 0.5, job, kind=kind, accounts=accounts(*ended) if has_accounting else None
        )
        batch = ("batch", "COMPLETED" if code == "0:0" else "FAILED", code, "00:01.000", 9)
        ended.append(
            job.but(state="REQUEUED", code=code, start=job.eligible, end=job.eligible + 5, steps=[batch])
        )
        job = job.but(restarts=minute, code=code, submit=job.eligible + 5, eligible=job.eligible + 60)
    assert [(event["kind"], event["exit_code"], event.get("cause")) for event in events[1:]] == [
        ("job_requeued", "0:0", None),
        ("job_requeued", "0:0", None),
        ("job_requeued", "3:0", "exit_status"),
        ("job_requeued", "0:0", None),
    ]
    assert [attempt.succeeded for attempt in bench.attempts()] == [True, True, False, True]
    assert counted(bench, "cpu_seconds", "state") == (
        {"COMPLETED": 60, "REQUEUED": 20} if has_accounting else {}
    )


def test_a_failed_step_that_accounting_tells_late():
    bench, done = begun(FIRST), FIRST.but(state="COMPLETED", end=T0 + 20)
    (event,) = bench.poll(1, done, accounts=accounts())
    steps = [
        ("batch", "COMPLETED", "0:0", "00:10.000", 2**20),
        ("0", "OUT_OF_MEMORY", "0:125", "01:30.000", 2**32),
    ]
    assert bench.poll(2, done, accounts=accounts(done.but(steps=steps))) == []
    assert bench.poll(3, done, source="second", kind="scontrol") == []
    assert "cause" not in event
    assert rows(bench, "cause", "cpu_seconds_used", "max_rss_bytes") == [("out_of_memory", 100, 2**32)]


@pytest.mark.parametrize("kind", ["squeue", "scontrol"])
def test_a_failed_step_is_known_without_accounting(kind):
    (event,) = Bench().poll(1, FIRST.but(state="COMPLETED", end=T0, derived="7:0"), kind=kind)
    assert event["cause"] == "step_failed"


def test_a_dependency_is_remembered_for_the_end_that_only_accounting_saw():
    waiting = J(2, "PENDING", reason="Dependency", dependency="afterok:1(unfulfilled)")
    bench = begun(waiting)
    (event,) = bench.poll(1, accounts=accounts(waiting.but(state="CANCELLED", end=T0 + 9, node="")))
    assert event["cause"] == "dependency_failed"
    assert "afterok:1" in bench.attempts()[0].job.evidence


def test_no_reason_is_null():
    events = replay(dump(0, FIRST) + dump(1, FIRST.but(state="COMPLETED", end=T0 + 9)))
    assert [event["reason"] for event in events] == [None, None]


@pytest.mark.parametrize(("kind", "lost"), [("scontrol", (10, "4294967294")), ("squeue", (10, "N/A"))])
@pytest.mark.parametrize(
    "accounting", [{}, {"accounts": accounts()}, {"answered": False}], ids=["none", "empty", "down"]
)
def test_waiting_tasks_that_are_cancelled_by_name_each_end_once(kind, lost, accounting):
    running = [J(10 + task, array=(10, str(task))) for task in (1, 2)]
    bench = Bench()
    bench.poll(0, J(10, "PENDING", array=(10, "3-20%2")), *running, kind=kind, accounts=accounts())
    cancelled = [job.but(state="CANCELLED", end=T0 + 9) for job in (J(10, array=lost, node=""), *running)]
    events = bench.poll(1, *cancelled, kind=kind, **accounting)
    bench.restart()
    events += bench.poll(2, *cancelled, kind=kind, **accounting) + bench.poll(3, kind=kind, **accounting)
    assert story(events) == ["10_1 RUNNING>CANCELLED", "10_2 RUNNING>CANCELLED", "10_3-20 PENDING>CANCELLED"]
    assert counted(bench, "attempt_ends", "cause") == {"cancelled": 20}


def test_a_job_that_a_sibling_cluster_took_neither_ends_nor_vanishes():
    bench, revoked = begun(J(1, "PENDING"), J(2, "PENDING")), J(1, "REVOKED", node="", end=T0 + 9)
    events = bench.poll(1, revoked, accounts=accounts(revoked, revoked.but(id=2)))
    assert story(events + bench.poll(2, accounts=accounts())) == ["1 PENDING>REVOKED", "2 PENDING>REVOKED"]
    assert bench.attempts() == []
    assert samples(bench.metrics(), "jobtail_jobs") == []


def test_the_series_that_an_end_moves_are_there_at_zero_before_it():
    jobs = [J(number, tres="cpu=4,mem=8G,node=1,gres/gpu=1") for number in range(1, 6)]
    bench = begun(*jobs)
    before = {line.rpartition(" ")[0] for line in bench.metrics().splitlines()}
    ends = [
        ("COMPLETED", "0:0"),
        ("FAILED", "1:0"),
        ("TIMEOUT", "0:15"),
        ("OUT_OF_MEMORY", "0:125"),
        ("CANCELLED", "0:15"),
    ]
    bench.poll(
        1,
        *(job.but(state=state, code=code, end=T0 + 9) for job, (state, code) in zip(jobs, ends, strict=True)),
    )
    counters = (
        "jobtail_job_exits",
        "jobtail_job_attempt_ends",
        "jobtail_job_cpu_sec",
        "jobtail_job_gpu_sec",
        "jobtail_job_run",
    )
    after = {line.rpartition(" ")[0] for line in bench.metrics().splitlines() if line.startswith(counters)}
    assert after <= before


def test_near_the_time_limit_is_told_once_though_the_record_never_changes():
    job, bench = J(1, limit="01:00:00", start=T0), Bench()
    told = {minute: of_kind(bench.poll(minute, job), "job_near_limit") for minute in (0, 53, 54, 55)}
    assert [minute for minute, events in told.items() if events] == [54]
    assert (told[54][0]["reason"], told[54][0]["time_limit_seconds"]) == ("time", 3600)
    bench.restart()
    assert bench.poll(56, job) == []
    again = job.but(restarts=1, submit=T0 + 3400, start=T0 + 3600)
    assert story(bench.poll(60, again) + bench.poll(115, again)) == ["1 requeued", "1 near_limit"]


@pytest.mark.parametrize(("share", "news"), [(0.5, ["1 near_limit"]), (None, [])])
def test_the_share_that_counts_as_near_can_be_set(share, news):
    job = J(1, limit="01:00:00", start=T0)
    assert story(begun(job, near_limit=share).poll(31, job)) == news


def test_a_job_that_stays_in_its_prolog_is_stalled():
    job = J(1, reason="Prolog")
    bench = begun(job)
    assert bench.poll(29, job) == []
    assert story(bench.poll(30, job) + bench.poll(31, J(1))) == [
        "1 stalled stuck_in_prolog",
        "1 recovered stuck_in_prolog",
    ]


def test_a_long_wait_on_the_owners_own_limit_is_told_apart():
    reasons = ("QOSMaxJobsPerUserLimit", "AssocGrpCpuLimit", "Priority", "PartitionDown")
    jobs = [J(number, "PENDING", reason=reason) for number, reason in enumerate(reasons, 1)]
    bench = begun(*jobs)
    assert len(of_kind(bench.poll(25 * 60, *jobs), "job_stalled", reason="pending_too_long")) == 4
    page = bench.metrics()
    assert [samples(page, "jobtail_job_waiting_on_own_limit", job_id=job.id) for job in jobs] == [
        [1],
        [1],
        [],
        [],
    ]


@pytest.mark.parametrize(
    ("code", "cause"), [("137:0", "signal"), ("255:0", "exit_status"), ("128:0", "exit_status")]
)
@pytest.mark.parametrize("is_late", [False, True])
def test_sacct_does_not_take_128_off_what_the_queue_showed(code, cause, is_late):
    bench, failed = begun(FIRST), FIRST.but(state="FAILED", code=code, end=T0 + 9)
    (event,) = bench.poll(1, failed, accounts=accounts() if is_late else accounts(failed))
    bench.poll(2, accounts=accounts(failed))
    assert [(event["exit_code"], event["cause"])] == rows(bench, "exit_code", "cause") == [(code, cause)]


def test_an_exit_status_that_only_sacct_gave_says_what_else_it_may_be():
    bench = begun(FIRST)
    bench.poll(1, accounts=accounts(FIRST.but(state="FAILED", code="255:0", end=T0 + 9)))
    assert rows(bench, "cause", "evidence") == [("exit_status", "it exited with status 127 or 255")]


WAITING_TASKS = J(10, "PENDING", array=(10, "1-9"))


def test_tasks_that_are_cancelled_out_of_a_waiting_array():
    bench = begun(WAITING_TASKS)
    events = bench.poll(1, WAITING_TASKS.but(array=(10, "5-9")), accounts=accounts(WAITING_TASKS))
    assert story(events) == ["10_1-4 PENDING>CANCELLED"]
    assert counted(bench, "attempt_ends", "cause") == {"cancelled": 4}


def test_no_task_is_taken_for_cancelled_while_accounting_is_behind():
    old, recent = J(2, "COMPLETED", end=T0 - 9), J(3, "COMPLETED", end=T0 + 50)
    bench, rest = begun(WAITING_TASKS), WAITING_TASKS.but(array=(10, "2-9"))
    assert story(bench.poll(1, rest, recent, accounts=accounts(old))) == ["3 >COMPLETED"]
    ran = J(11, "COMPLETED", array=(10, "1"), end=T0 + 20)
    assert story(bench.poll(2, rest, accounts=accounts(old, ran, recent))) == ["10_1 PENDING>COMPLETED"]


def test_a_task_that_was_taken_for_cancelled_but_ran_is_put_right():
    bench, rest = begun(WAITING_TASKS), WAITING_TASKS.but(array=(10, "4-9"))
    bench.poll(1, rest, accounts=accounts())
    events = bench.poll(2, rest, accounts=accounts(J(11, "COMPLETED", array=(10, "2"), end=T0 + 20)))
    assert story(events) == ["10_2 CANCELLED>COMPLETED"]
    assert [(job.array.tasks, job.state) for job in (one.job for one in bench.attempts())] == [
        ("1,3", "CANCELLED"),
        ("2", "COMPLETED"),
    ]


def test_a_record_that_lost_its_task_list_is_no_job_though_it_comes_before_its_arrays_tasks():
    lost, task = J(10, "CANCELLED", node="", end=T0), J(11, "CANCELLED", array=(10, "1"), end=T0)
    assert story(Bench().poll(1, lost, task)) == ["10_1 >CANCELLED"]


def test_a_row_that_lacks_a_column_erases_nothing():
    bench, reply = begun(FIRST), accounts(FIRST.but(state="FAILED", code="1:0", end=T0 + 9))
    (row,) = reply.jobs["1"]
    row.job.node_list = row.job.eligible_time = None
    bench.poll(1, accounts=reply)
    assert rows(bench, "node_list", "eligible_time") == [("node01", FIRST.submit)]


@pytest.mark.parametrize("times", [[], ["End"], ["Submit", "Start", "End"]])
@pytest.mark.parametrize("later_dumps", ["", dump(2)], ids=["listed", "gone"])
def test_a_captured_table_with_few_columns_erases_nothing(times, later_dumps):
    first, second = FIRST.but(limit="01:00:00", eligible=T0 - 40), SECOND.but(limit="01:00:00")
    bench, table = Bench(), "|".join(["JobID", "State", *times]) + "\n"
    bench.replay(dump(0, first) + dump(1, second) + later_dumps, timezone="UTC")
    for job, state, end in ((first, "NODE_FAIL", T0 + 20), (second, "FAILED", T0 + 70)):
        values = {"Submit": job.submit, "Start": job.start, "End": end}
        table += "|".join(["1", state, *(utc(values[name]) for name in times)]) + "\n"
    bench.replay(date_line(T0 + 300) + table, source="accounts", timezone="UTC")
    assert rows(bench, "state", "node_list", "eligible_time", "start_time", "time_limit_seconds") == [
        ("NODE_FAIL", "node01", T0 - 40, FIRST.start, 3600),
        ("FAILED", "node02", SECOND.submit, SECOND.start, 3600),
    ]


@pytest.mark.parametrize("kind", ["squeue", "scontrol"])
@pytest.mark.parametrize("was_seen", [True, False])
def test_a_job_that_is_cancelled_before_its_requeue_is_over_ran_once(kind, was_seen):
    bench, preempted = begun(*[FIRST] * was_seen), FIRST.but(state="PREEMPTED", end=T0 + 20)
    submit = FIRST.submit if was_seen else T0 + 1
    cancelled = FIRST.but(state="CANCELLED", code="0:15", restarts=1, submit=submit, end=T0 + 20)
    for minute in (1, 2):
        bench.poll(minute, cancelled, kind=kind, accounts=accounts(preempted.but(submit=submit)))
    assert rows(bench, "state", "node_list", "run_time_seconds") == [
        ("PREEMPTED", "node01", 50),
        ("CANCELLED", None, 0),
    ]
    assert counted(bench, "cpu_seconds", "state") == {"REQUEUED": 200}


def test_a_start_that_slurm_has_cleared_gives_no_run_time_since_1970():
    page = dump(1, FIRST.but(state="CANCELLED", restarts=1, start=1, end=T0))
    page = page.replace("StartTime=1970-01-01T00:00:01", "StartTime=Unknown")
    (event,) = replay(re.sub(r"RunTime=\S+", "RunTime=20717-14:14:00", page), timezone="UTC")
    assert (event["run_time_seconds"], event.get("node_list")) == (0, None)


def test_a_job_first_seen_in_the_cleanup_of_a_requeue_keeps_that_node_to_that_attempt():
    requeued = FIRST.but(state="REQUEUED", submit=T0 + 1, start=T0 + 2, end=T0 + 20)
    bench, cancelled = begun(), WAITS_AGAIN.but(state="CANCELLED", node="", start=T0 + 70, end=T0 + 70)
    bench.poll(1, requeued.but(state="COMPLETING", restarts=1), accounts=accounts(requeued))
    bench.poll(2, cancelled, accounts=accounts(requeued, cancelled))
    assert rows(bench, "state", "node_list") == [("REQUEUED", "node01"), ("CANCELLED", None)]


def test_a_job_last_seen_in_the_cleanup_of_a_requeue_gets_no_extra_attempt():
    bench, preempted = begun(), FIRST.but(state="PREEMPTED", submit=T0 + 1, start=T0 + 2, end=T0 + 20)
    bench.poll(1, preempted.but(state="COMPLETING", restarts=1), accounts=accounts())
    bench.poll(2, accounts=accounts(preempted))
    assert rows(bench, "state", "node_list") == [("PREEMPTED", "node01")]


@pytest.mark.parametrize("is_late", [False, True])
def test_an_array_that_is_cancelled_by_name_before_any_poll_is_no_plain_job(is_late):
    earlier, lost = J(2, "COMPLETED", end=T0 - 9), J(10, "CANCELLED", node="", submit=T0 + 5, end=T0 + 9)
    bench, row = Bench(), lost.but(array=(10, "[1-6%1]"))
    bench.poll(0, accounts=accounts(earlier))
    events = bench.poll(1, lost, accounts=accounts() if is_late else accounts(row))
    assert story(events + bench.poll(2, lost, accounts=accounts(row))) == ["10_1-6 >CANCELLED"]


def test_such_an_array_waits_for_accounting_that_fails_before_it_has_shown_any_end():
    bench, lost = begun(), J(10, "CANCELLED", node="", submit=T0 + 5, end=T0 + 9)
    bench.pipeline.tracker.health.table.live["live"].accounting_works = True
    assert bench.poll(1, lost, answered=False) == []
    events = bench.poll(2, lost, accounts=accounts(lost.but(array=(10, "[1-6%1]"))))
    assert story(events) == ["10_1-6 >CANCELLED"]


def test_a_cancelled_job_that_accounting_hides_is_told_while_the_queue_has_it():
    bench, cancelled = Bench(), J(10, "CANCELLED", node="", submit=T0 + 5, end=T0 + 9)
    bench.poll(0, accounts=accounts(J(2, "COMPLETED", end=T0 - 9)))
    assert story(bench.poll(4, cancelled, accounts=accounts())) == ["10 >CANCELLED"]


def test_a_late_row_shows_that_a_cancelled_job_did_not_run_again():
    bench, preempted = begun(), FIRST.but(state="PREEMPTED", submit=T0 + 1, start=T0 + 10, end=T0 + 20)
    cancelled = preempted.but(state="CANCELLED", restarts=1)
    bench.poll(1, cancelled, accounts=accounts())
    assert bench.poll(2, cancelled, accounts=accounts(preempted)) == []
    assert bench.poll(3, cancelled, accounts=accounts(preempted)) == []
    assert rows(bench, "state", "node_list", "run_time_seconds") == [
        ("PREEMPTED", "node01", 10),
        ("CANCELLED", None, 0),
    ]
    assert counted(bench, "attempt_ends", "cause") == {"preempted": 1, "cancelled": 1}
    assert sum(counted(bench, "cpu_seconds", "state").values()) == 40


def test_a_requeue_that_never_gets_a_row_is_counted_though_its_job_has_left():
    bench, other = begun(FIRST), accounts(J(2, "COMPLETED", end=T0 + 40))
    bench.poll(1, WAITS_AGAIN.but(state="CANCELLED", node="", end=T0 + 30), accounts=other)
    for minute in (2, 5):
        bench.poll(minute, accounts=other)
    assert counted(bench, "attempt_ends", "cause") == {"(none)": 1, "(unknown)": 1, "cancelled": 1}


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("queued", "accounted", "kept"),
    [
        ('a"b', "a`b", 'a"b'),
        ("é中文 fit?", "é?? fit?", "é中文 fit?"),
        ("a😀b", "a????b", "a😀b"),
        ("模型", "renamed", "renamed"),
    ],
)
def test_a_name_keeps_the_characters_that_accounting_changes(is_listed, queued, accounted, kept):
    bench, failed = begun(FIRST.but(name=queued)), FIRST.but(state="FAILED", name=kept, end=T0 + 9)
    (event,) = bench.poll(1, *[failed] * is_listed, accounts=accounts(failed.but(name=accounted)))
    assert [(event["name"],)] == rows(bench, "name") == [(kept,)]


def test_the_queue_puts_right_a_name_that_accounting_gave_first():
    bench, failed = begun(), FIRST.but(state="FAILED", name="模型", end=T0 + 9)
    bench.poll(1, accounts=accounts(failed.but(name="??")))
    assert bench.poll(2, failed, source="second") == []
    assert rows(bench, "name") == [("模型",)]


# A node that is set down during a requeue's cleanup leaves the submit time as it was. Accounting then writes
# the next attempt over the last one's row.
KEEPS_ITS_TIME = SECOND.but(submit=FIRST.submit)
FAILED_NEXT = KEEPS_ITS_TIME.but(state="FAILED", code="1:0", end=T0 + 100)
HALF_OVERWRITTEN = NODE_FAILED.but(node="node02", start=NODE_FAILED.end)


@pytest.mark.parametrize(
    "polls",
    [
        [([FAILED_NEXT], FAILED_NEXT)],
        [([KEEPS_ITS_TIME], NODE_FAILED), ([], FAILED_NEXT)],
        [([KEEPS_ITS_TIME], HALF_OVERWRITTEN), ([], FAILED_NEXT)],
        [([KEEPS_ITS_TIME], KEEPS_ITS_TIME), ([FAILED_NEXT], FAILED_NEXT)],
        [([KEEPS_ITS_TIME.but(state="PENDING")], NODE_FAILED), ([], FAILED_NEXT)],
    ],
)
def test_two_attempts_that_share_a_row_each_end_once_on_their_own_node(polls):
    bench = begun(FIRST)
    for minute, (queue, row) in zip((0.4, 2), polls, strict=False):
        bench.poll(minute if len(polls) > 1 else 2, *queue, accounts=accounts(row))
    bench.poll(3, accounts=accounts(FAILED_NEXT))
    assert rows(bench, "node_list") == [("node01",), ("node02",)]
    assert [state == "FAILED" for (state,) in rows(bench, "state")] == [False, True]
    assert [event["to"] for event in of_kind(bench.events, "job_state_changed")][-1] == "FAILED"
    (requeue,) = of_kind(bench.events, "job_requeued")
    assert (requeue["time"] > utc(FIRST.start), of_kind(bench.events, "job_vanished")) == (True, [])
    assert sum(counted(bench, "attempt_ends", "cause").values()) == 2


def test_a_hidden_jobs_next_attempt_may_be_submitted_a_moment_after_the_last_ended():
    bench, requeued = begun(FIRST), FIRST.but(state="REQUEUED", end=T0 + 19)
    bench.poll(1, accounts=accounts(requeued))
    bench.poll(2, accounts=accounts(requeued, SECOND.but(state="COMPLETED", end=T0 + 90)))
    assert rows(bench, "state") == [("REQUEUED",), ("COMPLETED",)]


def test_tasks_wait_for_accounting_where_other_jobs_came_to_an_end_unseen():
    bench = begun(J(10, "PENDING", array=(10, "3-5")), FIRST)
    lost_list = J(10, "CANCELLED", end=T0 + 50, node="")
    assert bench.poll(1, lost_list, answered=False) == []
    ran = J(11, "FAILED", "1:0", array=(10, "3"), start=T0 + 10, end=T0 + 20)
    events = bench.poll(2, lost_list, accounts=accounts(NODE_FAILED, ran))
    assert sorted(story(events)) == ["1 RUNNING>NODE_FAIL", "10_3 PENDING>FAILED", "10_4-5 PENDING>CANCELLED"]


def test_a_new_jobs_requeue_is_told_while_accounting_has_that_attempt_running():
    bench = begun()
    first = FIRST.but(submit=T0 + 5, start=T0 + 10)
    events = bench.poll(1, WAITS_AGAIN, accounts=accounts(first, WAITS_AGAIN))
    assert len(of_kind(events, "job_requeued")) == 1
    assert bench.poll(2, WAITS_AGAIN, accounts=accounts(first.but(state="NODE_FAIL", end=T0 + 20))) == []
    assert counted(bench, "attempt_ends", "cause") == {"node_failure": 1}


@pytest.mark.parametrize("stale_state", ["PENDING", "RUNNING"])
def test_a_job_first_seen_after_two_requeues_loses_no_attempt_while_accounting_is_behind(stale_state):
    bench, first = begun(), NODE_FAILED.but(submit=T0 + 5, start=T0 + 10)
    third = J(1, restarts=2, submit=T0 + 40, start=T0 + 45, node="node03")
    bench.poll(1, third.but(state="PENDING"), accounts=accounts(first, SECOND.but(state=stale_state)))
    last = third.but(state="COMPLETED", end=T0 + 90)
    bench.poll(2, last, accounts=accounts(first, SECOND.but(state="PREEMPTED", end=T0 + 40), last))
    assert rows(bench, "state", "node_list") == [
        ("NODE_FAIL", "node01"),
        ("PREEMPTED", "node02"),
        ("COMPLETED", "node03"),
    ]
    assert counted(bench, "attempt_ends", "cause").keys() >= {"node_failure", "preempted"}


def test_a_job_seen_only_in_a_requeues_cleanup_gets_no_extra_attempt_while_accounting_is_behind():
    bench, first = begun(), NODE_FAILED.but(submit=T0 + 5, start=T0 + 10)
    bench.poll(1, SECOND.but(state="COMPLETING", restarts=2), accounts=accounts(first))
    bench.poll(2, accounts=accounts(first, SECOND))
    last = J(1, "COMPLETED", restarts=2, submit=T0 + 60, start=T0 + 65, end=T0 + 70)
    bench.poll(3, accounts=accounts(first, SECOND.but(state="PREEMPTED", end=T0 + 60), last))
    assert rows(bench, "state") == [("NODE_FAIL",), ("PREEMPTED",), ("COMPLETED",)]


def test_a_hidden_job_that_runs_again_after_a_node_failure_has_its_last_end_told():
    bench = begun(FIRST)
    bench.poll(1, accounts=accounts(NODE_FAILED))
    bench.poll(2, accounts=accounts(NODE_FAILED, SECOND))
    events = bench.poll(3, accounts=accounts(NODE_FAILED, SECOND.but(state="TIMEOUT", end=T0 + 150)))
    assert story(events) == ["1 RUNNING>TIMEOUT"]


def test_a_run_time_is_kept_where_accounting_lost_the_start():
    bench, ended = begun(FIRST), FIRST.but(state="CANCELLED", end=T0 + 20)
    bench.poll(1, ended, accounts=accounts(ended.but(node="")))
    assert rows(bench, "node_list", "run_time_seconds") == [("node01", 50)]
