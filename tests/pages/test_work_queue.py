"""The pages, fed by a real Work Queue manager."""

import time

from tests.labs.work_queue import CATALOG, MANAGER_PORT, WorkQueueLab
from tests.pages.reading import Reading
from tests.support import of_kind, until
from tests.support.process import RunningDaemon

SOURCES = (
    f'[[source]]\nkind = "work_queue"\ninterval = "300ms"\nmanager = "127.0.0.1:{MANAGER_PORT}"\n'
    f'[[source]]\nname = "catalog"\nkind = "work_queue"\ninterval = "300ms"\ncatalog = "{CATALOG}"\n'
    '[[source]]\nkind = "file"\npath = "lab/m1/*.log"\n'
)


def test_a_live_managers_page_names_its_failed_tasks(tmp_path, browser):
    with (
        WorkQueueLab(tmp_path / "lab", workers=2) as lab,
        RunningDaemon(tmp_path, SOURCES, lab.path, lab.wrapper) as daemon,
    ):
        until(lambda: "2 workers" in Reading(daemon, "/manager/demo").text)
        time.sleep(1)  # a chart needs readings from two seconds
        lab.do("send", "m1", "submit 1 category=fit -- kill -9 $$")
        lab.do("send", "m1", "submit 3 -- sleep 600")
        until(lambda: of_kind(daemon.events(), "task_exited"))
        until(lambda: "Running: 2. Waiting: 1." in daemon.get("/manager/demo")[1])
        front = Reading(daemon, "/")
        page, style = front.follow("demo"), daemon.get("/static/pages.css")[1]
    (end,) = [row for row in front.rows("events") if row[1] == "task 1"]
    assert end[2] == "failed: exit 9, or signal 9 (SIGKILL)"
    assert end[3].startswith("category fit, manager demo of root")
    assert page.rows("failures") == [
        ["fit", "exited with an error", "1", "0", "task 1: exit 9, or signal 9 (SIGKILL)"]
    ]

    # The browser is outside the lab's network, so it is handed the page.
    tab = browser.new_page()
    tab.set_content(page.html)
    tab.add_style_tag(content=style)
    assert tab.locator("polyline.running").bounding_box()["height"] > 100
