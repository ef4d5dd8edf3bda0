"""The dashboards against Grafana's schema package, and their queries on real Prometheus."""

import json
import re
import subprocess
import time
from itertools import product
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.generate import FOLDER, GRID_COLUMNS, render
from deploy.grafana.panels import DASHBOARDS, DATA_AGE
from jobtail.model.times import iso
from tests.deploy.eventful_cluster import USERS, EventfulCluster
from tests.labs.monitoring import prometheus
from tests.support import require, until
from tests.support.commands import jobtail, json_lines
from tests.support.process import RunningDaemon

UNITS = {"short", "none", "s", "bytes", "Bps", "percentunit"}
CHOICES = ("cluster", "partition", "account", "user")
VARIABLES = dict.fromkeys(CHOICES, ".*") | {"__rate_interval": "1m", "__range": "1h"}


def board(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def panels():
    return [panel for name in DASHBOARDS for panel in board(name)["panels"]]


def expression(panel, **chosen):
    return re.sub(r"\$(\w+)", lambda name: (VARIABLES | chosen)[name[1]], panel["targets"][0]["expr"])


def test_the_committed_json_is_what_the_generator_writes():
    assert {path.stem: path.read_text() for path in FOLDER.iterdir()} == {
        name: render(name) for name in DASHBOARDS
    }


@pytest.mark.parametrize("name", DASHBOARDS)
def test_grafanas_schema_knows_every_key(name):
    """Reading a dashboard into the schema's classes drops whatever they do not have."""
    register_default_plugins()
    assert json.loads(json.dumps(Dashboard.from_json(board(name)), cls=JSONEncoder)) == board(name)


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_are_well_formed(name):
    own, variables = board(name)["panels"], {one["name"] for one in board(name)["templating"]["list"]}
    assert len({panel["id"] for panel in own}) == len(own)
    assert {*re.findall(r"\$\{?([a-z]\w*)", json.dumps(own))} | {"jobtail"} == variables
    cells = []
    for panel in own:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += product(range(x, x + width), range(y, y + height))
        (target,) = panel["targets"]
        assert x + width <= GRID_COLUMNS
        assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS
        assert "$cluster" in target["expr"]
        for choice in variables.intersection(CHOICES):
            assert (f"${choice}" in target["expr"]) != (
                choice in panel["description"].partition("Not narrowed")[2]
            )
        if panel["type"] == "table":
            (order,) = panel["options"]["sortBy"]
            assert order["displayName"] == panel["transformations"][0]["options"]["renameByName"]["Value"]
    assert len(cells) == len(set(cells))


def test_every_dashboard_opens_with_the_age_of_its_data(tmp_path):
    require("promtool")
    (query,) = {expression(board(name)["panels"][0]) for name in DASHBOARDS}
    polled, stopped = "0+60x30", "0+60x10 600x19"
    live = {"source_up": "1x30", "source_last_success_timestamp_seconds": polled}
    live |= {"source_interval_seconds": "30x30", "source_last_data_timestamp_seconds": polled}
    late = live | {"source_last_success_timestamp_seconds": stopped}
    clusters = {
        "healthy": (live, 0),
        "source_down": (late | {"source_up": "1x10 0x19", "source_interval_seconds": "900x30"}, 1200),
        "polls_hang": (late, 1200),
        "daemon_down": (
            {"source_up": "1x10 stale", "source_last_success_timestamp_seconds": "0+60x10"},
            1200,
        ),
        "never_answered": ({"source_up": "0x30"}, float("inf")),
        "old_captures": (live | {"source_last_data_timestamp_seconds": stopped}, 1200),
        "query_failing": (live | {"source_query_up": "1x10 0x19"}, 1200),
        "query_lacking": (live | {"source_query_up": "1x10 0x19", "source_query_off": "1x30"}, 0),
    }
    inputs = [
        {"series": f'jobtail_{metric}{{cluster="{cluster}",source="s"}}', "values": values}
        for cluster, (metrics, _) in clusters.items()
        for metric, values in metrics.items()
    ]
    ages = [{"labels": f'{{cluster="{name}"}}', "value": age} for name, (_, age) in clusters.items()]
    check = {"expr": query, "eval_time": "30m", "exp_samples": ages}
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [test]}))
    done = subprocess.run(
        ["promtool", "test", "rules", tmp_path / "test.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Prometheus has seen a cluster go through everything that a panel shows. Then all is still."""
    folder = tmp_path_factory.mktemp("dashboards")
    cluster = EventfulCluster(folder)
    with (
        RunningDaemon(folder, cluster.sources, cluster.path) as daemon,
        prometheus(folder, daemon.port) as query,
    ):
        until(lambda: len(query("jobtail_scheduler_threads or jobtail_events_total")) > 1, 60)
        time.sleep(1.1)
        for turn in range(cluster.TURNS):
            cluster.move_on(turn)
            time.sleep(1.1)
        until(lambda: daemon.total('jobtail_usage_attempts_total{cluster="lab"') == cluster.attempts, 60)
        until(lambda: daemon.total("jobtail_usage_used_cpu_seconds_total") == cluster.used_seconds, 60)
        settled_at = time.time()
        until(lambda: query(f"timestamp(up) > {settled_at}"))
        yield SimpleNamespace(daemon=daemon, query=query)


def test_every_panel_has_data(site):
    def has_data(panel):
        query = expression(panel)
        found = site.query(query if panel["title"] == DATA_AGE.title else query.partition(" or 0 * ")[0])
        return any(series["value"][1] != "NaN" for series in found)

    assert [panel["title"] for panel in panels() if not has_data(panel)] == []


def test_each_variable_has_choices(site):
    found = {}
    for variable in board("outcomes")["templating"]["list"][1:-1]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found[label] = {series["metric"][label] for series in site.query(selector.replace("$cluster", "lab"))}
    assert found == {
        "cluster": {"lab", "default"},
        "partition": {"batch", "gpu"},
        "account": {"physics", "biology"},
        "user": set(USERS),
    }


def shown(site, title, **chosen):
    (panel,) = (panel for panel in panels() if panel["title"] == title)
    return site.query(expression(panel, **chosen))


@pytest.mark.parametrize(
    "chosen", [{}, {"user": "bob"}, {"account": "biology"}, {"partition": "gpu", "user": "alice"}], ids=str
)
def test_totals_agree_with_the_report(site, chosen):
    chosen = chosen | {"cluster": "lab"}
    options = [f"--state-dir={site.daemon.state_dir}", *(f"--{name}={one}" for name, one in chosen.items())]
    options.append("--state=COMPLETED,FAILED")  # a counter has no job that still runs
    by_cause, by_user = (
        json_lines(jobtail("report", "--json", "--by", key, *options).stdout) for key in ("cause", "user")
    )
    for title, field, unit in (
        ("Attempts ended", "attempts", 1),
        ("Unsuccessful", "unsuccessful", 1),
        ("CPU-hours allocated", "cpu_seconds", 3600),
        ("CPU-hours lost", "wasted_cpu_seconds", 3600),
        ("GPU-hours lost", "wasted_gpu_seconds", 3600),
        ("CPU-hours left idle", "unused_cpu_seconds", 3600),
        ("GPU-hours left idle", "unused_gpu_seconds", 3600),
        ("GB-hours left idle", "unused_memory_byte_seconds", 3600 * 2**30),
    ):
        (series,) = shown(site, title, **chosen)
        assert float(series["value"][1]) * unit == pytest.approx(sum(row[field] for row in by_cause)), title

    def table(title, label):
        return {series["metric"][label]: float(series["value"][1]) for series in shown(site, title, **chosen)}

    failures = {row["cause"]: row["unsuccessful"] for row in by_cause if row["unsuccessful"]}
    assert table("Unsuccessful attempts by cause", "cause") == failures != {}
    efficiency = {row["user"]: pytest.approx(row["cpu_efficiency"], abs=0.001) for row in by_user}
    assert table("CPU efficiency by user", "user") == efficiency


def test_ended_jobs_do_not_bury_live_ones(site):
    assert site.query('jobtail_jobs{cluster="lab",state="FAILED"} > 0')
    states = {
        series["metric"]["state"] for series in shown(site, "Jobs in the queue by state", cluster="lab")
    }
    assert states == {"PENDING", "RUNNING"}


def followed(link, labels, column):
    """The address that Grafana makes of a cell's link."""
    now = int(time.time())
    values = {"jobtail": "", "__value.text": labels[column], "__data.fields.cluster": labels["cluster"]}
    values |= {"__from": iso(now - 3600).replace("Z", ".000Z"), "__to": iso(now).replace("Z", ".000Z")}
    return re.sub(r"\$\{([\w.]+).*?\}", lambda name: quote(values[name[1]]), link)


def test_every_link_in_a_table_leads_to_a_page_about_its_cell(site):
    linked = set()
    for panel in (panel for panel in panels() if panel["type"] == "table"):
        labels = max((series["metric"] for series in site.query(expression(panel))), key=len)
        for override in panel["fieldConfig"]["overrides"][1:]:
            column, link = override["matcher"]["options"], override["properties"][0]["value"][0]["url"]
            status, page = site.daemon.get(followed(link, labels, column))
            assert (status, labels[column] in page) == (200, True), link
            linked.add(column)
    assert linked == {"job_id", "user", "account", "node", "project"}
