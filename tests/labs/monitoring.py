"""Real Prometheus and Alertmanager on loopback, with the files that deploy/ ships."""

import json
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
            until(is_ready)
            yield port
        finally:
            server.kill()


@contextmanager
def alertmanager(folder, webhook):
    config = yaml.safe_load((ROOT / "deploy/alertmanager/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "1s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"][0]["url"] = webhook
    (folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
    options = (f"--config.file={folder}/alertmanager.yml", f"--storage.path={folder}/alerts")
    with _serving("prometheus-alertmanager", folder, "--cluster.listen-address=", *options) as port:
        yield port


@contextmanager
def prometheus(folder, target_port, alertmanager_port=None):
    """Gives a function that runs a query."""
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{target_port}"]
    receivers = [f"127.0.0.1:{alertmanager_port}"] if alertmanager_port else []
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = receivers
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = (f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/series")
    with _serving("prometheus", folder, "--rules.alert.resend-delay=1s", *options) as port:

        def query(expression):
            address = f"http://127.0.0.1:{port}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
            with _open(address) as reply:
                return json.load(reply)["data"]["result"]

        yield query
