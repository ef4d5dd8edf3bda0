import json
import time
from itertools import product

import pytest

from deploy.grafana.generate import FOLDER, GRID_COLUMNS, render
from deploy.grafana.panels import DASHBOARDS
from tests.labs.monitoring import prometheus
from tests.support import JOB_PAGE, STATUS_PAGE, TOPOLOGY, until
from tests.support.managers import listing, status
from tests.support.process import RunningDaemon
from tests.support.slurm import T0, J, dump, node

UNITS = {"short", "none", "s", "bytes", "Bps", "percentunit"}
VARIABLES = {"$cluster": "default", "$__rate_interval": "1m", "$__range": "1h"}


def board(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def test_the_committed_json_is_what_the_generator_writes():
    assert {path.stem: path.read_text() for path in FOLDER.iterdir()} == {
        name: render(name) for name in DASHBOARDS
    }


@pytest.mark.parametrize("name", DASHBOARDS)
def test_panels_are_well_formed(name):
    panels = board(name)["panels"]
    assert [variable["name"] for variable in board(name)["templating"]["list"]] == ["datasource", "cluster"]
    assert len({panel["id"] for panel in panels}) == len(panels)
    cells = []
    for panel in panels:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells += product(range(x, x + width), range(y, y + height))
        (target,) = panel["targets"]
        assert x + width <= GRID_COLUMNS
        assert panel["datasource"]["uid"] == target["datasource"]["uid"] == "${datasource}"
        assert panel["fieldConfig"]["defaults"]["unit"] in UNITS
        assert target["refId"]
        assert "$cluster" in target["expr"]
    assert len(cells) == len(set(cells))


def activity(turn):
    """A moment of a cluster on which everything that a panel shows is going on."""
    now = int(time.time())
    job = J(0, submit=now - 90, start=now - 60, tres="cpu=4,mem=8G,node=1,gres/gpu=1")
    jobs = [job.but(id=1, restarts=turn), job.but(id=2, state="PENDING", reason="DependencyNeverSatisfied")]
    jobs += [
        job.but(id=3, state="???"),
        job.but(id=100 + turn, state="FAILED", code="1:0", end=now),
        job.but(id=4),
    ]
    categories = [{"category": "align", "tasks_waiting": 5}]
    manager = status(turn * 31, tasks_waiting=5, categories=categories, bytes_sent=turn)
    return {"busy": dump((now - T0) / 60, *jobs) + node("n1", "MIXED"), "manager": listing(manager)}


def test_every_panel_has_data_on_real_prometheus(tmp_path, scheduler):
    running_page = JOB_PAGE[: JOB_PAGE.index("UCT HPC cluster", 100)]
    for name, text in (("page", running_page), ("status", STATUS_PAGE), ("profile", TOPOLOGY)):
        (tmp_path / f"{name}.txt").write_text(text, "utf-8")
    config = "".join(
        f'[[source]]\nname = "{name}"\nkind = "file"\npath = "{name}.txt"\n'
        for name in ("page", "status", "profile", "busy", "manager")
    )
    config += '[[source]]\nkind = "squeue"\nnodes = false\n'
    queries = {}
    for panel in (panel for name in DASHBOARDS for panel in board(name)["panels"]):
        expression = panel["targets"][0]["expr"].removesuffix(" or vector(0)")
        for variable, value in VARIABLES.items():
            expression = expression.replace(variable, value)
        queries[expression] = panel["title"]

    with RunningDaemon(tmp_path, config) as daemon, prometheus(tmp_path, daemon.port) as query:
        until(lambda: query("jobtail_source_up"))
        for turn in range(15):
            for name, text in activity(turn).items():
                with open(tmp_path / f"{name}.txt", "a") as capture:
                    capture.write(f"\n{text}")
            time.sleep(1.1)
            for expression in list(queries):
                if any(series["value"][1] != "NaN" for series in query(expression)):
                    del queries[expression]
            if not queries:
                break
        assert {series["metric"]["cluster"] for series in query("jobtail_source_up")} == {"default"}
    assert list(queries.values()) == []
