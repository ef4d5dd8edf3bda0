import time

import pytest
from structlog.testing import capture_logs

from jobtail.intake import base
from jobtail.intake.managers import take_status
from jobtail.model.policy import Origin
from tests.support import story
from tests.support.managers import listing, status, status_tool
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
    monkeypatch.setattr(base, "REPLY_BYTES", 2**20)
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
    ("kind", "program"), [("work_queue", "work_queue_status"), ("taskvine", "vine_status")]
)
@pytest.mark.parametrize("version", [None, "7.15.14", "7.16.0", "7.16.4", "7.17.0", "7.17.1", "7.100.0"])
async def test_only_a_version_that_survives_it_gets_the_full_query(
    stepping, scheduler, kind, program, version
):
    record = RECORD | {"type": "vine_manager" if kind == "taskvine" else "wq_master"}
    asked = status_tool(scheduler, record, program)
    key = f'version = "{version}"' if version else ""
    source = stepping(f'kind = "{kind}"\nmanager = "127.0.0.1:9123"\n{key}')
    assert story(await source.step()) == ["manager_started"]
    is_safe = version in ("7.15.14", "7.17.1", "7.100.0")
    assert asked.read_text().split() == (["full"] if is_safe else ["categories", "workers"])


async def test_a_manager_that_belies_the_version_is_not_asked_in_full_again(stepping, scheduler):
    asked = status_tool(scheduler, RECORD | {"version": "7.16.4 FINAL"})
    source = stepping('kind = "work_queue"\nmanager = "127.0.0.1:9123"\nversion = "7.17.1"')
    with capture_logs() as logs:
        assert story(await source.step() + await source.step()) == ["manager_started"]
    assert asked.read_text().split() == ["full", "categories", "workers"]
    assert [line["event"] for line in logs] == ["manager_can_crash"]


@pytest.mark.parametrize(
    ("version", "is_safe"), [("7.17.1 FINAL", True), ("7.16.4 FINAL", False), ("8.0.0 DEVELOPMENT", False)]
)
async def test_a_catalog_s_record_allows_the_full_query(stepping, scheduler, version, is_safe):
    now = int(time.time())
    record = status(0, now - 60, lastheardfrom=now, time_polling=60 * 10**6, version=version)
    asked = status_tool(scheduler, record)
    source = stepping('kind = "work_queue"\nmanager = "127.0.0.1:9123"')
    events = await source.step()
    catalog = Origin("catalog", live=True)
    take_status(source.pipeline, catalog, listing(record).encode(), "work_queue", None, False, 0)
    events += await source.step()
    assert asked.read_text().split() == ["categories", "workers"] * 2 + ["full"] * is_safe
    assert story(events) == ["manager_started"]
