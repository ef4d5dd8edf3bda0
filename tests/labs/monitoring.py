"""Real Prometheus and Alertmanager on loopback, with the files that deploy/ ships.

When `hurried`, scrapes and evaluations are a second apart, each minute of a rule's `for` is a second, and
Alertmanager sends again after 2 seconds in place of 5 minutes, which can only make for more messages.
"""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml

from tests.support import ROOT, require, until
from tests.support.process import free_port

_open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open


@contextmanager
def _serving(program, folder, *options):
    require(program)
    port = free_port()

    def is_ready():
        try:
            return _open(f"http://127.0.0.1:{port}/-/ready").status == 200
        except OSError:
            return False

    with (
        open(folder / f"{program}.log", "wb") as log,
        subprocess.Popen([program, f"--web.listen-address=127.0.0.1:{port}", *options], stderr=log) as server,
    ):
        try:
            until(is_ready, 90)
            yield port
        finally:
            server.kill()


@contextmanager
def alertmanager(folder, webhook, hurried=True, receivers=()):
    """Both audiences go to `webhook`, but for those that `receivers` replace. Gives the port."""
    shipped = (ROOT / "deploy/alertmanager/alertmanager.yml").read_text()
    shipped = shipped.replace("group_interval: 1m", "group_interval: 2s") if hurried else shipped
    config = yaml.safe_load(shipped.replace("http://127.0.0.1:5001", webhook))
    config["receivers"] = list({one["name"]: one for one in (*config["receivers"], *receivers)}.values())
    if hurried:
        config["route"] |= {"group_wait": "3s", "group_interval": "2s"}
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    options = (f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/alerts")
    with _serving("prometheus-alertmanager", folder, "--cluster.listen-address=", *options) as port:
        yield port


def inhibited(alertmanager_port):
    """The labels of the alerts that another one silences."""
    with _open(f"http://127.0.0.1:{alertmanager_port}/api/v2/alerts") as reply:
        return [alert["labels"] for alert in json.load(reply) if alert["status"]["inhibitedBy"]]


@contextmanager
def prometheus(folder, target_port, alertmanager_port=None, hurried=True):
    """Gives a function that runs a query, with the other parameters of Prometheus's API."""
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    if hurried:
        config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    for name in config["rule_files"]:
        rules = (ROOT / "deploy/prometheus" / name).read_text()
        (folder / name).write_text(re.sub(r"(for: \d+)m", r"\1s", rules) if hurried else rules)
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{target_port}"]
    receivers = [f"127.0.0.1:{alertmanager_port}"] if alertmanager_port else []
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = receivers
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    options += ["--rules.alert.resend-delay=5s"] * hurried
    with _serving("prometheus", folder, *options) as port:

        def query(expression, **parameters):
            route = "query_range" if "step" in parameters else "query"
            form = urllib.parse.urlencode({"query": expression, **parameters}).encode()
            with _open(f"http://127.0.0.1:{port}/api/v1/{route}", form) as reply:
                return json.load(reply)["data"]["result"]

        yield query


@contextmanager
def plain_prometheus(folder, targets=()):
    """A site's own, with no rules. It scrapes each (address, labels) twice a second. Gives its URL."""
    scrapes = [
        {"job_name": f"exporter{at}", "static_configs": [{"targets": [address], "labels": labels}]}
        for at, (address, labels) in enumerate(targets)
    ]
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": scrapes}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series"]
    with _serving("prometheus", folder, *options, "--storage.tsdb.retention.time=50y") as port:
        yield f"http://127.0.0.1:{port}"


def messages(posts, cluster):
    """What each operator or owner was sent, resolutions aside: for each message, its firing alerts."""
    sent = {}
    for post in posts:
        if post["status"] == "firing" and post["groupLabels"].get("cluster") == cluster:
            to = "operators" if post["receiver"] == "operators" else post["groupLabels"]["user"]
            sent.setdefault(to, []).append([alert for alert in post["alerts"] if alert["status"] == "firing"])
    return sent
