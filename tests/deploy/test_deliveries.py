"""Incidents go through the daemon, real Prometheus and real Alertmanager, and the messages are counted.

They all happen at once, each on a cluster of its own. benchmarks/alerts.py has them on real Slurm, with the
shipped timings.
"""

import re
import subprocess
import time
from types import SimpleNamespace

import pytest
import yaml

from tests.labs.monitoring import alertmanager, inhibited, messages, prometheus
from tests.support import ROOT, until
from tests.support.cluster import ONLY_JOBS, node_record
from tests.support.mail_server import PASSWORD, MailServer
from tests.support.process import RunningDaemon
from tests.support.scheduler import Scheduler
from tests.support.slurm import T0, J, dump
from tests.support.web_server import WebServer

USERS = ["ann", "bob", "cy", "dee", "eve"]
NEVER = {"state": "PENDING", "reason": "DependencyNeverSatisfied"}


def ended(jobs, state, code="0:0"):
    return [job.but(state=state, code=code, end=int(time.time())) for job in jobs]


def array(job):
    return [job.but(id=1000 + task, array=(1000, str(task))) for task in range(1, 301)]


# Each gives the cluster's jobs, and its node's state, at four moments.
def cancelled_array(job):
    tasks = array(job)
    yield tasks, "MIXED"
    for last in (100, 200, 300):
        yield ended(tasks[last - 100 : last], "CANCELLED", "0:15") + tasks[last:], "MIXED"


def broken_array(job):
    tasks = array(job)
    yield tasks, "MIXED"
    for last in (100, 200):
        yield ended(tasks[last - 100 : last], "FAILED", f"{last // 100}:0") + tasks[last:], "MIXED"
    yield ended(tasks[200:299], "FAILED", "1:0") + ended(tasks[299:], "TIMEOUT"), "IDLE"


def dead_node(job):
    jobs = [job.but(id=1 + number, user=USERS[number % 5]) for number in range(50)]
    yield jobs, "ALLOCATED"
    yield jobs, "ALLOCATED+NOT_RESPONDING"
    yield jobs, "ALLOCATED+NOT_RESPONDING"
    yield ended(jobs, "NODE_FAIL"), "DOWN+NOT_RESPONDING"


def flood(job):
    jobs, other = [job.but(id=number) for number in range(1, 5301)], job.but(id=9000, user="bob")
    yield [other], "MIXED"
    yield [*ended(jobs[:5050], "CANCELLED"), other], "MIXED"
    yield ended(jobs[5050:5200], "CANCELLED") + ended([other], "FAILED", "127:0"), "MIXED"
    yield ended(jobs[5200:], "CANCELLED"), "IDLE"


def failures_among_cancellations(job):
    jobs = [job.but(id=1 + number, user=USERS[number % 3]) for number in range(24)]
    yield jobs, "MIXED"
    yield ended(jobs, "FAILED", "1:0") + ended(array(job), "CANCELLED"), "IDLE"
    yield from [([], "IDLE")] * 2


def stall_flood(job):
    for first in (1, 1, 30, 60):
        yield [job.but(id=number, **NEVER) for number in range(first, 200)], "IDLE"


def own_limit(job):
    waiting = job.but(state="PENDING", reason="QOSMaxJobsPerUserLimit", submit=job.submit - 2 * 86400)
    yield from [([waiting], "IDLE")] * 4


def health_check(job):
    for reason in ("NHC: no /scratch", "NHC: no /scratch", "NHC: no /home", "NHC: no /home"):
        yield [], "IDLE+DRAIN", reason


def bad_node(job):
    jobs = [job.but(id=1 + number, user=USERS[number % 5], name=f"j{number}") for number in range(150)]
    yield jobs[50:], "MIXED"
    good = ended([one.but(node="node02") for one in jobs[:20]], "COMPLETED")
    yield good + ended(jobs[50:80], "FAILED", "1:0") + jobs[80:], "MIXED"
    yield ended(jobs[80:], "FAILED", "1:0"), "MIXED"
    yield [], "IDLE+DRAIN", "no mount"


INCIDENTS = [
    bad_node,
    health_check,
    cancelled_array,
    broken_array,
    dead_node,
    flood,
    failures_among_cancellations,
    stall_flood,
    own_limit,
]


def source(name, kind, more):
    return f'[[source]]\nname = "{name}"\ncluster = "{name}"\nkind = "{kind}"\n{more}\n'


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deliveries")
    job = J(1, submit=int(time.time()) - 90, start=int(time.time()) - 60)
    incidents = {incident.__name__: incident(job) for incident in INCIDENTS}
    controller = Scheduler(folder / "bin")
    stalled = job.but(id=2, user="bob", **NEVER)
    controller.hold(job, stalled)
    config = "".join(source(name, "file", f'path = "{name}.txt"') for name in incidents)
    config += source("outage", "squeue", f'interval = "1s"\n{ONLY_JOBS}')

    def move_on():
        for name, moments in incidents.items():
            jobs, *node = next(moments)
            with open(folder / f"{name}.txt", "a") as capture:
                capture.write(dump((time.time() - T0) / 60, *jobs) + node_record("node01", *node))

    def heard(cluster, who):
        return messages(webhook.posts, cluster).get(who, [])

    move_on()
    with (
        RunningDaemon(folder, config, controller.path) as daemon,
        WebServer() as webhook,
        alertmanager(folder, webhook.url) as port,
        prometheus(folder, daemon.port, port),
    ):
        until(lambda: heard("outage", "bob"), 120)
        for program in ("squeue", "sacct"):
            controller.script(program, "echo 'Unable to contact slurm controller' >&2; exit 1")
        move_on()
        until(lambda: all(heard(name, "alice") for name in ("flood", "cancelled_array", "broken_array")), 120)
        until(lambda: heard("dead_node", "operators"), 120)
        move_on()
        until(lambda: heard("flood", "bob") and heard("outage", "operators"), 120)
        silenced = inhibited(port)
        move_on()
        controller.hold(stalled, accounts=ended([job], "FAILED", "1:0"))
        controller.mend()
        until(lambda: heard("outage", "alice") and all(heard("dead_node", user) for user in USERS), 120)
        until(lambda: heard("broken_array", "alice")[1:], 120)
        time.sleep(5)  # a group's wait and its interval, for any message that should not come
        assert "Evaluating rule failed" not in (folder / "prometheus.log").read_text()
    return SimpleNamespace(posts=webhook.posts, silenced=silenced)


def summaries(outcome, cluster):
    """For each audience, each message's summaries."""
    return {
        who: [sorted(alert["annotations"]["summary"] for alert in message) for message in sent]
        for who, sent in messages(outcome.posts, cluster).items()
    }


def silenced(outcome, cluster):
    return [(one["alertname"], one["reason"]) for one in outcome.silenced if one["cluster"] == cluster]


def test_a_cancelled_array_is_one_message_to_its_owner(outcome):
    assert summaries(outcome, "cancelled_array") == {
        "alice": [["100 tasks of array 1000 of alice were cancelled"]]
    }


def test_a_broken_array_pages_nobody_and_its_second_failure_is_told(outcome):
    ((who, (first, second)),) = summaries(outcome, "broken_array").items()
    assert (who, first) == (
        "alice",
        ["100 tasks of array 1000 of alice ended FAILED, the first with exit 1:0"],
    )
    assert "Job 1000 of alice ended TIMEOUT, exit 0:0" in second


def test_a_dead_node_is_one_page_and_one_message_to_each_owner(outcome):
    lost = {
        user: [sorted(f"Job {n} of {user} ended NODE_FAIL, exit 0:0" for n in range(first, 51, 5))]
        for first, user in enumerate(USERS, 1)
    }
    paged = {"operators": [["Node node01 is down, failing or not responding"]]}
    assert summaries(outcome, "dead_node") == paged | lost
    assert silenced(outcome, "dead_node") == [("JobStalled", "node_not_responding")] * 50


def test_a_drain_says_why_and_by_whom_and_a_new_reason_is_no_new_alert(outcome):
    ((alert,),) = messages(outcome.posts, "health_check")["operators"]
    assert (alert["labels"]["reason"], alert["labels"]["reason_by"]) == ("NHC: no /scratch", "root")
    said = "Reason, by root: NHC: no /scratch. Run: jobtail nodes 'node01'"
    assert alert["annotations"]["description"] == said


def test_a_bad_node_is_one_critical_page(outcome):
    pages = messages(outcome.posts, "bad_node")["operators"]
    alerts = [alert["labels"] for page in pages for alert in page]
    assert [one["alertname"] for one in alerts if one["severity"] == "critical"] == ["NodeSuspect"]


def test_an_outage_is_one_page_and_loses_no_end(outcome):
    assert summaries(outcome, "outage") == {
        "bob": [["Job 2 of bob is stalled: dependency_never_satisfied"]],
        "operators": [["jobtail cannot read source outage"]],
        "alice": [["Job 1 of alice ended FAILED, exit 1:0"]],
    }
    assert silenced(outcome, "outage") == [("JobStalled", "dependency_never_satisfied")]


def test_a_failure_in_the_middle_of_a_flood_is_told(outcome):
    told = summaries(outcome, "flood")
    assert told.pop("bob") == [["Job 9000 of bob ended FAILED, exit 127:0"]]
    assert {who: [len(message) for message in sent] for who, sent in told.items()} == {"alice": [21]}


def test_cancellations_do_not_mask_failures_across_users(outcome):
    cluster = "failures_among_cancellations"
    assert summaries(outcome, cluster)["operators"] == [[f"On {cluster}, most jobs of 3 users are failing"]]


def test_many_stalls_are_one_message_as_they_come_and_go(outcome):
    summary = "Many jobs of alice are stalled: dependency_never_satisfied"
    assert summaries(outcome, "stall_flood") == {"alice": [[summary]]}


def test_a_wait_on_ones_own_limit_pages_nobody(outcome):
    summary = "Job 1 of alice has waited long on the limit QOSMaxJobsPerUserLimit"
    assert summaries(outcome, "own_limit") == {"alice": [[summary]]}


def test_the_manuals_receiver_mails_an_owner(tmp_path):
    manual = (ROOT / "docs/alerts.md").read_text("utf-8")
    (owners,) = yaml.safe_load(re.search(r"(?s)```yaml\n(- name: owners.*?)```", manual)[1])
    with MailServer(tmp_path) as server, WebServer() as webhook:
        owners["email_configs"][0] |= {
            "smarthost": f"127.0.0.1:{server.port}",
            "auth_username": "alertmanager",
            "auth_password": PASSWORD,
            "tls_config": {"ca_file": str(server.certificate)},
        }
        with alertmanager(tmp_path, webhook.url, receivers=[owners]) as port:
            alert = ["JobFailed", "audience=owner", "user=ann", "--annotation=summary=Job 7 of ann ended"]
            subprocess.run(
                ["amtool", f"--alertmanager.url=http://127.0.0.1:{port}", "alert", "add", *alert], check=True
            )
            (mail,) = until(lambda: server.to("ann@example.org"))
    assert mail["Subject"] == "Job 7 of ann ended"


def test_a_job_that_is_idle_in_both_ways_is_one_alert(tmp_path):
    with WebServer() as webhook, alertmanager(tmp_path, webhook.url) as port:
        add = ["amtool", f"--alertmanager.url=http://127.0.0.1:{port}", "alert", "add", "JobStalled"]
        for job_id, reason in ((7, "idle_gpus"), (7, "no_progress"), (8, "no_progress")):
            subprocess.run([*add, "cluster=c", f"job_id={job_id}", f"reason={reason}"], check=True)
        silenced = until(lambda: inhibited(port), 10)
    assert [(one["job_id"], one["reason"]) for one in silenced] == [("7", "no_progress")]
