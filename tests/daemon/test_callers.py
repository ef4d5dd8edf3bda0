"""Who a request is taken to be from, and what the settings let them see."""

import asyncio
import grp
import os
import pwd
import socket
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPSConnection
from pathlib import Path
from unittest.mock import Mock

import pytest

from jobtail.api import cache
from jobtail.api.client import StoreClient
from jobtail.api.jobs import JobsRequest
from jobtail.api.remote import RemoteClient
from jobtail.config import load_config
from jobtail.model.errors import JobtailError
from jobtail.model.policy import Scope
from jobtail.model.privacy import SlurmPrivacy
from jobtail.model.viewer import Viewer
from jobtail.web import callers, page_process
from jobtail.web.access import hash_password
from jobtail.web.connections import RateLimiter
from jobtail.web.peers import peer_of
from tests.support import require, until
from tests.support.process import RunningDaemon
from tests.support.replaying import Bench
from tests.support.slurm import J, dump

SLURM, FILES = '[[source]]\nkind = "squeue"\n', '[[source]]\nkind = "file"\npath = "*.txt"\n'
MANAGER, CATALOG = (
    f'[[source]]\nkind = "work_queue"\n{key} = "localhost:1"\n' for key in ("manager", "catalog")
)


def hiding(*words, **more):
    return SlurmPrivacy(frozenset(words), **more)


@pytest.fixture
def visibility(tmp_path):
    def read(text, **said):
        (tmp_path / "config.toml").write_text(text)
        return load_config(tmp_path / "config.toml").visibility(said)

    return read


@pytest.mark.parametrize(
    ("config", "said", "sees_all"),
    [
        (SLURM, hiding(), True),
        (SLURM, hiding("events", "nodes"), True),
        (SLURM, None, False),
        *((SLURM, hiding(word), False) for word in ("jobs", "usage", "accounts", "users")),
        (SLURM + FILES, hiding(), False),
        ("listen = false\n" + FILES, None, False),
        ('listen = ":19341"\n' + FILES, None, True),
        (MANAGER, None, False),
        (CATALOG, None, True),
        ('access.visible = "all"\n' + SLURM, hiding("jobs"), True),
        ('access.visible = "own"\n' + SLURM, hiding(), False),
    ],
)
def test_who_sees_every_job(visibility, config, said, sees_all):
    assert visibility(config, squeue=said).viewer("ann").sees_all_jobs == sees_all


def test_operators_by_name_and_by_group(visibility):
    me = pwd.getpwuid(os.getuid())
    group = grp.getgrgid(me.pw_gid).gr_name
    found = visibility(f'[access]\nvisible = "own"\noperators = ["ann"]\noperator_groups = ["{group}"]')
    groups = callers._look_up(me.pw_uid, with_groups=True).groups
    viewers = (found.viewer("ann"), found.viewer("bob", groups), found.viewer("bob"), found.viewer(None))
    assert [viewer.is_operator for viewer in viewers] == [True, True, False, False]


def test_one_clusters_operator_does_not_see_anothers_jobs(visibility):
    first = hiding("jobs", operators=frozenset({"ann"}), coordinators={"ann": ("a", "b")})
    found = visibility(SLURM + SLURM + 'name = "far"', squeue=first, far=hiding(coordinators={"ann": ("b",)}))
    assert found.viewer("ann") == Viewer("ann", accounts=("b",), sees_nodes=True, sees_reservations=True)


@pytest.mark.parametrize(
    ("scope", "is_blind"),
    [
        (Scope(), True),
        (Scope(users=frozenset({"ann"})), False),
        (Scope(users=frozenset({"ann", "bob"})), True),
        (Scope(accounts=frozenset({"a"})), False),
        (Scope(accounts=frozenset({"a", "b"})), True),
    ],
)
def test_a_daemon_need_only_see_what_it_follows(scope, is_blind):
    assert bool(hiding("jobs", coordinators={"ann": ("a",)}).why_blind("ann", scope)) == is_blind


@pytest.mark.parametrize(("family", "host"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")])
def test_the_kernel_names_only_an_open_clients_user(family, host):
    def uid(connection):
        return peer_of(connection).uid

    try:
        server = socket.create_server((host, 0), family=family)
    except OSError:
        pytest.skip(f"this machine has no {host}")
    with server:
        with socket.create_connection(server.getsockname()[:2]) as client:
            accepted, _ = server.accept()
            client.shutdown(socket.SHUT_WR)
            assert uid(accepted) == os.getuid()
        with accepted:
            assert uid(accepted) is None
            # A client elsewhere may use a port on which something here listens.
            assert (
                uid(Mock(family=family, getpeername=server.getsockname, getsockname=lambda: (host, 9)))
                is None
            )


def test_a_proxy_or_a_web_page_does_not_borrow_a_users_name(tmp_path):
    (tmp_path / "queue.txt").write_text(dump(0, J(1, name="secret"), J(2)))
    with RunningDaemon(tmp_path, 'url = "https://jobs.example.org/"\n' + FILES) as daemon:
        until(lambda: "secret" in daemon.get("/jobs")[1])
        for host in ("localhost:8000", "[::1]:1", "jobs.example.org", socket.gethostname().upper()):
            assert "secret" in daemon.get("/jobs", Host=host)[1]
        for headers in (
            {"Host": "example.org"},
            {"Host": "["},
            {"X-Forwarded-For": "::1"},
            {"Forwarded": "for=x"},
        ):
            status, page = daemon.get("/jobs", **headers)
            assert (status, "secret" in page, daemon.get("/metrics", **headers)[0]) == (200, False, 403)
        with socket.create_connection(("127.0.0.1", daemon.port)) as page:
            page.sendall(b"POST /api/v1/ask/jobs HTTP/1.0\r\nOrigin: http://example.org\r\n\r\n")
            assert b" 403 " in page.recv(100)


def test_a_password_is_for_the_port_and_makes_an_operator(tmp_path):
    (tmp_path / "queue.txt").write_text(dump(0, J(1), J(2)))
    passwords = f'[web.basic_auth_users]\nann = "{hash_password("a@b")}"\n'
    with RunningDaemon(tmp_path, 'socket = "sock"\n' + FILES + passwords) as daemon:
        for address in (str(tmp_path / "sock"), f"http://ann:a%40b@127.0.0.1:{daemon.port}"):
            until(lambda: RemoteClient(address).ask(JobsRequest()).rows)  # noqa: B023
        with pytest.raises(JobtailError, match="needs a password") as refusal:
            RemoteClient(f"http://ann:hunter2@127.0.0.1:{daemon.port}").ask(JobsRequest())
        assert "hunter2" not in str(refusal.value)


def test_a_verified_certificate_makes_an_operator(tmp_path, monkeypatch):
    require("openssl")
    issue = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=j -addext"
    subprocess.run(
        [*issue.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True, capture_output=True
    )
    tls = 'cert_file = "cert"\nkey_file = "key"\nclient_ca_file = "cert"\n'
    tls += 'client_auth_type = "VerifyClientCertIfGiven"\n'

    def scrape():
        with closing(HTTPSConnection("127.0.0.1", daemon.port, context=trust)) as connection:
            connection.request("GET", "/metrics", headers={"Host": "elsewhere.example.org"})
            return connection.getresponse().status

    daemon = RunningDaemon(tmp_path, f"{FILES}[web.tls_server_config]\n{tls}")
    try:
        until(lambda: "https://" in daemon.log())
        trust = ssl.create_default_context(cafile=tmp_path / "cert")
        assert scrape() == 403
        trust.load_cert_chain(tmp_path / "cert", tmp_path / "key")
        assert scrape() == 200
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert RemoteClient(f"https://127.0.0.1:{daemon.port}").ask(JobsRequest()).rows == []
    finally:
        daemon.stop()


def test_a_kept_answer_goes_only_to_its_viewer(monkeypatch):
    monkeypatch.setattr(cache, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(cache, "_MAX_AGE_PER_CPU_SECOND", 10**9)
    bench, kept = Bench(), cache.Cache(Path())
    bench.replay(dump(0, J(1, user="ann"), J(2, user="bob")))
    ann, again, bob = (
        kept.ask(StoreClient(bench.store, Viewer(user)), JobsRequest()) for user in ("ann", "ann", "bob")
    )
    assert (again is ann, [row.user for row in bob.rows]) == (True, ["bob"])


def test_a_rate_is_for_each_caller(monkeypatch):
    clock = Mock(return_value=0)
    monkeypatch.setattr("jobtail.web.connections.time", Mock(monotonic=clock))
    rate = RateLimiter(per_second=2, burst=3)
    assert [rate.take(user) for user in "bbbbab"] == [True, True, True, False, True, False]
    clock.return_value = 1
    assert [rate.take("b") for _ in range(3)] == [True, True, False]


async def test_a_callers_requests_never_take_the_last_process(monkeypatch):
    asked, slow = [], asyncio.Event()

    async def ask(_, request):
        asked.append(request)
        return request == "ann's" or await slow.wait()

    monkeypatch.setattr(page_process._PageProcess, "ask", ask)
    pool = page_process.PagePool(Path(), 2)
    flood = [asyncio.create_task(pool.ask("bob", "bob's")) for _ in range(50)]
    await asyncio.sleep(0)
    flood.pop(0).cancel()  # giving up does not buy another turn
    async with asyncio.timeout(30):
        await pool.ask("ann", "ann's")
    assert asked == ["bob's", "ann's"]
    slow.set()
    assert all(await asyncio.gather(*flood))
