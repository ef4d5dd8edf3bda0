"""The daemon against a real Slurm cluster."""

import re
import time
from collections import defaultdict
from contextlib import closing

import pytest

from jobtail.model.tasks import TaskSet
from jobtail.store import StoreReader
from tests.labs.monitoring import alertmanager, prometheus
from tests.labs.slurm import SlurmLab
from tests.support import of_kind, story, until
from tests.support.process import RunningDaemon
from tests.support.slurm import J, date_line
from tests.support.web_server import WebServer

SETTINGS = "MinJobAge=6\nMessageTimeout=2\nJobAcctGatherFrequency=1\n" + (
    "SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0\n"
    "AuthInfo=socket=/run/lab/munge/socket,cred_expire=5"  # a requeued job waits this long
)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", SETTINGS) as lab:
        yield lab


@pytest.fixture
def lab(cluster):
    yield cluster
    for user in ("alice", "bob"):
        cluster.run("scancel", "--user", user, user=user)


def source(kind, more=""):
    return f'[[source]]\nname = "{kind}"\nkind = "{kind}"\ninterval = "500ms"\nnode_interval = "5s"\n{more}\n'


def told(daemon, job_id):
    return story(event for event in daemon.events() if event.get("job_id") == job_id)


def reaches(daemon, job_id, state):
    return until(lambda: of_kind(daemon.events(), "job_state_changed", job_id=job_id, to=state), 60)


def polls_pass(daemon):
    seen = daemon.total("jobtail_source_last_data")
    until(lambda: daemon.total("jobtail_source_last_data") >= seen + 3)


def test_a_cancel_is_one_event_and_one_notification_across_a_restart(lab, tmp_path):
    with (
        RunningDaemon(tmp_path, source("scontrol") + source("squeue"), lab.path) as daemon,
        WebServer() as webhook,
        alertmanager(tmp_path, webhook.url) as receiver,
        prometheus(tmp_path, daemon.port, receiver) as query,
    ):

        def notified(job_id):
            return [post for post in webhook.posts if post["commonLabels"].get("job_id") == job_id]

        def cancel_one(user):
            job_id = lab.submit("sleep 600", user=user)
            reaches(daemon, job_id, "RUNNING")
            time.sleep(1)  # until its script has started, a job ends with no signal
            lab.run("scancel", job_id, user=user)
            until(lambda: notified(job_id), 60)
            return job_id

        job_id = cancel_one("alice")
        (counted,) = query('jobtail_job_transitions_total{from="RUNNING",to="CANCELLED"}')
        assert counted["value"][1] == "1"

        daemon.stop()
        until(lambda: query("up == 0 and max_over_time(up[4s]) == 0"))
        daemon.start()
        daemon.started()
        cancel_one("bob")  # by the time this one is told, a repeat of the first would have been

        (end,) = of_kind(daemon.events(), "job_state_changed", job_id=job_id, to="CANCELLED")
        assert (end["from"], end["exit_code"], end["signal"]) == ("RUNNING", "0:15", "SIGTERM")
        (post,) = notified(job_id)
        assert post["commonAnnotations"]["summary"] == f"Job {job_id} of alice was cancelled, exit 0:15"


def test_a_stopped_controller_changes_no_job(lab, tmp_path):
    jobs = [lab.submit("sleep 600"), lab.submit("true", "--hold")]
    with RunningDaemon(tmp_path, source("scontrol") + source("squeue"), lab.path) as daemon:
        reaches(daemon, jobs[0], "RUNNING")
        polls_pass(daemon)
        before = len(daemon.events())
        lab.stop("ctld")
        try:
            until(lambda: len(of_kind(daemon.events(), "source_down")) == 2, 90)
            assert daemon.total("jobtail_source_up") == 0
        finally:
            lab.start("ctld")
        until(lambda: daemon.total("jobtail_source_up") == 2, 60)
        polls_pass(daemon)
        later = [event["kind"] for event in daemon.events()[before:] if event["kind"] != "node_state_changed"]
        assert later == ["source_down"] * 2 + ["source_up"] * 2


def stored(daemon):
    """The attempts, by job id, in order."""
    with closing(StoreReader.open(daemon.state_dir)) as store:
        attempts = defaultdict(list)
        for attempt in store.attempts("1 ORDER BY number"):
            attempts[attempt.job.job_id].append(attempt.job)
    return attempts


def test_a_requeue_names_what_ended_the_attempt(lab, tmp_path):
    jobs = [lab.submit("sleep 600", "-w", f"node0{number}") for number in (1, 2, 3)]
    with RunningDaemon(tmp_path, source("squeue"), lab.path) as daemon:
        for job_id in jobs:
            reaches(daemon, job_id, "RUNNING")
        lab.run("scontrol", "update", "nodename=node01", "state=down", "reason=test", user="root")
        lab.submit("true", "-p", "urgent", "-w", "node02", "-c", "32", user="bob")
        lab.run("scontrol", "requeuehold", jobs[2])
        until(lambda: len(of_kind(daemon.events(), "job_requeued")) >= 3, 60)
        # A node that has registered again is back by itself.
        lab.run("sh", "-c", "scontrol update nodename=node01 state=resume; true", user="root")
        requeues = [of_kind(daemon.events(), "job_requeued", job_id=job_id)[0] for job_id in jobs]
    assert [(event["cause"], event["attempt_state"], event["node_list"]) for event in requeues] == [
        ("node_failure", "NODE_FAIL", "node01"),
        ("preempted", "PREEMPTED", "node02"),
        ("requeued", "REQUEUED", "node03"),
    ]


@pytest.mark.parametrize("kind", ["scontrol", "squeue"])
def test_each_task_of_an_array_that_is_cancelled_by_name_ends_once(lab, tmp_path, kind):
    def ends():
        return of_kind(daemon.events(), "job_state_changed", to="CANCELLED", name=kind)

    with RunningDaemon(tmp_path, source(kind), lab.path) as daemon:
        lab.submit("sleep 600", "-J", kind, "--array=1-20%2")
        until(lambda: len(of_kind(daemon.events(), "job_state_changed", to="RUNNING", name=kind)) == 2, 60)
        lab.run("scancel", "-n", kind)
        until(lambda: sum(end["count"] for end in ends()) >= 20, 60)
        polls_pass(daemon)
        assert sorted(task for end in ends() for task in TaskSet.parse(end["array_tasks"])) == [*range(1, 21)]
        assert not of_kind(daemon.events(), "job_vanished")


CAUSES = [
    (None, "true"),
    ("exit_status", "exit 255"),
    ("signal", "exit 137"),
    ("signal", "kill -SEGV $$"),
    ("command_not_found", "no-such-program"),
    ("not_executable", "/etc/hosts"),
    ("step_failed", "srun false; true"),
    ("launch_failed", "true", "--output=/no/such/folder/out"),
]


def test_causes_and_efficiency_agree_with_sacct_live_and_as_history(lab, tmp_path):
    work = "srun sh -c 'x=$(seq 2000000); timeout 2 yes >/dev/null; sleep 1'"
    with RunningDaemon(tmp_path, source("squeue"), lab.path) as daemon:
        polls_pass(daemon)
        jobs = [lab.submit(*submission) for _, *submission in CAUSES]
        held = [lab.submit("true", "--hold") for _ in range(2)]
        jobs += [lab.submit("true", f"--dependency=afterok:{held[0]}", "--kill-on-invalid-dep=yes"), *held]
        until(lambda: lab.run("squeue", "-h", "-o", "%r", "-j", jobs[-3]).strip() == "Dependency")
        lab.run("scancel", jobs[-2])
        lab.run("scancel", jobs[-1], user="olga")
        worker = lab.submit(work, "--ntasks=2", "--mem=400M")
        causes = [cause for cause, *_ in CAUSES] + [
            "dependency_failed",
            "cancelled_by_owner",
            "cancelled_by_other",
        ]
        until(
            lambda: (
                [[job.cause for job in stored(daemon)[job_id]] for job_id in jobs] == [[c] for c in causes]
            ),
            60,
        )
        (measured,) = until(lambda: [job for job in stored(daemon)[worker] if job.cpu_seconds_used], 60)
    fields = "TotalCPU,CPUTimeRAW,TRESUsageInTot"
    whole, *steps = (
        row.split("|") for row in lab.run("sacct", "-nP", "--noconvert", "-j", worker, "-o", fields).split()
    )
    assert measured.cpu_seconds_used == pytest.approx(float(whole[0].removeprefix("00:")), abs=0.01)
    assert measured.cpus * measured.run_time_seconds == int(whole[1])
    assert measured.max_rss_bytes == max(
        int(size) for step in steps for size in re.findall(r",mem=(\d+)", step[2])
    )
    assert measured.memory_bytes == 400 * 2**20

    lab.stop("dbd")
    with open(lab.folder / "etc/slurmdbd.conf", "a") as settings:
        settings.write("MaxQueryTimeRange=02:00:00\n")
    lab.start("dbd")
    until(lambda: not lab.run("squeue", "-h", "-t", "all").strip(), 90)
    (tmp_path / "later").mkdir()
    keys = 'history = "7h"\nusers = ["alice", "removed"]\nenvironment = { SLURM_CLUSTERS = "lab" }'
    with RunningDaemon(tmp_path / "later", source("squeue", keys), lab.path) as daemon:
        until(lambda: 0 < daemon.total("jobtail_source_history_from") <= time.time() - 7 * 3600, 60)
        past = stored(daemon)
        assert [event for event in daemon.events() if event["kind"].startswith("job_")] == []
        assert daemon.total("jobtail_job_attempt_ends_total") == 0
        assert "removed" in daemon.log()
    # A job that is dropped within seconds of its submission can reach accounting without its reason.
    if "Dependency" not in lab.run("sacct", "-nP", "-j", jobs[-3], "-o", "Reason"):
        causes[-3] = "cancelled"
    # This sacct prints 255 as 127, and 137 as 9, so such a status names no cause of its own.
    causes = ["exit_status" if c in ("command_not_found", "not_executable") else c for c in causes]
    assert [past[job_id][0].cause for job_id in jobs[3:]] == causes[3:]
    assert (past[worker][0].cpu_seconds_used, past[worker][0].max_rss_bytes) == (
        measured.cpu_seconds_used,
        measured.max_rss_bytes,
    )


def test_a_job_near_its_limits_is_told_once_for_each(lab, tmp_path):
    config = source("squeue", 'progress_interval = "1s"\n[stall]\nnear_limit = "5%"')
    with RunningDaemon(tmp_path, config, lab.path) as daemon:
        lab.submit("sleep 600")
        tight = lab.submit("sleep 600", "--time=1", "--mem=20M")
        until(lambda: len(of_kind(daemon.events(), "job_near_limit")) >= 2, 60)
        polls_pass(daemon)
        told = [(event["job_id"], event["reason"]) for event in of_kind(daemon.events(), "job_near_limit")]
    assert sorted(told) == [(tight, "memory"), (tight, "time")]


@pytest.mark.parametrize("kind", ["scontrol", "squeue"])
def test_forged_records_change_nothing(lab, tmp_path, kind):
    victim = lab.submit("sleep 600")
    with RunningDaemon(tmp_path, source(kind), lab.path) as daemon:
        reaches(daemon, victim, "RUNNING")
        before = told(daemon, victim)
        forgeries = [
            "x\n\n" + J(int(victim), "FAILED", "1:0").text().partition("   StdErr")[0],
            "x\n\n" + J(999999, "FAILED", "1:0").text().partition("   StdErr")[0],
            f"x\n{date_line(time.time())}No jobs in the system\n",
            f"x\nJobId={victim} JobName=y",
        ]
        forgers = [
            lab.submit("true", "--hold", f"--{field}={text}", user="bob")
            for field in ("job-name", "comment")
            for text in forgeries
        ]
        for forger in forgers:
            reaches(daemon, forger, "PENDING")
        assert told(daemon, victim) == before

        lab.run("scancel", victim, *forgers, user="olga")
        for job_id in (victim, *forgers):
            reaches(daemon, job_id, "CANCELLED")
        assert told(daemon, victim) == [*before, f"{victim} RUNNING>CANCELLED"]
        assert [told(daemon, job) for job in forgers] == [
            [f"{job} >PENDING", f"{job} PENDING>CANCELLED"] for job in forgers
        ]
        assert not told(daemon, "999999")
        assert daemon.total("jobtail_source_failures_total") == 0


def test_an_idle_job_stalls_and_a_busy_one_does_not(lab, tmp_path):
    work = "while :; do printf %9999s >/dev/null; sleep 0.1; done"
    idle, busy = lab.submit(f"mkfifo wake; read _ <wake; {work}"), lab.submit(work)
    config = source("squeue", 'progress_interval = "1s"\n[stall]\nno_progress = "6s"')
    with RunningDaemon(tmp_path, config, lab.path) as daemon:
        until(lambda: of_kind(daemon.events(), "job_stalled"), 60)
        assert daemon.total(f'jobtail_job_stalled_since_timestamp_seconds{{cluster="lab",job_id="{idle}"')
        lab.run("bash", "-c", "echo >wake")
        until(lambda: of_kind(daemon.events(), "job_recovered"), 60)
        assert told(daemon, idle)[-2:] == [f"{idle} stalled no_progress", f"{idle} recovered no_progress"]
        assert told(daemon, busy)[-1].endswith(">RUNNING")


def test_a_drained_node_is_told_with_its_reason(lab, tmp_path):
    with RunningDaemon(tmp_path, source("squeue"), lab.path) as daemon:
        until(lambda: daemon.total("jobtail_nodes") == 3)
        assert daemon.total("jobtail_node_gpus") == 4
        lab.run("scontrol", "update", "nodename=node03", "state=drain", "reason=bad fan", user="root")
        (drained,) = until(lambda: of_kind(daemon.events(), "node_state_changed", reason="bad fan"))
        lab.run("scontrol", "update", "nodename=node03", "state=resume", user="root")
        assert drained["name"] == "node03"
        assert "DRAIN" in drained["to"]


def test_a_job_whose_prolog_hangs_is_stalled(lab, tmp_path):
    prolog = lab.folder / "etc/prolog"
    prolog.write_text("#!/bin/sh\nwhile [ -e /run/lab/etc/hang ]; do /bin/sleep 0.2; done\n")
    prolog.chmod(0o755)
    (lab.folder / "etc/hang").touch()
    with open(lab.folder / "etc/slurm.conf", "a") as settings:
        settings.write("Prolog=/run/lab/etc/prolog\nPrologFlags=Alloc\n")
    lab.run("scontrol", "reconfigure", user="root")
    with RunningDaemon(tmp_path, source("squeue", '[stall]\nstuck_in_prolog = "1s"'), lab.path) as daemon:
        polls_pass(daemon)
        job_id = lab.submit("sleep 600")
        until(lambda: of_kind(daemon.events(), "job_stalled", job_id=job_id, reason="stuck_in_prolog"), 60)
        (lab.folder / "etc/hang").unlink()
        until(lambda: of_kind(daemon.events(), "job_recovered", job_id=job_id), 60)
