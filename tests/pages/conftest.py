import shutil
import time

import pytest
from playwright.sync_api import sync_playwright

from tests.pages.busy_cluster import MANAGERS, SOURCES, write_captures
from tests.support import require, until
from tests.support.process import RunningDaemon


@pytest.fixture(scope="package")
def site(tmp_path_factory):
    """Five hours west of UTC, so that a mix-up of zones shows."""
    folder = tmp_path_factory.mktemp("site")
    write_captures(folder, int(time.time()))
    with RunningDaemon(folder, SOURCES, environment={"TZ": "EST5"}) as daemon:
        for awaited in (
            "job=20000_99999&failed=true",
            "kind=profile_recorded",
            "node=n119&kind=node_state_changed",
        ):
            until(lambda: '"id"' in daemon.get(f"/api/v1/events?{awaited}")[1], 120)  # noqa: B023
        until(lambda: daemon.total("jobtail_manager_workers{") >= MANAGERS)
        yield daemon


@pytest.fixture(scope="module")
def browser():
    """One for each module: Playwright holds an event loop, which other tests need."""
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_tab(browser):
    """Gives a tab on a daemon's pages. A script's error, or a request to elsewhere, fails the test."""
    contexts, faults = [], []

    def open_tab(daemon, **options):
        origin = f"http://127.0.0.1:{daemon.port}"
        contexts.append(browser.new_context(base_url=origin, **options))
        tab = contexts[-1].new_page()
        tab.set_default_timeout(60_000)
        tab.on("pageerror", faults.append)
        tab.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        return tab

    yield open_tab
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def tab(open_tab, site):
    return open_tab(site)
