"""The usage collector, asking a real Prometheus that holds two made-up hours."""

import json

import pytest
from structlog.testing import capture_logs

from jobtail.api.jobs import JobsRequest
from jobtail.api.question import ask
from jobtail.intake import base
from jobtail.intake.slurm.usage import UsageCollector
from jobtail.model.filter import Filter
from jobtail.model.job_use import Progress
from jobtail.model.policy import Origin
from jobtail.model.viewer import Viewer
from jobtail.tracking.snapshot import Snapshot
from jobtail.words.events import change
from tests.support import of_kind, samples, story
from tests.support.exporters import FAMILIES, GIB, OnNode
from tests.support.measuring import Past, Rounds
from tests.support.questions import view_of
from tests.support.replaying import Bench, accounts
from tests.support.slurm import T0, J
from tests.support.web_server import WebServer

SLEEPS, WAKES, GPUS_ONLY, LOSES_GPUS, HALF_SEEN, SLOWS, CPU_ONLY = range(1, 8)
# By job, the busy CPUs and the use of its GPUs at each minute.
USE = {
    SLEEPS: lambda minute: (0, (0, 0)),
    WAKES: lambda minute: (0, (0, 0)) if minute < 60 else (1, (0, 0.5)),
    GPUS_ONLY: lambda minute: (0, (0, 0.5)),
    LOSES_GPUS: lambda minute: (0, (0, 0.5) if minute < 10 else ()),
    HALF_SEEN: lambda minute: (1, (0,)),
    SLOWS: lambda minute: (2, (0.9, 0.7) if minute < 30 else (0.2, 0.2)),
    CPU_ONLY: lambda minute: (0, ()),
}


def job(number, **facts):
    return J(number, start=T0, tres="cpu=4,mem=8G,node=1" + ",gres/gpu=2" * (number != CPU_ONLY)).but(**facts)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Cluster "default" has USE. Each family has a site of its own, with job 6 at work and job 1 idle."""
    past = Past()
    for minute in range(120):
        time = T0 + 60 * minute + 30
        for number, use in USE.items():
            gpus = use(minute)[1]
            part = OnNode(str(number), f"n{number}", 60 * sum(use(at)[0] for at in range(minute)), gpus)
            past.scrape(time, "dcgm", part, cluster="default")
        for family in FAMILIES if minute < 45 else ():
            for part in (OnNode("6", f"{family}6", 120 * minute, (0.9, 0.7)), OnNode("1", family, 5, (0, 0))):
                past.scrape(time, family, part, cluster="other", site=family)
        past.add(time, "site_gpu_percent", {"slurm_job": "1000_3", "gpu": "0"}, 0)
    with past.served(tmp_path_factory.mktemp("prometheus")) as url:
        yield url


@pytest.fixture
def site(url, tmp_path):
    return lambda keys="", **limits: Site(tmp_path, url, keys, limits)


class Site:
    def __init__(self, folder, url, keys, limits):
        self.bench, self._folder, self._minute = Bench(**limits), folder, 0
        self.point_at(url, keys)

    def point_at(self, url, keys=""):
        self.rounds = Rounds(self.bench, self._folder, f'usage = "{url}"\n{keys}')

    async def until(self, end, *jobs, **options):
        """Gives the stalls and recoveries, each with its minute."""
        told = []
        for minute in range(self._minute, end + 1, 5):
            events = [*self.bench.poll(minute, *jobs, **options), *await self.rounds.take()]
            told += [
                f"{minute}: {line}" for line in story(events) if "stalled" in line or "recovered" in line
            ]
        self._minute = end + 5
        return told

    def use(self, job_id, viewer=None):
        (stored,) = view_of(self.bench.store).jobs("job_id = ?", (str(job_id),))
        return view_of(self.bench.store, viewer or Viewer.operator()).job_use(stored)


@pytest.mark.parametrize("family", FAMILIES)
async def test_each_family_is_found_and_read(site, family):
    cluster = site(f'usage_labels = {{ site = "{family}" }}')
    told = await cluster.until(40, job(1), job(6), job(99))
    assert told == ["35: 1 stalled idle_gpus", "35: 1 stalled no_progress"]
    assert [one.get("after") for one in of_kind(cluster.bench.events, "job_stalled")] == [None, "idle_gpus"]
    use = cluster.use(6)
    assert (use.cpus, use.memory_bytes) == (pytest.approx(2), 2 * GIB)
    assert sorted((gpu.use, gpu.memory_bytes) for gpu in use.gpus) == [(0.7, GIB), (0.9, GIB)]
    assert len({gpu.index for gpu in use.gpus}) == 2
    assert list(use.points())[-2:] == [(T0 + 2100, 0.5, 0.25, 0.8), (T0 + 2400, 0.5, 0.25, 0.8)]
    assert "data for 2 of 3 running jobs" in cluster.rounds.runner.collector.summary
    assert len(cluster.rounds.queries) <= 6 * 9


async def test_only_what_is_known_to_be_idle_stalls(site):
    assert await site().until(70, *map(job, USE), job(99)) == [
        *(f"35: {number} stalled {stall}" for number in (1, 2) for stall in ("idle_gpus", "no_progress")),
        "35: 7 stalled no_progress",
        *("65: 2 recovered idle_gpus", "65: 2 recovered no_progress"),
    ]


async def test_a_job_with_a_node_that_has_no_data_is_not_idle(site):
    assert await site().until(60, job(CPU_ONLY, node="n[7-8]")) == []


async def test_a_stall_has_its_evidence_and_says_who_waits(site):
    cluster, idle = site(no_progress=None), job(SLEEPS, is_batch=False)
    waits = job(50, state="PENDING", reason="Resources")
    others = [waits.but(id=51, user="bob"), waits.but(id=52, user="bob", reason="Dependency")]
    await cluster.until(35, idle, waits, *others, waits.but(id=53, user="bob", partition="far"))
    (stall,) = of_kind(cluster.bench.events, "job_stalled")
    assert change(stall) == (
        "stalled: idle_gpus (an interactive session; Prometheus shows no use of its 2 GPUs for 30m00s; "
        "1.00 GPU-hours held; keeping 1 job of other users waiting)"
    )
    page = cluster.bench.metrics()
    assert samples(page, "jobtail_idle_gpus") == [2]
    assert samples(page, "jobtail_jobs_waiting_for_idle_gpus", partition="batch") == [1]
    await cluster.until(40, idle, waits)
    assert samples(cluster.bench.metrics(), "jobtail_jobs_waiting_for_idle_gpus") == [0]


async def test_a_healthy_job_has_no_series_and_its_use_is_its_owners(site):
    cluster = site()
    await cluster.until(60, job(SLOWS))
    assert "job_id=" not in cluster.bench.metrics()
    assert cluster.use(SLOWS, Viewer("alice")).gpus
    assert cluster.use(SLOWS, Viewer("bob")) is None


async def test_an_outage_and_a_restart_neither_start_nor_end_a_stall(site, url):
    cluster, jobs = site(idle_gpus=None), [job(WAKES), job(CPU_ONLY, start=T0 + 1800)]
    assert await cluster.until(35, jobs[0]) == ["35: 2 stalled no_progress"]
    assert await cluster.until(45, *jobs) == []
    with WebServer() as down:
        down.status = 503
        cluster.point_at(down.url)
        assert await cluster.until(75, *jobs) == []
    cluster.bench.restart()
    cluster.point_at(url)
    assert await cluster.until(115, *jobs) == ["80: 2 recovered no_progress", "110: 7 stalled no_progress"]


async def test_turning_it_off_drops_its_stalls_with_no_event(site):
    cluster = site()
    await cluster.until(35, job(SLEEPS))
    UsageCollector.forget(cluster.bench.pipeline.tracker, Origin("live"))
    assert cluster.bench.poll(36, job(SLEEPS)) == []
    assert "job_id=" not in cluster.bench.metrics()
    assert cluster.use(SLEEPS) is None


async def test_a_resting_cpu_is_no_stall_to_slurms_figures_while_the_gpus_work(site):
    cluster, use = site(), job(LOSES_GPUS)
    await cluster.until(5, use)
    for minute in range(10, 60, 5):
        cluster.bench.poll(minute, use)
        snapshot = Snapshot(Origin("live"), "live", cluster.bench.now)
        tracker = cluster.bench.pipeline.tracker.cluster("default").use
        tracker.take_loads({"node01": 0}, False, snapshot)
        tracker.take_sstat({str(LOSES_GPUS): Progress(cpu_seconds=5)}, 300, snapshot)
    assert of_kind(cluster.bench.events, "job_stalled") == []


async def test_a_new_attempt_has_its_own_timer(site):
    cluster, again = site(), job(CPU_ONLY, restarts=1, submit=T0 + 2200, start=T0 + 2300)
    await cluster.until(35, job(CPU_ONLY))
    assert await cluster.until(75, again) == ["40: 7 recovered no_progress", "70: 7 stalled no_progress"]


@pytest.mark.parametrize("accounting", ["none", "at once", "late"])
async def test_each_attempt_keeps_its_own_gpu_efficiency(site, accounting):
    cluster, first = site(), job(SLOWS)
    second = first.but(restarts=1, submit=T0 + 1790, start=T0 + 1860)
    ended = second.but(state="COMPLETED", end=T0 + 3700)
    rows = [first.but(state="REQUEUED", end=T0 + 1790), ended]

    def knowing(*attempts):
        return {} if accounting == "none" else {"accounts": accounts(*attempts)}

    await cluster.until(25, first, job(GPUS_ONLY), **knowing())
    waiting = second.but(state="PENDING")
    await cluster.until(30, waiting, job(GPUS_ONLY), **knowing(*rows[: accounting == "at once"]))
    await cluster.until(60, second, job(GPUS_ONLY), **knowing())
    await cluster.until(70, ended, job(GPUS_ONLY), job(99), **knowing(*rows))
    view = view_of(cluster.bench.store, now=cluster.bench.now)
    assert [one.job.gpu_efficiency for one in view.attempts("job_id = '6'")] == [0.8, 0.2]
    assert view.rows("SELECT gpu_efficiency FROM attempts ORDER BY number") == [(0.8,), (0.2,)]
    listed = ask(view, JobsRequest(Filter(), sort="gpu_efficiency")).rows
    assert [(row.job_id, row.gpu_efficiency) for row in listed] == [("6", 0.2), ("3", 0.25), ("99", None)]
    assert cluster.use(SLOWS) is None


async def test_a_sites_own_query_may_name_an_array_task(site):
    query = 'label_replace(site_gpu_percent / 100, "jobid", "$1", "slurm_job", "(.+)") # in percent'
    cluster = site(f"usage_queries = {{ gpu = '{query}' }}")
    tasks = (job(1000 + task, array=(1000, str(task)), tres="cpu=1,mem=1G,gres/gpu=1") for task in (3, 4))
    assert await cluster.until(40, *tasks) == ["35: 1000_3 stalled idle_gpus"]


async def test_a_mistake_in_a_sites_own_query_is_named(site):
    cluster = site("usage_queries = { cpu = 'rate(x[' }")
    await cluster.until(5, job(1))
    assert "usage query for cpu: Prometheus refused it:" in str(cluster.rounds.runner.error)


async def test_another_clusters_jobs_are_not_taken_for_ours(site, monkeypatch):
    monkeypatch.setattr("jobtail.intake.slurm.usage.slurm_name", lambda *_: "third")
    cluster = site()
    assert await cluster.until(40, job(SLEEPS)) == []
    assert 'if they are one, add usage_labels = { cluster="default" }' in str(cluster.rounds.runner.error)


def reply(*series, **more):
    result = [{"metric": labels, "value": [T0, value]} for labels, value in series]
    return json.dumps(
        {"status": "success", "data": {"resultType": "vector", "result": result}, **more}
    ).encode()


BUSY = ({"exporter": "1", "jobid": "7", "instance": "n7"}, "1")


@pytest.mark.parametrize(
    ("status", "body", "words"),
    [
        (401, b"", "answered with status 401"),
        (422, b'{"status": "error", "error": "too many samples\\n"}', "refused it: too many samples"),
        (200, b"", "cut short, or is not a list of series"),
        (200, b"<html>Sign in</html>", "cut short, or is not a list of series"),
        (200, reply(BUSY)[:-9], "cut short"),
        (200, reply(), "no series of any running job"),
        (200, reply((BUSY[0], "NaN")), "no series of any running job"),
        (200, reply(BUSY, warnings=["a store is down"]), "the reply is partial: a store is down"),
        (200, reply(BUSY, isPartial=True), "the reply is partial"),
        (200, reply(BUSY) + b" " * 2**20, "sent over 1 MiB"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
async def test_a_bad_reply_changes_no_job_and_gets_one_line(site, monkeypatch, tmp_path, status, body, words):
    cluster, jobs = site(), [job(CPU_ONLY)]
    assert await cluster.until(35, *jobs) != []
    before = cluster.use(CPU_ONLY)
    monkeypatch.setattr(base, "REPLY_BYTES", 2**20)
    (tmp_path / "token").write_text("secret\n")
    with WebServer() as server, capture_logs() as lines:
        server.status, server.body = status, body
        cluster.point_at(
            server.url, 'usage_headers = { Authorization = { file = "token", prefix = "Bearer " } }'
        )
        assert await cluster.until(55, *jobs) == []
        (line,) = lines
        assert words in line["error"]
        assert cluster.use(CPU_ONLY) == before
        assert server.requests[0].headers["Authorization"] == "Bearer secret"
        server.status, server.body = 200, reply(BUSY, warnings=["PromQL info: metric might not be a counter"])
        assert await cluster.until(60, *jobs) == ["60: 7 recovered no_progress"]
