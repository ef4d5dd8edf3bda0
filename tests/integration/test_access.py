"""Who sees what, on a real Slurm cluster with a site's daemon, as its ordinary users.

Alice and Bob have jobs. Olga is an operator, and Cora coordinates Alice's account. The tests run in order,
from a cluster that hides everything to one that hides nothing.
"""

import json
import re
import sys
import time

import pytest

from tests.labs.slurm import SlurmLab
from tests.support import ROOT, TOPOLOGY, require, until
from tests.support.commands import json_lines
from tests.support.managers import listing, status
from tests.support.slurm import T0, date_line

PRIVATE = "PrivateData=jobs,usage,users,accounts,reservations"
PORT, PROXY, RELAY, SSH, TUNNEL = 19341, 8080, 8081, 2222, 8022  # the lab has its own network
CONFIG = """state_dir = "/home/jobtail/state"
[access]
proxy_users = ["www-data"]
proxy_header = "X-Remote-User"
[[source]]
name = "slurm"
kind = "squeue"
interval = "0.5s"
[[notify]]
webhook = "http://127.0.0.1:9/{user}"
kinds = ["task_exited"]
"""
CAPTURES = '[[source]]\nname = "captures"\nkind = "file"\npath = "/run/lab/etc/*.txt"\n'
BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
NGINX = f"""user www-data www-data; pid /run/nginx.pid; error_log /run/lab/log/nginx.log; events {{}}
http {{
    access_log off;
    {"".join(f"{kind}_temp_path /run/{kind};" for kind in BUFFERS)}
    server {{
        listen 127.0.0.1:{PROXY}; auth_basic lab; auth_basic_user_file /run/lab/etc/passwords;
        location / {{ proxy_set_header X-Remote-User $remote_user; proxy_pass http://127.0.0.1:{PORT}; }}
    }}
    server {{ listen 127.0.0.1:{RELAY}; location / {{ proxy_pass http://127.0.0.1:{PORT}; }} }}
}}"""
ALICES = re.compile("alice|physics|quince|kripke", re.IGNORECASE)


class Cluster:
    def __init__(self, lab):
        self.lab, self.run = lab, lab.run
        for uid, user in enumerate(("jobtail", "cora", "prometheus", "www-data", "sshd"), 2010):
            self.append("passwd", f"{user}:x:{uid}:{uid}::/home/{user}:/bin/sh\n")
            self.append("group", f"{user}:x:{uid}:\n")
            self.shell(f"install -d -o {user} /home/{user}")
        self.shell(
            "sacctmgr -i add user jobtail account=root; sacctmgr -i add user cora account=physics;"
            "sacctmgr -i add coordinator account=physics names=cora; install -d -o jobtail /run/jobtail"
        )
        self.append("jobtail.toml", CONFIG)

    def append(self, name, text):
        with open(self.lab.folder / "etc" / name, "a", encoding="utf-8") as file:
            file.write(text)

    def shell(self, script, user="root"):
        return self.run("sh", "-c", script, user=user)

    def jobtail(self, arguments, user):
        return self.shell(f"{sys.executable} -m jobtail {arguments} 2>&1; true", user)

    def start(self):
        command = f"{sys.executable} -m jobtail run --config /run/lab/etc/jobtail.toml"
        self.shell(f"setsid {command} >log 2>&1 </dev/null & echo $! >pid", "jobtail")
        until(lambda: '"started"' in self.log())

    def log(self):
        return (self.lab.folder / "home/jobtail/log").read_text()

    def get(self, path, user, *options, port=PORT):
        text = self.run("curl", "-s", "-w%{http_code}", *options, f"http://127.0.0.1:{port}{path}", user=user)
        return int(text[-3:]), text[:-3]

    def owners(self, user, *options, port=PORT):
        """Whose jobs this user sees."""
        return {
            row["user"] for row in json.loads(self.get("/api/v1/jobs", user, *options, port=port)[1])["jobs"]
        }

    def walk(self, user, *subjects):
        command = ["env", "-C", ROOT, sys.executable, "-m", "tests.support.walk", PORT, *subjects]
        return {label: rest for label, *rest in json.loads(self.run(*command, user=user))}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    require("curl", "munge", "nginx", "ssh", "sshd", users=True)
    with SlurmLab(tmp_path_factory.mktemp("slurm") / "lab", PRIVATE) as lab:
        yield Cluster(lab)


@pytest.fixture(scope="module")
def site(cluster):
    """Alice also has a manager and a profile. One of Bob's jobs waits for her failed one."""
    lab, now = cluster.lab, int(time.time())
    cluster.shell("sacctmgr -i modify user jobtail set adminlevel=Operator")
    cluster.failed = lab.submit("echo quince; exit 3", "-Jquince-a", "-wnode01", "--comment=quince")
    lab.submit("sleep 600", "-Jquince-b", "--array=1-3%1", "-wnode01")
    lab.submit("true", "-Jquince-c", f"--dependency=afterok:{cluster.failed}")
    cluster.blocked = lab.submit("true", "-Jfig-a", f"--dependency=afterok:{cluster.failed}", user="bob")
    cluster.own = lab.submit("echo 'fig: command not found'; exit 127", "-Jfig-b", "-wnode01", user="bob")
    cluster.shell("scontrol create res reservation=quince users=alice nodes=node03 starttime=now duration=60")
    manager = status((now - T0) / 60, now - 600, project="quince-q", owner="alice")
    cluster.append("catalog.txt", date_line(now) + listing(manager))
    cluster.append("jobtail.toml", CAPTURES)
    cluster.append("profile.txt", TOPOLOGY)
    cluster.append("nginx.conf", NGINX)
    cluster.append("passwords", "alice:{PLAIN}a\nbob:{PLAIN}b\n")
    cluster.shell("nginx -e stderr -c /run/lab/etc/nginx.conf >/run/lab/log/nginx.log 2>&1")
    cluster.start()
    for awaited in ('"profile_recorded"', '"quince-q"', '"3:0"', '"127:0"', '"job_stalled"'):
        until(lambda: awaited in cluster.get("/api/v1/events", "root")[1])  # noqa: B023
    until(lambda: cluster.owners("olga") == {"alice", "bob"})
    return cluster


def test_check_fails_until_slurm_shows_the_daemon_its_jobs(cluster):
    report = cluster.jobtail("check --config /run/lab/etc/jobtail.toml", "jobtail")
    assert re.search(r"(?m)^FAIL .*PrivateData hides other users' jobs from jobtail", report)
    report = cluster.jobtail("check --config /run/lab/etc/jobtail.toml", "olga")
    assert "FAIL" not in report
    assert "only their own jobs, because Slurm's PrivateData hides accounts, jobs, usage, users" in report


def test_each_user_sees_what_slurm_shows_them(site):
    for user in ("alice", "bob", "olga", "cora", "prometheus"):
        in_slurm = set(site.run("squeue", "-h", "-o%u", user=user).split())
        assert (
            site.owners(user) == site.owners(user, "--unix-socket", "/run/jobtail/jobtail.sock") == in_slurm
        )
    assert (site.owners("cora"), site.owners("bob")) == ({"alice"}, {"bob"})


def test_no_route_question_or_command_gives_away_anothers_jobs(site):
    unused = "9" * len(site.failed)
    subjects = (site.failed, site.blocked, "quince-a", "quince-q")
    hers, his = site.walk("alice", *subjects), site.walk("bob", *subjects, unused)

    def telling(replies):
        return {
            label
            for label, (subject, _, text) in replies.items()
            if ALICES.search(text.replace(subject, "") if subject else text)
        }

    assert [label for label, (_, code, _) in (*hers.items(), *his.items()) if code >= 500] == []
    asked = {label.split()[0] for label in hers if label.startswith("/api/v1/ask/")}
    assert asked == {label.split()[0] for label in hers if hers[label][1] == 200} & asked
    assert telling(his) == set()
    assert telling(hers) > {"/", "/jobs.csv", "/report", "/manager/quince-q", "/api/v1/ask/why {}", "status"}
    assert site.failed in hers["completion"][2]
    assert re.findall(r"\d+", his["completion"][2]) == [site.own, site.blocked]
    assert "It may be another user's" in his[f"why {site.blocked}"][2]
    assert json.loads(his["/api/v1/ask/status {}"][2])["jobs"] == {"lab": {"PENDING": 1, "FAILED": 1}}
    for label in ("why {}", "jobs {}", "show {}", "/job/{}", "/api/v1/events?job={}"):
        hidden, absent = (his[label.format(job)] for job in (site.failed, unused))
        assert (hidden[1], re.sub(r"\d+", "", hidden[2])) == (absent[1], re.sub(r"\d+", "", absent[2]))


def test_a_command_needs_no_configuration_and_reads_the_log_as_its_caller(site):
    assert "fig: command not found" in site.jobtail("why", "bob")
    (row,) = json_lines(site.jobtail(f"why {site.own} --json", "olga"))
    assert (row["user"], row["log_line"]) == ("bob", None)


def test_metrics_are_whole_or_refused(site):
    for user in ("prometheus", "olga"):
        assert 'user="alice"' in site.get("/metrics", user)[1]
    code, refusal = site.get("/metrics", "bob")
    assert (code, "user bob" in refusal, "`scrapers`" in refusal) == (403, True, True)
    until(lambda: "metrics_refused" in site.log())


def test_ssh_forwards_the_user_who_logged_in(site):
    site.shell("ssh-keygen -q -t ed25519 -N '' -f key", "alice")
    site.shell(
        "mkdir /run/sshd && ssh-keygen -q -t ed25519 -N '' -f /run/host_key && "
        f"/usr/sbin/sshd -f /dev/null -h /run/host_key -o ListenAddress=127.0.0.1:{SSH} "
        "-o AuthorizedKeysFile=key.pub -o StrictModes=no -E /run/lab/log/sshd.log"
    )
    site.shell(  # root stands for her laptop, where she is nobody that the cluster knows
        f"ssh -F none -fN -i /home/alice/key -p {SSH} -o StrictHostKeyChecking=no -o ConnectionAttempts=5 "
        f"-o ExitOnForwardFailure=yes -L {TUNNEL}:127.0.0.1:{PORT} alice@127.0.0.1 >/run/ssh.log 2>&1"
    )
    assert site.owners("root", port=TUNNEL) == {"alice"}
    assert re.search(r'id="viewer">.*>alice</a>\s*· your own jobs', site.get("/", "root", port=TUNNEL)[1])


def test_only_the_named_proxy_can_name_a_user(site):
    forged = ("-H", "X-Remote-User: alice")
    assert site.owners("bob", "-ualice:a", port=PROXY) == {"alice"}
    assert site.owners("bob", "-ubob:b", *forged, port=PROXY) == {"bob"}
    assert site.owners("bob", *forged) == site.owners("alice", port=RELAY) == set()
    assert "cannot tell who you are" in site.get("/jobs", "alice", port=RELAY)[1]


def test_munge_vouches_where_the_kernel_cannot(site):
    """Through a relay, as from another login node, the connection says nothing of who asks."""
    for user in ("alice", "bob"):
        rows = json_lines(site.jobtail(f"jobs --json --server http://127.0.0.1:{RELAY}", user))
        assert {row["user"] for row in rows} == {user}

    def credential(options, body="{}"):
        payload = f"printf 'jobtail %s' $(printf '/api/v1/ask/jobs\\n{body}' | sha256sum | cut -c-64)"
        return site.shell(f"{payload} | munge -S /run/lab/munge/socket {options}", "alice").strip()

    def is_accepted(made):
        reply = site.get("/api/v1/ask/jobs", "bob", "-d{}", "-H", f"Authorization: Munge {made}", port=RELAY)
        return bool(json.loads(reply[1])["rows"])

    good = credential("--restrict-uid jobtail")
    faulty = (good, credential(""), credential("--restrict-uid jobtail", body="[]"), "nonsense")
    assert [is_accepted(made) for made in (good, *faulty)] == [True, False, False, False, False]


def test_munge_names_a_subscriber_and_a_proxy_does_not(site):
    assert "(daily)" in site.jobtail(f"subscribe daily --server http://127.0.0.1:{RELAY}", "alice")
    assert site.get("/api/v1/subscription", "bob", "-ualice:a", '-d{"level": "off"}', port=PROXY)[0] == 403
    assert ["(daily)" in site.jobtail("subscribe", user) for user in ("alice", "bob")] == [True, False]


FLOOD = """
import socket, sys, time
flood = []
for _ in range(400):
    flood.append(socket.socket(socket.AF_UNIX))
    flood[-1].connect("/run/jobtail/jobtail.sock")
    flood[-1].sendall(b"POST /api/v1/ask/report HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n" * 100)
open("flooding", "w").close()
time.sleep(600)
"""


def test_one_users_flood_holds_up_neither_another_user_nor_a_poll(site):
    """The flood's requests would take minutes, and it has more connections than the daemon allows."""
    site.append("flood.py", FLOOD)
    site.shell(f"setsid {sys.executable} /run/lab/etc/flood.py >log 2>&1 </dev/null & echo $! >pid", "bob")
    until((site.lab.folder / "home/bob/flooding").exists)
    job = site.lab.submit("exit 5", "-Jquince-d")
    until(lambda: "exit code 5" in site.jobtail(f"why {job}", "alice").replace("status", "code"))
    site.shell('[ "$(cat pid)" -gt 1 ] && kill "$(cat pid)"', "bob")


def test_without_private_data_all_see_all_and_pages_open_on_ones_own(site):
    def set_private_data(line):
        site.shell(f"sed -i 's/^PrivateData=.*/{line}/' /run/lab/etc/slurm.conf && scontrol reconfigure")

    (site.lab.folder / "etc/jobtail.toml").write_text(CONFIG)
    site.shell('[ "$(cat pid)" -gt 1 ] && kill -HUP "$(cat pid)"', "jobtail")
    set_private_data("PrivateData=nodes")
    until(lambda: site.owners("bob") == {"alice", "bob"})
    assert "node02" in site.get("/nodes", "olga")[1]
    assert "node02" not in site.get("/nodes", "bob")[1]
    assert site.get("/metrics", "bob")[0] == 403

    set_private_data("")
    until(lambda: site.get("/metrics", "bob", port=RELAY)[0] == 200)
    assert "node02" in site.get("/nodes", "bob")[1]
    front = site.get("/", "bob")[1]
    assert ("fig-a" in front, "quince" in front) == (True, False)
    everyones = re.search(r'href="([^"]*)">Clear all filters', front)[1]
    assert "quince" in site.get(everyones, "bob")[1]
