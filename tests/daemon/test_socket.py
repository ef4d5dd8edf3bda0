"""The Unix socket, and questions asked of a daemon."""

import json
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

from jobtail.api.client import StoreClient
from jobtail.api.jobs import JobsRequest
from jobtail.api.question import to_json
from jobtail.api.remote import ASK_PATH, NoDaemonError, RemoteClient
from jobtail.api.wait import WaitRequest
from jobtail.api.why import WhyRequest
from jobtail.model.errors import NotFoundError, RequestError
from jobtail.model.filter import Filter, JobId
from tests.support import as_user, require, until
from tests.support.process import RunningDaemon
from tests.support.questions import OPERATOR
from tests.support.slurm import T0, J, dump

CONFIG = 'socket = "sock"\n[access]\nvisible = "all"\n[[source]]\nkind = "file"\npath = "*.txt"\n'
JOBS = (J(1), J(2, "FAILED", "3:0", end=T0 - 5))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "queue.txt").write_text(dump(0, *JOBS) + dump(1, *JOBS))
    with RunningDaemon(folder, CONFIG) as daemon:
        until(lambda: len(daemon.events()) == 2)
        yield daemon


@pytest.fixture
def client(site):
    return RemoteClient(str(site.folder / "sock"))


def test_the_socket_and_the_port_answer_as_the_store_does(site, client):
    rows = StoreClient.open(site.state_dir, OPERATOR).ask(JobsRequest()).rows
    assert len(rows) == 2
    for remote in (client, RemoteClient(f"http://localhost:{site.port}/")):
        assert remote.ask(JobsRequest()).rows == rows


def test_errors_keep_their_kind(client):
    with pytest.raises(NotFoundError, match="404"):
        client.ask(WhyRequest(name="404"))
    with pytest.raises(RequestError, match="did you mean 'default'"):
        client.ask(JobsRequest(Filter(cluster="defualt")))


@pytest.mark.parametrize(
    ("name", "body"),
    [
        ("jobs", b"{"),
        ("jobs", b'{"limit": -1}'),
        ("jobs", b'{"sort": "user; --"}'),
        ("jobs", b'{"sort": "\xff"}'),
        ("report", b'{"by": "1) --"}'),
        ("view", b"{}"),
        ("why.ended", b"{}"),
    ],
)
def test_a_bad_request_is_explained(client, name, body):
    with pytest.raises(RequestError):
        client.post(ASK_PATH + name, body)


def test_times_in_sentences_are_in_the_askers_zone(client, monkeypatch):
    def notices(zone):
        monkeypatch.setenv("TZ", zone)
        return until(lambda: client.ask(JobsRequest()).freshness.notices)[0].split("from")[1]

    assert notices("UTC") != notices("Asia/Tokyo") == notices("JST-9")


@pytest.fixture
def send(site, monkeypatch):
    """Sends a request as any user, and gives its connection."""
    require(root=True)
    site.folder.chmod(0o755)
    monkeypatch.chdir(site.folder)  # only root may pass through the folders above it
    with ExitStack() as connections:

        def send(uid, request):
            connection = connections.enter_context(socket.socket(socket.AF_UNIX))
            with as_user(uid), suppress(ConnectionError):
                connection.connect("sock")
                connection.sendall(request)
            return connection

        yield send


def reply(connection):
    """None while there is none, and empty if the connection was dropped."""
    try:
        return connection.recv(12, socket.MSG_DONTWAIT)
    except OSError as error:
        return None if isinstance(error, BlockingIOError) else b""


def test_a_flood_of_malformed_requests_is_read_slowly_and_holds_up_nobody_else(send):
    began = time.monotonic()
    flood = [send(20_001, b"\0\r\n\r\n") for _ in range(600)]
    assert send(20_002, b"GET /healthz HTTP/1.0\r\n\r\n").recv(12).endswith(b"200")
    refused = sum(bool(reply(connection)) for connection in flood)
    assert 0 < refused <= 1 + 100 * (time.monotonic() - began)


def test_more_users_can_wait_than_one_may_have_connections(send, client):
    body = to_json(WaitRequest(Filter(jobs=(JobId("1"),)), hold_seconds=600))
    request = f"POST {ASK_PATH}wait HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
    waits = [send(30_000 + user, request) for user in range(500)]
    assert client.ask(JobsRequest()).rows
    assert {reply(connection) for connection in waits} == {None}


def test_with_no_port_the_socket_is_taken_over_only_from_a_dead_daemon(site, tmp_path):
    def run(path):
        (tmp_path / "config.toml").write_text("listen = false\n" + CONFIG.replace('"sock"', f'"{path}"'))
        command = [sys.executable, "-m", "jobtail", "run", "--config", tmp_path / "config.toml"]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    assert "another daemon listens" in run(site.folder / "sock").communicate()[1]
    assert (site.folder / "sock").exists()
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(tmp_path / "sock"))
    client = RemoteClient(str(tmp_path / "sock"))
    with pytest.raises(NoDaemonError):
        client.ask(JobsRequest())
    with run(tmp_path / "sock") as daemon:
        try:
            assert json.loads(next(line for line in daemon.stderr if '"started"' in line))["url"] == ""
            assert client.ask(JobsRequest()).rows == []
        finally:
            daemon.terminate()
    assert not (tmp_path / "sock").exists()
