"""Each way out, against a real receiver on loopback."""

import asyncio
import os
import time
from email.utils import formatdate

import pytest

from jobtail.config import NotifyRule
from jobtail.config.headers import Header
from jobtail.model.errors import ConfigError
from jobtail.notify import summary
from jobtail.notify.channels import DeliveryError, open_channels
from jobtail.notify.message import Message
from tests.support import JOB_PAGE, until
from tests.support.commands import jobtail
from tests.support.mail_server import MailServer
from tests.support.process import free_port
from tests.support.web_server import WebServer


@pytest.fixture
def server(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with WebServer() as server:
        yield server


async def send(text="text", owner=None, **keys):
    (channel,) = open_channels(NotifyRule("rule", **keys)).values()
    await channel.send(Message("rule-1-1", "jobtail: title", text, []), owner)


async def refusal(**keys):
    with pytest.raises(DeliveryError) as caught:
        await send(**keys)
    return caught.value


async def test_a_headers_secret_comes_from_a_file_as_windows_saves_it(server, tmp_path):
    (tmp_path / "token").write_text("SECRET\r\n", "utf-8-sig")
    await send(webhook=server.url, headers=(Header("authorization", "Bearer ", tmp_path / "token"),))
    assert server.requests[0].headers["Authorization"] == "Bearer SECRET"
    assert server.requests[0].headers["Idempotency-Key"] == "rule-1-1"


async def test_a_webhook_goes_through_the_proxy_unless_it_is_exempt(server, monkeypatch):
    closed = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("HTTPS_PROXY", f"http://ann:SECRET@{server.address}")
    error = await refusal(webhook=f"https://{closed}/SECRET")
    assert str(error).endswith("through the proxy: the proxy answered with status 403")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert str(await refusal(webhook=f"https://{closed}/SECRET")).endswith("reached: Connection refused")
    assert [request.path for request in server.requests] == [closed]


@pytest.mark.parametrize("key", ["webhook", "apprise"])
async def test_a_redirect_is_not_followed(server, key):
    with WebServer() as elsewhere:
        server.status, server.headers = 307, {"Location": elsewhere.url}
        error = await refusal(**{key: server.url if key == "webhook" else f"json://{server.address}"})
    assert error.is_lasting
    assert not elsewhere.requests


@pytest.mark.parametrize("owner", ["..", "a/b", "a@b", "a\r\nBcc: b", "a,b", "a%40b", "-a"])
async def test_an_odd_owner_never_reaches_an_address(server, owner):
    assert (await refusal(webhook=server.url + "/{user}", owner=owner)).is_lasting
    assert not server.requests


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"ann\n", "line 1: write a user and one address"),
        (b"a.lee@lab.test,ann\n", "line 1: write the user first"),
        (b"ann o'neil@lab.test\n", "line 1: an address can have only"),
        (b"ann a@lab.test&bcc=eve@lab.test\n", "line 1: an address can have only"),
        (b"ann a@lab.test\n\nann b@lab.test\n", "line 3: 'ann' already has another address"),
        ("ann a@lab.test".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_of_addresses_is_refused_at_load(tmp_path, content, complaint):
    (tmp_path / "people").write_bytes(content)
    with pytest.raises(ConfigError, match=complaint):
        open_channels(NotifyRule("rule", "https://hooks.test/{user}", address_file=tmp_path / "people"))


@pytest.mark.parametrize(("status", "is_lasting"), [(1, False), (os.EX_NOUSER, True)])
async def test_a_command_that_fails_gives_its_last_words(status, is_lasting):
    error = await refusal(command=("sh", "-c", f"echo first >&2; echo no pager >&2; exit {status}"))
    assert (str(error), error.is_lasting) == (
        f"the command exited with status {status}: no pager",
        is_lasting,
    )


async def test_a_commands_standard_error_takes_no_room(tmp_path):
    noisy = "head -c 50000000 /dev/zero >&2; echo >&2; stat -L -c 'holds %s' /dev/stderr >&2; exit 1"
    assert str(await refusal(command=("sh", "-c", noisy))).endswith(": holds 0")


async def test_a_child_that_a_command_leaves_behind_holds_nothing_up(tmp_path):
    await send(command=("sh", "-c", f"(sleep 1; echo late >&2; touch {tmp_path}/done) &"))
    assert not (tmp_path / "done").exists()
    await asyncio.to_thread(until, (tmp_path / "done").exists)


async def test_a_message_fits_the_service_and_says_that_it_was_cut(server):
    lines = [f"job {number} FAILED{' with a long story' * 4}" for number in range(400)]
    await send("\n".join(lines), apprise=f"mmost://{server.address}/token")
    title, *kept, last = server.posts[0]["text"].splitlines()
    assert 3800 < len(server.posts[0]["text"]) <= 4000  # Mattermost's limit
    assert title == "jobtail: title"
    assert (kept, last) == (lines[: len(kept)], "… cut; see jobtail events")


def test_root_reads_no_log(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert summary.daemon_user() is None


def test_check_sends_through_each_rule_and_says_why_one_fails(tmp_path, server, monkeypatch):
    (tmp_path / "page.txt").write_text(JOB_PAGE)
    server.status = 404
    with MailServer(tmp_path) as mail:
        rules = {
            "good": f'apprise = "{mail.address("{user}@mail.test")}"',
            "password": f'apprise = "{mail.address("ann@mail.test", "SECRET-wrong")}"',
            "closed": f'apprise = "json://127.0.0.1:{free_port()}/SECRET"',
            "hook": f'webhook = "{server.url}/SECRET"',
            "token": f'webhook = "{server.url}"\nheaders.Authorization.file = "missing"',
        }
        config = tmp_path / "config.toml"
        config.write_text(
            '[[source]]\nkind = "file"\npath = "page.txt"\n'
            + "".join(f'[[notify]]\nname = "{name}"\n{keys}\n' for name, keys in rules.items())
        )
        jobtail("check", "--config", config)
        assert not server.requests
        untrusted = jobtail("check", "--config", config, "--send-test")
        monkeypatch.setenv("SSL_CERT_FILE", str(mail.certificate))
        done = jobtail("check", "--config", config, "--send-test", "--user", "ann")
    lines = {line.split('"')[1]: line for line in done.stdout.splitlines() if "notify " in line}
    assert done.returncode == 1
    assert [name for name, line in lines.items() if line.startswith("ok")] == ["good"]
    assert [sent["Subject"] for sent in mail.to("ann@mail.test")] == ["jobtail: test"]
    assert "certificate verify failed" in untrusted.stdout
    assert "Authentication credentials invalid" in lines["password"]
    assert "Connection refused" in lines["closed"]
    assert "404 Not Found" in lines["hook"]
    assert "No such file" in lines["token"]
    assert "SECRET" not in done.stdout + done.stderr


async def test_retry_after_may_be_a_date(server):
    server.status, server.headers = 503, {"Retry-After": formatdate(time.time() + 600, usegmt=True)}
    assert 500 < (await refusal(webhook=server.url)).retry_after <= 600


@pytest.mark.parametrize(("status", "is_lasting"), [(400, True), (404, True), (401, False), (502, False)])
async def test_only_a_refusal_of_the_message_itself_lasts(server, status, is_lasting):
    server.status = status
    assert (await refusal(webhook=server.url)).is_lasting is is_lasting
    assert (await refusal(apprise=f"json://{server.address}")).is_lasting is is_lasting
