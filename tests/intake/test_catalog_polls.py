import time

import pytest
from structlog.testing import capture_logs

from jobtail.intake import tools
from tests.support import story
from tests.support.managers import listing, status
from tests.support.web_server import WebServer

NOW = int(time.time())
RECORD = status(0, NOW - 60, lastheardfrom=NOW, time_polling=60 * 10**6)


@pytest.fixture
def catalog():
    with WebServer() as server:
        server.body = listing(RECORD).encode()
        yield server


async def test_a_url_needs_no_cctools(stepping, catalog):
    source = stepping(f'kind = "work_queue"\ncatalog = "{catalog.url}"')
    assert story(await source.step()) == ["manager_started"]
    assert catalog.asked == ["/query.json"]


async def test_neither_a_redirect_nor_a_record_leads_to_another_address(stepping, catalog):
    with WebServer() as other:
        catalog.body = listing(
            RECORD | {"name": "127.0.0.1", "port": int(other.address.split(":")[1])}
        ).encode()
        source = stepping(f'kind = "work_queue"\ncatalog = "{catalog.url}"')
        await source.step()
        catalog.status, catalog.headers = 302, {"Location": other.url}
        await source.step()
        assert source.error.endswith("answered with status 302")
        assert other.asked == []


@pytest.mark.parametrize(
    "body", [b"", b"<html>Sign in</html>", b'[{"type": "wq_ma', b"[" + b" " * 2**21 + b"]"], ids=len
)
async def test_a_bad_reply_loses_no_manager(stepping, catalog, body, monkeypatch):
    monkeypatch.setattr(tools, "REPLY_BYTES", 2**20)
    source = stepping(f'kind = "work_queue"\ncatalog = "{catalog.url}"')
    await source.step()
    catalog.body = body
    assert [event["kind"] for _ in range(4) for event in await source.step()] == ["source_down"]


async def test_the_command_is_always_told_its_catalog(stepping, scheduler, tmp_path):
    scheduler.script("vine_status", f'echo "$@" >{tmp_path}/arguments; echo "[]"')
    await stepping('kind = "taskvine"\ncatalog = "127.0.0.1:9097"').step()
    assert (tmp_path / "arguments").read_text().split()[-2:] == ["-C", "127.0.0.1:9097"]


async def test_a_busy_manager_is_left_alone_for_longer_and_longer(stepping, scheduler):
    scheduler.script("work_queue_status", "sleep 60")
    source, pauses = stepping('kind = "work_queue"\nmanager = "127.0.0.1:9123"\ntimeout = "100ms"'), []
    for _ in range(3):
        await source.step()
        pauses.append(source.pause)
    assert pauses == [300, 900, 2700]


@pytest.mark.parametrize(
    ("version", "key", "warnings"),
    [
        ("7.16.0 FINAL", "manager", 1),
        ("7.17.0", "manager", 1),
        ("7.15.14 FINAL", "manager", 0),
        ("7.17.1 FINAL", "manager", 0),
        ("7.16.4 FINAL", "catalog", 0),
    ],
)
async def test_a_version_that_a_direct_poll_can_crash_is_named_once(
    stepping, scheduler, version, key, warnings
):
    scheduler.script("work_queue_status", f"echo '{listing(RECORD | {'version': version})}'")
    source = stepping(f'kind = "work_queue"\n{key} = "127.0.0.1:9123"')
    with capture_logs() as logs:
        assert story(await source.step() + await source.step()) == ["manager_started"]
    named = [line["mend"] for line in logs if line["event"] == "manager_can_crash"]
    assert [version.split()[0] in text for text in named] == [True] * warnings
