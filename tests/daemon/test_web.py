import base64
import http.client
import json
import signal
import socket
import ssl
import subprocess
from contextlib import ExitStack, closing

import pytest

from jobtail.model.limits import HTTP_CONNECTIONS_PER_USER
from jobtail.web.access import hash_password
from tests.support import JOB_PAGE, STATUS_PAGE, require, until
from tests.support.process import RunningDaemon
from tests.support.slurm import T0, J, dump

FILES = '[[source]]\nkind = "file"\npath = "*.txt"\n'
MARKUP = "<script>document.title='run'</script><img src=x>"
DATA_ROUTES = (
    *(
        "/",
        "/metrics",
        "/job/1",
        "/jobs",
        "/jobs.csv",
        "/nodes",
        "/report",
        "/stalls",
        "/managers",
        "/events",
    ),
    *("/api/v1/events", "/api/v1/jobs", "/api/v1/nodes"),
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    stuck = J(2, "PENDING", reason="DependencyNeverSatisfied", user="bob", name=MARKUP)
    queue = (
        dump(0, J(1, "PENDING"), stuck)
        + dump(1, J(1), stuck)
        + dump(9, J(1, "FAILED", "3:0", end=T0 + 500), stuck)
    )
    for name, text in (("queue", queue), ("page", JOB_PAGE), ("status", STATUS_PAGE)):
        (folder / f"{name}.txt").write_text(text)
    with RunningDaemon(folder, FILES) as daemon:
        until(lambda: len(daemon.events()) == 8)
        yield daemon


def api(site, query):
    return json.loads(site.get(f"/api/v1/events?{query}")[1])


def test_the_api_pages_by_id(site):
    pages = [api(site, "limit=3")]
    while pages[-1]["more"]:
        pages.append(api(site, f"limit=3&after={pages[-1]['next_after']}"))
    assert [event for page in pages for event in page["events"]] == site.events()
    assert [api(site, "after=8")[key] for key in ("events", "next_after", "more")] == [[], 8, False]


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("job=1", 3),
        ("user=bob", 2),
        ("kind=job_stalled", 1),
        ("since=2026-01-01", 5),
        ("user='%20OR%201=1--", 0),
    ],
)
def test_the_api_filters(site, query, count):
    assert len(api(site, query)["events"]) == count


@pytest.mark.parametrize(
    "query", ["after=x", "limit=0", "limit=1001", "kind=died", "since=lately", "after=" + "9" * 30]
)
def test_a_bad_query_is_explained(site, query):
    status, body = site.get(f"/api/v1/events?{query}")
    assert status == 400
    assert json.loads(body)["error"]


def test_an_overlong_request_is_refused(site):
    assert site.get("/?" + "x" * 20_000)[0] == 400


def test_idle_and_slow_clients_do_not_block_a_scrape(site):
    with ExitStack() as stack:
        for number in range(HTTP_CONNECTIONS_PER_USER + 50):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", site.port)))
            client.sendall(b"GET /metr" * (number % 2))
        assert site.get("/metrics")[0] == 200


def test_the_front_page_tells_a_jobs_story(site):
    page = site.get("/")[1]
    assert 'aria-label="1: PENDING, then RUNNING, then FAILED"' in page
    assert "dependency_never_satisfied" in page.partition('id="stalls"')[2].partition("</section>")[0]
    assert "RUNNING → CANCELLED 0:15 SIGTERM" in page


def test_the_front_page_filters_and_escapes_its_form(site):
    table = site.get("/?user=bob")[1].partition('id="events"')[2]
    assert "job 2" in table
    assert "job 1" not in table
    assert "<img" not in site.get("/?job=%22%3E%3Cimg&kind=%3Cimg")[1]
    assert site.get("/job/%3Cimg")[0] == 404


def test_basic_auth_guards_every_route_with_data(tmp_path):
    def basic(text):
        return {"Authorization": f"Basic {base64.b64encode(text.encode()).decode()}"}

    (tmp_path / "queue.txt").write_text(dump(0, J(1), J(2)))
    with RunningDaemon(
        tmp_path, FILES + f'[web.basic_auth_users]\nann = "{hash_password("sésame")}"\n'
    ) as daemon:
        until(daemon.events)
        for route in DATA_ROUTES:
            assert daemon.get(route, **basic("ann:sésame"))[0] == 200
            for wrong in ({}, basic("ann:open"), basic("bob:sésame"), {"Authorization": "Basic %"}):
                assert daemon.get(route, **wrong)[0] == 401
        assert daemon.get("/healthz")[0] == 200


def test_tls_with_an_idle_client_and_a_renewed_certificate(tmp_path):
    require("openssl")

    def issue():
        request = "openssl req -x509 -newkey rsa -nodes -keyout key.pem -out cert.pem -subj /CN=j -addext"
        subprocess.run(
            [*request.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
        )
        return ssl.create_default_context(cafile=tmp_path / "cert.pem")

    def scrape(trust):
        with closing(http.client.HTTPSConnection("127.0.0.1", daemon.port, context=trust)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().status

    trust = issue()
    daemon = RunningDaemon(
        tmp_path, FILES + '[web.tls_server_config]\ncert_file = "cert.pem"\nkey_file = "key.pem"\n'
    )
    try:
        until(lambda: "https://" in daemon.log())
        with socket.create_connection(("127.0.0.1", daemon.port)):
            assert scrape(trust) == 200
        with pytest.raises(ConnectionError):
            daemon.get("/metrics")
        trust = issue()
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: "reloaded" in daemon.log())
        assert scrape(trust) == 200
    finally:
        daemon.stop()
