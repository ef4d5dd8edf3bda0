"""The daemon against a real Slurm cluster."""

import time
from collections import Counter

import pytest

from jobtail.model.states import END_STATES
from jobtail.model.tasks import TaskSet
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
            return [post for post in webhook.posts if post["groupLabels"].get("job_id") == job_id]

        def cancel_one():
            job_id = lab.submit("sleep 600")
            reaches(daemon, job_id, "RUNNING")
            time.sleep(1)  # until its script has started, a job ends with no signal
            lab.run("scancel", job_id)
            until(lambda: notified(job_id), 60)
            return job_id

        job_id = cancel_one()
        (counted,) = query('jobtail_job_transitions_total{from="RUNNING",to="CANCELLED"}')
        assert counted["value"][1] == "1"

        daemon.stop()
        until(lambda: query("up == 0 and max_over_time(up[4s]) == 0"))
        daemon.start()
        daemon.started()
        cancel_one()  # by the time this one is told, a repeat of the first would have been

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


def submit_mixed(lab):
    """A hundred jobs and tasks."""
    sleepers = [lab.submit("sleep 600") for _ in range(4)]
    # Slurm tells a job how often it has been restarted.
    repeaters = [lab.submit('[ -n "$SLURM_RESTART_COUNT" ] || sleep 600') for _ in range(3)]
    held = [lab.submit("true", "--hold") for _ in range(3)] + [lab.submit("true", "--hold", "--array=1-20")]
    lab.submit("exit $((SLURM_ARRAY_TASK_ID % 3))", "--array=1-30")
    lab.submit("true", "--array=1-10%5", user="bob")
    lab.run("bash", "-c", 'for n in $(seq 30); do sbatch -Q --wrap "exit $((n % 4))"; done', user="bob")
    until(lambda: all(lab.state(job_id) == "RUNNING" for job_id in sleepers + repeaters), 60)
    lab.run("scancel", *sleepers[:2], *held)
    lab.run("scancel", *sleepers[2:], user="olga")
    lab.run("scontrol", "requeue", ",".join(repeaters))
    until(lambda: not lab.run("squeue", "-h").strip(), 180)
    return sleepers, repeaters


def tasks(job_id, spelt):
    return [f"{job_id}_{task}" for task in TaskSet.parse(spelt)] if spelt else [job_id]


def test_the_ends_of_a_mixed_workload_match_sacct_though_the_daemon_missed_half(lab, tmp_path):
    until(lambda: not lab.run("squeue", "-h", "-t", "all").strip(), 90)
    began = time.strftime("%Y-%m-%dT%H:%M:%S")
    with RunningDaemon(tmp_path, source("squeue"), lab.path) as daemon:
        polls_pass(daemon)
        _, repeaters = submit_mixed(lab)
        daemon.crash()
        sleepers, _ = submit_mixed(lab)
        until(lambda: not lab.run("squeue", "-h", "-t", "all").strip(), 90)  # only accounting knows them now
        daemon.start()
        daemon.started()
        until(lambda: daemon.total("jobtail_job_exits_total") >= 200, 60)
        polls_pass(daemon)
        events = daemon.events()

    accounted = Counter()
    states = "--state=CA,CD,F,TO,NF"
    for row in lab.run(
        "sacct", "-aXnP", "-S", began, "-E", "now", states, "-o", "JobID,State,ExitCode"
    ).splitlines():
        spelt, state, code = row.split("|")
        job_id, _, own = spelt.partition("_")
        outcome = "CANCELLED" if state.startswith("CANCELLED") else f"{state} {code}"
        accounted.update((name, outcome) for name in tasks(job_id, own.strip("[]")))
    ends = [event for event in of_kind(events, "job_state_changed") if event["to"] in END_STATES]
    recorded = Counter(
        (name, "CANCELLED" if end["to"] == "CANCELLED" else f"{end['to']} {end['exit_code']}")
        for end in ends
        for name in tasks(end.get("array_job_id") or end["job_id"], end.get("array_tasks"))
    )
    assert recorded == accounted
    assert recorded.total() == 200
    assert not of_kind(events, "job_vanished")
    assert {event["job_id"] for event in of_kind(events, "job_requeued")} >= set(repeaters)
    # The host has no names for the lab's uids, so only a job's own user is named.
    cancellers = [of_kind(ends, "job_state_changed", job_id=job)[0]["cancelled_by"] for job in sleepers]
    assert cancellers == ["alice", "alice", "2003", "2003"]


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
    idle = lab.submit("mkfifo wake; read _ <wake; while :; do :; done")
    busy = lab.submit("while :; do :; done")
    config = source("squeue", 'progress_interval = "1s"\n[stall]\nno_progress = "6s"')
    with RunningDaemon(tmp_path, config, lab.path) as daemon:
        until(lambda: of_kind(daemon.events(), "job_stalled"), 60)
        assert daemon.total(f'jobtail_job_stalled_since_timestamp_seconds{{cluster="default",job_id="{idle}"')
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
