"""Counts the messages that incidents cause, on real Slurm, Prometheus and Alertmanager. Needs root.

python -m benchmarks.alerts [jobs] [node] [suspect] [controller] [blind]

Every interval is the shipped one, so it takes over an hour, nearly all of it waiting.
"""

import sys
import tempfile
import time
from pathlib import Path

from tests.labs.monitoring import alertmanager, messages, prometheus
from tests.labs.slurm import SlurmLab
from tests.support import until
from tests.support.process import RunningDaemon
from tests.support.web_server import WebServer

SETTINGS = """
SlurmdTimeout=120
PreemptType=preempt/none
PreemptMode=OFF
PartitionName=shared Nodes=node01 OverSubscribe=FORCE:2
"""
ON_THE_NODE = ["ann", "ben", "cy", "dee", "eve"]
USERS = ["canceller", "breaker", "flooder", "victim", "stalled", "unlucky", *ON_THE_NODE]
# A poll, a scrape, an evaluation and a group's interval: by then, a further message would have come.
QUIET_SECONDS = 30 + 15 + 15 + 300


def add_users(lab):
    for uid, user in enumerate(USERS, 3000):
        lab.run("sh", "-c", f"echo {user}:x:{uid}:{uid}::/home/{user}:/bin/sh >>/etc/passwd", user="root")
        lab.run("sh", "-c", f"echo {user}:x:{uid}: >>/etc/group", user="root")
        lab.run("install", "-d", "-o", user, f"/home/{user}", user="root")
        lab.run("sacctmgr", "-i", "add", "user", user, "account=physics", user="root")


def submit_many(lab, user, count, options):
    loop = f"for _ in $(seq {count}); do sbatch -o /dev/null {options} --wrap 'sleep 7200'; done"
    lab.run("sh", "-ec", loop, user=user, timeout=3000)


def cancelled_array(lab):
    array = lab.submit("sleep 7200", "--array=1-300%20", "-o/dev/null", user="canceller")
    time.sleep(40)
    lab.run("scancel", array, user="canceller")


def broken_array(lab):
    lab.submit("sleep 2; exit 1", "--array=1-300%10", "-o/dev/null", user="breaker")
    until(lambda: time.sleep(5) or not lab.run("squeue", "-h", "-u", "breaker"), 1800)


def failure_in_a_flood(lab):
    submit_many(lab, "flooder", 5050, "--hold")
    lab.submit("sleep 3; no-such-program", user="victim")
    lab.run("scancel", "-u", "flooder", user="flooder", timeout=900)


def dead_node(lab):
    for user in ON_THE_NODE:
        submit_many(lab, user, 10, "-p shared --no-requeue")
    until(lambda: time.sleep(2) or len(lab.run("squeue", "-h", "-t", "R", "-o", "%i").split()) == 50, 300)
    time.sleep(40)
    lab.stop("node01")
    until(lambda: time.sleep(5) or not lab.run("squeue", "-h", "-t", "R"), 900)


def bad_node(lab):
    """Its failures page as a spike, before any job has ended elsewhere. Then it is named, and drained."""
    script = "--wrap 'test $SLURMD_NODENAME != node01'"
    for node, count in (("node01", 6), ("node02", 4), ("node01", 2), ("node03", 4)):
        for user in ON_THE_NODE:
            loop = f"for n in $(seq {count}); do sbatch -o /dev/null -J {node}-$n -w {node} {script}; done"
            lab.run("sh", "-ec", loop, user=user)
        time.sleep(120)
    set_node(lab, "node01", "state=drain", "reason=no mount")


def controller_outage(lab):
    failed = lab.submit("exit 0", user="stalled")
    lab.submit("true", f"--dependency=afternotok:{failed}", user="stalled")
    lab.submit("sleep 120; exit 3", user="unlucky")
    time.sleep(60)
    lab.stop("ctld")
    time.sleep(480)
    lab.start("ctld")


def set_node(lab, node, *settings):
    lab.run("scontrol", "update", f"nodename={node}", *settings, user="root")
    print(f"{time.strftime('%T')} {node}: {' '.join(settings)}", flush=True)


def trouble_through_outages(lab):
    """A stall, a drained node and a down node outlast the daemon, and then the controller."""
    failed = lab.submit("exit 0", user="stalled")
    lab.submit("true", f"--dependency=afternotok:{failed}", user="stalled")
    time.sleep(20)
    set_node(lab, "node02", "state=drain", "reason=NHC: /scratch is not mounted")
    time.sleep(80)
    lab.stop("node01")
    set_node(lab, "node01", "state=down", "reason=dead fan")
    set_node(lab, "node02", "state=drain", "reason=NHC: /home is not mounted")
    time.sleep(90)
    lab.daemon.stop()
    time.sleep(600)
    lab.daemon.start()
    time.sleep(60)
    lab.stop("ctld")
    time.sleep(420)
    lab.start("ctld")
    time.sleep(60)
    lab.start("node01")
    set_node(lab, "node02", "state=resume")
    time.sleep(120)


ROUNDS = {
    "jobs": (cancelled_array, broken_array, failure_in_a_flood),
    "node": (dead_node,),
    "suspect": (bad_node,),
    "controller": (controller_outage,),
    "blind": (trouble_through_outages,),
}


def note(request):
    """Prints each delivery as it comes, resolutions too."""
    alerts = {
        "{alertname} ({severity}) {0}".format(alert["status"], **alert["labels"])
        for alert in request.message["alerts"]
    }
    print(f"{time.strftime('%T')} to {request.message['receiver']}: {', '.join(sorted(alerts))}", flush=True)
    return 200


def main():
    with (
        tempfile.TemporaryDirectory() as name,
        SlurmLab((folder := Path(name)) / "lab", SETTINGS) as lab,
        RunningDaemon(folder, '[[source]]\nkind = "squeue"\ncluster = "lab"\n', lab.path) as daemon,
        WebServer() as webhook,
        alertmanager(folder, webhook.url, hurried=False) as port,
        prometheus(folder, daemon.port, port, hurried=False),
    ):
        add_users(lab)
        lab.daemon = daemon
        webhook.judge = note
        for incidents in (ROUNDS[name] for name in sys.argv[1:] or ROUNDS):
            before = len(webhook.posts)
            for incident in incidents:
                incident(lab)
            time.sleep(QUIET_SECONDS)
            print(", ".join(incident.__name__ for incident in incidents))
            for who, sent in ({"operators": []} | messages(webhook.posts[before:], "lab")).items():
                print(f"  {who}: {len(sent)} messages")
                for alerts in sent:
                    words = alerts[0]["annotations"]
                    print(f"    {len(alerts)} alerts: {words['summary']}. {words['description']}", flush=True)


if __name__ == "__main__":
    main()
