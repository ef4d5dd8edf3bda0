"""The pages in Chromium: layout, keyboard, colours, and what happens to a page that is left open."""

import re
import signal
import time
from base64 import b64encode

import bcrypt
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.pages.busy_cluster import LONG_PROJECT, MARKUP
from tests.pages.reading import Reading
from tests.support import until
from tests.support.process import RunningDaemon
from tests.support.slurm import J

PHONE = {"width": 390, "height": 844}
LIVE = '[[source]]\nkind = "squeue"\nname = "live"\ncluster = "lab"\ninterval = "300ms"\nnodes = false\n'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def addresses(site):
    profile = re.search(r"/profile/\w+", site.get("/profiles")[1])[0]
    manager = Reading(site, "/managers?search=img").link(MARKUP)
    lists = ("/", "/jobs?job=1,200,201,202,20000&since=x", "/stalls?user=alice", "/nodes?node=n[110-119]")
    others = (
        "/report",
        "/jobs?attempts=true&job=1_3,202",
        "/managers?search=a",
        "/profiles",
        "/events?job=200",
        "/job/0",
        "/node/n119",
    )
    return (*lists, *others, "/job/200", "/job/202", "/job/1", f"/manager/{LONG_PROJECT}", manager, profile)


@pytest.mark.parametrize(("scheme", "size"), [("light", {"width": 1280, "height": 800}), ("dark", PHONE)])
def test_every_page_is_accessible_fits_and_keeps_text_as_text(open_tab, site, addresses, scheme, size):
    tab, with_markup = open_tab(site, color_scheme=scheme, viewport=size), 0
    for address in addresses:
        tab.goto(address)
        tab.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        found = Axe().run(tab)
        assert found.violations_count == 0, f"{address}: {found.generate_report()}"
        assert tab.evaluate("document.documentElement.scrollWidth") <= size["width"], address
        assert tab.locator("body img, body script").count() == 0
        with_markup += MARKUP in tab.inner_text("main")
    assert with_markup >= 7
    red = int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).backgroundColor"))[0])
    assert (red < 64) == (scheme == "dark")


def test_a_jobs_outcome_is_on_a_phones_first_screen(open_tab, site):
    tab = open_tab(site, viewport=PHONE)
    for address in ("/job/202", "/jobs?job=202"):
        tab.goto(address)
        expect(tab.locator(".badge", has_text="OUT_OF_MEMORY").first).to_be_in_viewport(ratio=1)


def test_the_keyboard_alone_finds_a_job_and_clears_the_filter(tab):
    def tab_to(words):
        for _ in range(40):
            tab.keyboard.press("Tab")
            if tab.evaluate("document.activeElement.innerText") == words:
                assert tab.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return
        pytest.fail(f"the keyboard does not reach {words}")

    def enter():
        with tab.expect_navigation():
            tab.keyboard.press("Enter")

    tab.goto("/jobs")
    tab_to("Skip to the content")
    enter()
    tab.keyboard.press("Tab")
    tab.keyboard.type("AGAIN")
    enter()
    expect(tab).to_have_url(re.compile(r"/jobs\?search=AGAIN$"))
    tab_to("202")
    enter()
    expect(tab.locator(".answer")).to_contain_text("ran out of memory")
    tab.go_back()
    tab.reload()
    tab_to("Clear all filters")
    enter()
    expect(tab).to_have_url(re.compile(r"/jobs$"))


def test_the_address_bar_holds_a_moment_and_the_form_keeps_it(tab):
    tab.goto("/?since=2h&kind=job_stalled&kind=job_requeued")
    (since,) = re.findall(r"since=20[\d-]+T[\d:]+Z", tab.url)
    tab.get_by_label("User", exact=True).fill("erin")
    with tab.expect_navigation():
        tab.get_by_role("button", name="Filter").click()
    assert since in tab.url
    assert "kind=job_stalled,job_requeued" in tab.url
    expect(tab.locator("#events tbody tr")).to_have_count(1)


def pass_time(tab, seconds):
    tab.clock.fast_forward(seconds * 1000)


def test_an_open_page_says_that_its_password_has_changed(open_tab, tmp_path):
    def config(password):
        hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
        source = '[[source]]\nname = "none"\nkind = "file"\npath = "none"\n'
        return f'{source}[web.basic_auth_users]\nann = "{hashed}"\n'

    with RunningDaemon(tmp_path, config("old")) as daemon:
        tab = open_tab(daemon, http_credentials={"username": "ann", "password": "old"})
        tab.clock.install()
        tab.goto("/jobs")
        daemon.configure(config("new"))
        daemon.process.send_signal(signal.SIGHUP)
        until(lambda: daemon.get("/jobs", Authorization=f"Basic {b64encode(b'ann:new').decode()}")[0] == 200)
        pass_time(tab, 11)
        expect(tab.get_by_role("alert")).to_contain_text("no longer accepts your password")


def test_an_open_page_follows_the_queue_and_says_when_it_cannot(open_tab, scheduler, tmp_path):
    now = int(time.time())
    job = J(7, submit=now - 60, start=now - 30)
    scheduler.hold(job)
    with RunningDaemon(tmp_path, LIVE, scheduler.path) as daemon:
        until(daemon.events)
        front, detail = open_tab(daemon), open_tab(daemon)
        for tab, address in ((front, "/?user=alice"), (detail, "/job/7")):
            tab.clock.install()
            tab.goto(address)
        front.get_by_label("Name contains").fill("half typed")
        detail.get_by_role("link", name="node01").focus()

        scheduler.hold(job.but(state="FAILED", code="3:0", end=now))
        until(lambda: len(daemon.events()) == 2)
        for tab in (front, detail):
            pass_time(tab, 11)
            expect(tab.locator("#events")).to_contain_text("RUNNING → FAILED")
            expect(tab.locator(".notice:visible")).to_have_count(0)
        expect(front.get_by_label("Name contains")).to_have_value("half typed")
        expect(front.get_by_label("Name contains")).to_be_focused()
        expect(detail.locator(":focus")).to_have_text("node01")

        for client in ("squeue", "scontrol"):
            scheduler.script(client, "echo 'Unable to contact slurm controller' >&2; exit 1")
        until(lambda: "is down" in daemon.get("/job/7")[1])
        for tab in (front, detail):
            pass_time(tab, 30)
            expect(tab.locator("#notices")).to_contain_text(
                re.compile(r"Source live\s+is down.\s+Its data is \w+ old")
            )
    for tab in (front, detail):
        pass_time(tab, 600)
        expect(tab.get_by_role("alert")).to_contain_text(
            re.compile(r"does not answer.\s+.* knew 10m\d\ds ago")
        )
    expect(front.locator("#sources tbody")).to_contain_text(re.compile(r"1\dm\d\ds ago"))

    scheduler.mend()
    daemon.start()
    with daemon:
        until(lambda: "is down" not in daemon.get("/job/7")[1])
        pass_time(detail, 30)
        expect(detail.locator(".notice:visible")).to_have_count(0)
