"""Old data is never shown as fresh."""

import json
from contextlib import closing

import pytest

from jobtail.api.jobs import JobsRequest
from jobtail.api.managers import ManagersRequest
from jobtail.api.nodes import NodesRequest
from jobtail.api.question import ask
from jobtail.api.status import StatusRequest
from jobtail.model.policy import Origin
from jobtail.store import Store
from tests.support.commands import jobtail
from tests.support.questions import view_of
from tests.support.replaying import Bench
from tests.support.slurm import T0, J, date_line

NODE = "NodeName=n1 Arch=x86_64\n   CPUAlloc=0 CPUTot=16\n   State=IDLE\n\n"
MANAGER = {"type": "wq_master", "project": "tiles", "name": "login1", "port": 9123, "owner": "ann"}
CATALOG = json.dumps([MANAGER | {"starttime": T0 - 60, "lastheardfrom": T0, "tasks_waiting": 1}])


@pytest.fixture
def bench(tmp_path):
    with closing(Store.open(tmp_path)) as store:
        yield Bench(store)


@pytest.mark.parametrize(
    ("capture", "question", "topic"),
    [(NODE, NodesRequest(), "nodes"), (CATALOG, ManagersRequest(), "managers")],
)
def test_a_capture_that_stops_beside_a_live_source(bench, capture, question, topic):
    def notices(minute, request):
        bench.poll(minute, J(1))
        bench.pipeline.succeeded(Origin("captures"), 0, not minute)
        bench.pipeline.commit()
        return ask(view_of(bench.store, now=bench.now), request).freshness.notices

    bench.replay(f"{date_line(0)}\n{capture}\n")
    bench.pipeline.tracker.health.edit(Origin("captures")).files = 1
    assert notices(0, question) == ()
    (notice,) = notices(60, question)
    assert notice.startswith(f"Source captures has nothing new on {topic}. Its data is 1h")
    assert notices(60, StatusRequest()) == (notice,)
    assert notices(60, JobsRequest()) == ()


def said(bench, *words):
    done = jobtail(*words, "--state-dir", bench.store.path.parent)
    return done.stdout + done.stderr


def test_why_says_that_the_controller_or_the_daemon_is_down(bench):
    bench.poll(0, J(1))
    bench.fail(1)
    assert "Source live is down" in said(bench, "why", 1)
    bench.store.close()
    assert "The daemon is not running" in said(bench, "why", 999)
